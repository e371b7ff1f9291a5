//! Kubernetes cloud controller for OpenStack.

mod bootstrap;
mod client;
mod config;
mod load_balancer;
mod node_balancer;
mod provider;
mod reload;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::OpenStack>()
}
