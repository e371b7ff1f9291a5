//! Our tags on load balancers, listeners and floating IPs. They are stored: none may be renamed.
//!
//! The Go controller reads only the tags that begin with `kube_service_`, and keeps all others.

use ccm_core::text;

use super::{annotations::Annotations, identify::PREFIX};

/// On the load balancers that we create, and on the floating IPs that stay allocated on purpose.
pub(super) const MARK: Key = Key("ccm.internal/cluster=");
/// The UID of the Service for which we created a load balancer or a listener.
pub(super) const SERVICE_UID: Key = Key("ccm.internal/service-uid=");
/// The UID of a Service that has joined a load balancer which its own cluster created.
pub(super) const GUEST_UID: Key = Key("ccm.internal/guest-uid=");
/// On a load balancer that we created, while its Service is internal.
pub(super) const INTERNAL: &str = "ccm.internal/internal";
/// The owner has `keep-floatingip`. This tells whoever deletes the load balancer in its place: the last guest, or `sweep`.
pub(super) const KEEP_FLOATING_IP: &str = "ccm.internal/keep-floating-ip";
/// On a floating IP or a security group that `sweep` is about to delete, with the cluster mark.
pub(super) const SWEPT: Key = Key("ccm.internal/swept-cluster=");

/// The tags that a Service asks for. They are added, and never removed.
#[derive(Debug)]
pub(super) struct UserTags {
    pub(super) load_balancer: Vec<String>,
    pub(super) listener: Vec<String>,
    pub(super) pool: Vec<String>,
}

impl UserTags {
    pub(super) fn parse(notes: &mut Annotations<'_>) -> Self {
        // These say whose an object is, so a Service must not set them.
        let is_reserved =
            |tag: &str| [PREFIX, "kube_cluster_id_", "ccm.internal/"].iter().any(|it| tag.starts_with(it));
        let mut read = |name| {
            let mut tags = Vec::new();
            for tag in text::list(notes.raw(name).unwrap_or_default()).flat_map(str::split_whitespace) {
                if is_reserved(tag) || tag.chars().count() > 255 {
                    let why = format!("{tag:?} is left out, since it is reserved or has over 255 characters");
                    notes.notices.push(notes.invalid(name, why));
                } else {
                    add(&mut tags, tag);
                }
            }
            tags
        };
        Self {
            load_balancer: read("load-balancer-tags"),
            listener: read("listener-tags"),
            pool: read("pool-tags"),
        }
    }
}

/// The beginning of a tag that has a value.
#[derive(Clone, Copy)]
pub(super) struct Key(&'static str);

impl Key {
    pub(super) fn tag(self, value: &str) -> String {
        format!("{}{value}", self.0)
    }

    pub(super) fn value(self, tags: &[String]) -> Option<&str> {
        tags.iter().find_map(|tag| tag.strip_prefix(self.0))
    }

    pub(super) fn has(self, tags: &[String], value: &str) -> bool {
        tags.iter().any(|tag| tag.strip_prefix(self.0) == Some(value))
    }

    pub(super) fn remove(self, tags: &mut Vec<String>) {
        tags.retain(|tag| !tag.starts_with(self.0));
    }

    /// Leaves this as the key's only value.
    pub(super) fn set(self, tags: &mut Vec<String>, value: &str) {
        tags.retain(|tag| tag.strip_prefix(self.0).is_none_or(|old| old == value));
        add(tags, &self.tag(value));
    }
}

pub(super) fn add(tags: &mut Vec<String>, tag: &str) {
    if !tags.iter().any(|it| it == tag) {
        tags.push(tag.into());
    }
}

/// The tags that name a Service.
pub(super) fn of_services(tags: &[String]) -> impl Iterator<Item = &String> {
    tags.iter().filter(|tag| tag.starts_with(PREFIX))
}

/// The namespace and the name in such a tag. Neither can contain `_`, but the cluster's name can.
pub(super) fn service_in(tag: &str) -> Option<(&str, &str)> {
    let mut parts = tag.rsplit('_');
    let name = parts.next()?;
    Some((parts.next()?, name))
}
