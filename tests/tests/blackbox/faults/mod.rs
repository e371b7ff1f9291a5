//! Seeded fault runs: random edits while the cloud, the API server and the daemon itself fail.
//!
//! A seed fixes the moves, not their timing, so a failure may take a few runs of its seed to come back.

mod disruptions;
mod edits;
mod hcloud;
mod history;
mod microshift;
mod openstack;
mod part;
mod project;
mod replicas;
mod restore;
mod rival;
mod run;
mod second_cluster;
mod servicelb;

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use ccm_tests::harness::{Suite, trial};

use part::Part;

const SEEDS: &str = "CCM_FAULT_SEEDS";

pub(crate) fn suite() -> Suite {
    let seeds = match seeds(&std::env::var(SEEDS).unwrap_or("1-2".into())) {
        Ok(seeds) => seeds,
        Err(error) => return vec![trial(concat!(module_path!(), "::seeds"), async |_| Err(error))],
    };
    let runs = |seed| {
        [
            run_of::<hcloud::Hetzner>(seed),
            run_of::<openstack::OpenStack>(seed),
            run_of::<servicelb::ServiceLb>(seed),
            run_of::<microshift::MicroShift>(seed),
        ]
    };
    seeds.flat_map(runs).collect()
}

/// `17` or `1-300`.
fn seeds(text: &str) -> Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range
        .filter(|range| !range.is_empty())
        .with_context(|| format!("{SEEDS} is {text:?}: must be a seed such as 17, or a range such as 1-300"))
}

fn run_of<P: Part>(seed: u64) -> libtest_mimic::Trial {
    let name = P::NAME;
    trial(&format!("{}::{name}::seed_{seed}", module_path!()), async move |sandbox| {
        let again = format!("seed {seed} (`{SEEDS}={seed} cargo xtask test {name}::seed`)");
        run::play::<P>(&sandbox, seed).await.context(again)
    })
}
