//! Which version of each object to keep, when lists, watches and replies arrive in any order.

use std::{collections::BTreeMap, sync::Arc};

use super::Watched;

pub(super) type Key = (Option<String>, String);

pub(super) struct Cache<K> {
    objects: BTreeMap<Key, Entry<K>>,
    /// Every change up to this revision of etcd has been taken in.
    revision: u64,
    listing: Option<Listing>,
}

struct Entry<K> {
    object: Arc<K>,
    /// True from the start of a relist until the relist returns this object. A relist replaces objects one by one
    /// to save memory, so this flag is how the deleted ones are found at its end.
    unlisted: bool,
}

#[derive(Clone, Copy)]
struct Listing {
    revision: u64,
    /// The list lacks a change that the cache has seen.
    shows_rewind: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    List,
    Watch,
    Reply,
    /// A read that has returned an older version than an earlier one did.
    Rewind,
}

impl<K: Watched> Cache<K> {
    pub(super) fn new() -> Self {
        Self { objects: BTreeMap::new(), revision: 0, listing: None }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<K>> {
        self.objects.get(key).map(|entry| &entry.object)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Arc<K>> {
        self.objects.values().map(|entry| &entry.object)
    }

    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    /// No list that is asked for from now on can be older than this, unless etcd is rewound.
    pub(super) fn newest_revision(&self) -> u64 {
        self.objects().filter_map(|object| version(&**object)).fold(self.revision, u64::max)
    }

    /// Call it once the change at `revision` has been taken in and handled.
    pub(super) fn advance_to(&mut self, revision: u64) {
        self.revision = revision;
    }

    /// `newest_before` is the [newest revision](Self::newest_revision) from before the list was asked for.
    pub(super) fn begin_list(&mut self, revision: u64, newest_before: u64) {
        let shows_rewind = revision < newest_before;
        self.listing = Some(Listing { revision, shows_rewind });
        for entry in self.objects.values_mut() {
            entry.unlisted = shows_rewind || version(&*entry.object) <= Some(revision);
        }
    }

    /// The objects that the relist has not returned, although it should have if they exist.
    pub(super) fn unlisted(&self) -> Vec<Arc<K>> {
        self.objects.values().filter(|entry| entry.unlisted).map(|entry| entry.object.clone()).collect()
    }

    /// Says whether the list has shown that etcd was rewound.
    pub(super) fn end_list(&mut self) -> bool {
        let Some(listing) = self.listing.take() else { return false };
        self.revision = listing.revision;
        listing.shows_rewind
    }

    /// Stores `new` unless the cache is already past it, and then returns what it replaced.
    pub(super) fn take(&mut self, new: &Arc<K>, origin: Origin) -> Option<Option<Arc<K>>> {
        let key = key(&**new);
        let entry = self.objects.get(&key);
        let (offered, cached) = (version(&**new), entry.map(|entry| version(&*entry.object)));
        let awaits_list = entry.is_none_or(|entry| entry.unlisted);
        let is_newer = match (origin, offered, cached) {
            (Origin::Rewind, ..) | (_, None, _) | (_, _, Some(None)) => true,
            // A list overrules all that came before it, whatever the versions say, and no reply that came after it.
            (Origin::List, ..) => awaits_list,
            (Origin::Watch, _, None) => true,
            (Origin::Watch, Some(offered), Some(Some(cached))) => offered > cached,
            // Removing the last finalizer answers with the version that it was given.
            (Origin::Reply, Some(offered), Some(Some(cached))) => offered >= cached,
            // The watch may have delivered this object's deletion already.
            (Origin::Reply, Some(offered), None) => offered > self.revision,
        };
        let unlisted = match (origin, &mut self.listing) {
            (_, None) => false,
            (Origin::List, Some(listing)) => {
                listing.shows_rewind |= is_newer && offered < cached.flatten();
                false
            }
            // A reply that is older than the list does not show that the object is still there.
            (_, Some(listing)) => awaits_list && offered <= Some(listing.revision),
        };
        is_newer
            .then(|| self.objects.insert(key, Entry { object: new.clone(), unlisted }).map(|old| old.object))
    }

    /// Removes this very object, and no successor of its name.
    pub(super) fn remove(&mut self, object: &K) -> Option<Arc<K>> {
        let key = key(object);
        self.get(&key).filter(|cached| cached.meta().uid == object.meta().uid)?;
        self.objects.remove(&key).map(|entry| entry.object)
    }
}

pub(super) fn key<K: Watched>(object: &K) -> Key {
    (object.meta().namespace.clone(), object.meta().name.clone().unwrap_or_default())
}

/// Versions of one resource are ordered numbers on every conformant API server.
pub(super) fn version<K: Watched>(object: &K) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};

    use super::*;

    fn node(name: &str, version: u64) -> Arc<Node> {
        let metadata = ObjectMeta {
            name: Some(name.into()),
            resource_version: Some(version.to_string()),
            ..Default::default()
        };
        Arc::new(Node { metadata, ..Default::default() })
    }

    /// Returns whether the list shows a rewind.
    fn list(cache: &mut Cache<Node>, revision: u64, nodes: &[(&str, u64)]) -> bool {
        cache.begin_list(revision, cache.newest_revision());
        nodes.iter().for_each(|(name, version)| drop(cache.take(&node(name, *version), Origin::List)));
        cache.unlisted().iter().for_each(|node| drop(cache.remove(node)));
        cache.end_list()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut cache = Cache::new();
        list(&mut cache, 9, &[("a", 9)]);
        assert!(cache.take(&node("a", 12), Origin::Reply).is_some());
        assert!(cache.take(&node("a", 10), Origin::Watch).is_none());
        assert!(cache.take(&node("a", 12), Origin::Watch).is_none());
        assert!(cache.take(&node("a", 13), Origin::Watch).is_some());
        assert!(cache.take(&node("a", 12), Origin::Reply).is_none());
    }

    #[test]
    fn a_list_does_not_undo_a_write_that_came_after_it() {
        let mut cache = Cache::new();
        list(&mut cache, 5, &[("a", 1), ("b", 2)]);
        let newest_before = cache.newest_revision();
        cache.take(&node("a", 11), Origin::Reply);
        cache.begin_list(10, newest_before);
        cache.take(&node("b", 12), Origin::Reply);
        cache.take(&node("created", 13), Origin::Reply);
        assert!(cache.take(&node("a", 1), Origin::List).is_none());
        assert!(cache.take(&node("b", 2), Origin::List).is_none());
        assert!(cache.unlisted().is_empty() && !cache.end_list());
    }

    #[test]
    fn an_older_reply_does_not_show_that_an_object_has_outlasted_a_relist() {
        let mut cache = Cache::new();
        list(&mut cache, 1, &[("listed", 1), ("vanished", 1), ("written", 1)]);
        cache.begin_list(10, 1);
        cache.take(&node("listed", 3), Origin::List);
        cache.take(&node("written", 2), Origin::Reply);
        cache.take(&node("listed", 3), Origin::Reply);
        cache.take(&node("deleted, with a late reply", 4), Origin::Reply);
        let vanished = [node("deleted, with a late reply", 4), node("vanished", 1), node("written", 2)];
        assert_eq!(cache.unlisted(), vanished);
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let mut cache = Cache::new();
        cache.advance_to(20);
        assert!(cache.take(&node("deleted", 19), Origin::Reply).is_none());
        assert!(cache.take(&node("created", 21), Origin::Reply).is_some());
    }

    #[test]
    fn older_versions_are_taken_after_a_rewind_even_if_the_revision_has_caught_up() {
        for revision in [100, 900] {
            let mut cache = Cache::new();
            assert!(!list(&mut cache, 700, &[("edited", 600), ("later", 650)]));
            assert!(list(&mut cache, revision, &[("edited", 50), ("new", 90)]));
            assert!(cache.objects().eq([&node("edited", 50), &node("new", 90)]));
            assert!(cache.take(&node("edited", revision + 1), Origin::Watch).is_some());
            assert!(cache.take(&node("created", revision + 2), Origin::Reply).is_some());
            assert!(!list(&mut cache, revision + 2, &[("edited", revision + 1)]));
        }
    }
}
