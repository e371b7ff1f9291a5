//! How each of our daemons grows with the cluster: a first start, heartbeats, and a relist.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ccm_tests::harness::{
    Account, Cluster, Daemon, Launch, NodeFixture, Sandbox, eventually_within, node, service,
};
use ccm_tests::{hcloud, microshift, openstack, servicelb};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};
use tokio::time::sleep;

use crate::table::Column;

const POOL: u16 = 25;
/// How often a kubelet posts its status when nothing changes.
const HEARTBEAT: Duration = Duration::from_secs(300);
const REST: Duration = Duration::from_secs(30);
/// For the passes that a list sets off.
const SETTLE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(3600);
/// With no periodic work, whatever happens at rest is the heartbeats' doing.
const QUIET: [&str; 3] = ["--leader-elect=false", "--resync-period=0", "--node-status-update-frequency=0"];
const RESYNCING: [&str; 2] = ["--leader-elect=false", "--resync-period=30s"];

/// Starts the daemon with these flags.
type Start = Box<dyn Fn(&[&str]) -> Result<Daemon>>;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Subject {
    Hcloud,
    Openstack,
    Servicelb,
    ServicelbDirect,
    Microshift,
}

impl Subject {
    pub(crate) fn title(self) -> String {
        let mode = if self == Self::ServicelbDirect { " direct" } else { "" };
        format!("{}{mode}", self.program())
    }

    pub(crate) fn program(self) -> &'static str {
        match self {
            Self::Hcloud => "ccm-hcloud",
            Self::Openstack => "ccm-openstack",
            Self::Servicelb | Self::ServicelbDirect => "ccm-servicelb",
            Self::Microshift => "ccm-microshift",
        }
    }
}

/// A full cluster, and a daemon that has yet to see it.
struct Stage {
    cluster: Cluster,
    account: Account,
    start: Start,
    cloud_requests: Box<dyn Fn() -> usize>,
}

pub(crate) async fn measure(
    sandbox: &Sandbox,
    subject: Subject,
    program: &Path,
    nodes: u16,
    out: &mut Column,
) -> Result<()> {
    let size = Size { nodes, services: nodes / 5 };
    let Stage { cluster, account, start, cloud_requests } = match subject {
        Subject::Hcloud => on_hetzner(sandbox, program, size).await?,
        Subject::Openstack => on_openstack(sandbox, program, size).await?,
        Subject::Servicelb => on_k3s(sandbox, program, size, true).await?,
        Subject::ServicelbDirect => on_k3s(sandbox, program, size, false).await?,
        Subject::Microshift => on_microshift(sandbox, program, size).await?,
    };
    let beats = beat(&cluster, if subject == Subject::Microshift { 0 } else { nodes });
    let (began, daemon) = (Instant::now(), start(&QUIET)?);
    slowly("every Service to be served", async || {
        let ready = daemon.metrics().await?.count("ccm_service_ready", &[]);
        ensure!(ready == u64::from(size.services), "{ready} are");
        Ok(())
    })
    .await?;
    out.count("Services", size.services.into());
    out.time("First start: until all are served", began.elapsed());
    let spent = async || anyhow::Ok((cloud_requests(), account.writes()?.len()));
    slowly("the last Events to be written", async || {
        let before = spent().await?;
        sleep(Duration::from_secs(3)).await;
        ensure!(spent().await? == before, "it goes on");
        Ok(())
    })
    .await?;
    let (started, (requests, writes), first_beat) =
        (daemon.cpu_time()?, spent().await?, beats.load(Ordering::Relaxed));
    out.time("First start: CPU", started);
    out.count("First start: cloud requests", requests);

    sleep(REST).await;
    out.count("30 s at rest: heartbeats", beats.load(Ordering::Relaxed) - first_beat);
    out.time("30 s at rest: CPU", daemon.cpu_time()? - started);
    out.count("30 s at rest: cloud requests", spent().await?.0 - requests);
    out.count("30 s at rest: writes to Kubernetes", spent().await?.1 - writes);
    out.memory("Resident memory", daemon.resident_bytes()?);

    relist(&cluster, &account).await?;
    sleep(SETTLE).await;
    out.memory("Resident memory after a relist", daemon.resident_bytes()?);
    out.memory("Peak memory", daemon.peak_bytes()?);

    daemon.terminate().await?;
    let daemon = start(&RESYNCING)?;
    slowly("a resync", async || {
        sleep(SETTLE).await;
        ensure!(
            daemon.metrics().await?.count("ccm_resyncs_total", &[("controller", "service")]) > 0,
            "there is none"
        );
        Ok(())
    })
    .await?;
    sleep(SETTLE).await;
    out.time("A restart and a resync: CPU", daemon.cpu_time()?);
    out.memory("A restart and a resync: peak memory", daemon.peak_bytes()?);
    Ok(())
}

async fn slowly(what: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    eventually_within(PATIENCE, what, async || {
        // A scrape costs the daemon time too.
        sleep(Duration::from_millis(400)).await;
        check().await
    })
    .await
}

/// Takes away the history that the daemon's watches would go on from.
async fn relist(cluster: &Cluster, account: &Account) -> Result<()> {
    let before = account.requests()?;
    cluster.restart_without_history().await?;
    slowly("each kind to be listed again", async || {
        let since = account.requests()?.split_off(before.len());
        for kind in before.iter().filter(|it| it.verb == "watch").map(|it| &it.resource) {
            let mut after_list = since.iter().skip_while(|it| !it.is("list", kind));
            ensure!(after_list.any(|it| it.is("watch", kind)), "{kind} are not");
        }
        Ok(())
    })
    .await
}

/// Plays the kubelets, and counts their heartbeats.
fn beat(cluster: &Cluster, nodes: u16) -> Arc<AtomicUsize> {
    let (cluster, beats) = (cluster.clone(), Arc::<AtomicUsize>::default());
    let counter = beats.clone();
    tokio::spawn(async move {
        for number in (0..nodes).cycle() {
            let (_, beat) = tokio::join!(sleep(HEARTBEAT / u32::from(nodes)), async {
                cluster.set_node_ready(&name(number), true).await
            });
            counter.fetch_add(beat.is_ok().into(), Ordering::Relaxed);
        }
    });
    beats
}

#[derive(Clone, Copy)]
struct Size {
    nodes: u16,
    services: u16,
}

impl Size {
    /// The first Node of a Service's pool, which also names the pool.
    fn pool_of(self, service: u16) -> u16 {
        service % (self.nodes / POOL) * POOL
    }
}

fn name(node: u16) -> String {
    format!("worker-{node}")
}

fn address(node: u16) -> String {
    format!("10.0.{}.{}", 1 + node / 250, 1 + node % 250)
}

async fn for_each<T>(count: u16, make: impl AsyncFn(u16) -> Result<T>) -> Result<()> {
    stream::iter(0..count)
        .map(Ok)
        .try_for_each_concurrent(8, async |number| make(number).await.map(drop))
        .await
}

/// With the labels, conditions and 50 images that a kubelet reports, and its pool under `pool_key`.
fn full_size(node: NodeFixture, number: u16, pool_key: &str) -> Result<Node> {
    let node = (node.label(pool_key, &(number / POOL * POOL).to_string()))
        .label("kubernetes.io/hostname", &name(number))
        .label("kubernetes.io/arch", "amd64")
        .label("kubernetes.io/os", "linux")
        .label("beta.kubernetes.io/arch", "amd64")
        .label("beta.kubernetes.io/os", "linux")
        .annotation("node.alpha.kubernetes.io/ttl", "0")
        .annotation("volumes.kubernetes.io/controller-managed-attach-detach", "true")
        .annotation("csi.volume.kubernetes.io/nodeid", r#"{"csi.example.com":"5000000000"}"#);
    let image = |number: u64| {
        let name = format!("registry.example.com/team/application-{number}");
        json!({"names": [format!("{name}@sha256:{number:064x}"), format!("{name}:v1.2.3")], "sizeBytes": 1 << 27})
    };
    let condition = |type_: &str| {
        let status = if type_ == "Ready" { "True" } else { "False" };
        json!({"type": type_, "status": status, "reason": "KubeletReports", "message": "the kubelet has no complaint"})
    };
    let room = json!({"cpu": "8", "memory": "32Gi", "ephemeral-storage": "200Gi", "hugepages-2Mi": "0", "pods": "110"});
    let mut node = json!(Node::from(node));
    let status = &mut node["status"];
    status["images"] = (0..50).map(image).collect::<Value>();
    status["conditions"] = json!(["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition));
    (status["capacity"], status["allocatable"]) = (room.clone(), room);
    Ok(from_value(node)?)
}

fn starter(launch: Launch) -> Start {
    Box::new(move |flags| launch.clone().args(flags.iter().copied()).start())
}

async fn on_hetzner(sandbox: &Sandbox, program: &Path, size: Size) -> Result<Stage> {
    let world = hcloud::World::new(sandbox).await?;
    world.cloud.edit(|project| project.networks.clear());
    world.cloud.configure(|it| {
        (it.latency, it.action_time) = (Duration::from_millis(20), Duration::from_millis(200))
    });
    for_each(size.nodes, async |number| {
        world.cluster.add_node(full_size(world.add_server(&name(number)).node(), number, "pool")?).await
    })
    .await?;
    for_each(size.services, async |number| {
        let selector = format!("pool={}", size.pool_of(number));
        world
            .cluster
            .add_service(hcloud::located_service(&format!("web-{number}"), &[("node-selector", &selector)]))
            .await
    })
    .await?;
    let launch = world.ccm_with_defaults().program(program);
    let hcloud::World { cluster, account, cloud, .. } = world;
    let (start, cloud_requests) = (starter(launch), Box::new(move || cloud.requests().len()));
    Ok(Stage { cluster, account, start, cloud_requests })
}

/// The load balancers are internal and name their address, since the simulator has few to give out.
async fn on_openstack(sandbox: &Sandbox, program: &Path, size: Size) -> Result<Stage> {
    let (world, cloud) = openstack::World::simulated(sandbox).await?;
    cloud.turn(|knobs| {
        (knobs.page_size, knobs.load_balancer_quota) = (1000, size.services.into());
        knobs.latency = Duration::from_millis(40);
    });
    let subnet = world.operator.named("subnets", "nodes").await?;
    world.configure_occm(&format!("internal-lb = true\nsubnet-id = {}", subnet["id"]))?;
    for_each(size.nodes, async |number| {
        let id = cloud.add_server(&name(number), &address(number));
        let worker = node(&name(number)).provider_id(format!("openstack:///{id}"));
        let worker = worker.address("InternalIP", address(number));
        world.cluster.add_node(full_size(worker, number, "pool")?).await
    })
    .await?;
    for_each(size.services, async |number| {
        let web = service(&format!("web-{number}"))
            .annotation("loadbalancer.openstack.org/node-selector", &format!("pool={}", size.pool_of(number)))
            .spec(|spec| spec.load_balancer_ip = Some(address(size.nodes + number)));
        world.cluster.add_service(web).await
    })
    .await?;
    let launch = world.ccm_with_defaults().program(program);
    let openstack::World { cluster, account, tap, .. } = world;
    let (start, cloud_requests) = (starter(launch), Box::new(move || tap.requests().len()));
    Ok(Stage { cluster, account, start, cloud_requests })
}

/// Any pods are there from the start, as if the DaemonSet controller took no time.
async fn on_k3s(sandbox: &Sandbox, program: &Path, size: Size, has_pods: bool) -> Result<Stage> {
    let (world, pool_key) = (servicelb::World::without_pods(sandbox).await?, servicelb::key("lbpool"));
    let pods = Api::<Pod>::namespaced(world.cluster.client(), "kube-system");
    for_each(size.nodes, async |number| {
        let agent = node(&name(number)).provider_id(format!("k3s://{}", name(number)));
        let agent =
            agent.annotation("k3s.io/internal-ip", &address(number)).address("InternalIP", address(number));
        world
            .cluster
            .add_node(full_size(agent.label(&servicelb::key("enablelb"), "true"), number, &pool_key)?)
            .await
    })
    .await?;
    for_each(size.services, async |number| {
        let mut web = Service::from(service(&format!("web-{number}")).ports([11_000 + number]));
        web.labels_mut().insert(pool_key.clone(), size.pool_of(number).to_string());
        let web = world.cluster.add_service(web).await?;
        let mut pod = servicelb::k3s_daemon_set(&web)["spec"]["template"].take();
        for node in (size.pool_of(number)..).take(if has_pods { POOL.into() } else { 0 }) {
            pod["metadata"]["name"] = json!(format!("{}-{node}", servicelb::daemon_set_name(&web)));
            pod["spec"]["nodeName"] = json!(name(node));
            pods.create(&PostParams::default(), &from_value(pod.clone())?).await?;
        }
        Ok(())
    })
    .await?;
    let pending = kube::api::ListParams::default().fields("status.phase=Pending").limit(1);
    slowly("the pods to run", async || {
        ensure!(pods.list_metadata(&pending).await?.items.is_empty(), "some are pending");
        Ok(())
    })
    .await?;
    let launch = world.ccm().program(program).args((!has_pods).then_some("--svclb-mode=direct"));
    let (start, cloud_requests) = (starter(launch), Box::new(|| 0));
    Ok(Stage { cluster: world.cluster, account: world.account, start, cloud_requests })
}

async fn on_microshift(sandbox: &Sandbox, program: &Path, size: Size) -> Result<Stage> {
    let world = microshift::World::new(sandbox).await?;
    let web = |number| service(&format!("web-{number}")).ports([10_000 + number]);
    for_each(size.services, async |number| world.cluster.add_service(web(number)).await).await?;
    let (cluster, account) = (world.cluster.clone(), world.account.clone());
    let (sandbox, program) = (sandbox.clone(), program.to_owned());
    let start: Start = Box::new(move |flags| {
        let command = world.command_for(&program, &[flags, &["--mode=replace"]].concat())?;
        Daemon::serving_at(sandbox.spawn(&command)?, world.metrics)
    });
    Ok(Stage { cluster, account, start, cloud_requests: Box::new(|| 0) })
}
