//! When an address that no Service publishes is taken off.
//!
//! Two agents on one Node learn of a new address at different times. If the slower one removed what it does not know,
//! they would fight. So an address that appears from elsewhere is kept until the watch must have caught up.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

/// A dead watch is noticed within 30 seconds.
const GRACE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Retention {
    /// `None` before the first pass, whose list is fresh.
    published_before: Option<BTreeSet<IpAddr>>,
    /// Since when each unexplained address has been on the Node, while the watch worked.
    unexplained: BTreeMap<IpAddr, Instant>,
}

impl Retention {
    /// The addresses that the Node should have, given those that are `present` on it.
    pub(super) fn wanted(
        &mut self,
        published: BTreeSet<IpAddr>,
        present: &BTreeSet<IpAddr>,
        is_watching: bool,
        now: Instant,
    ) -> BTreeSet<IpAddr> {
        let is_withdrawn = |ip| self.published_before.as_ref().is_none_or(|before| before.contains(ip));
        let since = |ip| self.unexplained.get(ip).copied().filter(|_| is_watching).unwrap_or(now);
        self.unexplained = present
            .difference(&published)
            .filter(|ip| !is_withdrawn(*ip))
            .map(|ip| (*ip, since(ip)))
            .filter(|(_, since)| now.duration_since(*since) < GRACE)
            .collect();
        let wanted = published.iter().chain(self.unexplained.keys()).copied().collect();
        self.published_before = Some(published);
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pass is its second, whether the address is published, and whether the watch works. The address is on the
    /// Node throughout. Returns whether each pass wants it.
    fn wanted_in(passes: &[(u64, bool, bool)], is_present_at_first: bool) -> Vec<bool> {
        let (mut retention, start) = (Retention::default(), Instant::now());
        let address = BTreeSet::from([IpAddr::from([203, 0, 113, 5])]);
        if !is_present_at_first {
            retention.wanted(BTreeSet::new(), &BTreeSet::new(), true, start);
        }
        let pass = |&(second, is_published, is_watching): &(u64, bool, bool)| {
            let published = if is_published { address.clone() } else { BTreeSet::new() };
            retention.wanted(published, &address, is_watching, start + Duration::from_secs(second)) == address
        };
        passes.iter().map(pass).collect()
    }

    #[test]
    fn a_withdrawn_address_and_a_leftover_go_at_once() {
        assert_eq!(wanted_in(&[(0, true, true), (1, false, true)], false), [true, false]);
        assert_eq!(wanted_in(&[(0, false, true)], true), [false]);
    }

    #[test]
    fn another_agents_address_stays_until_the_watch_must_have_caught_up() {
        assert_eq!(
            wanted_in(&[(0, false, true), (44, false, true), (45, false, true)], false),
            [true, true, false]
        );
        let outage = [(0, false, true), (100, false, false), (144, false, true), (145, false, true)];
        assert_eq!(wanted_in(&outage, false), [true, true, true, false]);
    }
}
