//! Gives MicroShift's Services of type LoadBalancer the host's addresses. OVN-Kubernetes forwards what their
//! status says, so the status is all that this daemon writes.

mod config;
mod host;
mod load_balancer;
mod metrics;
mod ovn;
mod provider;
mod reason;

fn main() -> std::process::ExitCode {
    ccm_core::main::<provider::MicroShift>()
}
