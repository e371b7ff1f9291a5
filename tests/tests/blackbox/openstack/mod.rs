//! `ccm-openstack`. The scenarios run on the simulator and on the real services; the rest need the simulator.

mod bad_day;
mod clouds_yaml;
mod configuration;
mod faults;
mod format_1;
mod networks;
mod nodes;
mod not_found;
mod ownership;
mod routes;
mod scenarios;
mod services;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::openstack::{Simulator, Site, World};

/// Each becomes `openstack::simulated::PROVIDER::NAME` and `openstack::real::PROVIDER::NAME`.
macro_rules! on_both_clouds {
    ($($scenario:ident: $providers:expr,)*) => {{
        let mut suite = ccm_tests::harness::Suite::new();
        for cloud in ["simulated", "real"] {
            $(for provider in $providers {
                let name = format!("blackbox::openstack::{cloud}::{provider}::{}", stringify!($scenario));
                suite.push(ccm_tests::harness::trial(&name, async move |sandbox| $scenario($crate::openstack::world(&sandbox, cloud, provider).await?).await));
            })*
        }
        suite
    }};
}
use on_both_clouds;

pub(crate) fn suite() -> Suite {
    [
        scenarios::suite(),
        bad_day::suite(),
        clouds_yaml::suite(),
        configuration::suite(),
        faults::suite(),
        format_1::suite(),
        networks::suite(),
        nodes::suite(),
        not_found::suite(),
        ownership::suite(),
        routes::suite(),
        services::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

async fn world(sandbox: &Sandbox, cloud: &str, provider: &'static str) -> Result<World> {
    let site = if cloud == "real" { Site::real()? } else { Site::simulated(&Simulator::start().await?) };
    World::new(sandbox, site, provider).await
}

/// Fails unless `text` holds every one of `parts`.
fn says(text: &str, parts: &[&str]) -> Result<()> {
    parts.iter().try_for_each(|part| {
        ensure!(text.contains(part), "{part:?} is not in:\n{text}");
        Ok(())
    })
}
