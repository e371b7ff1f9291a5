//! Security groups: those of the Services, by name, and those on the Nodes' ports.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use ccm_core::Priority;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{DIRECT_FOR, Fetched, Freshness, Listing, Recency};
use crate::client::{Client, Error, Id, SecurityGroup};

pub(crate) struct Groups {
    client: Arc<Client>,
    first_read: Listing<()>,
    state: Mutex<State>,
    by_id: Listing<(BTreeSet<Id>, Vec<SecurityGroup>)>,
}

#[derive(Default)]
struct State {
    /// Whether the first read of the groups of all Services has succeeded, once it has been tried.
    is_loaded: Option<bool>,
    /// A name that is missing here has no group, as far as is known.
    by_name: HashMap<String, Entry>,
}

struct Entry {
    /// `None` after a write whose effect is not known.
    groups: Option<Vec<SecurityGroup>>,
    /// When the read began, or the write ended.
    at: Instant,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Listed,
    Read,
    /// Read, and then brought up to date from the replies to our writes.
    Written,
}

impl Groups {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let (first_read, by_id) = (Listing::new(Priority::AddTarget), Listing::new(Priority::AddTarget));
        Self { client, first_read, state: Mutex::default(), by_id }
    }

    /// Reads the groups with these names, unless that has been done. Where groups are not `managed`, they are only
    /// cleaned up, and that can wait for a resync to succeed.
    pub(crate) async fn load(&self, managed: bool, names: impl FnOnce() -> Vec<String>) -> Result<(), Error> {
        if self.state.lock().is_loaded.is_some_and(|is_loaded| is_loaded || !managed) {
            return Ok(());
        }
        match self.first_read.get(Recency::since(None), async { self.list(&names()).await }).await {
            Err(error) if managed => Err(error),
            _ => Ok(()),
        }
    }

    /// Where groups are not `managed` no new one appears, so only those that have yet to go are read.
    pub(crate) async fn refresh(&self, managed: bool, mut names: Vec<String>) -> Result<(), Error> {
        {
            let state = self.state.lock();
            if !managed && state.is_loaded == Some(true) {
                names.retain(|name| state.by_name.contains_key(name));
            }
        }
        self.list(&names).await
    }

    async fn list(&self, names: &[String]) -> Result<(), Error> {
        let began = Instant::now();
        let found = self.client.security_groups_named(names).await;
        let mut state = self.state.lock();
        *state.is_loaded.get_or_insert(false) |= found.is_ok();
        let found = found?;
        state.by_name.retain(|_, entry| entry.at > began);
        for group in found {
            let listed = Entry { groups: Some(Vec::new()), at: began, source: Source::Listed };
            let entry = state.by_name.entry(group.name.clone()).or_insert(listed);
            if let Some(groups) = entry.groups.as_mut().filter(|_| entry.at == began) {
                groups.push(group);
            }
        }
        Ok(())
    }

    /// The groups of this name.
    pub(crate) async fn named(
        &self,
        name: &str,
        freshness: Freshness,
    ) -> Result<Fetched<Vec<SecurityGroup>>, Error> {
        match (self.state.lock().by_name.get(name), freshness) {
            (None, Freshness::Cached) => return Ok(Fetched { item: Vec::new(), direct: false }),
            (Some(Entry { groups: Some(groups), at, source }), Freshness::Cached) => {
                let direct = *source != Source::Listed && at.elapsed() < DIRECT_FOR;
                return Ok(Fetched { item: groups.clone(), direct });
            }
            (Some(Entry { groups: Some(groups), at, source: Source::Read }), Freshness::ReadSince(since))
                if *at >= since =>
            {
                return Ok(Fetched { item: groups.clone(), direct: true });
            }
            _ => {}
        }
        let at = Instant::now();
        let item = self.client.security_groups_named(&[name.to_owned()]).await?;
        let entry = Entry { groups: Some(item.clone()), at, source: Source::Read };
        self.state.lock().by_name.insert(name.into(), entry);
        Ok(Fetched { item, direct: true })
    }

    /// Notes what a write has done to the groups of this name.
    pub(crate) fn wrote(&self, name: &str, change: impl FnOnce(&mut Vec<SecurityGroup>)) {
        let (mut state, at) = (self.state.lock(), Instant::now());
        let entry =
            state.by_name.entry(name.into()).or_insert(Entry { groups: None, at, source: Source::Listed });
        entry.groups.iter_mut().zip([change]).for_each(|(groups, change)| change(groups));
        entry.at = at;
        if entry.source == Source::Read {
            entry.source = Source::Written;
        }
    }

    pub(crate) fn mark_stale(&self, name: &str) {
        let entry = Entry { groups: None, at: Instant::now(), source: Source::Listed };
        self.state.lock().by_name.insert(name.into(), entry);
    }

    /// Those of these groups that pass `test`.
    pub(crate) async fn among(
        &self,
        ids: &BTreeSet<Id>,
        since: Option<Instant>,
        test: impl Fn(&SecurityGroup) -> bool,
    ) -> Result<Vec<SecurityGroup>, Error> {
        let read = async { Ok((ids.clone(), self.client.security_groups_among(ids).await?)) };
        let covers = |(asked, _): &(BTreeSet<Id>, _)| asked.is_superset(ids);
        let listed = self.by_id.get_suitable(Recency::since(since), covers, read).await?;
        Ok(listed.1.iter().filter(|group| ids.contains(&group.id) && test(group)).cloned().collect())
    }
}
