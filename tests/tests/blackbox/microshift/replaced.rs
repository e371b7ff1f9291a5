//! Our record is dropped, our address is overwritten, or the cluster mark is lost.

use anyhow::Result;
use ccm_tests::harness::{RECORD, Sandbox, ServiceFacts, Suite, Undo, assert_mentions, service};
use ccm_tests::microshift::{NODE_IP, NODE_IPV6, World, dual_stack};

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        a_replaced_service_keeps_its_ports_and_takes_no_others,
        an_operator_that_keeps_dropping_the_record_moves_no_port,
        a_rival_for_the_address_is_named_and_not_fought,
        deleting_the_kubernetes_service_changes_nothing,
    ]
}

async fn a_replaced_service_keeps_its_ports_and_takes_no_others(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.host.listen("tcp", "0.0.0.0:22").await?;
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    for (name, port) in [("git", 2222), ("web", 8080), ("dual", 8081)] {
        world.serve(service(name).ports([port]), &[NODE_IP]).await?;
    }
    // As its own pod would, on the host's network.
    world.host.listen("tcp", "0.0.0.0:8080").await?;

    cluster.replace_service(service("git").ports([22])).await?;
    cluster.replace_service(service("web").ports([8080])).await?;
    cluster.replace_service(dual_stack(service("dual").ports([8081]), &["IPv4", "IPv6"])).await?;
    world.wait_refused("git", &held(22, "a process on the host")).await?;
    world.wait_served("dual", &[NODE_IP, NODE_IPV6]).await?;
    world.ensure_quiet(&daemon).await?;
    world.wait_served("web", &[NODE_IP]).await.map(drop)
}

async fn an_operator_that_keeps_dropping_the_record_moves_no_port(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    world.serve(service("earlier").ports([8079]), &[NODE_IP]).await?;
    world.serve(service("holder").ports([8080]), &[NODE_IP]).await?;
    let _operator = cluster.rival("holder", "operator", &[Undo::Annotation(RECORD)]);
    cluster.wait_service_event("holder", "RivalController").await?;

    // The port that it gains now is in no record that lasts.
    world.set_ports("holder", &[8080, 8081]).await?;
    daemon.wait_resyncs("service", 4).await?;
    cluster.replace_service(service("earlier").ports([8081])).await?;
    world.wait_refused("earlier", &held(8081, "default/holder")).await?;

    daemon.terminate().await?;
    world.start(&["--mode=replace", RESYNC])?.wait_resyncs("service", 4).await?;
    assert_eq!(cluster.service("holder").await?.ingress(), [NODE_IP]);
    let events = cluster.service_events("holder").await?;
    assert!(events.iter().flat_map(|it| &it.message).all(|it| !it.starts_with("withdrew")), "{events:?}");
    cluster.delete_service("holder").await?;
    world.wait_served("earlier", &[NODE_IP]).await.map(drop)
}

async fn a_rival_for_the_address_is_named_and_not_fought(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    let rival = world.cluster.rival("web", "metallb", &[Undo::Address("203.0.113.7")]);
    assert_mentions(&world.cluster.wait_not_ready("web", "RivalController").await?.message, &["metallb"]);
    let before = rival.writes();
    daemon.wait_resyncs("service", 6).await?;
    assert!(rival.writes() <= before + 1, "{} more writes", rival.writes() - before);
    Ok(())
}

async fn deleting_the_kubernetes_service_changes_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster()).await?;
    let daemon = world.replace()?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    world.cluster.add_service(service("next").ports([8080])).await?;
    world.wait_refused("next", &held(8080, "default/web")).await?;

    world.cluster.recreate_kubernetes_service().await?;
    world.cluster.delete_service("web").await?;
    world.wait_served("next", &[NODE_IP]).await?;
    daemon.terminate().await?.with_code(0)?;
    world.replace()?;
    world.cluster.add_service(service("last").ports([8080])).await?;
    world.wait_refused("last", &held(8080, "default/next")).await
}
