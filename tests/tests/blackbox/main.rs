//! The real binaries, against a real API server and simulated clouds.

mod harness;
mod microshift;
mod servicelb;

fn main() -> std::process::ExitCode {
    ccm_tests::harness::run_suites([harness::suite(), microshift::suite(), servicelb::suite()])
}
