//! Swapping hccm's image for ours changes nothing.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ccm_tests::harness::{NodeFixture, Sandbox, ServiceFacts, Suite, node};
use ccm_tests::hcloud::{
    Id, Issuance, Listener, LoadBalancer, Protocol, SERVICE_UID_LABEL, Target, World, located_service, uid,
    with_robot,
};
use ccm_tests::suite;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;

use super::cases::{CASES, speak};
use super::routes::{routing, with_pods};
use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_varied_cluster_is_taken_over_without_a_write,
        a_forgotten_network_or_robot_setting_takes_nothing_away,
        domains_that_hccm_never_applied_wait_for_the_next_edit,
        both_addresses_of_a_dedicated_server_stay_targets,
    ]
}

fn labelled(node: NodeFixture, provided_by: &str, zone: &str) -> NodeFixture {
    node.label("instance.hetzner.cloud/provided-by", provided_by)
        .label("topology.kubernetes.io/region", "fsn1")
        .label("topology.kubernetes.io/zone", zone)
        .label("failure-domain.beta.kubernetes.io/region", "fsn1")
        .label("failure-domain.beta.kubernetes.io/zone", zone)
}

/// Two routed cloud Nodes, two dedicated ones and a foreign one. Returns their public and their private targets.
async fn add_nodes(world: &World) -> Result<[BTreeSet<Target>; 2]> {
    let (mut public, mut private) = (BTreeSet::new(), BTreeSet::new());
    for number in 1..=2 {
        let server = world.add_server(&format!("virtual-{number}"));
        let (internal, pods) = (server.private_ips[&world.network], format!("10.244.{number}.0/24"));
        let node = labelled(server.node(), "cloud", "fsn1-dc14").address("InternalIP", internal.to_string());
        world.cluster.add_node(with_pods(node, &[&pods])).await?;
        let routed = json!({"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"});
        let patch = Patch::Strategic(json!({"status": {"conditions": [routed]}}));
        world.cluster.nodes().patch_status(&server.name, &PatchParams::default(), &patch).await?;
        let route = (pods.parse()?, internal);
        world.cloud.edit(|project| project.network(world.network).routes.extend([route]));
        public.insert(Target::Public(server.id));
        private.insert(Target::Private(server.id));
    }
    for (number, scheme) in [(1, "hrobot://"), (2, "hcloud://bm-")] {
        let server = world.add_robot_server(&format!("metal-{number}"));
        let internal = format!("10.0.8.{}", number + 1);
        let node = labelled(server.node(), "robot", "fsn1-dc10").address("InternalIP", &internal);
        world.cluster.add_node(node.provider_id(format!("{scheme}{}", server.number))).await?;
        public.insert(Target::Ip(server.ipv4.context("it has one")?.into()));
        private.insert(Target::Ip(internal.parse()?));
    }
    world.cluster.add_node(node("droplet").provider_id("digitalocean://12345678").ready(false)).await?;
    Ok([public, private])
}

/// Turns a certificate into one that hccm has had issued for this Service.
async fn mark_as_managed(world: &World, certificate: Id, service: &str) -> Result<()> {
    let owner = world.cluster.service(service).await?;
    world.cloud.edit(|project| {
        project.certificates.entry(certificate).and_modify(|certificate| {
            certificate.issuance = Some(Issuance::Completed);
            certificate.labels.insert(SERVICE_UID_LABEL.into(), uid(&owner).into());
        });
    });
    Ok(())
}

async fn add_services(world: &World, [public, private]: [BTreeSet<Target>; 2]) -> Result<Vec<&'static str>> {
    let mut names = Vec::new();
    let mut leave =
        async |name, annotations: Annotations<'_>, ports: &[u16], edit: &dyn Fn(&mut LoadBalancer)| {
            names.push(name);
            let attachment = (world.network, [10, 0, 4, 10 + names.len() as u8].into());
            let service = located_service(name, annotations).ports(ports.iter().copied());
            world
                .left_by_hccm(service, &[], |lb| {
                    (lb.private, lb.targets) = (Some(attachment), public.clone());
                    edit(lb);
                })
                .await
        };
    let show_only = async |name: &str, ingress| {
        world
            .cluster
            .patch_service_status(name, json!({"status": {"loadBalancer": {"ingress": ingress}}}))
            .await
    };
    for case in CASES {
        leave(case.name, case.annotations, &[80], &case.effect).await?;
    }

    let hidden =
        [("use-private-ip", "true"), ("disable-public-network", "true"), ("private-ipv4", "10.0.1.77")];
    leave("hidden", &hidden, &[80, 443], &|lb| {
        (lb.public, lb.targets) = (false, private.clone());
        lb.private = Some((world.network, [10, 0, 1, 77].into()));
    })
    .await?;
    // The range counts only when attaching, and the zone only when creating.
    let since =
        [("private-subnet-ip-range", "10.0.0.0/22"), ("location", ""), ("network-zone", "eu-central")];
    leave("attached-earlier", &since, &[80], &|_| ()).await?;
    let selector = [("node-selector", "instance.hetzner.cloud/provided-by=cloud")];
    leave("selective", &selector, &[80], &|lb| lb.targets.retain(|target| target.server().is_some())).await?;
    leave("protected", &[], &[80], &|lb| lb.protected = true).await?;
    leave("adopted", &[("name", "by-terraform")], &[80], &|lb| {
        lb.name = "by-terraform".into();
        lb.labels.insert("terraform".into(), "true".into());
        lb.targets.insert(Target::Selector { selector: "role=edge".into(), private: false });
    })
    .await?;
    leave("by-name", &[("hostname", "lb.example.com")], &[80], &|_| ()).await?;
    show_only("by-name", json!([{"hostname": "lb.example.com"}])).await?;
    let terse = [("ipv6-disabled", "true"), ("disable-private-ingress", "true")];
    let ipv4 = leave("terse", &terse, &[80], &|_| ()).await?.ipv4;
    show_only("terse", json!([{"ip": ipv4}])).await?;

    let [uploaded, managed] = ["uploaded", "shop"]
        .map(|name| world.cloud.edit(|it| it.add_certificate(name, &["example.com", "www.example.com"]).id));
    let serving = |listener: &mut Listener, certificate| {
        speak(listener, Protocol::Https).certificates.push(certificate)
    };
    let redirecting =
        [("protocol", "https"), ("http-certificates", "uploaded"), ("http-redirect-http", "true")];
    leave("uploaded", &redirecting, &[443], &|lb| {
        serving(lb.listener(443), uploaded);
        lb.listener(443).http.iter_mut().for_each(|http| http.redirect_http = true);
    })
    .await?;
    let issued = [
        ("protocol", "https"),
        ("certificate-type", "managed"),
        ("http-managed-certificate-name", "shop"),
        ("http-managed-certificate-domains", "www.example.com,example.com"),
        ("http-managed-certificate-acme-staging", "false"),
    ];
    leave("managed", &issued, &[443], &|lb| serving(lb.listener(443), managed)).await?;
    mark_as_managed(world, managed, "managed").await?;
    Ok(names)
}

async fn a_varied_cluster_is_taken_over_without_a_write(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    let names = add_services(&world, add_nodes(&world).await?).await?;
    cloud.edit(|project| project.add_cluster_api_load_balancer("prod", &[]).id);
    let snapshot = async || {
        let services = cluster.services("default").list(&ListParams::default()).await?.into_iter();
        let addresses: Vec<_> =
            services.map(|service| service.status.and_then(|it| it.load_balancer)).collect();
        anyhow::Ok((cloud.project(), cluster.nodes().list(&ListParams::default()).await?.items, addresses))
    };
    let mut before = snapshot().await?;
    let launch = with_robot(routing(&world)).args([
        "--cloud-provider=hcloud",
        "--allow-untagged-cloud",
        "--webhook-secure-port=0",
        "--node-status-update-frequency=1s",
    ]);

    let plan = launch.run(&["plan"]).await?;
    // hccm lets pods bypass a listener that ends TLS.
    let ending_tls = ["managed", "uploaded"];
    let steps: Vec<_> = plan.stdout.lines().filter(|line| line.starts_with("  ")).collect();
    let is_new_mode = |step: &&str| step.starts_with("  - publish ") && step.ends_with("(ipMode Proxy)");
    assert!(
        steps.len() == ending_tls.len() && steps.iter().all(is_new_mode),
        "{}{}",
        plan.stdout,
        plan.stderr
    );
    for name in ending_tls {
        let service = cluster.service(name).await?;
        let proxied = service.ingress().iter().map(|ip| cluster.stored_ingress(ip, "Proxy")).collect();
        let status = service.status.and_then(|it| it.load_balancer);
        before
            .2
            .iter_mut()
            .find(|it| **it == status)
            .and_then(Option::as_mut)
            .context("no status")?
            .ingress = Some(proxied);
    }

    let daemon = launch.start()?;
    for name in names {
        assert!(!cluster.wait_ready(name).await?.ingress().is_empty());
    }
    daemon.wait_resyncs("route", 2).await?;
    world.assert_stays_unwritten(&daemon).await?;
    let after = snapshot().await?;
    assert_eq!(after.0, before.0);
    assert_eq!(after.1, before.1);
    assert_eq!(after.2, before.2);
    Ok(())
}

async fn a_forgotten_network_or_robot_setting_takes_nothing_away(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let [targets, _] = add_nodes(&world).await?;
    let attachment = Some((world.network, [10, 0, 4, 10].into()));
    let service = located_service("web", &[]);
    let found =
        world.left_by_hccm(service, &[], |lb| (lb.private, lb.targets) = (attachment, targets)).await?;
    let daemon = world.ccm().start()?;

    assert_warns(
        &world.cluster.wait_service_event("web", "NetworkNotConfigured").await?,
        &["HCLOUD_NETWORK"],
    );
    assert_warns(&world.cluster.wait_node_event("metal-1", "RobotDisabled").await?, &["ROBOT_ENABLED"]);
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(world.cluster.wait_ready("web").await?.ingress(), addresses(&found));
    Ok(())
}

async fn domains_that_hccm_never_applied_wait_for_the_next_edit(sandbox: Sandbox) -> Result<()> {
    const DOMAINS: &str = "http-managed-certificate-domains";
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let old = world.cloud.edit(|project| project.add_certificate("shop", &["old.example.com"]).id);
    let annotations = [("protocol", "https"), ("certificate-type", "managed"), (DOMAINS, "new.example.com")];
    let serving = |lb: &mut LoadBalancer| speak(lb.listener(443), Protocol::Https).certificates.push(old);
    world.left_by_hccm(located_service("web", &annotations).ports([443]), &servers, serving).await?;
    mark_as_managed(&world, old, "web").await?;
    let daemon = world.ccm().start()?;

    let event = world.cluster.wait_service_event("web", "CertificateDomainsDiffer").await?;
    assert_warns(&event, &["old.example.com"]);
    world.assert_stays_unwritten(&daemon).await?;

    world.annotate("web", &[(DOMAINS, "newer.example.com")]).await?;
    let swapped =
        world.wait_balancer("web", "another certificate", |it| !it.certificates().contains(&old)).await?;
    let certificates = world.cloud.project().certificates;
    let domains: Vec<_> = swapped.certificates().iter().flat_map(|id| &certificates[id].domains).collect();
    assert_eq!(domains, ["newer.example.com"]);
    Ok(())
}

/// hccm keeps the public address as a target when `use-private-ip` is turned on later.
async fn both_addresses_of_a_dedicated_server_stay_targets(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let [public, mut targets] = add_nodes(&world).await?;
    targets.extend(public.into_iter().filter(|target| target.server().is_none()));
    let attachment = Some((world.network, [10, 0, 4, 10].into()));
    let service = located_service("web", &[("use-private-ip", "true")]);
    world.left_by_hccm(service, &[], |lb| (lb.private, lb.targets) = (attachment, targets)).await?;
    let daemon = with_robot(world.ccm_with_network()).start()?;
    world.served("web").await?;
    world.assert_stays_unwritten(&daemon).await
}
