//! Kubernetes cloud controller for OpenStack.

mod bootstrap;
mod client;
mod config;
mod inventory;
mod load_balancer;
mod node_balancer;
mod nodes;
mod provider;
mod reload;
mod routes;
mod services;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::OpenStack>()
}
