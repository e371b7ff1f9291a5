//! Kubernetes cloud controller for Hetzner Cloud and Robot.

mod agent;
mod client;
mod cloud;
mod config;
mod floating_ip_status;
mod instance;
mod inventory;
mod load_balancer;
mod metadata;
mod metrics;
mod network_lock;
mod nodes;
mod project;
mod provider;
mod provider_id;
mod queue;
mod reason;
mod reload;
mod robot;
mod routes;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::Hetzner>()
}
