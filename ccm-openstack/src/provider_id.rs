//! `openstack:///<server>` and `openstack://<region>/<server>`.

use std::{fmt, str::FromStr};

use ccm_core::{Notice, node};
use k8s_openapi::api::core::v1::Node;

use crate::{client::Id, reason};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProviderId {
    pub(crate) region: Option<String>,
    pub(crate) server: Id,
}

impl ProviderId {
    /// `None` if the Node has none yet; an error if it is not one of ours.
    pub(crate) fn of(node: &Node) -> Result<Option<Self>, Notice> {
        node::provider_id(node).map(str::parse).transpose()
    }
}

impl FromStr for ProviderId {
    type Err = Notice;

    fn from_str(text: &str) -> Result<Self, Notice> {
        // Old kubelets left the scheme out.
        let parts = text.strip_prefix("openstack://").unwrap_or(text).split_once('/');
        let parsed = parts.and_then(|(region, server)| {
            Some(Self { region: (!region.is_empty()).then(|| region.into()), server: server.parse().ok()? })
        });
        parsed.ok_or_else(|| {
            let message =
                format!("provider ID {text:?} is not openstack:///<server ID>, so the Node is left alone");
            ccm_core::node::explain_provider_id(text, Notice::new(reason::UNKNOWN_PROVIDER_ID, message))
        })
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "openstack://{}/{}", self.region.as_deref().unwrap_or_default(), self.server)
    }
}

/// What the machine's firmware says that it is. On a Nova server, that is the server's ID.
pub(crate) fn system_uuid(node: &Node) -> Option<Id> {
    node::system_uuid(node)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        /// A Node is deleted when its server is not found, so an ID must never be guessed.
        #[test]
        fn the_server_is_all_that_follows_the_region(
            scheme in "(openstack://|aws://)?",
            region in "[A-Za-z]{0,3}",
            server in "[0-9a-f-]{1,8}|[a/?.x]{0,4}",
        ) {
            let is_id = !server.is_empty() && !server.contains(['/', '?', '.', 'x']);
            let expected = (is_id && scheme != "aws://").then(|| format!("openstack://{region}/{server}"));
            let read = format!("{scheme}{region}/{server}").parse::<ProviderId>();
            proptest::prop_assert_eq!(read.ok().map(|id| id.to_string()), expected);
        }
    }
}
