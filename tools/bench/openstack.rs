//! What new Services and a new Node cost on OpenStack: on the simulator, or on the cloud in `OPENSTACK_TESTBED`.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ccm_tests::harness::Sandbox;
use ccm_tests::openstack::{Simulator, Site, Tenant, Workload, World};
use tokio::time::sleep;

use crate::table::Column;

/// A simulated amphora then takes 1.5 s to change, as on the real services, and 7.5 s to create.
const LATENCY: Duration = Duration::from_millis(1500);

/// The names of one provider's rows.
macro_rules! rows {
    ($provider:literal) => {
        [
            concat!($provider, ", new Services: requests"),
            concat!($provider, ", new Services: writes"),
            concat!($provider, ", new Services: until the address, on average"),
            concat!($provider, ", new Services: until the address, at most"),
            concat!($provider, ", a Node joins: requests"),
            concat!($provider, ", a Node joins: writes"),
            concat!($provider, ", a Node joins: until it is a member everywhere"),
        ]
    };
}

pub(crate) fn measure(program: &Path, out: &mut Column) -> Result<()> {
    for (provider, rows) in [("amphora", rows!("amphora")), ("ovn", rows!("ovn"))] {
        Sandbox::run(async |sandbox| services(&sandbox, program, provider, rows, out).await)?;
    }
    if !is_real() {
        Sandbox::run(async |sandbox| large_project(&sandbox, program, out).await)?;
    }
    Ok(())
}

fn is_real() -> bool {
    env::var_os("OPENSTACK_TESTBED").is_some()
}

async fn site() -> Result<Site> {
    if is_real() {
        return Site::real();
    }
    let cloud = Simulator::start().await?;
    cloud.turn(|knobs| (knobs.latency, knobs.page_size) = (LATENCY, 1000));
    Ok(Site::simulated(&cloud))
}

async fn services(
    sandbox: &Sandbox,
    program: &Path,
    provider: &'static str,
    [requests, writes, mean, longest, join_requests, join_writes, join_time]: [&'static str; 7],
    out: &mut Column,
) -> Result<()> {
    let workload =
        Workload::new(Tenant::new(World::new(sandbox, site().await?, provider).await?).await?).await?;
    let process = workload.daemon().program(program).spawn(&[])?;
    workload.wait_started().await?;
    let spent = async |out: &mut Column, requests, writes| {
        let (all, written) = workload.spent().await?;
        out.count(requests, all.len());
        eprintln!("    {:?}", by_kind(&all));
        out.count(writes, written);
        anyhow::Ok(())
    };

    let times = workload.add_services().await?;
    spent(out, requests, writes).await?;
    eprintln!("    {times:.1?}");
    out.time(mean, times.values().sum::<Duration>() / u32::try_from(times.len())?);
    out.time(longest, times.values().max().copied().unwrap_or_default());
    let joined = workload.add_node().await?;
    spent(out, join_requests, join_writes).await?;
    out.time(join_time, joined);

    workload.check(times.keys()).await?;
    for name in times.keys() {
        workload.tenant.cluster.delete_service(name).await?;
    }
    for name in times.keys() {
        let services = workload.tenant.cluster.services("default");
        let is_gone = async || {
            anyhow::ensure!(services.get_opt(name).await?.is_none(), "it is still there");
            Ok(())
        };
        workload.tenant.until(&format!("Service {name} to go"), is_gone).await?;
    }
    process.terminate().await?;
    workload.remove_routes().await
}

/// How many requests had each method and collection.
fn by_kind(requests: &[String]) -> BTreeMap<String, usize> {
    let mut kinds = BTreeMap::new();
    for request in requests {
        let method = request.split(' ').next().unwrap_or_default();
        let collection = request.rsplit('/').find(|part| !part.contains(|c: char| c.is_ascii_digit()));
        *kinds.entry(format!("{method} {}", collection.unwrap_or_default())).or_default() += 1;
    }
    kinds
}

async fn large_project(sandbox: &Sandbox, program: &Path, out: &mut Column) -> Result<()> {
    let (it, cloud) = Tenant::simulated(sandbox, "amphora").await?;
    cloud.turn(|knobs| knobs.page_size = 1000);
    cloud.add_neighbours(3000, 8000);
    it.cluster.set_node_ready("node-2", false).await?;
    let _process = it.ccm_with_defaults().arg("--leader-elect=false").program(program).spawn(&[])?;
    it.wait_until("a read of the ports", || it.tap.count("GET", "/ports") > 0).await?;
    sleep(Duration::from_secs(60)).await;
    let kib = it.tap.bytes_read() as f64 / 1024.0;
    out.add("3,000 other servers, a Node not Ready: read in the first minute", kib, "KiB", 0);
    Ok(())
}
