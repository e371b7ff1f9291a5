//! One watch per kind, feeding a cache that all controllers share.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, api::ListParams};
use kube_runtime::{WatchStreamExt, watcher};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use crate::{Problem, Subject, metrics, rivals};

/// Small pages keep the untrimmed objects of a relist from raising the peak of memory.
const PAGE: u32 = 100;

/// A kind that can be watched: any built-in one, or a smaller type that is read from one.
pub trait Watched:
    kube::Resource<DynamicType = ()>
    + Metadata<Ty = ObjectMeta>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Watched for K where
    K: kube::Resource<DynamicType = ()>
        + Metadata<Ty = ObjectMeta>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// The watched objects of one kind. They are trimmed, so never send one back whole.
pub struct Store<K>(Arc<Shared<K>>);

type Key = (Option<String>, String);
type Handler<K> = Box<dyn Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send + Sync>;

struct Shared<K> {
    api: Api<K>,
    labels: Option<String>,
    trim: Box<dyn Fn(&mut K) + Send + Sync>,
    cache: RwLock<Cache<K>>,
    handlers: RwLock<Vec<Handler<K>>>,
    /// Notified when versions have gone backwards, as after a restore of etcd. The watch would then wait for a
    /// version in the future, so it has to start again.
    rewound: Notify,
}

struct Cache<K> {
    objects: BTreeMap<Key, Entry<K>>,
    /// The newest version that the watch has delivered.
    watched_to: u64,
    listing: bool,
}

struct Entry<K> {
    object: Arc<K>,
    /// True from the start of a relist until the relist returns this object. A relist replaces objects one by one
    /// to save memory, so this flag is how the deleted ones are found at its end.
    unlisted: bool,
}

#[derive(Clone, Copy)]
enum Origin {
    List,
    Watch,
    Reply,
}

/// How far a watch has come with its first list.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    Listing,
    Failing(String),
    Synced,
}

/// A watch that has not been started.
pub(crate) struct Watch {
    pub(crate) task: BoxFuture<'static, ()>,
    pub(crate) progress: watch::Receiver<Progress>,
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
        let cache = RwLock::new(Cache::new());
        let store = Self(Arc::new(Shared {
            api,
            labels,
            trim: Box::new(trim),
            cache,
            handlers: RwLock::default(),
            rewound: Notify::new(),
        }));
        let (report, progress) = watch::channel(Progress::Listing);
        (store.clone(), Watch { task: store.follow(report).boxed(), progress })
    }

    /// The object of this name; `namespace` is `None` for a kind without namespaces.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        let key = (namespace.map(String::from), name.to_owned());
        self.0.cache.read().objects.get(&key).map(|entry| entry.object.clone())
    }

    /// The very object that `subject` names, and no successor of that name.
    pub fn find(&self, subject: &Subject) -> Option<Arc<K>> {
        let found = self.get(subject.namespace.as_deref(), &subject.name);
        found.filter(|object| object.meta().uid.as_ref() == Some(&subject.uid))
    }

    /// Names every object, as the keys of a controller over them.
    pub fn subjects(&self) -> Vec<Subject> {
        self.0.cache.read().objects.values().map(|entry| Subject::of(&*entry.object)).collect()
    }

    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.filter(|_| true)
    }

    /// The objects that pass `test`, by namespace and name.
    pub fn filter(&self, test: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        let cache = self.0.cache.read();
        cache.objects.values().map(|entry| &entry.object).filter(|object| test(object)).cloned().collect()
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
                Ok(Some(self.absorb(found, Origin::List)))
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
        let mut fields = format!("metadata.name={name}");
        if let Some(namespace) = namespace {
            fields += &format!(",metadata.namespace={namespace}");
        }
        let params = ListParams {
            field_selector: Some(fields),
            label_selector: self.0.labels.clone(),
            ..Default::default()
        };
        Ok(self.0.api.list(&params).await?.items.pop())
    }

    /// Reads every object from the API server, for a decision that rests on one being absent.
    pub(crate) async fn reload_all(&self) -> Result<Vec<Arc<K>>, Problem> {
        let mut params =
            ListParams { label_selector: self.0.labels.clone(), ..Default::default() }.limit(PAGE);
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
        let removed = {
            let (mut cache, key) = (self.0.cache.write(), key(object));
            let same =
                cache.objects.get(&key).is_some_and(|cached| cached.object.meta().uid == object.meta().uid);
            same.then(|| cache.objects.remove(&key)).flatten()
        };
        if let Some(removed) = removed {
            self.notify(Some(&removed.object), None);
        }
    }

    async fn follow(self, progress: watch::Sender<Progress>) {
        loop {
            tokio::select! {
                () = self.list_and_watch(&progress) => return,
                () = self.0.rewound.notified() => {}
            }
        }
    }

    async fn list_and_watch(&self, progress: &watch::Sender<Progress>) {
        let errors = metrics::WATCH_ERRORS.with_label_values(&[K::URL_PATH_SEGMENT]);
        let config =
            watcher::Config { label_selector: self.0.labels.clone(), ..Default::default() }.page_size(PAGE);
        let mut events = pin!(watcher(self.0.api.clone(), config).default_backoff());
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => self.0.cache.write().begin_list(),
                Ok(watcher::Event::InitApply(object)) => drop(self.absorb(object, Origin::List)),
                Ok(watcher::Event::InitDone) => {
                    let vanished = self.0.cache.write().end_list();
                    vanished.iter().for_each(|object| self.remove(object));
                    progress.send_replace(Progress::Synced);
                }
                Ok(watcher::Event::Apply(object)) => drop(self.absorb(object, Origin::Watch)),
                Ok(watcher::Event::Delete(object)) => {
                    self.0.cache.write().watched_to = version(&object).unwrap_or_default();
                    self.remove(&object);
                }
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {
                    tracing::debug!("listing {} again: {}", K::URL_PATH_SEGMENT, status.message);
                }
                Err(error) => {
                    let message = format!("cannot watch {}: {}", K::URL_PATH_SEGMENT, describe(error));
                    tracing::warn!("{message}");
                    errors.inc();
                    if *progress.borrow() != Progress::Synced {
                        progress.send_replace(Progress::Failing(message));
                    }
                }
            }
        }
    }

    fn absorb(&self, mut object: K, origin: Origin) -> Arc<K> {
        let meta = object.meta_mut();
        meta.managed_fields = None;
        if let Some(annotations) = &mut meta.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        (self.0.trim)(&mut object);
        // A copy has none of the spare capacity that parsing and trimming leave in lists and maps.
        let new = Arc::new(object.clone());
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

impl<K: Watched> Cache<K> {
    fn new() -> Self {
        Self { objects: BTreeMap::new(), watched_to: 0, listing: false }
    }

    fn begin_list(&mut self) {
        (self.watched_to, self.listing) = (0, true);
        self.objects.values_mut().for_each(|entry| entry.unlisted = true);
    }

    /// Returns the objects that the relist did not return. If one was created after the relist began, the watch
    /// delivers it again.
    fn end_list(&mut self) -> Vec<Arc<K>> {
        self.listing = false;
        self.objects.values().filter(|entry| entry.unlisted).map(|entry| entry.object.clone()).collect()
    }

    /// Stores `new` unless the cache is already past it, and then returns what it replaced.
    fn take(&mut self, new: &Arc<K>, origin: Origin) -> Option<Option<Arc<K>>> {
        let key = key(&**new);
        let cached = self.objects.get(&key);
        // A reply may be older than the list, and so does not show that the object is still there.
        let unlisted =
            !matches!(origin, Origin::List) && cached.map_or(self.listing, |cached| cached.unlisted);
        let is_newer = match (origin, version(&**new), cached.map(|cached| version(&*cached.object))) {
            // After etcd is restored, versions go backwards; only a list can tell.
            (Origin::List, ..) | (_, None, _) | (_, _, Some(None)) | (Origin::Watch, _, None) => true,
            (Origin::Watch, Some(new), Some(Some(cached))) => new > cached,
            // Removing the last finalizer answers with the version that it was given.
            (Origin::Reply, Some(new), Some(Some(cached))) => new >= cached,
            // The watch may have delivered this object's deletion already.
            (Origin::Reply, Some(new), None) => new > self.watched_to,
        };
        if !matches!(origin, Origin::Reply) {
            self.watched_to = self.watched_to.max(version(&**new).unwrap_or_default());
        }
        is_newer
            .then(|| self.objects.insert(key, Entry { object: new.clone(), unlisted }).map(|old| old.object))
    }
}

fn key<K: Watched>(object: &K) -> Key {
    (object.meta().namespace.clone(), object.meta().name.clone().unwrap_or_default())
}

/// Versions of one resource are ordered numbers on every conformant API server.
fn version<K: Watched>(object: &K) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

fn describe(error: watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            Problem::from(error).to_string()
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    fn node(name: &str, version: u64) -> Arc<Node> {
        let metadata = ObjectMeta {
            name: Some(name.into()),
            resource_version: Some(version.to_string()),
            ..Default::default()
        };
        Arc::new(Node { metadata, ..Default::default() })
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut cache = Cache::new();
        assert!(cache.take(&node("a", 9), Origin::List).is_some());
        assert!(cache.take(&node("a", 12), Origin::Reply).is_some());
        assert!(cache.take(&node("a", 10), Origin::Watch).is_none());
        assert!(cache.take(&node("a", 12), Origin::Watch).is_none());
        assert!(cache.take(&node("a", 13), Origin::Watch).is_some());
        assert!(cache.take(&node("a", 12), Origin::Reply).is_none());
        assert!(cache.take(&node("a", 2), Origin::List).is_some());
    }

    #[test]
    fn only_the_list_itself_shows_that_an_object_has_outlasted_a_relist() {
        let mut cache = Cache::new();
        for name in ["listed", "vanished", "written"] {
            cache.take(&node(name, 1), Origin::List);
        }
        cache.begin_list();
        cache.take(&node("listed", 1), Origin::List);
        cache.take(&node("written", 2), Origin::Reply);
        cache.take(&node("listed", 3), Origin::Reply);
        cache.take(&node("deleted, with a late reply", 4), Origin::Reply);
        let vanished = [node("deleted, with a late reply", 4), node("vanished", 1), node("written", 2)];
        assert_eq!(cache.end_list(), vanished);
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let mut cache = Cache { watched_to: 20, ..Cache::new() };
        assert!(cache.take(&node("deleted", 19), Origin::Reply).is_none());
        assert!(cache.take(&node("created", 21), Origin::Reply).is_some());
    }
}
