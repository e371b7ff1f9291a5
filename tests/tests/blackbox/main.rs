//! The real binaries, against a real API server and simulated clouds.

mod deploy;
mod harness;
mod hcloud;
mod microshift;
mod openstack;
mod runtime;
mod servicelb;

fn main() -> std::process::ExitCode {
    ccm_tests::harness::run_suites([
        harness::suite(),
        runtime::suite(),
        deploy::suite(),
        hcloud::suite(),
        microshift::suite(),
        openstack::suite(),
        servicelb::suite(),
    ])
}
