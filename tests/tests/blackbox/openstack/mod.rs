//! `ccm-openstack`. The scenarios run on the simulator and on the real services; the rest need the simulator.

mod configuration;
mod faults;
mod scenarios;

use anyhow::{Result, ensure};
use ccm_tests::harness::Suite;

pub(crate) fn suite() -> Suite {
    [scenarios::suite(), configuration::suite(), faults::suite()].into_iter().flatten().collect()
}

/// Fails unless `text` holds every one of `parts`.
fn says(text: &str, parts: &[&str]) -> Result<()> {
    parts.iter().try_for_each(|part| {
        ensure!(text.contains(part), "{part:?} is not in:\n{text}");
        Ok(())
    })
}
