//! The labels that we store in the cloud. Later releases read all of them.

use std::{collections::BTreeSet, net::IpAddr};

use super::group::Membership;
use crate::client::{Labels, Target};

/// These go only on what a controller created: to Terraform, any further label on an adopted load balancer is drift.
pub(super) const OUR_PREFIX: &str = "ccm.internal/";
pub(super) const CLUSTER_MARK: &str = "ccm.internal/cluster";
pub(super) const NAMESPACE: &str = "ccm.internal/namespace";
pub(super) const SERVICE: &str = "ccm.internal/service";
/// On a load balancer that has never had a target. Without it, its cluster would look as if all its servers were gone.
pub(super) const AWAITS_TARGETS: &str = "ccm.internal/awaits-targets";
/// On a load balancer that was created on existing Primary IPs: their families, such as `ipv4_ipv6`.
pub(super) const HAS_PRIMARY_IP: &str = "ccm.internal/primary-ip";
/// On an address, by the project's owner: a Service may use it.
pub(super) const CLAIMABLE: &str = "ccm.internal/claimable";
/// On a Floating IP that a Service uses: the mark of its cluster.
pub(super) const CLAIMED_BY: &str = "ccm.internal/claimed-by";
/// On a Floating IP that goes with its last Service.
pub(super) const AUTO: &str = "ccm.internal/auto";
const PORTS: &str = "ccm.internal/ports";
const TARGETS: &str = "ccm.internal/targets";
/// The longest value that a label can have.
const MAX_VALUE: usize = 63;

/// The parts of a load balancer that are ours to remove. Listeners and targets have no labels of their own, and anybody
/// may drop the record from the Service, so the load balancer's labels list them too.
#[derive(Debug, Default, PartialEq)]
pub(super) struct OwnedParts {
    pub(super) ports: BTreeSet<u16>,
    /// Listed only while somebody else has a listener there. Otherwise every target is ours.
    pub(super) targets: BTreeSet<Target>,
}

impl OwnedParts {
    /// `None` if the labels do not list them.
    pub(super) fn read(labels: &Labels) -> Option<Self> {
        let target = |item: &str| {
            item.parse().map(Target::Server).or_else(|_| item.replace('-', ":").parse().map(Target::Ip)).ok()
        };
        labels.contains_key(PORTS).then(|| Self {
            ports: read_list(labels, PORTS).filter_map(|item| item.parse().ok()).collect(),
            targets: read_list(labels, TARGETS).filter_map(target).collect(),
        })
    }

    pub(super) fn write(&self, labels: &mut Labels) {
        let target = |target: &Target| match target {
            Target::Server(id) => id.to_string(),
            Target::Ip(IpAddr::V4(ip)) => ip.to_string(),
            // A value can hold no colon, and must begin and end with a letter or a digit.
            Target::Ip(IpAddr::V6(ip)) => ip.segments().map(|segment| format!("{segment:x}")).join("-"),
        };
        write_list(labels, PORTS, self.ports.iter().map(u16::to_string));
        write_list(labels, TARGETS, self.targets.iter().map(target));
    }
}

/// The labels for something that outlives its Service. If we created it, it keeps the cluster mark.
pub(super) fn released(labels: &Labels, mark: &str) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|key, _| ![NAMESPACE, SERVICE, AWAITS_TARGETS].contains(&key.as_str()));
    labels.entry(CLUSTER_MARK.into()).and_modify(|old| mark.clone_into(old));
    labels
}

/// The namespace and name of the Service that we made it for, or of its group, unless it has been [`released`].
pub(super) fn service(labels: &Labels) -> Option<String> {
    if let Some(Membership { key, members }) = Membership::read(labels) {
        return (!members.is_empty()).then(|| format!("{}/({key})", key.namespace));
    }
    Some(format!("{}/{}", labels.get(NAMESPACE)?, labels.get(SERVICE)?))
}

pub(super) fn is_cluster_apis(labels: &Labels) -> bool {
    let prefixes = ["caph-cluster-", "sigs.k8s.io/cluster-api", "cluster.x-k8s.io/"];
    labels.keys().any(|key| prefixes.iter().any(|prefix| key.starts_with(prefix)))
}

/// A list is joined by `_`. One that is too long for `name` goes on in `name-2`, `name-3` and so on.
pub(super) fn write_list(labels: &mut Labels, name: &str, items: impl Iterator<Item = String>) {
    labels.retain(|key, _| !is_part_of_list(key, name));
    let mut values: Vec<String> = Vec::new();
    for item in items {
        match values.last_mut().filter(|value| value.len() + 1 + item.len() <= MAX_VALUE) {
            Some(value) => *value = format!("{value}_{item}"),
            None => values.push(item),
        }
    }
    let keys = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
    labels.extend(keys.zip(values));
}

pub(super) fn read_list<'a>(labels: &'a Labels, name: &'a str) -> impl Iterator<Item = &'a str> {
    labels.iter().filter(move |(key, _)| is_part_of_list(key, name)).flat_map(|(_, value)| value.split('_'))
}

fn is_part_of_list(key: &str, name: &str) -> bool {
    key.strip_prefix(name).is_some_and(|rest| {
        rest.is_empty() || rest.strip_prefix('-').is_some_and(|number| number.parse::<u16>().is_ok())
    })
}

#[cfg(test)]
mod tests {
    use ccm_core::text;
    use proptest::{collection::btree_set, prelude::*};

    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let ips = ["10.0.8.5", "2001:db8::"].map(|ip| Target::Ip(ip.parse().unwrap()));
        let parts =
            OwnedParts { ports: [80, 443].into(), targets: [Target::Server(7), ips[0], ips[1]].into() };
        let mut labels = Labels::from([("ccm.internal/ports-2".into(), "22".into())]);
        parts.write(&mut labels);
        let expected =
            [("ccm.internal/ports", "80_443"), ("ccm.internal/targets", "7_10.0.8.5_2001-db8-0-0-0-0-0-0")];
        assert_eq!(labels, expected.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    }

    proptest! {
        #[test]
        fn any_list_fits_in_valid_labels_and_is_read_back(
            ports in btree_set(any::<u16>(), 1..50),
            targets in btree_set(prop_oneof![any::<u64>().prop_map(Target::Server), any::<IpAddr>().prop_map(Target::Ip)], 0..30),
        ) {
            let (parts, mut labels) = (OwnedParts { ports, targets }, Labels::new());
            parts.write(&mut labels);
            prop_assert!(labels.iter().all(|(key, value)| text::is_label_key(key) && text::is_label_value(value)));
            prop_assert_eq!(OwnedParts::read(&labels), Some(parts));
        }
    }
}
