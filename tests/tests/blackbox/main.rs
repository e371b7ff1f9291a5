//! The real binaries, against a real API server and simulated clouds.

mod deploy;
mod faults;
mod harness;
mod hcloud;
mod limits;
mod microshift;
mod openstack;
mod runtime;
mod secrets;
mod servicelb;
mod tls;

fn main() -> std::process::ExitCode {
    ccm_tests::harness::run_suites([
        faults::suite(),
        harness::suite(),
        runtime::suite(),
        deploy::suite(),
        limits::suite(),
        secrets::suite(),
        tls::suite(),
        hcloud::suite(),
        microshift::suite(),
        openstack::suite(),
        servicelb::suite(),
    ])
}
