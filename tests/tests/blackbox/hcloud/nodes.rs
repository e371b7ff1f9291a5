//! Node initialisation, refresh and lifecycle.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use ccm_tests::harness::{
    Daemon, NodeFacts, SHUTDOWN_TAINT, Sandbox, Suite, UNINITIALIZED_TAINT, eventually, node,
};
use ccm_tests::hcloud::{Fault, Pattern, Server, World, catalog, located_service};
use ccm_tests::suite;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::json;

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";
const OFTEN: &str = "--node-status-update-frequency=500ms";
const LIFECYCLE: (&str, &str) = ("controller", "cloud-node-lifecycle");
const INSTANCE_TYPE: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];

pub(super) fn suite() -> Suite {
    suite![
        a_new_node_gets_its_id_labels_and_addresses_before_it_loses_its_taint,
        address_family_and_zone_label_follow_the_environment,
        the_kubelets_node_ip_comes_first_and_a_wrong_one_keeps_the_taint,
        a_node_without_a_server_keeps_its_taint_and_is_told_why,
        addresses_and_instance_type_follow_the_server_and_nothing_else_is_written,
        a_heartbeat_starts_no_work,
        a_node_is_deleted_only_when_it_is_not_ready_and_its_server_is_gone,
        a_powered_off_server_taints_its_node_until_that_is_ready,
        foreign_nodes_are_never_deleted_tainted_or_relabelled,
        an_unmatched_node_is_deleted_only_on_request,
        no_refusal_outage_or_empty_list_deletes_a_node,
    ]
}

/// Waits for several refreshes, which under [`OFTEN`] are as frequent as the checks of Nodes that are not Ready.
async fn idle(daemon: &Daemon) -> Result<()> {
    daemon.wait_resyncs("cloud-node", 4).await
}

fn public_ip(server: &Server) -> Result<String> {
    Ok(server.ipv4.context("the server has no IPv4 address")?.to_string())
}

async fn a_new_node_gets_its_id_labels_and_addresses_before_it_loses_its_taint(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let (by_name, by_id) = (world.add_server("by-name"), world.add_server("named-otherwise"));
    world.cloud.edit(|project| project.server(by_id.id).location = catalog::NBG1);
    let booting = node("by-name").taint("node.kubernetes.io/not-ready").uninitialized().ready(false);
    let version = cluster.add_node(booting).await?.resource_version().unwrap_or_default();
    cluster.add_node(node("by-id").provider_id(by_id.provider_id()).uninitialized()).await?;
    let history = WatchParams::default().fields("metadata.name=by-name");
    let mut history = cluster.nodes().watch(&history, &version).await?.boxed();
    world.ccm_with_network().start()?;

    cluster.wait_initialized("by-name").await?;
    let first_untainted = loop {
        match history.try_next().await? {
            Some(WatchEvent::Modified(node)) if !node.has_taint(UNINITIALIZED_TAINT) => break node,
            Some(_) => {}
            None => bail!("the watch ended"),
        }
    };
    assert_eq!(first_untainted.provider_id(), Some(&*by_name.provider_id()));
    assert_eq!(first_untainted.taint_keys(), ["node.kubernetes.io/not-ready"]);
    let private = by_name.private_ips[&world.network].to_string();
    assert_eq!(
        first_untainted.addresses(),
        [("Hostname", "by-name"), ("ExternalIP", &public_ip(&by_name)?), ("InternalIP", &private)]
    );
    let labels: Vec<_> =
        first_untainted.labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(
        labels,
        [
            "beta.kubernetes.io/instance-type=cx23",
            "failure-domain.beta.kubernetes.io/region=fsn1",
            "failure-domain.beta.kubernetes.io/zone=fsn1-dc14",
            "instance.hetzner.cloud/provided-by=cloud",
            "node.kubernetes.io/instance-type=cx23",
            "topology.kubernetes.io/region=fsn1",
            "topology.kubernetes.io/zone=fsn1-dc14",
        ]
    );
    cluster.wait_node_event("by-name", "Synced").await?;

    let other = cluster.wait_initialized("by-id").await?;
    assert_eq!(other.label("topology.kubernetes.io/zone"), Some("nbg1-dc3"));
    assert_eq!(other.addresses()[0], ("Hostname", "named-otherwise"));

    // A server that is younger than anything the daemon has read.
    let late = world.add_server("late");
    cluster.add_node(node("late").uninitialized()).await?;
    assert_eq!(cluster.wait_initialized("late").await?.provider_id(), Some(&*late.provider_id()));
    Ok(())
}

async fn address_family_and_zone_label_follow_the_environment(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    for family in ["ipv6", "dualstack"] {
        let server = world.add_server(family);
        world.cluster.add_node(node(family).uninitialized()).await?;
        let launch = world.ccm().env("HCLOUD_INSTANCES_ADDRESS_FAMILY", family);
        let daemon = launch.env("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", "false").start()?;
        let node = world.cluster.wait_initialized(family).await?;
        daemon.terminate().await?;

        let (ipv4, ipv6) = (public_ip(&server)?, format!("{}1", server.ipv6.context("no IPv6")?.addr()));
        let mut expected = vec![("Hostname", family), ("ExternalIP", &ipv4), ("ExternalIP", &ipv6)];
        expected.retain(|(_, address)| family == "dualstack" || *address != ipv4);
        assert_eq!(node.addresses(), expected);
        assert_eq!(node.label("topology.kubernetes.io/zone"), None);
        assert_eq!(node.label("topology.kubernetes.io/region"), Some("fsn1"));
    }
    Ok(())
}

async fn the_kubelets_node_ip_comes_first_and_a_wrong_one_keeps_the_taint(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let server = world.add_server("right");
    let private = server.private_ips[&world.network].to_string();
    let ipv6 = format!("{}1", server.ipv6.context("no IPv6")?.addr());
    let spelled_out = format!("{private},{}", ipv6.to_uppercase().replace("::1", "::0001"));
    cluster.add_node(node("right").uninitialized().annotation(PROVIDED_IP, &spelled_out)).await?;
    let wrong = [("unmatched", "10.9.9.9"), ("malformed", "eth0")];
    for (name, value) in wrong {
        world.add_server(name);
        cluster.add_node(node(name).uninitialized().annotation(PROVIDED_IP, value)).await?;
    }
    world.ccm_with_network().env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack").start()?;

    let right = cluster.wait_initialized("right").await?;
    let ipv4 = server.ipv4.context("no IPv4")?.to_string();
    let first = [("InternalIP", &*private), ("ExternalIP", &ipv6), ("Hostname", "right")];
    assert_eq!(right.addresses(), [&first[..], &[("ExternalIP", &ipv4)]].concat());
    for (name, value) in wrong {
        let message = cluster.wait_node_event(name, "InvalidNodeIP").await?.message.unwrap_or_default();
        assert!(message.contains(value), "{message}");
        assert!(cluster.node(name).await?.has_taint(UNINITIALIZED_TAINT));
    }
    let mended = json!({"metadata": {"annotations": {PROVIDED_IP: null}}});
    cluster.patch_node("malformed", mended).await?;
    cluster.wait_initialized("malformed").await?;
    Ok(())
}

async fn a_node_without_a_server_keeps_its_taint_and_is_told_why(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.add_worker("known").await?;
    let misnamed = world.add_server("worker-typo");
    cluster.add_node(node("worker-7").uninitialized()).await?;
    cluster.add_node(node("by-id").provider_id("hcloud://4242").uninitialized()).await?;
    world.ccm().arg(OFTEN).start()?;

    for (name, looked_up) in [("worker-7", "worker-7"), ("by-id", "4242")] {
        let warning = cluster.wait_node_event(name, "InstanceNotFound").await?;
        assert_eq!(warning.type_.as_deref(), Some("Warning"));
        assert!(warning.message.as_ref().is_some_and(|it| it.contains(looked_up)), "{warning:?}");
        assert!(cluster.node(name).await?.has_taint(UNINITIALIZED_TAINT));
    }
    world.cloud.edit(|project| project.server(misnamed.id).name = "worker-7".into());
    cluster.wait_initialized("worker-7").await?;
    Ok(())
}

async fn addresses_and_instance_type_follow_the_server_and_nothing_else_is_written(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let server = world.add_server("worker");
    cluster.add_node(node("worker").uninitialized()).await?;
    let dual_stack = world.ccm_with_network().env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack");
    let daemon = dual_stack.arg(OFTEN).env("HCLOUD_SERVER_CACHE_MAX_AGE", "500ms").start()?;
    let before = cluster.wait_initialized("worker").await?;

    // One of two addresses of the same type changes.
    world.cloud.edit(|project| {
        let server = project.server(server.id);
        server.ipv4 = Some(Ipv4Addr::new(198, 51, 100, 7));
        server.server_type = "cx53".into();
    });
    let mut expected = before.addresses();
    assert_eq!([expected[1].0, expected[2].0], ["ExternalIP", "ExternalIP"]);
    expected[1].1 = "198.51.100.7";
    let resized = |node: &Node| INSTANCE_TYPE.iter().all(|label| node.label(label) == Some("cx53"));
    cluster.wait_node("worker", "resized", |node| resized(node) && node.addresses() == expected).await?;

    idle(&daemon).await?;
    let writes = world.account.writes()?.len();
    idle(&daemon).await?;
    assert_eq!(world.account.writes()?.len(), writes, "no change, no write");
    Ok(())
}

async fn a_heartbeat_starts_no_work(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.add_workers(2).await?;
    cluster.add_service(located_service("web", &[])).await?;
    let calm = ["--resync-period=0", "--node-monitor-period=1h", "--leader-elect"];
    let daemon = world.ccm().args(calm).start()?;
    cluster.wait_ready("web").await?;

    let work = async || {
        // With every period off, renewals of the Lease are the only sign that time has passed.
        cluster.wait_renewed("cloud-controller-manager", 1).await?;
        anyhow::Ok((daemon.metrics().await?.count("ccm_passes_total", &[]), world.cloud.requests().len()))
    };
    let before = work().await?;
    for beat in 0..10 {
        cluster.set_node_ready("worker-1", true).await?;
        let condition = json!({"type": "MemoryPressure", "status": "False", "message": beat.to_string()});
        cluster.patch_node_status("worker-1", json!({"status": {"conditions": [condition]}})).await?;
    }
    assert_eq!(work().await?, before);

    // Whereas a new address is passed on at once, for the clouds that target addresses.
    let passes =
        async || anyhow::Ok(daemon.metrics().await?.count("ccm_passes_total", &[("controller", "service")]));
    let before = passes().await?;
    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.77"}]}});
    cluster.patch_node_status("worker-1", addresses).await?;
    eventually("a pass on the Service", async || (passes().await? > before).then_some(()).context("none ran"))
        .await
}

async fn a_node_is_deleted_only_when_it_is_not_ready_and_its_server_is_gone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.add_worker("ailing").await?;
    let doomed = world.add_worker("doomed").await?;
    cluster.set_node_ready("ailing", false).await?;
    world.cloud.edit(|project| project.delete_server(doomed));
    let daemon = world.ccm().arg(OFTEN).start()?;
    idle(&daemon).await?;
    cluster.node("doomed").await?;

    let last_seen = cluster.set_node_ready("doomed", false).await?;
    cluster.wait_node_gone("doomed").await?;
    cluster.wait_node_event("doomed", "DeletingNode").await?;
    idle(&daemon).await?;
    assert_eq!(cluster.node("ailing").await?.taint_keys().len(), 0);

    let deletions: Vec<_> =
        world.account.writes()?.into_iter().filter(|it| it.is("delete", "nodes")).collect();
    let preconditions = json!({"uid": last_seen.uid(), "resourceVersion": last_seen.resource_version()});
    // The audit log of 1.24 leaves out a deletion's body.
    let preconditions = json!((!cluster.predates(25)).then_some(preconditions));
    assert_eq!(deletions.iter().map(|it| &it.body["preconditions"]).collect::<Vec<_>>(), [&preconditions]);
    Ok(())
}

async fn a_powered_off_server_taints_its_node_until_that_is_ready(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let server = world.add_server("worker");
    cluster.add_node(server.node().taint("example.com/kept").ready(false)).await?;
    world.cloud.edit(|project| project.server(server.id).running = false);
    let daemon = world.ccm().arg(OFTEN).start()?;
    cluster.wait_node("worker", "tainted", |node| node.has_taint(SHUTDOWN_TAINT)).await?;

    world.cloud.edit(|project| project.server(server.id).running = true);
    idle(&daemon).await?;
    assert_eq!(cluster.node("worker").await?.taint_keys(), ["example.com/kept", SHUTDOWN_TAINT]);
    cluster.set_node_ready("worker", true).await?;
    cluster.wait_node("worker", "untainted", |node| node.taint_keys() == ["example.com/kept"]).await?;
    Ok(())
}

async fn foreign_nodes_are_never_deleted_tainted_or_relabelled(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.add_worker("ours").await?;
    // A powered-off server of the same name does not make it ours.
    world.cloud.edit(|project| project.add_server("edge").running = false);
    let mut foreign = Vec::new();
    for fixture in [
        node("droplet").provider_id("digitalocean://12345678").ready(false),
        node("edge").provider_id("k3s://edge").ready(false),
        node("booting").provider_id("k3s://booting").uninitialized().ready(false),
        node("resting").provider_id("aws:///eu-west-1a/i-1").taint(SHUTDOWN_TAINT),
        node("labelled").provider_id("k3s://labelled").label(INSTANCE_TYPE[1], "k3s"),
        node("garbled").provider_id("hcloud://twelve").ready(false),
        node("dedicated").provider_id("hcloud://bm-321").ready(false),
    ] {
        foreign.push(cluster.add_node(fixture).await?);
    }
    cluster.add_node(node("gone").provider_id("hcloud://1").ready(false)).await?;

    let daemon = world.ccm().args([OFTEN, "--delete-unmatched-nodes"]).start()?;
    cluster.wait_node_gone("gone").await?;
    idle(&daemon).await?;
    for before in foreign {
        assert_eq!(cluster.node(&before.name_any()).await?, before);
    }
    Ok(())
}

async fn an_unmatched_node_is_deleted_only_on_request(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.add_worker("known").await?;
    world.add_server("matched");
    for fixture in [node("unmatched").ready(false), node("ready"), node("matched").ready(false)] {
        cluster.add_node(fixture).await?;
    }

    let cautious = world.ccm().arg(OFTEN).start()?;
    let message = cluster.wait_node_event("unmatched", "InstanceNotFound").await?.message.unwrap_or_default();
    assert!(message.contains("--delete-unmatched-nodes"), "{message}");
    idle(&cautious).await?;
    cluster.node("unmatched").await?;
    cautious.terminate().await?;

    let daemon = world.ccm().args([OFTEN, "--delete-unmatched-nodes"]).start()?;
    cluster.wait_node_gone("unmatched").await?;
    idle(&daemon).await?;
    tokio::try_join!(cluster.node("ready"), cluster.node("matched"))?;
    Ok(())
}

async fn no_refusal_outage_or_empty_list_deletes_a_node(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let ids = world.add_workers(2).await?;
    let daemon = world.ccm().arg(OFTEN).env("HCLOUD_SERVER_CACHE_MAX_AGE", "500ms").start()?;
    idle(&daemon).await?;

    // From now on the list is empty, so the verdict rests on the direct read alone.
    let direct_read = Pattern::get(&format!("/servers/{}", ids[0]));
    world.cloud.edit(|project| project.unlisted.extend(&ids));
    cluster.set_node_ready("worker-1", false).await?;
    eventually("a direct read", async || {
        ensure!(!world.cloud.requests().matching(&direct_read).is_empty(), "there is none");
        Ok(())
    })
    .await?;
    idle(&daemon).await?;

    let failed_passes = async || {
        let metrics = daemon.metrics().await?;
        let passes = |result| metrics.count("ccm_passes_total", &[LIFECYCLE, ("result", result)]);
        anyhow::Ok(passes("retry") + passes("fix") + passes("wait"))
    };
    for fault in [
        Fault::Error(401, "unauthorized"),
        Fault::Error(403, "forbidden"),
        Fault::Error(500, "server_error"),
        Fault::Gateway(404),
        Fault::Disconnect,
        Fault::Error(429, "rate_limit_exceeded"),
    ] {
        // Being Ready in between ends the backoff.
        cluster.set_node_ready("worker-1", true).await?;
        let before = failed_passes().await?;
        let injection = world.cloud.inject(direct_read.clone(), fault);
        cluster.set_node_ready("worker-1", false).await?;
        injection.hit(1).await.with_context(|| format!("{fault:?}"))?;
        eventually(&format!("a pass to fail on {fault:?}"), async || {
            ensure!(failed_passes().await? > before, "none has");
            Ok(())
        })
        .await?;
        cluster.node("worker-1").await.with_context(|| format!("{fault:?}"))?;
        injection.clear();
    }
    Ok(())
}
