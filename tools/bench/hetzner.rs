//! The comparison on Hetzner. It looks only at the cloud and the cluster, so any controller can be measured.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Launch, Process, Sandbox, ServiceFacts, node};
use ccm_tests::hcloud::{Pattern, Requests, World, located_service, with_pod_range, with_routes};
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::table::Column;

const NODES: usize = 50;
const SERVICES: usize = 20;
const LEASE: &str = "cloud-controller-manager";
/// With no request for this long, a daemon is done.
const SILENCE: Duration = Duration::from_secs(3);
const REST: Duration = Duration::from_secs(120);
/// The Go controller needs ten minutes for the new Services.
const PATIENCE: Duration = Duration::from_secs(1800);

struct Bench {
    world: World,
    launch: Launch,
    /// Of the processes that have been stopped.
    cpu: Duration,
}

pub(crate) async fn measure(
    sandbox: &Sandbox,
    program: &Path,
    flags: &[String],
    out: &mut Column,
) -> Result<()> {
    let world = World::new(sandbox).await?;
    world.cloud.set_rate_limit(3600, 3600);
    world.cloud.configure(|it| {
        (it.latency, it.action_time) = (Duration::from_millis(20), Duration::from_millis(200))
    });
    for number in 0..NODES {
        world
            .cluster
            .add_node(with_pod_range(world.add_server(&format!("worker-{number}")).node(), number))
            .await?;
    }
    let launch = launch(&world, program, flags);
    let mut bench = Bench { world, launch, cpu: Duration::ZERO };

    let first = bench.start_leader(&bench.launch, 0).await?;
    spent(&bench.world).await?;
    bench.new_services(out).await?;
    bench.new_node(out).await?;
    sleep(REST).await;
    let at_rest = bench.world.cloud.requests().len() as f64;
    out.add("At rest: requests a minute", at_rest * 60.0 / REST.as_secs_f64(), "", 1);
    out.memory("Resident memory", first.resident_bytes()?);
    bench.stop(&first).await?;

    bench.world.cloud.forget_requests();
    let second = bench.start_leader(&bench.launch, 1).await?;
    let restart = spent(&bench.world).await?;
    out.count("Restart: reads", restart.reads().len());
    out.count("Restart: writes", restart.writes().len());
    let third = bench.handover(&second, out).await?;
    bench.stop(&third).await?;
    bench.routes(out).await?;
    out.time("CPU for the whole run", bench.cpu);
    out.add("Binary", program.metadata()?.len() as f64 / 1e6, "MB", 1);
    Ok(())
}

pub(crate) fn launch(world: &World, program: &Path, flags: &[String]) -> Launch {
    (world.any_controller().program(program))
        .args([
            "--cloud-provider=hcloud",
            "--allow-untagged-cloud",
            "--secure-port=0",
            "--webhook-secure-port=0",
        ])
        .args(flags)
        .env("HCLOUD_METRICS_ENABLED", "false")
        // The Go controller cannot be told where the metadata service is.
        .env("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "true")
}

/// Waits for silence, and returns the requests since the last call.
pub(crate) async fn spent(world: &World) -> Result<Requests> {
    let (cloud, called) = (&world.cloud, Instant::now());
    let last = || cloud.requests().last().map_or(called, |request| request.at.max(called));
    time(called, "the requests to end", async || Ok(cloud.idle() && last().elapsed() > SILENCE)).await?;
    let requests = cloud.requests();
    cloud.forget_requests();
    Ok(requests)
}

/// How long after `since` `done` first held.
pub(crate) async fn time(
    since: Instant,
    what: &str,
    done: impl AsyncFn() -> Result<bool>,
) -> Result<Duration> {
    while !done().await? {
        ensure!(since.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        // Within a hundredth of the time, and seldom enough not to get in the way.
        sleep((since.elapsed() / 100).max(Duration::from_millis(20))).await;
    }
    Ok(since.elapsed())
}

impl Bench {
    async fn start_leader(&self, launch: &Launch, transitions: i32) -> Result<Process> {
        let process = launch.spawn(&[])?;
        self.world.cluster.wait_leader(LEASE, transitions).await?;
        Ok(process)
    }

    async fn stop(&mut self, process: &Process) -> Result<()> {
        self.cpu += process.cpu_time()?;
        process.terminate().await.map(drop)
    }

    fn all_have_targets(&self, count: usize) -> bool {
        let all = self.world.cloud.load_balancers();
        all.len() == SERVICES && all.iter().all(|it| it.provisioned && it.targets.len() == count)
    }

    async fn new_services(&self, out: &mut Column) -> Result<()> {
        let (cluster, began) = (&self.world.cluster, Instant::now());
        let service =
            |number| located_service(&format!("web-{number}"), &[("type", "lb21")]).ports([80, 443]);
        try_join_all((0..SERVICES).map(|number| cluster.add_service(service(number)))).await?;
        let served = time(began, "the Services", async || {
            let addressed = async || {
                let all = cluster.services("default").list(&Default::default()).await?;
                anyhow::Ok(all.iter().filter(|service| !service.ingress().is_empty()).count())
            };
            Ok(self.all_have_targets(NODES) && addressed().await? == SERVICES)
        })
        .await?;
        out.count("20 new Services: requests", spent(&self.world).await?.len());
        out.time("20 new Services: until all are served", served);
        Ok(())
    }

    async fn new_node(&self, out: &mut Column) -> Result<()> {
        self.world.add_server("joiner");
        let began = Instant::now();
        self.world.cluster.add_node(node("joiner").uninitialized()).await?;
        let joined = time(began, "the new target", async || Ok(self.all_have_targets(NODES + 1))).await?;
        out.count("A Node joins: requests", spent(&self.world).await?.len());
        out.time("A Node joins: until it is a target everywhere", joined);
        Ok(())
    }

    /// Returns the new leader. It works once it asks the cloud for a Service that the old one never saw.
    async fn handover(&mut self, leader: &Process, out: &mut Column) -> Result<Process> {
        let account = self.world.cluster.account("hcloud/rbac.yaml").await?;
        let standby = self.launch.clone().account(&account).spawn(&[])?;
        account.wait_requests("get", "leases", 1).await?;
        let began = Instant::now();
        self.stop(leader).await?;
        self.world.cluster.add_service(located_service("late", &[("type", "lb21")])).await?;
        let creates = || self.world.cloud.requests().matching(&Pattern::operation("POST load_balancers"));
        time(began, "the next leader", async || Ok(!creates().is_empty())).await?;
        let worked = creates().first().context("nothing was created")?.at;
        out.time("Leader stopped with SIGTERM: until the next one works", worked - began);
        spent(&self.world).await?;
        Ok(standby)
    }

    async fn routes(&mut self, out: &mut Column) -> Result<()> {
        let launch = with_routes(self.launch.clone())
            .env("HCLOUD_LOAD_BALANCERS_ENABLED", "false")
            .arg("--leader-elect=false");
        let (began, process) = (Instant::now(), launch.spawn(&[])?);
        let count = || self.world.cloud.edit(|project| project.network(self.world.network).routes.len());
        out.time("Routes for 50 Nodes", time(began, "the routes", async || Ok(count() == NODES)).await?);
        self.stop(&process).await
    }
}
