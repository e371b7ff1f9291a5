//! What the project holds of one kind, shared by all objects, so that reads grow with pages and not with them.
//!
//! A write whose reply says what has become of the item amends its entry. Any other marks it as stale, and whoever
//! needs the entry next waits for one shared read begun after that: a list, or reads by ID when those are fewer.
//! Pages shift, so an entry that a list lacks is only stale too; it is gone once a read by ID says so.

mod state;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use ccm_core::Priority;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use state::{Failure, State};
use tokio::{
    sync::MutexGuard,
    time::{Instant, sleep},
};

use crate::client::{Client, Error, Listed};

/// Lets the passes whose actions ended in the same poll share one read.
const BATCH_WINDOW: Duration = Duration::from_millis(20);

pub(crate) struct Inventory<T> {
    client: Arc<Client>,
    /// Background reads of this kind get one request in so many of the rate limit.
    one_in: u32,
    state: Mutex<State<T>>,
    /// See [`Self::turn_to_read`].
    reading: [tokio::sync::Mutex<()>; 3],
    reads: AtomicU64,
}

impl<T: Listed> Inventory<T> {
    pub(crate) fn new(client: &Arc<Client>, one_in: u32) -> Self {
        Self {
            client: client.clone(),
            one_in,
            state: Mutex::default(),
            reading: Default::default(),
            reads: 0.into(),
        }
    }

    /// Lists, unless that has been done before.
    pub(crate) async fn load(&self) -> Result<(), Error> {
        self.list_if(|state| state.listed.is_none() && state.may_list()).await;
        let state = self.state.lock();
        state
            .failed_list
            .as_ref()
            .filter(|_| state.listed.is_none())
            .map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    /// Lists again if the list is older than `max_age`, within this kind's share of the rate limit. Near the end of
    /// that, it does so only for Nodes and their targets, or to get past a failure. Fails for as long as the last
    /// list has.
    pub(crate) async fn refresh(&self, max_age: Duration) -> Result<(), Error> {
        self.load().await?;
        self.list_if(|state| {
            let pace = self.pace() * state.pages;
            let (due, urgent_from) = match state.list_failure() {
                Some(failure) => (failure.began.elapsed() >= pace && state.may_list(), Priority::Normal),
                None => {
                    (state.listed.is_none_or(|it| it.elapsed() >= max_age.max(pace)), Priority::AddTarget)
                }
            };
            due && (Priority::current() >= urgent_from || self.client.limit().has_spare())
        })
        .await;
        self.state.lock().list_failure().map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    /// Like [`refresh`](Self::refresh), for a kind that is not worth listing unless something has needed it.
    pub(crate) async fn refresh_if_used(&self) -> Result<(), Error> {
        if self.state.lock().listed.is_none() { Ok(()) } else { self.refresh(Duration::ZERO).await }
    }

    /// Lists, unless a list has begun after `since`. For a kind that cannot be searched by all that identifies it.
    pub(crate) async fn list_since(&self, since: Instant) -> Result<(), Error> {
        let is_due = || self.state.lock().listed < Some(since);
        if is_due() {
            let _reading = self.turn_to_read().await;
            if is_due() {
                return self.list().await;
            }
        }
        Ok(())
    }

    /// The item, or `None` if a read by ID found it gone. With `since`, no older read counts.
    pub(crate) async fn get(&self, id: u64, since: Option<Instant>) -> Result<Option<Arc<T>>, Error> {
        Ok(self.get_all(&[id], since).await?.remove(&id))
    }

    /// Those of `ids` that exist.
    pub(crate) async fn get_all(
        &self,
        ids: &[u64],
        since: Option<Instant>,
    ) -> Result<BTreeMap<u64, Arc<T>>, Error> {
        self.load().await?;
        {
            let state = &mut *self.state.lock();
            for id in ids {
                let entry = state.entries.get(id);
                if entry.is_none_or(|entry| {
                    entry.item.is_some() && since.is_some_and(|since| entry.as_of < since)
                }) {
                    state.stale.entry(*id).or_insert_with(Instant::now);
                }
            }
        }
        self.reread_stale(ids).await?;
        let state = self.state.lock();
        Ok(ids.iter().filter_map(|id| Some((*id, state.entries.get(id)?.item.clone()?))).collect())
    }

    /// The items that pass `test`, after reading again those that are stale.
    pub(crate) async fn find(&self, test: impl Fn(&T) -> bool) -> Result<Vec<Arc<T>>, Error> {
        self.load().await?;
        let ids: Vec<_> = self.peek(&test).iter().map(|item| item.id()).collect();
        self.reread_stale(&ids).await?;
        Ok(self.peek(test))
    }

    /// Like [`find`](Self::find), but each match rests on a read begun after `since`.
    pub(crate) async fn find_since(
        &self,
        test: impl Fn(&T) -> bool,
        since: Instant,
    ) -> Result<Vec<Arc<T>>, Error> {
        let ids: Vec<_> = self.find(&test).await?.iter().map(|item| item.id()).collect();
        Ok(self.get_all(&ids, Some(since)).await?.into_values().filter(|item| test(item)).collect())
    }

    /// The item of this name. A miss counts only if it rests on a read begun after `since`.
    pub(crate) async fn named(&self, name: &str, since: Instant) -> Result<Option<Arc<T>>, Error> {
        let find = async || Ok(self.find(|item| item.name() == name).await?.pop());
        if let Some(found) = find().await? {
            return Ok(Some(found));
        }
        // While there is one page, a list costs no more than a search and answers for everybody.
        self.list_if(|state| state.pages == 1 && state.listed < Some(since) && state.may_list()).await;
        let last_miss = {
            let state = self.state.lock();
            state.listed.max(state.unknown_names.get(name).copied())
        };
        if last_miss < Some(since) {
            let began = Instant::now();
            self.search("name", name, |item| item.name() == name).await?;
            self.state.lock().unknown_names.insert(name.to_owned(), began);
        }
        find().await
    }

    /// An item that passes `test` on a read begun after `since`, if one is cached. If not, and as many others are
    /// about to be looked up as a list has pages, one list answers for them all. `lookups` counts those that
    /// have come up after the given time.
    pub(crate) async fn find_among_many(
        &self,
        test: impl Fn(&T) -> bool,
        since: Instant,
        lookups: impl Fn(Instant) -> usize,
    ) -> Option<Arc<T>> {
        let find = |state: &State<T>| {
            let matches =
                state.entries.values().filter_map(|entry| entry.item.as_ref()).filter(|item| test(item));
            matches.filter_map(|item| state.read_since(item.id(), since)).next_back().cloned()
        };
        self.list_if(|state| {
            let is_cheaper = |listed: Instant| lookups(listed.max(since)) >= state.pages.max(2) as usize;
            state.may_list() && find(state).is_none() && state.listed.is_some_and(is_cheaper)
        })
        .await;
        find(&self.state.lock())
    }

    /// Asks the API directly. `test` is the same filter, for the cache. A search can miss an item, so a cached
    /// match that the answer lacks is read by ID before it counts as absent.
    pub(crate) async fn search(
        &self,
        key: &str,
        value: &str,
        test: impl Fn(&T) -> bool,
    ) -> Result<Vec<Arc<T>>, Error> {
        let began = self.begin_read();
        let (found, _) = self.client.list::<T>(Some((key, value))).await?;
        let mut missing: BTreeSet<_> = self.peek(&test).iter().map(|item| item.id()).collect();
        for item in found {
            missing.remove(&item.id());
            self.state.lock().put(item.id(), Some(item), began);
        }
        for id in missing {
            self.read(id).await?;
        }
        Ok(self.peek(test))
    }

    /// Asks the API directly, by ID.
    pub(crate) async fn read(&self, id: u64) -> Result<Option<Arc<T>>, Error> {
        let began = self.begin_read();
        let item = self.client.get::<T>(id).await?;
        let mut state = self.state.lock();
        state.put(id, item, began);
        Ok(state.entries.get(&id).and_then(|entry| entry.item.clone()))
    }

    /// What is cached, including stale entries.
    pub(crate) fn peek(&self, test: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let state = self.state.lock();
        state
            .entries
            .values()
            .filter_map(|entry| entry.item.as_ref())
            .filter(|item| test(item))
            .cloned()
            .collect()
    }

    /// The cached item, if it is not stale and rests on a read begun after `since`.
    pub(crate) fn peek_since(&self, id: u64, since: Instant) -> Option<Arc<T>> {
        self.state.lock().read_since(id, since).cloned()
    }

    /// Takes in what the reply to a write has said of the item.
    pub(crate) fn amend(&self, id: u64, change: impl FnOnce(&mut T))
    where
        T: Clone,
    {
        self.state.lock().amend(id, change);
    }

    /// To be called after any other write that was sent. Even one that failed may have changed the item.
    pub(crate) fn mark_stale(&self, id: u64) {
        self.state.lock().stale.insert(id, Instant::now());
    }

    /// Takes in the reply to a create, so that a search of the cache finds the item and then reads it again.
    pub(crate) fn created(&self, item: T) {
        let id = item.id();
        self.state.lock().put(id, Some(item), Instant::now());
        self.mark_stale(id);
    }

    /// For when the token has been swapped for another project's.
    pub(crate) async fn clear(&self) {
        let [shared, targets, rest] = &self.reading;
        let _reading = (rest.lock().await, targets.lock().await, shared.lock().await);
        *self.state.lock() = State::default();
    }

    /// Runs a lookup, and counts it as a miss if a request was made meanwhile.
    pub(crate) async fn counted<R>(
        &self,
        counters: &IntCounterVec,
        subsystem: &str,
        lookup: impl Future<Output = R>,
    ) -> R {
        let before = self.reads.load(Ordering::Relaxed);
        let result = lookup.await;
        let hit = self.reads.load(Ordering::Relaxed) == before;
        counters.with_label_values(&[subsystem, "all", if hit { "hit" } else { "miss" }]).inc();
        result
    }

    fn begin_read(&self) -> Instant {
        self.reads.fetch_add(1, Ordering::Relaxed);
        Instant::now()
    }

    /// The time that one background request of this kind has to itself.
    fn pace(&self) -> Duration {
        self.client.limit().refill() * self.one_in
    }

    /// Reads take turns, so that one serves many. One that the rate limit may hold back takes turns only with
    /// those of its own priority, so that no Node waits behind it.
    async fn turn_to_read(&self) -> MutexGuard<'_, ()> {
        let ([shared, targets, rest], priority) = (&self.reading, Priority::current());
        let pages = self.state.lock().pages;
        let may_share = || priority >= Priority::Node || self.client.limit().can_afford(pages);
        if may_share() {
            let turn = shared.lock().await;
            if may_share() {
                return turn;
            }
        }
        if priority == Priority::AddTarget { targets.lock().await } else { rest.lock().await }
    }

    async fn list_if(&self, due: impl Fn(&State<T>) -> bool) {
        if !due(&self.state.lock()) {
            return;
        }
        let _reading = self.turn_to_read().await;
        if due(&self.state.lock()) {
            let _ = self.list().await;
        }
    }

    /// The caller has its turn to read.
    async fn list(&self) -> Result<(), Error> {
        let began = self.begin_read();
        let listed = self.client.list::<T>(None).await;
        let pace = self.pace();
        let mut state = self.state.lock();
        match listed {
            Ok((items, pages)) => {
                state.replace(items, pages, began, pace);
                Ok(())
            }
            Err(error) => {
                state.retry_at = Instant::now() + state.backoff.next_delay();
                state.failed_list = Some(Failure::new(began, error.clone()));
                Err(error)
            }
        }
    }

    /// Waits until none of `ids` is stale for anything that happened before this call.
    async fn reread_stale(&self, ids: &[u64]) -> Result<(), Error> {
        let asked = Instant::now();
        let any_stale = || {
            let state = &mut *self.state.lock();
            let pending: Vec<_> =
                ids.iter().filter(|id| state.stale.get(id).is_some_and(|since| *since <= asked)).collect();
            state.awaited.extend(pending.iter().copied());
            match state.failed_read.as_ref().filter(|failure| failure.counts()) {
                Some(failure) if !pending.is_empty() && failure.began >= asked => Err(failure.error.clone()),
                _ => Ok(!pending.is_empty()),
            }
        };
        while any_stale()? {
            let _reading = self.turn_to_read().await;
            if !any_stale()? {
                break;
            }
            sleep(BATCH_WINDOW).await;
            let began = Instant::now();
            if let Err(error) = self.read_awaited().await {
                self.state.lock().failed_read = Some(Failure::new(began, error));
            }
        }
        Ok(())
    }

    async fn read_awaited(&self) -> Result<(), Error> {
        let (ids, list_is_cheaper) = {
            let state = &mut *self.state.lock();
            let mut ids = std::mem::take(&mut state.awaited);
            ids.retain(|id| state.stale.contains_key(id));
            // An item that the last list lacked needs a read by ID, so it does not count in favour of a list.
            let listable = ids.iter().filter(|id| state.stale.get(id).copied() > state.listed).count();
            (ids, listable > state.pages as usize && state.may_list())
        };
        // If the list fails, reads by ID may still work.
        if list_is_cheaper && self.list().await.is_ok() {
            return Ok(());
        }
        let reads: Vec<_> = stream::iter(ids).map(|id| self.read(id)).buffer_unordered(8).collect().await;
        reads.into_iter().try_for_each(|read| read.map(drop))
    }
}
