//! Who gets a port, with no other controller on the host.

use std::time::Duration;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, eventually, service};
use ccm_tests::microshift::{NODE_IP, World, ports_error};
use kube::ResourceExt;
use serde_json::json;

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        a_service_gets_the_node_ip_and_no_finalizer_and_is_then_left_alone,
        a_clash_needs_the_same_address_protocol_and_port,
        a_refused_service_is_told_the_port_and_its_holder,
        the_oldest_waiter_follows_a_holder_that_leaves,
        of_services_created_together_one_is_served_and_a_restart_keeps_it,
        a_service_edited_onto_a_held_port_loses_its_address,
        a_host_process_keeps_its_port_until_it_ends,
        a_published_service_stops_naming_a_process_that_has_ended,
        a_paused_service_keeps_its_address_and_its_port,
    ]
}

async fn a_service_gets_the_node_ip_and_no_finalizer_and_is_then_left_alone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    world.cluster.add_service(service("inner").spec(|spec| spec.type_ = None).ports([8080])).await?;
    world.cluster.add_service(service("other").class("example.com/other").ports([8080])).await?;
    let web = world.serve(service("web").ports([8080]), &[NODE_IP]).await?;

    assert_eq!(
        json!(web.status)["loadBalancer"],
        json!({"ingress": [world.cluster.stored_ingress(NODE_IP, "VIP")]})
    );
    assert_eq!(web.finalizers(), [""; 0]);
    world.ensure_quiet(&daemon).await?;
    let events = world.cluster.service_events("web").await?;
    assert_eq!(Vec::from_iter(events.iter().flat_map(|it| &it.message)), ["published 192.0.2.10"]);
    assert!(world.account.writes()?.iter().all(|write| write.name == "web" || write.resource == "events"));
    Ok(())
}

async fn a_clash_needs_the_same_address_protocol_and_port(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    for (name, port, address) in [("elsewhere", 53, "203.0.113.5"), ("here", 54, NODE_IP)] {
        world.cluster.add_service(service(name).class("example.com/other").ports([port])).await?;
        world.publish(name, &[address]).await?;
    }
    world.replace()?;
    for protocol in ["TCP", "UDP", "SCTP"] {
        world.serve(service(&protocol.to_lowercase()).ports([]).port(protocol, 53), &[NODE_IP]).await?;
    }
    world.cluster.add_service(service("late").ports([54])).await?;
    world.wait_refused("late", &held(54, "default/here")).await
}

async fn a_refused_service_is_told_the_port_and_its_holder(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    world.serve(service("shop/web").ports([8080]), &[NODE_IP]).await?;
    world.cluster.add_service(service("blog").ports([8080, 8443])).await?;

    let message = "port 8080/TCP on 192.0.2.10 is held by shop/web";
    world.wait_refused("blog", message).await?;
    world.wait_warning("blog", "PortConflict", message).await?;
    // It is refused whole, and so holds nothing.
    world.serve(service("secure").ports([8443]), &[NODE_IP]).await?;

    world.cluster.patch_service("blog", json!({"spec": {"type": "ClusterIP"}})).await?;
    let bare = |it: &_| ports_error(it).is_none() && it.ready_condition().is_none();
    world.cluster.wait_service("blog", "our conditions to go", bare).await.map(drop)
}

async fn the_oldest_waiter_follows_a_holder_that_leaves(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    world.serve(service("holder").ports([8080]), &[NODE_IP]).await?;
    for name in ["c", "b", "a"] {
        world.cluster.add_service(service(name).ports([8080])).await?;
        // Kubernetes records ages in whole seconds.
        tokio::time::sleep(Duration::from_secs(1)).await;
        world.wait_refused(name, &held(8080, "default/holder")).await?;
    }

    world.cluster.delete_service("holder").await?;
    world.wait_served("c", &[NODE_IP]).await?;
    world.wait_refused("a", &held(8080, "default/c")).await?;
    world.set_ports("c", &[8081]).await?;
    world.wait_served("b", &[NODE_IP]).await?;
    world.cluster.patch_service("b", json!({"spec": {"type": "ClusterIP"}})).await?;
    world.wait_served("a", &[NODE_IP]).await.map(drop)
}

async fn of_services_created_together_one_is_served_and_a_restart_keeps_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let daemon = world.replace()?;
    daemon.wait_ok("/readyz").await?;
    let names = ["f", "e", "d", "c", "b", "a"];
    futures::future::try_join_all(names.map(|name| world.cluster.add_service(service(name).ports([8080]))))
        .await?;
    let winner = eventually("one to be served", async || {
        let services = world.cluster.services("default").list(&Default::default()).await?;
        let served = services.iter().find(|it| !it.ingress().is_empty());
        served.map(ResourceExt::name_any).ok_or(anyhow::anyhow!("none is"))
    })
    .await?;
    for name in names.iter().filter(|name| **name != winner) {
        world.wait_refused(name, &held(8080, &format!("default/{winner}"))).await?;
    }

    daemon.kill();
    world.ensure_quiet(&world.start(&["--mode=replace", RESYNC])?).await?;
    let mut listed = world.account.writes()?;
    listed.retain(|write| write.code == 200 && write.body["status"].get("loadBalancer").is_some());
    assert_eq!(listed.iter().map(|write| &write.name).collect::<Vec<_>>(), [&winner]);
    Ok(())
}

async fn a_service_edited_onto_a_held_port_loses_its_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let daemon = world.replace()?;
    for (name, port) in [("a", 8081), ("b", 8082), ("holder", 8080)] {
        world.serve(service(name).ports([port]), &[NODE_IP]).await?;
    }
    let holder = world.cluster.service("holder").await?;

    world.set_ports("a", &[8080]).await?;
    world.wait_refused("a", &held(8080, "default/holder")).await?;
    daemon.terminate().await?.with_code(0)?;
    world.set_ports("b", &[8080]).await?;
    world.replace()?;
    world.wait_refused("b", &held(8080, "default/holder")).await?;
    assert_eq!(world.cluster.service("holder").await?, holder);
    Ok(())
}

async fn a_host_process_keeps_its_port_until_it_ends(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let sshd = world.host.listen("tcp", "0.0.0.0:22").await?;
    world.host.listen("tcp", "[::]:6443").await?;
    world.host.listen("udp", "192.0.2.10:123").await?;
    world.host.listen("tcp", "127.0.0.1:631").await?;
    let daemon = world.replace()?;

    world.cluster.add_service(service("git").ports([22])).await?;
    world.cluster.add_service(service("api").ports([6443])).await?;
    world.cluster.add_service(service("ntp").ports([]).port("UDP", 123)).await?;
    world.wait_refused("git", &held(22, "a process on the host")).await?;
    world.wait_refused("api", &held(6443, "a process on the host")).await?;
    world.wait_refused("ntp", "port 123/UDP on 192.0.2.10 is held by a process on the host").await?;
    world.serve(service("free").ports([123, 631]), &[NODE_IP]).await?;

    sshd.kill();
    world.wait_served("git", &[NODE_IP]).await?;
    world.host.listen("tcp", "0.0.0.0:22").await?;
    daemon.kill();
    world.ensure_quiet(&world.start(&["--mode=replace", RESYNC])?).await?;
    world.wait_served("git", &[NODE_IP]).await.map(drop)
}

async fn a_published_service_stops_naming_a_process_that_has_ended(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let daemon = world.replace()?;
    world.serve(service("git").ports([22]), &[NODE_IP]).await?;
    daemon.kill();
    // Without the record, nothing says that the Service had the port before the process.
    world.cluster.annotate_service("git", "ccm.internal/managed", None).await?;
    let sshd = world.host.listen("tcp", "0.0.0.0:22").await?;
    world.replace()?;
    world.cluster.wait_service("git", "the conflict", |it| ports_error(it).is_some()).await?;

    sshd.kill();
    world.wait_served("git", &[NODE_IP]).await.map(drop)
}

async fn a_paused_service_keeps_its_address_and_its_port(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    let pause = json!({"metadata": {"annotations": {"ccm.internal/paused": "true"}}, "spec": {"loadBalancerIP": "203.0.113.5"}});
    world.cluster.patch_service("web", pause).await?;
    world.cluster.wait_not_ready("web", "Paused").await?;
    world.cluster.add_service(service("next").ports([8080])).await?;
    world.wait_refused("next", &held(8080, "default/web")).await?;

    world.cluster.annotate_service("web", "ccm.internal/paused", None).await?;
    world.wait_served("next", &[NODE_IP]).await.map(drop)
}
