//! An earlier version serves, and is upgraded and rolled back under steady requests.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{ServiceFacts, ServiceFixture, eventually, service};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::{Backends, World, hcloud, local, microshift, openstack, servicelb};
use crate::traffic::{Client, Count, Flow, Transport};
use crate::{Earlier, Provider, counted, step};

const ECHO: &str = "echo";
/// One of each traffic policy.
const SERVICES: [(&str, u16); 2] = [("cluster", 8001), ("local", 8002)];

struct Lab<'a> {
    world: &'a World<'a>,
    provider: Provider,
    client: Client,
}

pub(super) async fn play(world: &World<'_>, provider: Provider, earlier: &Earlier) -> Result<()> {
    let values = match provider {
        Provider::Hcloud => hcloud::prepare(world).await?.1,
        Provider::Openstack => openstack::prepare(world).await?,
        Provider::Servicelb => servicelb::prepare(world).await?,
        Provider::Microshift => microshift::prepare(world).await?,
    };
    let (release, tag) = (&world.release, &earlier.earlier_tag);
    step(&format!("helm installs the chart and the image of {tag}"), async {
        world.kind.load(&format!("{}:{tag}", provider.daemon())).await?;
        release.install_earlier(earlier, &values).await
    })
    .await?;
    let lab = step("It serves a Service of each traffic policy", Lab::start(world, provider)).await?;

    let upgrade = async {
        release.install(&values).await?;
        lab.serve_another("after-upgrade", 8003).await?;
        eventually("a plan with nothing to change", async || release.exec("plan").await).await?;
        lab.wait_for_daemon_sets().await
    };
    counted("helm upgrade: no request fails, and no address changes", lab.without_loss(upgrade)).await?;
    let roll_back = async {
        release.ensure_no_restart().await?;
        release.roll_back().await?;
        lab.serve_another("after-rollback", 8004).await
    };
    counted("helm rollback: the same", lab.without_loss(roll_back)).await
}

impl<'a> Lab<'a> {
    async fn start(world: &'a World<'a>, provider: Provider) -> Result<Self> {
        let (client, backends) = tokio::try_join!(world.outside.client(), Backends::prepare(world))?;
        backends.add(ECHO, ECHO, world.machines.last().context("there is no Node")?).await?;
        let lab = Self { world, provider, client };
        for (name, port) in SERVICES {
            let service = lab.service(name, port);
            world.expose(if name == "local" { local(service) } else { service }, ECHO).await?;
            world.admin.wait_ready(name).await?;
        }
        lab.wait_for_daemon_sets().await?;
        eventually("answers", async || lab.client.sample(&lab.flows().await?).await?.all_answered(ECHO))
            .await?;
        Ok(lab)
    }

    /// The simulated clouds forward TCP only.
    fn carries_udp(&self) -> bool {
        matches!(self.provider, Provider::Servicelb | Provider::Microshift)
    }

    fn service(&self, name: &str, port: u16) -> ServiceFixture {
        let plain = if self.provider == Provider::Hcloud { hcloud::service(name) } else { service(name) };
        if self.carries_udp() { plain.ports([port]).port("UDP", port) } else { plain.ports([port]) }
    }

    /// To every address that is published now.
    async fn flows(&self) -> Result<Vec<Flow>> {
        let [from, _] = self.world.host(&self.world.kind.outside()).await?;
        let mut transports = vec![Transport::Tcp, Transport::TcpHeld];
        if self.carries_udp() {
            transports.extend([Transport::Udp, Transport::UdpFixedPort]);
        }
        let mut flows = Vec::new();
        for (name, port) in SERVICES {
            for address in self.world.admin.service(name).await?.ingress() {
                let to = (address.parse::<IpAddr>()?, port).into();
                flows.extend(transports.iter().map(|&transport| Flow { from, to, transport }));
            }
        }
        flows.sort();
        Ok(flows)
    }

    /// Returns once the version that now runs has served a new Service.
    async fn serve_another(&self, name: &str, port: u16) -> Result<()> {
        self.world.expose(self.service(name, port), ECHO).await?;
        self.world.admin.wait_ready(name).await?;
        self.wait_for_daemon_sets().await
    }

    /// ServiceLB's pods may still be being replaced.
    async fn wait_for_daemon_sets(&self) -> Result<()> {
        let sets = Api::<DaemonSet>::namespaced(self.world.admin.client(), "kube-system");
        for set in sets.list(&ListParams::default()).await? {
            self.world.release.rolled_out(&format!("daemonset/{}", set.name_any())).await?;
        }
        Ok(())
    }

    async fn without_loss(&self, work: impl Future<Output = Result<()>>) -> Result<Count> {
        let flows = self.flows().await?;
        let (report, ()) = self.client.during(&flows, async |_| work.await).await?;
        ensure!(self.flows().await? == flows, "the published addresses have changed");
        report.all_answered(ECHO)
    }
}
