//! ServiceLB's own flags.

use super::values::{image, namespace};
use crate::names::Program;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "ServiceLB")]
pub(crate) struct Flags {
    /// Whose labels and annotations to use
    #[arg(long, value_enum, default_value = "k3s", ignore_case = true)]
    pub(super) program: Program,
    /// The klipper-lb image of every DaemonSet [default: an existing one keeps its own, and a new one gets
    /// that of most others, or else rancher/klipper-lb:v0.4.17]
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    pub(super) svclb_image: Option<String>,
    /// Where the DaemonSets live [default: kube-system]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub(super) svclb_namespace: Option<String>,
    /// The ipMode of published addresses. proxy keeps kube-proxy in IPVS mode from claiming the Nodes' addresses
    #[arg(long, value_name = "MODE", value_enum, default_value = "vip", ignore_case = true)]
    pub(super) svclb_ip_mode: IpMode,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum IpMode {
    Vip,
    Proxy,
}
