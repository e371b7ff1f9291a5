//! The names that k3s and RKE2 give things. A takeover finds its objects by them.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// The ServiceAccount of the klipper-lb pods.
pub(crate) const ACCOUNT: &str = "svclb";
/// The pod label that holds the DaemonSet's name.
pub(crate) const APP: &str = "app";
pub(crate) const IPV4_FORWARDING: &str = "net.ipv4.ip_forward";
pub(crate) const IPV6_FORWARDING: &str = "net.ipv6.conf.all.forwarding";

/// The distribution whose name is part of every label and annotation.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Program {
    K3s,
    Rke2,
}

impl Program {
    /// A key of ServiceLB, such as `svccontroller.k3s.cattle.io/lbpool`.
    pub(crate) fn key(self, name: &str) -> String {
        format!("svccontroller.{self}.cattle.io/{name}")
    }

    /// The label that puts a Node in one pool of several.
    pub(crate) fn pool_key(self, pool: &str) -> String {
        format!("lbpool.{}", self.key(pool))
    }

    /// A key that the agent sets on its Node, such as `k3s.io/internal-ip`.
    pub(crate) fn node_key(self, name: &str) -> String {
        format!("{self}.io/{name}")
    }

    /// The namespace and name of the Service that a DaemonSet or pod is labelled with.
    pub(crate) fn owner(self, meta: &ObjectMeta) -> Option<(&str, &str)> {
        let labels = meta.labels.as_ref()?;
        Some((labels.get(&self.key("svcnamespace"))?, labels.get(&self.key("svcname"))?))
    }

    /// Like [`owner`](Self::owner), by the labels of either distribution.
    pub(crate) fn any_owner(meta: &ObjectMeta) -> Option<(&str, &str)> {
        Self::K3s.owner(meta).or_else(|| Self::Rke2.owner(meta))
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::K3s => Self::Rke2,
            Self::Rke2 => Self::K3s,
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::K3s => "k3s",
            Self::Rke2 => "rke2",
        })
    }
}

/// The name of a Service's DaemonSet. It fits a label's value.
pub(crate) fn daemon_set(service: &str, uid: &str) -> String {
    let stem = service[..service.floor_char_boundary(48)].trim_end_matches('-');
    format!("svclb-{stem}-{}", &uid[..uid.floor_char_boundary(8)])
}

/// Whether some Service called `service`, past or present, would have a DaemonSet of this name.
pub(crate) fn is_daemon_set_of(name: &str, service: &str) -> bool {
    let uid = name.strip_prefix(&daemon_set(service, ""));
    uid.is_some_and(|uid| uid.len() == 8 && uid.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_and_then_loses_its_hyphens() {
        let (a46, a48) = ("a".repeat(46), "a".repeat(48));
        for (service, stem) in [("web", "web"), (&format!("{a48}b"), &a48), (&format!("{a46}--b"), &a46)] {
            assert_eq!(daemon_set(service, "0123abcd-ef"), format!("svclb-{stem}-0123abcd"));
        }
    }

    #[test]
    fn a_copy_under_another_name_is_no_services_daemon_set() {
        assert!(is_daemon_set_of("svclb-web-0123abcd", "web"));
        for name in ["svclb-web-copy", "svclb-web-0123abcd-copy", "svclb-web-original", "svclb-api-0123abcd"]
        {
            assert!(!is_daemon_set_of(name, "web"), "{name}");
        }
    }
}
