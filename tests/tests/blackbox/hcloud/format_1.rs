//! Taking over from what release 1 stored.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use ccm_tests::harness::{Launch, Sandbox, ServiceFacts, Suite, workspace};
use ccm_tests::hcloud::{
    Id, Issuance, Labels, Listener, LoadBalancer, Project, Protocol, World, default_name, located_service,
    uid,
};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;

use super::cases::speak;
use super::support::*;

const PORTS: &str = "ccm.internal/ports";

pub(super) fn suite() -> Suite {
    suite![
        only_labels_change_and_only_on_what_release_1_created,
        services_deleted_before_the_upgrade_leave_nothing_of_ours,
        a_migrated_load_balancer_no_longer_needs_the_record,
        what_release_1_released_serves_the_next_service,
    ]
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    mark: String,
    service: Option<Service>,
    load_balancer: StoredLoadBalancer,
    certificate: Option<StoredCertificate>,
}

#[derive(Deserialize)]
struct StoredLoadBalancer {
    name: String,
    labels: Labels,
    ipv4: Ipv4Addr,
    ipv6: Ipv6Addr,
    protected: bool,
    listeners: Vec<StoredListener>,
    targets: Vec<Id>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredListener {
    port: u16,
    destination_port: u16,
    protocol: Protocol,
    proxy_protocol: bool,
}

#[derive(Deserialize)]
struct StoredCertificate {
    name: String,
    labels: Labels,
    domains: Vec<String>,
}

const SERVED: [&str; 6] = ["plain", "certified", "classed", "extended", "adopted", "shared"];

/// A world with the servers that the fixtures name, and the daemon that serves their class too.
async fn world(sandbox: &Sandbox) -> Result<(World, Launch)> {
    let world = World::new(sandbox).await?;
    let servers =
        [world.add_worker("a").await?, world.add_worker("b").await?, world.add_server("no-node").id];
    assert_eq!(servers, [5_000_000_002, 5_000_000_003, 5_000_000_004]);
    let launch = world.ccm().arg("--load-balancer-class=example.com/hetzner");
    Ok((world, launch))
}

/// Puts a fixture into the cluster and the cloud. The API server chooses UIDs, so the stored ones are replaced.
async fn restore(world: &World, name: &str) -> Result<LoadBalancer> {
    let text =
        std::fs::read_to_string(workspace().join(format!("tests/fixtures/format-1/hcloud/{name}.yaml")))?;
    let Stored { mark, service, .. } = serde_yaml::from_str(&text)?;
    let mut text = text.replace(&mark, &cluster_mark(world).await?);
    if let Some(mut service) = service {
        let old = service.metadata.uid.take().context("it has a UID")?;
        let created = world.cluster.add_service(service).await?;
        text = text.replace(&old, uid(&created)).replace(&default_name(&old), &default_name(uid(&created)));
    }
    let stored: Stored = serde_yaml::from_str(&text)?;
    if let Some(service) = &stored.service {
        world.cluster.annotate_service(name, RECORD, Some(&service.annotations()[RECORD])).await?;
        world.cluster.patch_service_status(name, json!({"status": service.status})).await?;
    }
    Ok(world.cloud.edit(|project| add_to_cloud(project, stored)))
}

fn add_to_cloud(
    project: &mut Project,
    Stored { load_balancer: stored, certificate, .. }: Stored,
) -> LoadBalancer {
    let certificate = certificate.map(|stored| {
        let certificate = project.add_certificate(&stored.name, &[]);
        (certificate.labels, certificate.domains) = (stored.labels, stored.domains);
        certificate.issuance = Some(Issuance::Completed);
        certificate.id
    });
    let balancer = project.add_serving(&stored.name, &[], &stored.targets);
    (balancer.labels, balancer.protected) = (stored.labels, stored.protected);
    (balancer.ipv4, balancer.ipv6) = (stored.ipv4, stored.ipv6);
    for stored in stored.listeners {
        let mut listener = Listener::tcp(stored.port, stored.destination_port);
        listener.proxyprotocol = stored.proxy_protocol;
        if stored.protocol == Protocol::Https {
            speak(&mut listener, stored.protocol).certificates.extend(certificate);
        }
        balancer.listeners.insert(stored.port, listener);
    }
    balancer.clone()
}

/// Checks that all that is left are the two load balancers with a foreign listener, and that listener alone.
fn assert_only_foreign_listeners_stay(world: &World) {
    let left = world.cloud.load_balancers();
    let left: Vec<_> = left.iter().map(|it| (it.ports(), it.labels.keys().cloned().collect())).collect();
    assert_eq!(left, [(vec![6443], vec![CLUSTER_MARK.to_owned()]), (vec![6443], vec![])]);
    assert!(world.cloud.project().certificates.is_empty());
}

async fn only_labels_change_and_only_on_what_release_1_created(sandbox: Sandbox) -> Result<()> {
    let (world, launch) = world(&sandbox).await?;
    let mut before = Vec::new();
    for name in SERVED {
        before.push((restore(&world, name).await?, world.cluster.service(name).await?));
    }
    let daemon = launch.start()?;
    look_again(&daemon).await?;

    let ports = [Some("80_8443"), Some("443"), Some("80"), Some("80"), None, None];
    for ((name, ports), (old, service)) in SERVED.iter().zip(ports).zip(before) {
        let migrated = |it: &LoadBalancer| it.labels.get(PORTS).map(String::as_str) == ports;
        let new = world.wait_balancer(name, "its ports in a label", migrated).await?;
        assert!(old.labels.iter().all(|(key, value)| new.labels.get(key) == Some(value)), "{new:?}");
        assert_eq!(LoadBalancer { labels: old.labels.clone(), ..new }, old);
        let now = world.cluster.wait_ready(name).await?;
        assert_eq!((now.ingress(), now.finalizers()), (service.ingress(), service.finalizers()));
    }
    assert_eq!(world.cloud.requests().writes().operations(), ["PUT load_balancers"; 4]);

    for name in SERVED {
        world.remove(name).await?;
    }
    assert_only_foreign_listeners_stay(&world);
    Ok(())
}

async fn services_deleted_before_the_upgrade_leave_nothing_of_ours(sandbox: Sandbox) -> Result<()> {
    let (world, launch) = world(&sandbox).await?;
    for name in SERVED {
        restore(&world, name).await?;
    }
    world.set_ports("plain", &[80]).await?;
    for name in SERVED {
        world.cluster.delete_service(name).await?;
    }
    launch.start()?;
    for name in SERVED {
        world.cluster.wait_service_gone(name).await?;
    }
    assert_only_foreign_listeners_stay(&world);
    Ok(())
}

async fn a_migrated_load_balancer_no_longer_needs_the_record(sandbox: Sandbox) -> Result<()> {
    let (world, launch) = world(&sandbox).await?;
    restore(&world, "plain").await?;
    let daemon = launch.start()?;
    world.wait_balancer("plain", "its ports in a label", |it| it.labels.contains_key(PORTS)).await?;
    daemon.terminate().await?;

    world.cluster.replace_service(located_service("plain", &[])).await?;
    launch.start()?;
    world.wait_balancer("plain", "8443 to close", |it| it.ports() == [80]).await.map(drop)
}

async fn what_release_1_released_serves_the_next_service(sandbox: Sandbox) -> Result<()> {
    let (world, launch) = world(&sandbox).await?;
    let released = restore(&world, "released").await?;
    launch.start()?;

    let names = [("name", "released"), ("http-managed-certificate-name", "shop")];
    let adopted = world.serve(with_managed_certificate("web", "example.org", &names)).await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&released));
    assert_eq!(adopted.certificates(), released.certificates());
    Ok(())
}
