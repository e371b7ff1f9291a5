//! How a Service and its DaemonSet know each other: the name of the one, a record on the other.

use ccm_core::service::Family;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::names;

/// A Service and the name of its DaemonSet.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Identity {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) daemon_set: String,
}

impl Identity {
    pub(super) fn of(service: &Service) -> Self {
        let (name, uid) = (service.name_any(), service.uid().unwrap_or_default());
        let daemon_set = names::daemon_set(&name, &uid);
        Self { namespace: service.namespace().unwrap_or_default(), name, uid, daemon_set }
    }
}

/// What the Service's record holds of its DaemonSet. Anybody who may edit the Service can forge it, which can delay a
/// change and no more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Managed {
    /// A digest of what the Service asked for, and of the DaemonSet, at the takeover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) found: Option<String>,
    /// A digest of k3s's last write. Another one means that k3s has had the DaemonSet back since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) applied: Option<String>,
    /// The image, if it is the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) image: Option<String>,
    /// A pool that had no effect under k3s. It has none until the label is edited.
    #[serde(rename = "dormantPool", skip_serializing_if = "Option::is_none")]
    pub(super) ignored_pool: Option<String>,
    /// The families for which k3s chose between external and internal addresses as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) joint_families: Option<Vec<Family>>,
    /// The pods go without the default priority, with which they would evict another Service's.
    #[serde(rename = "yields", skip_serializing_if = "std::ops::Not::not")]
    pub(super) omits_priority: bool,
}
