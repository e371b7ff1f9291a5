//! Kubernetes cloud controller for Hetzner Cloud and Robot.

mod client;
mod cloud;
mod config;
mod inventory;
mod load_balancer;
mod metadata;
mod metrics;
mod nodes;
mod project;
mod provider;
mod provider_id;
mod reason;
mod reload;
mod robot;
mod routes;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::Hetzner>()
}
