//! k3s and RKE2 ServiceLB: a klipper-lb DaemonSet for each Service, and Node metadata from annotations.

mod config;
mod embedded;
mod load_balancer;
mod names;
mod node_settings;
mod nodes;
mod provider;
mod reason;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::ServiceLb>()
}
