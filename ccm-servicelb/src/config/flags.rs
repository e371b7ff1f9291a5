//! ServiceLB's own flags.

use super::{
    ReservedPorts,
    values::{Ranges, image, namespace, ranges},
};
use crate::names::Program;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "ServiceLB")]
pub(crate) struct Flags {
    /// Whose labels and annotations to use
    #[arg(long, value_enum, default_value = "k3s", ignore_case = true)]
    pub(super) program: Program,
    /// Whether Services get klipper-lb pods, or only addresses that kube-proxy forwards. The annotation
    /// ccm.internal/svclb-mode overrides it
    #[arg(long, value_name = "MODE", value_enum, default_value = "pods", ignore_case = true)]
    pub(super) svclb_mode: Mode,
    /// Ports that no Service may gain, such as default,2222,53/UDP. default is TCP 22, 179, 2379, 2380, 6443, 9345,
    /// 10250 and 10256; UDP 4789, 8472, 51820 and 51821; in direct mode on RKE2, TCP 80 and 443; and node-ports, which is
    /// those that Services hold. none reserves nothing
    #[arg(long, value_name = "LIST", default_value = "default")]
    pub(super) reserved_ports: ReservedPorts,
    /// The ranges inside which a Node's ccm.internal/extra-addresses count [default: none]
    #[arg(long, value_name = "CIDR,...", value_parser = ranges)]
    pub(super) svclb_extra_address_ranges: Option<Ranges>,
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

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Mode {
    Pods,
    Direct,
}
