//! The set-up that every test of `ccm-openstack` shares: a cluster, a cloud and the daemon between them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Event;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use super::{Balancer, Operator, Simulator, Tap, text};
use crate::harness::{
    Account, Cluster, Daemon, Exit, Launch, LeftOut, NodeFixture, Sandbox, eventually_within, node,
};

/// The controller's name in metrics.
pub const CONTROLLER: &str = "node-load-balancer";
/// A real amphora is slow to come up on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(480);

/// A Ready master at `10.0.0.{number}`, labelled as kubeadm does. Addresses 11 to 13 are servers'.
pub fn master(name: &str, number: u8) -> NodeFixture {
    let node = node(name).address("InternalIP", format!("10.0.0.{number}"));
    node.label("node-role.kubernetes.io/control-plane", "")
        .label("node.kubernetes.io/exclude-from-external-load-balancers", "")
}

/// A Ready edge node at `10.0.0.{number}`.
pub fn edge(name: &str, number: u8) -> NodeFixture {
    node(name).address("InternalIP", format!("10.0.0.{number}")).label("node-role.kubernetes.io/edge", "true")
}

/// A cloud that is laid out as a [`Simulator`] is.
#[derive(Clone)]
pub struct Site {
    /// Its `clouds.yaml`.
    pub clouds: Value,
    /// How long to leave it in peace between two looks.
    pause: Duration,
    /// The daemon's period. Each resync costs a real Octavia most of a second of its one core.
    resync: Duration,
    patience: Duration,
    /// Whether other tests are using it too.
    pub(super) shared: bool,
}

impl Site {
    /// The simulated one.
    pub fn simulated(simulator: &Simulator) -> Self {
        Self {
            clouds: simulator.clouds(),
            pause: Duration::from_millis(100),
            resync: Duration::from_millis(400),
            patience: Duration::from_secs(90),
            shared: false,
        }
    }

    /// The real, disposable one whose `clouds.yaml` is in the directory `OPENSTACK_TESTBED`.
    pub fn real() -> Result<Self> {
        let directory =
            env::var_os("OPENSTACK_TESTBED").ok_or(LeftOut("OPENSTACK_TESTBED is not set".into()))?;
        let path = Path::new(&directory).join("clouds.yaml");
        let file = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            clouds: serde_yaml::from_str(&file)?,
            pause: Duration::from_secs(1),
            resync: Duration::from_secs(15),
            patience: PATIENCE,
            shared: true,
        })
    }
}

/// An empty cluster, and a `cloud.conf` with one section whose name no other test uses.
pub struct World {
    /// The cluster.
    pub cluster: Cluster,
    /// The daemon's identity, with the rights in `deploy/openstack`.
    pub account: Account,
    /// The cloud.
    pub site: Site,
    /// The tests' own way to the cloud.
    pub operator: Operator,
    /// The daemon's way to the cloud.
    pub tap: Tap,
    /// The section's name, and so the load balancer's.
    pub name: String,
    /// The `lb-provider`.
    pub provider: &'static str,
    config: PathBuf,
    program: Launch,
}

impl World {
    /// With a simulator of its own, and the `amphora` provider.
    pub async fn simulated(sandbox: &Sandbox) -> Result<(Self, Simulator)> {
        let simulator = Simulator::start().await?;
        Ok((Self::new(sandbox, Site::simulated(&simulator), "amphora").await?, simulator))
    }

    /// On this cloud.
    pub async fn new(sandbox: &Sandbox, site: Site, provider: &'static str) -> Result<Self> {
        let (auth, cluster) = (&site.clouds["clouds"]["testbed"]["auth"], sandbox.cluster().await?);
        let config = sandbox.dir().join("cloud.conf");
        let world = Self {
            account: cluster.account("openstack/rbac.yaml").await?,
            cluster,
            operator: Operator::log_in(auth).await?,
            tap: Tap::start(text(&auth["auth_url"])).await?,
            site,
            name: format!("rke-{:.6}-loadbalancer", uuid::Uuid::new_v4().to_string()),
            provider,
            program: sandbox.launch("ccm-openstack")?.arg(format!("--cloud-config={}", config.display())),
            config,
        };
        world.configure("")?;
        Ok(world)
    }

    /// Waits until no other test writes to the servers' ports, and keeps it so while the result lives.
    ///
    /// The real cloud's tests share three servers, and Neutron can lose one of two writes that overlap.
    pub async fn reserve_ports(&self) -> Option<MutexGuard<'static, ()>> {
        static PORTS: Mutex<()> = Mutex::const_new(());
        if self.site.shared { Some(PORTS.lock().await) } else { None }
    }

    /// The user's password.
    pub fn password(&self) -> &str {
        text(&self.site.clouds["clouds"]["testbed"]["auth"]["password"])
    }

    /// Writes the `cloud.conf` that RKE would, and our section with these lines. They may go on to other
    /// sections, where a repeated key replaces the first.
    pub fn configure(&self, lines: &str) -> Result<()> {
        self.configure_as(&self.login(), lines)
    }

    /// [`Self::configure`] with other lines for logging in.
    pub fn configure_as(&self, login: &str, lines: &str) -> Result<()> {
        self.write_sections(login, &format!("\n[NodeLoadBalancer \"{}\"]\n{lines}", self.name))
    }

    /// [`Self::configure`] with no section of ours: the lines begin in `[LoadBalancer]`.
    pub fn configure_occm(&self, lines: &str) -> Result<()> {
        self.write_sections(&self.login(), lines)
    }

    fn login(&self) -> String {
        let ([_, project], password) = (self.operator.user_and_project(), self.password());
        format!("username = \"testbed\"\npassword = \"{password}\"\ntenant-id = \"{project}\"")
    }

    fn write_sections(&self, login: &str, lines: &str) -> Result<()> {
        let (url, provider) = (self.tap.auth_url(), self.provider);
        self.write_config(&format!(
            "[Global]\nauth-url = \"{url}\"\ndomain-id = \"default\"\n{login}\n\n[LoadBalancer]\nuse-octavia = true\n\
             lb-provider = \"{provider}\"\n{lines}\n"
        ))
    }

    /// Replaces `cloud.conf` at one stroke, as the kubelet does.
    pub fn write_config(&self, content: &str) -> Result<()> {
        let next = self.config.with_extension("next");
        fs::write(&next, content)?;
        Ok(fs::rename(next, &self.config)?)
    }

    /// The daemon with its file and account, and every other setting at its default.
    pub fn ccm_with_defaults(&self) -> Launch {
        self.program.clone().account(&self.account)
    }

    /// The daemon in the Go controller's place, as most tests want it: no election, and short periods.
    pub fn occm(&self) -> Launch {
        let periods = [("resync", self.site.resync), ("node-monitor", self.site.pause * 4)]
            .map(|(flag, period)| format!("--{flag}-period={}ms", period.as_millis()));
        self.ccm_with_defaults().args(["--leader-elect=false", "--drain-period=1s"]).args(periods)
    }

    /// [`Self::occm`], for the node load balancers alone.
    pub fn ccm(&self) -> Launch {
        self.occm().arg(format!("--controllers={CONTROLLER}"))
    }

    /// Runs `bootstrap`, which is given no way to the cluster.
    pub async fn bootstrap(&self, args: &[&str]) -> Result<Exit> {
        self.command("bootstrap", args).await
    }

    /// Runs a command that needs no cluster.
    pub async fn command(&self, name: &str, args: &[&str]) -> Result<Exit> {
        let process = self.program.clone().args(args.iter().copied()).spawn(&[name])?;
        self.wait_until(&format!("{name} to end"), || !process.is_running()).await?;
        process.exit().await
    }

    /// Adds the master `master-1` at address 11, starts the daemon, and waits for the load balancer.
    pub async fn serve(&self) -> Result<(Daemon, Balancer)> {
        self.cluster.add_node(master("master-1", 11)).await?;
        let daemon = self.ccm().start()?;
        let balancer = self.wait_members(&[11], &[11]).await?;
        self.wait_idle(&daemon).await?;
        Ok((daemon, balancer))
    }

    /// Waits for `check` to succeed, at a pace and with a deadline that suit the cloud.
    pub async fn until<T>(&self, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut took = Duration::ZERO;
        eventually_within(self.site.patience, what, async || {
            // On a busy machine, looking too often would starve the cloud that is being waited for.
            tokio::time::sleep(self.site.pause.max(took * 2)).await;
            let started = Instant::now();
            let outcome = check().await;
            took = started.elapsed();
            outcome
        })
        .await
    }

    /// Waits for something that `holds` tells.
    pub async fn wait_until(&self, what: &str, holds: impl Fn() -> bool) -> Result<()> {
        self.until(what, async || holds().then_some(()).context("it has not come")).await
    }

    /// Waits until there is exactly one load balancer of our name, and it is `ACTIVE` and passes `check`.
    pub async fn wait_balancer(&self, what: &str, check: impl Fn(&Balancer) -> bool) -> Result<Balancer> {
        self.until(what, async || {
            let balancer = self.operator.balancer(&self.name).await?;
            ensure!(check(&balancer), "it is {balancer:?}");
            Ok(balancer)
        })
        .await
    }

    /// Waits until it has a floating IP, a monitor on each pool, and these members on 6443 and on 80 and 443.
    pub async fn wait_members(&self, api: &[u8], ingress: &[u8]) -> Result<Balancer> {
        self.wait_balancer(&format!("the members {api:?} and {ingress:?}"), |it| {
            let complete =
                !it.floating_ip.is_null() && it.pools.values().all(|pool| !pool["monitor"].is_null());
            complete && it.members(6443) == api && it.members(80) == ingress && it.members(443) == ingress
        })
        .await
    }

    /// Waits until two more passes have ended with this result, so that one ran wholly after this call.
    pub async fn wait_passes(&self, daemon: &Daemon, result: &str) -> Result<()> {
        self.wait_passes_of(daemon, CONTROLLER, result).await
    }

    /// [`Self::wait_passes`] for another controller that has one object.
    pub async fn wait_passes_of(&self, daemon: &Daemon, controller: &str, result: &str) -> Result<()> {
        let labels = [("controller", controller), ("result", result)];
        let passes = async || anyhow::Ok(daemon.metrics().await?.count("ccm_passes_total", &labels));
        let wanted = self.until("the metrics", passes).await? + 2;
        self.until(&format!("{wanted} passes to end with {result}"), async || {
            let count = passes().await?;
            ensure!(count >= wanted, "{count} have");
            Ok(())
        })
        .await
    }

    /// Waits until a whole pass has found nothing left to do.
    pub async fn wait_idle(&self, daemon: &Daemon) -> Result<()> {
        self.wait_passes(daemon, "done").await
    }

    /// Waits for a Warning about the load balancer, and returns its message.
    pub async fn wait_warning(&self, reason: &str) -> Result<String> {
        self.until(&format!("the Warning {reason}"), async || {
            let mut warnings = self.warnings().await?;
            let found = warnings.iter().rposition(|it| it.reason.as_deref() == Some(reason));
            let found = found.with_context(|| format!("there are only {warnings:?}"))?;
            Ok(warnings.remove(found).message.unwrap_or_default())
        })
        .await
    }

    /// Waits for a Warning about a Node, and returns its message.
    pub async fn wait_node_warning(&self, node: &str, reason: &str) -> Result<String> {
        Ok(self.cluster.wait_node_event(node, reason).await?.message.unwrap_or_default())
    }

    /// The one port of a server.
    pub async fn port_of(&self, server: &str) -> Result<Value> {
        let server = self.operator.server(server).await?;
        self.operator.list("ports", "device_id", text(&server["id"])).await?.pop().context("it has no port")
    }

    /// The Warnings about the load balancer so far.
    pub async fn warnings(&self) -> Result<Vec<Event>> {
        self.cluster.service_events("kubernetes").await
    }

    /// The floating IPs that the daemon has allocated for our section.
    pub async fn allocated_floating_ips(&self) -> Result<Vec<Value>> {
        let mut all = self.operator.list("floatingips", "", "").await?;
        all.retain(|it| text(&it["description"]).ends_with(&self.name));
        Ok(all)
    }
}
