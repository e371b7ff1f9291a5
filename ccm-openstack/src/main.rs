//! Kubernetes cloud controller for OpenStack.

mod bootstrap;
mod client;
mod config;
mod inventory;
mod load_balancer;
mod metrics;
mod node_balancer;
mod nodes;
mod project;
mod provider;
mod provider_id;
mod reason;
mod reload;
mod routes;
mod tree;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::OpenStack>()
}
