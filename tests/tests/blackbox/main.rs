//! The real binaries, against a real API server and simulated clouds.

mod harness;
mod microshift;

fn main() -> std::process::ExitCode {
    ccm_tests::harness::run_suites([harness::suite(), microshift::suite()])
}
