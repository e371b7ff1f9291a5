//! The labels that say which Services use a Floating IP. Later releases read all of them.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::ports::Port;

use crate::{
    client::{FloatingIp, Labels},
    load_balancer::{
        group::{GroupKey, Membership, member_label, member_uids},
        labels::{AUTO, CLAIMABLE, CLAIMED_BY, CLUSTER_MARK, NAMESPACE, SERVICE, read_list, write_list},
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Claim {
    pub(super) group: Option<GroupKey>,
    /// The ports that each Service holds, by its UID. Without a group there is at most one Service.
    pub(super) members: BTreeMap<String, BTreeSet<Port>>,
}

impl Claim {
    pub(super) fn read(labels: &Labels) -> Self {
        let port = |item: &str| item.replace('-', "/").parse().ok();
        let ports = |uid: &str| read_list(labels, &member_label(uid)).filter_map(port).collect();
        Self {
            group: GroupKey::read(labels),
            members: member_uids(labels).map(|uid| (uid.to_owned(), ports(uid))).collect(),
        }
    }

    /// `mark` is the cluster's. A claim with no member leaves only that, and only on an address that a cluster created.
    pub(super) fn write(&self, labels: &mut Labels, mark: &str) {
        Membership::erase(labels);
        labels.entry(CLUSTER_MARK.into()).and_modify(|old| mark.clone_into(old));
        if self.members.is_empty() {
            return labels.retain(|key, _| ![AUTO, CLAIMED_BY, NAMESPACE, SERVICE].contains(&key.as_str()));
        }
        labels.insert(CLAIMED_BY.into(), mark.into());
        if let Some(group) = &self.group {
            labels.retain(|key, _| ![NAMESPACE, SERVICE].contains(&key.as_str()));
            group.write(labels);
        }
        for (uid, ports) in &self.members {
            write_list(labels, &member_label(uid), ports.iter().map(|it| it.to_string().replace('/', "-")));
        }
    }
}

pub(super) fn has_member(floating_ip: &FloatingIp, uid: &str) -> bool {
    floating_ip.labels.contains_key(&member_label(uid))
}

pub(super) fn is_claimable(floating_ip: &FloatingIp) -> bool {
    floating_ip.labels.get(CLAIMABLE).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether it was made for `auto`, and nobody has taken it over since by naming it or by making it claimable.
pub(super) fn is_automatic(floating_ip: &FloatingIp) -> bool {
    floating_ip.labels.contains_key(AUTO) && !is_claimable(floating_ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable_and_a_release_leaves_the_owners_labels() {
        let owners = Labels::from([(CLAIMABLE.into(), "true".into()), ("team".into(), "a".into())]);
        let ports = ["53/UDP", "53/TCP"].map(|port| port.parse().unwrap()).into();
        let claim =
            Claim { group: Some(GroupKey::new("dns", "edge", None)), members: [("u1".into(), ports)].into() };
        let mut labels = owners.clone();
        claim.write(&mut labels, "mark");
        let expected = [
            "ccm.internal/claimable=true",
            "ccm.internal/claimed-by=mark",
            "ccm.internal/group=dns",
            "ccm.internal/group-namespace=edge",
            "ccm.internal/member-u1=53-TCP_53-UDP",
            "team=a",
        ];
        assert_eq!(Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))), expected);
        assert_eq!(Claim::read(&labels), claim);
        Claim::default().write(&mut labels, "mark");
        assert_eq!(labels, owners);
    }
}
