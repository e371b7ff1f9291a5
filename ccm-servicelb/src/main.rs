//! k3s and RKE2 ServiceLB: Services on the Nodes' own addresses, and Node metadata from annotations.

mod config;
mod embedded;
mod extra_addresses;
mod load_balancer;
mod names;
mod node_settings;
mod nodes;
mod provider;
mod reason;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::ServiceLb>()
}
