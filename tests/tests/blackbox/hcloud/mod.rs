//! `ccm-hcloud` against the simulated Hetzner.

mod nodes;

pub(crate) fn suite() -> ccm_tests::harness::Suite {
    nodes::suite()
}
