//! `ccm-microshift`, in a network namespace of each test's own.

mod addresses;
mod alongside;
mod format_1;
mod host_service;
mod ovn;
mod ports;
mod replaced;
mod router;
mod source_ranges;

use ccm_tests::harness::Suite;

/// For the tests that count passes in which nothing is written.
const RESYNC: &str = "--resync-period=500ms";

pub(crate) fn suite() -> Suite {
    [
        addresses::suite(),
        alongside::suite(),
        format_1::suite(),
        host_service::suite(),
        ovn::suite(),
        ports::suite(),
        replaced::suite(),
        router::suite(),
        source_ranges::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn held(port: u16, holder: &str) -> String {
    format!("port {port}/TCP on {} is held by {holder}", ccm_tests::microshift::NODE_IP)
}
