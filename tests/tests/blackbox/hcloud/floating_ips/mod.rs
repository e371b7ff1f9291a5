//! Services on Floating IPs.

mod addresses;
mod failover;
mod groups;
mod holder;
mod reports;
mod switching;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Launch, ServiceFacts, ServiceFixture, Suite, eventually, service};
use ccm_tests::hcloud::{FloatingIp, Id, World, annotation, uid};
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::support::Annotations;

pub(super) fn suite() -> Suite {
    [addresses::suite, failover::suite, groups::suite, holder::suite, reports::suite, switching::suite]
        .into_iter()
        .flat_map(|suite| suite())
        .collect()
}

/// No kubelet runs here, and so no agent.
fn ccm(world: &World) -> Launch {
    world.ccm().arg("--floating-ip-agent=false")
}

/// A Service on port 80 whose annotation `floating-ip` has this value.
fn floating(name: &str, value: &str, more: Annotations) -> ServiceFixture {
    let annotations = [("floating-ip", value)].into_iter().chain(more.iter().copied());
    annotations.fold(service(name), |service, (key, value)| service.annotation(&annotation(key), value))
}

fn dual_stack(service: ServiceFixture) -> ServiceFixture {
    service.spec(|spec| spec.ip_family_policy = Some("RequireDualStack".into()))
}

fn local(service: ServiceFixture) -> ServiceFixture {
    service.spec(|spec| spec.external_traffic_policy = Some("Local".into()))
}

fn with_ranges(service: ServiceFixture, ranges: &[&str]) -> ServiceFixture {
    service.spec(|spec| {
        spec.load_balancer_source_ranges = Some(ranges.iter().map(ToString::to_string).collect())
    })
}

/// One whose name ends in `v6` is a /64.
fn claimable(world: &World, name: &str, edit: impl FnOnce(&mut FloatingIp)) -> FloatingIp {
    world.cloud.edit(|project| {
        let floating_ip = project.add_floating_ip(name, name.ends_with("v6")).make_claimable();
        edit(floating_ip);
        floating_ip.clone()
    })
}

fn condition(service: &Service) -> Option<&str> {
    let mut conditions = service.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|it| it.type_ == "FloatingIP" && it.status == "True").map(|it| it.message.as_str())
}

/// Creates a Service, and returns its first Floating IP once it is ready.
async fn serve(world: &World, fixture: ServiceFixture) -> Result<FloatingIp> {
    let name = super::support::full_name(&world.cluster.add_service(fixture).await?);
    served(world, &name).await
}

/// Waits until the Service is ready and publishes exactly the Floating IPs that have its label.
async fn served(world: &World, name: &str) -> Result<FloatingIp> {
    eventually(&format!("{name} to be served"), async || {
        let service = world.cluster.service(name).await?;
        let owned = world.cloud.floating_ips_of(uid(&service));
        let ready = service.ready_condition();
        ensure!(ready.is_some_and(|it| it.status == "True"), "it is {ready:?}");
        ensure!(
            service.ingress() == Vec::from_iter(owned.iter().map(|it| it.address().to_string())),
            "it has {owned:?}"
        );
        ensure!(owned.iter().all(|it| it.routed_to.is_some()), "it has {owned:?}");
        owned.into_iter().next().context("it has no Floating IP")
    })
    .await
    .with_context(|| world.cloud.requests().writes())
}

/// Waits until the packets for the address go to a server that passes `check`, and returns that server.
async fn wait_holder(world: &World, floating_ip: &FloatingIp, check: impl Fn(Id) -> bool) -> Result<Id> {
    eventually("another holder", async || {
        let now = current(world, floating_ip);
        now.routed_to.filter(|server| check(*server)).with_context(|| format!("it is {now:?}"))
    })
    .await
    .with_context(|| world.cloud.requests().writes())
}

fn current(world: &World, floating_ip: &FloatingIp) -> FloatingIp {
    world.cloud.edit(|project| project.floating_ip(floating_ip.id).clone())
}

/// The server that holds the address now, and the name of its Node.
fn holder(world: &World, floating_ip: &FloatingIp) -> Result<(Id, String)> {
    let server = current(world, floating_ip).server.context("it is unassigned")?;
    Ok((server, world.cloud.edit(|project| project.server(server).name.clone())))
}

async fn cordon(world: &World, node: &str, is_cordoned: bool) -> Result<()> {
    world.cluster.patch_node(node, json!({"spec": {"unschedulable": is_cordoned}})).await.map(drop)
}
