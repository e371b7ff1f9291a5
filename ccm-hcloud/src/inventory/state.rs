//! The entries of an inventory, and which of them need a new read.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use ccm_core::{Backoff, Priority};
use tokio::time::Instant;

use crate::client::{Error, Listed};

const KEEP_DELETED_FOR: Duration = Duration::from_secs(3600);

pub(super) struct State<T> {
    pub(super) entries: BTreeMap<u64, Entry<T>>,
    /// The entries that need a new read, and since when.
    pub(super) stale: HashMap<u64, Instant>,
    /// The stale entries that a pass is waiting for.
    pub(super) awaited: BTreeSet<u64>,
    /// When each name was last searched for in vain.
    pub(super) unknown_names: HashMap<String, Instant>,
    /// When the last whole list began.
    pub(super) listed: Option<Instant>,
    pub(super) pages: u32,
    pub(super) failed_list: Option<Failure>,
    pub(super) failed_read: Option<Failure>,
    pub(super) backoff: Backoff,
    pub(super) retry_at: Instant,
}

pub(super) struct Entry<T> {
    /// `None` if it is known to be gone.
    pub(super) item: Option<Arc<T>>,
    /// When the read that gave this answer began.
    pub(super) as_of: Instant,
    amended: Option<Instant>,
    in_last_list: bool,
}

pub(super) struct Failure {
    pub(super) began: Instant,
    pub(super) error: Error,
    priority: Priority,
}

impl Failure {
    pub(super) fn new(began: Instant, error: Error) -> Self {
        Self { began, error, priority: Priority::current() }
    }

    /// Whether this task would have failed too. A read that was not sent says nothing to more urgent work.
    pub(super) fn counts(&self) -> bool {
        !matches!(self.error, Error::Withheld(_)) || self.priority >= Priority::current()
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            stale: HashMap::new(),
            awaited: BTreeSet::new(),
            unknown_names: HashMap::new(),
            listed: None,
            pages: 1,
            failed_list: None,
            failed_read: None,
            backoff: Backoff::new(Duration::from_millis(500), Duration::from_secs(10)),
            retry_at: Instant::now(),
        }
    }
}

impl<T: Listed> State<T> {
    pub(super) fn list_failure(&self) -> Option<&Failure> {
        self.failed_list.as_ref().filter(|failure| failure.counts())
    }

    /// Whether lists are not backing off.
    pub(super) fn may_list(&self) -> bool {
        self.list_failure().is_none() || self.retry_at <= Instant::now()
    }

    pub(super) fn read_since(&self, id: u64, since: Instant) -> Option<&Arc<T>> {
        self.entries.get(&id).filter(|it| it.as_of >= since && !self.stale.contains_key(&id))?.item.as_ref()
    }

    /// Takes in a read, unless a later one has overtaken it.
    pub(super) fn put(&mut self, id: u64, item: Option<T>, began: Instant) {
        let new = Entry { item: None, as_of: began, amended: None, in_last_list: false };
        let entry = self.entries.entry(id).or_insert(new);
        if self.stale.get(&id).is_some_and(|since| *since <= began) {
            self.stale.remove(&id);
        }
        if entry.as_of <= began {
            (entry.item, entry.as_of) = (item.map(Arc::new), began);
            // A read that began before the write ended may lack it.
            if let Some(amended) = entry.amended.filter(|amended| *amended > began) {
                self.stale.entry(id).and_modify(|since| *since = amended.max(*since)).or_insert(amended);
            }
        }
    }

    pub(super) fn amend(&mut self, id: u64, change: impl FnOnce(&mut T))
    where
        T: Clone,
    {
        match self.entries.get_mut(&id) {
            Some(Entry { item: Some(item), amended, .. }) => {
                change(Arc::make_mut(item));
                *amended = Some(Instant::now());
            }
            _ => drop(self.stale.insert(id, Instant::now())),
        }
    }

    /// Takes in a list. The items that lists keep leaving out, though they exist, share one read per `pace`.
    pub(super) fn replace(&mut self, items: Vec<T>, pages: u32, began: Instant, pace: Duration) {
        let listed: HashSet<_> = items.iter().map(Listed::id).collect();
        items.into_iter().for_each(|item| self.put(item.id(), Some(item), began));
        let Self { entries, stale, awaited, .. } = self;
        let is_left_out = |(id, entry): &(&u64, &Entry<T>)| {
            entry.item.is_some() && !entry.in_last_list && !listed.contains(id) && !stale.contains_key(id)
        };
        let trusted_for = pace * entries.iter().filter(is_left_out).count() as u32;
        entries.retain(|id, entry| {
            let was_listed = std::mem::replace(&mut entry.in_last_list, listed.contains(id));
            match &entry.item {
                _ if entry.as_of >= began => true,
                None => entry.as_of.elapsed() < KEEP_DELETED_FOR,
                // No list has had this item for an hour and no pass needs it, so it is dropped without a read.
                Some(_)
                    if stale.get(id).is_some_and(|since| since.elapsed() > KEEP_DELETED_FOR)
                        && !awaited.contains(id) =>
                {
                    stale.remove(id);
                    false
                }
                Some(_) if !was_listed && entry.as_of.elapsed() < trusted_for => true,
                Some(_) => {
                    stale.entry(*id).or_insert(began);
                    true
                }
            }
        });
        (self.listed, self.pages, self.failed_list) = (self.listed.max(Some(began)), pages, None);
        self.unknown_names.clear();
        self.backoff.reset();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::client::Location;

    const PACE: Duration = Duration::from_secs(12);

    fn item(id: u64, name: &str) -> Location {
        Location { id, name: name.into(), network_zone: String::new() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_overlaps_a_write_leaves_the_entry_stale() {
        let (mut state, began) = (State::default(), Instant::now());
        state.put(1, Some(item(1, "old")), began);
        advance(PACE).await;
        state.amend(1, |it| it.name = "new".into());
        assert_eq!(state.read_since(1, began).unwrap().name, "new");

        state.replace(vec![item(1, "old")], 1, began + PACE / 2, PACE);
        assert!(state.read_since(1, began).is_none());
        state.put(1, Some(item(1, "new")), Instant::now());
        assert_eq!(state.read_since(1, began).unwrap().name, "new");
    }

    #[tokio::test(start_paused = true)]
    async fn what_lists_keep_leaving_out_is_read_at_once_and_then_at_the_pace_of_one_page() {
        let mut state = State::default();
        state.replace((0..100).map(|id| item(id, "")).collect(), 2, Instant::now(), PACE);
        let mut reads = Vec::new();
        for _ in 0..250 {
            advance(PACE).await;
            state.replace(Vec::new(), 1, Instant::now(), PACE);
            let stale: Vec<_> = state.stale.keys().copied().collect();
            stale.iter().for_each(|id| state.put(*id, Some(item(*id, "")), Instant::now()));
            reads.push(stale.len());
        }
        assert_eq!((reads[0], reads[1..].iter().sum()), (100, 200));
    }
}
