//! Each provider, as far as the common scenarios need to know it.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ccm_tests::harness::{Account, Cluster, Daemon, Exit, Launch, Sandbox, ServiceFacts};
use ccm_tests::{hcloud, microshift, openstack, servicelb};

use crate::runtime::{LEASE, world};

/// A provider on a cluster where it can serve a plain Service.
pub(super) trait Provider: Sized + 'static {
    const NAME: &str;
    /// `None` for a daemon that runs alone.
    const LEASE: Option<&str>;
    /// None where a deleted Service leaves nothing to clean up.
    const FINALIZERS: usize = 1;
    /// Whether it is tried with [`start_in_another_project`](Self::start_in_another_project).
    const HAS_PROJECT: bool = false;

    async fn set_up(sandbox: &Sandbox) -> Result<Self>;
    fn cluster(&self) -> (&Cluster, &Account);
    fn start(&self, flags: &[&str]) -> Result<Daemon>;
    async fn run(&self, command: &[&str]) -> Result<Exit>;
    async fn start_in_another_project(&self) -> Result<Daemon> {
        anyhow::bail!("{} has no project", Self::NAME)
    }
    /// How many exist, in whatever is its cloud.
    async fn load_balancers(&self) -> Result<usize>;
}

fn start(launch: Launch, flags: &[&str]) -> Result<Daemon> {
    launch.args(["--leader-elect=false", "--resync-period=1s"]).args(flags.iter().copied()).start()
}

pub(super) struct Example {
    cluster: Cluster,
    account: Account,
    launch: Launch,
    ledger: PathBuf,
}

impl Provider for Example {
    const NAME: &str = "example";
    const HAS_PROJECT: bool = true;
    const LEASE: Option<&str> = Some(LEASE);

    async fn set_up(sandbox: &Sandbox) -> Result<Self> {
        let (cluster, ledger) = (sandbox.cluster().await?, sandbox.dir().join("ledger"));
        fs::create_dir(&ledger)?;
        // It borrows these rights, and with them the name of the Lease.
        let account = cluster.account("hcloud/rbac.yaml").await?;
        let flags =
            [format!("--ledger={}", ledger.display()), format!("--leader-elect-resource-name={}", LEASE)];
        Ok(Self {
            launch: sandbox.launch("address_pool")?.account(&account).args(flags),
            cluster,
            account,
            ledger,
        })
    }

    fn cluster(&self) -> (&Cluster, &Account) {
        (&self.cluster, &self.account)
    }

    fn start(&self, flags: &[&str]) -> Result<Daemon> {
        start(self.launch.clone(), flags)
    }

    async fn run(&self, command: &[&str]) -> Result<Exit> {
        self.launch.run(command).await
    }

    async fn start_in_another_project(&self) -> Result<Daemon> {
        let other = self.ledger.with_file_name("other-ledger");
        fs::create_dir(&other)?;
        fs::write(other.join("192.0.2.1"), "the UID of another cluster's Service")?;
        self.start(&[&format!("--ledger={}", other.display())])
    }

    async fn load_balancers(&self) -> Result<usize> {
        Ok(fs::read_dir(&self.ledger)?.count())
    }
}

pub(super) struct Hetzner(hcloud::World);

impl Hetzner {
    fn launch(&self) -> Launch {
        self.0.ccm().env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1")
    }
}

impl Provider for Hetzner {
    const NAME: &str = "hcloud";
    const HAS_PROJECT: bool = true;
    const LEASE: Option<&str> = Some(LEASE);

    async fn set_up(sandbox: &Sandbox) -> Result<Self> {
        world(sandbox).await.map(Self)
    }

    fn cluster(&self) -> (&Cluster, &Account) {
        (&self.0.cluster, &self.0.account)
    }

    fn start(&self, flags: &[&str]) -> Result<Daemon> {
        start(self.launch(), flags)
    }

    async fn run(&self, command: &[&str]) -> Result<Exit> {
        self.launch().run(command).await
    }

    async fn start_in_another_project(&self) -> Result<Daemon> {
        let token = self.0.cloud.add_project(|project| _ = project.add_server("worker-1"));
        start(self.launch().env("HCLOUD_TOKEN", token), &[])
    }

    async fn load_balancers(&self) -> Result<usize> {
        Ok(self.0.cloud.load_balancers().len())
    }
}

pub(super) struct OpenStack {
    tenant: openstack::Tenant,
    _cloud: openstack::Simulator,
}

impl Provider for OpenStack {
    const NAME: &str = "openstack";
    const LEASE: Option<&str> = Some(LEASE);

    async fn set_up(sandbox: &Sandbox) -> Result<Self> {
        let (tenant, _cloud) = openstack::Tenant::simulated(sandbox, "amphora").await?;
        Ok(Self { tenant, _cloud })
    }

    fn cluster(&self) -> (&Cluster, &Account) {
        (&self.tenant.cluster, &self.tenant.account)
    }

    fn start(&self, flags: &[&str]) -> Result<Daemon> {
        start(self.tenant.daemon(), flags)
    }

    async fn run(&self, command: &[&str]) -> Result<Exit> {
        self.tenant.daemon().run(command).await
    }

    async fn load_balancers(&self) -> Result<usize> {
        Ok(self.tenant.operator.list("lbaas/loadbalancers", "", "").await?.len())
    }
}

pub(super) struct ServiceLb(servicelb::World);

impl Provider for ServiceLb {
    const NAME: &str = "servicelb";
    const LEASE: Option<&str> = Some("ccm-servicelb");

    async fn set_up(sandbox: &Sandbox) -> Result<Self> {
        servicelb::World::new(sandbox, 1).await.map(Self)
    }

    fn cluster(&self) -> (&Cluster, &Account) {
        (&self.0.cluster, &self.0.account)
    }

    fn start(&self, flags: &[&str]) -> Result<Daemon> {
        start(self.0.ccm(), flags)
    }

    async fn run(&self, command: &[&str]) -> Result<Exit> {
        self.0.ccm().run(command).await
    }

    async fn load_balancers(&self) -> Result<usize> {
        Ok(self.0.all_daemon_sets().await?.len())
    }
}

pub(super) struct MicroShift(microshift::World);

impl Provider for MicroShift {
    const NAME: &str = "microshift";
    const LEASE: Option<&str> = None;
    const FINALIZERS: usize = 0;

    async fn set_up(sandbox: &Sandbox) -> Result<Self> {
        microshift::World::new(sandbox).await.map(Self)
    }

    fn cluster(&self) -> (&Cluster, &Account) {
        (&self.0.cluster, &self.0.account)
    }

    fn start(&self, flags: &[&str]) -> Result<Daemon> {
        self.0.start(&[&["--mode=replace", "--resync-period=1s"], flags].concat())
    }

    async fn run(&self, command: &[&str]) -> Result<Exit> {
        self.0.run(&[command, &["--mode=replace"]].concat()).await
    }

    /// OVN-Kubernetes makes one of each published address.
    async fn load_balancers(&self) -> Result<usize> {
        let all = self.0.cluster.services("default").list(&Default::default()).await?;
        Ok(all.iter().filter(|service| !service.ingress().is_empty()).count())
    }
}
