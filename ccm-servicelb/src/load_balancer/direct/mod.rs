//! Direct mode: no DaemonSet and no pod. We publish the Nodes' addresses, and kube-proxy forwards them.

mod addresses;
mod choice;
mod plan;
mod support;
mod switch;

use std::net::IpAddr;

pub(super) use addresses::{Site, sites};
use ccm_core::ports::Port;
pub(super) use choice::Choice;
pub(super) use plan::plan;
use serde::{Deserialize, Serialize};
pub(super) use support::Support;
pub(super) use switch::{Switches, unseen_daemon_set};

/// The part of a Service's record that says it is in direct mode, where no DaemonSet shows what it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DirectRecord {
    /// The ports that it was granted.
    pub(super) ports: Vec<Port>,
    /// The last valid value of `ccm.internal/addresses`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) addresses: Option<String>,
    /// `spec.loadBalancerIP`, while that chooses the address.
    #[serde(rename = "ip", skip_serializing_if = "Option::is_none")]
    pub(super) load_balancer_ip: Option<IpAddr>,
    #[serde(rename = "annotated", skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_annotated: bool,
    /// Nodes had to opt in with `enablelb`.
    #[serde(rename = "confined", skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_confined: bool,
    /// It had a DaemonSet, which has not been seen to go.
    #[serde(rename = "daemonSet", skip_serializing_if = "std::ops::Not::not")]
    pub(super) may_have_daemon_set: bool,
}
