//! The cache of one kind as controllers see it, and reads that go past it.

use std::sync::Arc;

use kube::{Api, api::ListParams};
use parking_lot::RwLock;
use tokio::sync::Notify;

use super::{
    Watch, Watched,
    cache::{Cache, Origin, key, version},
    follow::Follower,
};
use crate::{Problem, Subject, rivals};

/// Small pages keep the untrimmed objects of a relist from raising the peak of memory.
const PAGE: u32 = 25;

/// The watched objects of one kind. They are trimmed, so never send one back whole.
pub struct Store<K>(pub(super) Arc<Shared<K>>);

type Handler<K> = Box<dyn Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send + Sync>;

pub(super) struct Shared<K> {
    pub(super) api: Api<K>,
    pub(super) labels: Option<String>,
    trim: Box<dyn Fn(&mut K) + Send + Sync>,
    keep: fn(&K) -> bool,
    pub(super) cache: RwLock<Cache<K>>,
    handlers: RwLock<Vec<Handler<K>>>,
    /// Notified when versions have gone backwards, as after a restore of etcd. The watch would then wait for a
    /// version in the future, so it has to start again.
    pub(super) rewound: Notify,
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Watched> Store<K> {
    pub(crate) fn new(
        api: Api<K>,
        labels: Option<String>,
        trim: impl Fn(&mut K) + Send + Sync + 'static,
    ) -> (Self, Watch) {
        Self::keeping(api, labels, trim, |_| true)
    }

    /// A store to which an object that fails `keep` is as good as deleted.
    pub(crate) fn keeping(
        api: Api<K>,
        labels: Option<String>,
        trim: impl Fn(&mut K) + Send + Sync + 'static,
        keep: fn(&K) -> bool,
    ) -> (Self, Watch) {
        let cache = RwLock::new(Cache::new());
        let store = Self(Arc::new(Shared {
            api,
            labels,
            trim: Box::new(trim),
            keep,
            cache,
            handlers: RwLock::default(),
            rewound: Notify::new(),
        }));
        (store.clone(), Follower::watch(store))
    }

    /// The object of this name; `namespace` is `None` for a kind without namespaces.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        let key = (namespace.map(String::from), name.to_owned());
        self.0.cache.read().get(&key).cloned()
    }

    /// The very object that `subject` names, and no successor of that name.
    pub fn find(&self, subject: &Subject) -> Option<Arc<K>> {
        let found = self.get(subject.namespace.as_deref(), &subject.name);
        found.filter(|object| object.meta().uid.as_ref() == Some(&subject.uid))
    }

    /// Names every object, as the keys of a controller over them.
    pub fn subjects(&self) -> Vec<Subject> {
        self.0.cache.read().objects().map(|object| Subject::of(&**object)).collect()
    }

    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.filter(|_| true)
    }

    /// The objects that pass `test`, by namespace and name.
    pub fn filter(&self, test: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.0.cache.read().objects().filter(|object| test(object)).cloned().collect()
    }

    /// Calls `handler` with the old and the new object after each change. An object that was made again under
    /// its name is a deletion and then a creation.
    pub fn on_change(&self, handler: impl Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send + Sync + 'static) {
        self.0.handlers.write().push(Box::new(handler));
    }

    /// Takes in the reply to a write, so that the next pass sees it without waiting for the watch.
    pub fn wrote(&self, object: K) -> Arc<K> {
        self.absorb(object, Origin::Reply)
    }

    /// Reads one object from the API server, and brings the cache up to date with it.
    pub async fn reload(&self, namespace: Option<&str>, name: &str) -> Result<Option<Arc<K>>, Problem> {
        let cached = self.get(namespace, name);
        let found = self.read(namespace, name).await?;
        match (found, cached) {
            (Some(found), Some(cached)) if version(&found) < version(&*cached) => {
                tracing::warn!(
                    "etcd seems to have been restored, so {} are listed again",
                    K::URL_PATH_SEGMENT
                );
                self.0.rewound.notify_one();
                Ok(Some(self.absorb(found, Origin::Rewind)))
            }
            (Some(found), _) => Ok(Some(self.wrote(found))),
            (None, cached) => {
                cached.inspect(|cached| self.remove(cached));
                Ok(None)
            }
        }
    }

    /// Who else writes to the object, for a message: the field manager of `field`, such as `["status", "addresses"]`.
    /// A field that was removed has no manager, so then it names every other manager of the object.
    pub async fn rival_of(&self, object: &K, field: &[&str]) -> String {
        let (namespace, name) = key(object);
        let live = self.read(namespace.as_deref(), &name).await.ok().flatten();
        rivals::describe(
            live.as_ref().and_then(|live| live.meta().managed_fields.as_deref()).unwrap_or_default(),
            field,
        )
    }

    /// Reads one object whole. It is a list, because the Go controllers' roles may not `get` a Service.
    async fn read(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>, Problem> {
        Ok(self.0.api.list(&self.only(namespace, name)).await?.items.pop())
    }

    pub(super) fn only(&self, namespace: Option<&str>, name: &str) -> ListParams {
        let mut fields = format!("metadata.name={name}");
        if let Some(namespace) = namespace {
            fields += &format!(",metadata.namespace={namespace}");
        }
        ListParams {
            field_selector: Some(fields),
            label_selector: self.0.labels.clone(),
            ..Default::default()
        }
    }

    pub(super) fn first_page(&self) -> ListParams {
        ListParams { label_selector: self.0.labels.clone(), ..Default::default() }.limit(PAGE)
    }

    /// Reads every object from the API server, for a decision that rests on one being absent.
    pub(crate) async fn reload_all(&self) -> Result<Vec<Arc<K>>, Problem> {
        let mut params = self.first_page();
        let mut objects = Vec::new();
        loop {
            let page = self.0.api.list(&params).await?;
            objects.extend(page.items.into_iter().map(|object| self.wrote(object)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Turns the result of a write to a cached object into the new object. If the cache was behind, it is
    /// brought up to date for the next round.
    pub async fn absorb_reply(&self, old: &K, reply: kube::Result<K>) -> Result<Arc<K>, Problem> {
        match reply {
            Ok(object) => Ok(self.wrote(object)),
            Err(error) => Err(self.reload_if_stale(old, error).await),
        }
    }

    pub(crate) async fn reload_if_stale(&self, old: &K, error: kube::Error) -> Problem {
        let problem = Problem::from(error);
        let (namespace, name) = key(old);
        match problem {
            Problem::Stale(_) => self.reload(namespace.as_deref(), &name).await.err().unwrap_or(problem),
            _ => problem,
        }
    }

    /// Drops an object that is known to be deleted, without waiting for the watch.
    pub fn remove(&self, object: &K) {
        let removed = self.0.cache.write().remove(object);
        if let Some(removed) = removed {
            self.notify(Some(&removed), None);
        }
    }

    pub(super) fn absorb(&self, mut object: K, origin: Origin) -> Arc<K> {
        let meta = object.meta_mut();
        meta.managed_fields = None;
        if let Some(annotations) = &mut meta.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        (self.0.trim)(&mut object);
        // A copy has none of the spare capacity that parsing and trimming leave in lists and maps.
        let new = Arc::new(object.clone());
        if !(self.0.keep)(&new) {
            self.remove(&new);
            return new;
        }
        let taken = self.0.cache.write().take(&new, origin);
        match taken {
            None => {}
            Some(Some(old)) if old.meta().uid != new.meta().uid => {
                self.notify(Some(&old), None);
                self.notify(None, Some(&new));
            }
            Some(old) => self.notify(old.as_ref(), Some(&new)),
        }
        new
    }

    fn notify(&self, old: Option<&Arc<K>>, new: Option<&Arc<K>>) {
        self.0.handlers.read().iter().for_each(|handler| handler(old, new));
    }
}
