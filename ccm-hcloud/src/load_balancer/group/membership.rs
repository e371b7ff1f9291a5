//! The labels of a group's load balancer. Later releases read all of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use sha2::{Digest, Sha256};

use crate::{
    client::Labels,
    load_balancer::labels::{read_list, write_list},
};

const NAME: &str = "ccm.internal/group";
const NAMESPACE: &str = "ccm.internal/group-namespace";
const CLASS: &str = "ccm.internal/group-class";
/// Followed by a Service's UID. The value lists its ports.
const MEMBER: &str = "ccm.internal/member-";
const UID_LENGTH: usize = 36;
pub(crate) const DEFAULT_NAME_PREFIX: &str = "ccm-group-";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupKey {
    pub(crate) name: String,
    /// That of the Service which founded it.
    pub(crate) namespace: String,
    /// A digest of the members' `loadBalancerClass`. Daemons of different classes would undo each other's writes.
    class: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Membership {
    pub(crate) key: GroupKey,
    /// The ports of each member, by its UID. A port is listed before its listener is made, and until that is deleted.
    pub(crate) members: BTreeMap<String, BTreeSet<u16>>,
}

impl GroupKey {
    pub(crate) fn new(name: &str, namespace: &str, class: Option<&str>) -> Self {
        Self { name: name.into(), namespace: namespace.into(), class: class.map(digest) }
    }

    /// `None` if the labels name no group.
    pub(crate) fn read(labels: &Labels) -> Option<Self> {
        Some(Self {
            name: labels.get(NAME)?.clone(),
            namespace: labels.get(NAMESPACE)?.clone(),
            class: labels.get(CLASS).cloned(),
        })
    }

    pub(crate) fn write(&self, labels: &mut Labels) {
        labels.extend([(NAME.into(), self.name.clone()), (NAMESPACE.into(), self.namespace.clone())]);
        labels.extend(self.class.clone().map(|class| (CLASS.into(), class)));
    }

    /// Whether a Service that asks for `self` may join `found`. `is_open` if the operator lets every namespace join.
    pub(crate) fn matches(&self, found: &Self, is_open: bool) -> bool {
        (&self.name, &self.class) == (&found.name, &found.class)
            && (is_open || self.namespace == found.namespace)
    }

    /// The same for every member, so that Hetzner refuses a second create.
    pub(crate) fn default_name(&self, mark: &str, is_open: bool) -> String {
        let namespace = if is_open { "" } else { &self.namespace };
        let scope = format!("{mark}/{namespace}/{}", self.class.as_deref().unwrap_or_default());
        format!("{DEFAULT_NAME_PREFIX}{}-{}", self.name, digest(&scope))
    }

    pub(crate) fn selector(&self) -> String {
        format!("{NAME}={}", self.name)
    }
}

impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {}", self.name)
    }
}

impl Membership {
    /// `None` if the load balancer is no group's.
    pub(crate) fn read(labels: &Labels) -> Option<Self> {
        let key = GroupKey::read(labels)?;
        let ports =
            |uid: &str| read_list(labels, &member_label(uid)).filter_map(|port| port.parse().ok()).collect();
        Some(Self { key, members: member_uids(labels).map(|uid| (uid.to_owned(), ports(uid))).collect() })
    }

    /// A member with no port is left out.
    pub(crate) fn write(&self, labels: &mut Labels) {
        Self::erase(labels);
        self.key.write(labels);
        for (uid, ports) in &self.members {
            write_list(labels, &member_label(uid), ports.iter().map(u16::to_string));
        }
    }

    pub(crate) fn erase(labels: &mut Labels) {
        labels.retain(|key, _| ![NAME, NAMESPACE, CLASS].contains(&key.as_str()) && !key.starts_with(MEMBER));
    }

    pub(crate) fn ports(&self) -> BTreeSet<u16> {
        self.members.values().flatten().copied().collect()
    }

    /// Whether it has a member besides the Service with this UID.
    pub(crate) fn has_others(&self, uid: &str) -> bool {
        self.members.keys().any(|member| member != uid)
    }
}

pub(crate) fn member_label(uid: &str) -> String {
    format!("{MEMBER}{uid}")
}

/// A longer key is the rest of a member's list of ports.
pub(crate) fn member_uids(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.keys().filter_map(|key| key.strip_prefix(MEMBER)).filter(|uid| uid.len() <= UID_LENGTH)
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..5])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let [one, other] = ["a", "b"].map(|digit| format!("{}-0000-0000-0000-000000000000", digit.repeat(8)));
        let members = [(one.clone(), [80, 443].into()), (other.clone(), (10000..10011).collect())].into();
        let membership = Membership { key: GroupKey::new("edge", "shop", Some("abc")), members };
        let mut labels = Labels::from([(member_label("gone"), "22".into())]);
        membership.write(&mut labels);
        let expected = [
            "ccm.internal/group=edge".to_owned(),
            "ccm.internal/group-class=ba7816bf8f".to_owned(),
            "ccm.internal/group-namespace=shop".to_owned(),
            format!("ccm.internal/member-{one}=80_443"),
            format!(
                "ccm.internal/member-{other}=10000_10001_10002_10003_10004_10005_10006_10007_10008_10009"
            ),
            format!("ccm.internal/member-{other}-2=10010"),
        ];
        assert_eq!(Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))), expected);
        assert_eq!(Membership::read(&labels), Some(membership));
    }
}
