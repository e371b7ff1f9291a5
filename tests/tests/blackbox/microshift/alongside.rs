//! The default mode, beside a stand-in for MicroShift's own controller.

use anyhow::{Context, Result};
use ccm_tests::harness::{Daemon, Sandbox, ServiceFacts, Suite, eventually, service};
use ccm_tests::microshift::{
    BuiltIn, CLASS, NODE_IP, NODE_IPV6, ROUTER, World, dual_stack, ports_error, router,
};

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        refusals_are_explained_and_wrong_ones_corrected,
        what_the_built_in_controller_insists_on_is_reported_and_starts_no_loop,
        a_disagreement_about_the_node_ip_starts_no_loop,
        clashing_services_settle_on_one_holder,
        our_class_gets_what_classless_services_cannot,
        replace_mode_backs_off_from_the_built_in_controller,
    ]
}

async fn set_up(sandbox: &Sandbox) -> Result<(World, BuiltIn)> {
    let world = World::new(sandbox).await?;
    let built_in = BuiltIn::start(&world.cluster, NODE_IP);
    Ok((world, built_in))
}

async fn ensure_settled(world: &World, daemon: &Daemon, built_in: &BuiltIn) -> Result<()> {
    daemon.wait_resyncs("service", 2).await?;
    let before = built_in.writes();
    world.ensure_quiet(daemon).await?;
    assert_eq!(built_in.writes(), before, "the built-in controller keeps writing");
    Ok(())
}

async fn refusals_are_explained_and_wrong_ones_corrected(sandbox: Sandbox) -> Result<()> {
    let (world, built_in) = set_up(&sandbox).await?;
    world.cluster.add_service(service("tcp").ports([53])).await?;
    world.cluster.wait_service("tcp", "an address", |it| it.ingress() == [NODE_IP]).await?;
    world.cluster.add_service(service("udp").ports([]).port("UDP", 53)).await?;
    world.cluster.add_service(service("second").ports([53])).await?;

    // MicroShift has not been restarted since this edit, so it does not count.
    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    world.configure("node: {nodeIP: 198.51.100.7}")?;
    let daemon = world.start(&[RESYNC])?;
    world.wait_served("tcp", &[NODE_IP]).await?;
    world.wait_served("udp", &[NODE_IP]).await?;
    world.wait_refused("second", &held(53, "default/tcp")).await?;
    world.serve(service("edited").ports([54]), &[NODE_IP]).await?;
    world.set_ports("edited", &[53]).await?;
    world.wait_refused("edited", &held(53, "default/tcp")).await?;
    ensure_settled(&world, &daemon, &built_in).await
}

async fn what_the_built_in_controller_insists_on_is_reported_and_starts_no_loop(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, built_in) = set_up(&sandbox).await?;
    world.host.listen("tcp", "0.0.0.0:22").await?;
    let daemon = world.start(&[RESYNC])?;
    let pinned =
        service("pinned").ports([8081]).spec(|spec| spec.load_balancer_ip = Some("203.0.113.5".into()));
    let cases = [
        ("git", service("git").ports([22]), "PortConflict"),
        ("early", service("early").ports([443]), "PortConflict"),
        ("dual", dual_stack(service("dual").ports([8080]), &["IPv4", "IPv6"]), "AddressChoiceIgnored"),
        ("pinned", pinned, "AddressChoiceIgnored"),
    ];
    for (name, fixture, reason) in cases {
        world.cluster.add_service(fixture).await?;
        world.cluster.wait_service_event(name, reason).await?;
        world.cluster.wait_service(name, "the node IP", |it| it.ingress() == [NODE_IP]).await?;
    }
    world.serve(service("leaving").ports([8082]).finalizer("example.com/hold"), &[NODE_IP]).await?;
    world.cluster.delete_service("leaving").await?;
    world.cluster.wait_service("leaving", "our condition to go", |it| it.ready_condition().is_none()).await?;
    world.cluster.add_service(router()).await?;
    world.publish(ROUTER, &[NODE_IPV6]).await?;

    ensure_settled(&world, &daemon, &built_in).await?;
    world.wait_served(ROUTER, &[NODE_IPV6]).await?;
    assert!(ports_error(&world.cluster.service("git").await?).is_some());
    assert!(built_in.writes() <= 5, "one for each Service at most, not {}", built_in.writes());
    Ok(())
}

async fn a_disagreement_about_the_node_ip_starts_no_loop(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    // MicroShift has come back on another address, and its Node does not say so yet.
    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    let built_in = BuiltIn::start(&world.cluster, "198.51.100.7");
    let daemon = world.start(&[RESYNC])?;
    world.serve(service("web").ports([8080]), &["198.51.100.7"]).await?;
    world.cluster.add_service(service("waiter").ports([8080])).await?;
    world.wait_refused("waiter", &held(8080, "default/web")).await?;
    ensure_settled(&world, &daemon, &built_in).await
}

async fn clashing_services_settle_on_one_holder(sandbox: Sandbox) -> Result<()> {
    let (world, built_in) = set_up(&sandbox).await?;
    let daemon = world.start(&[RESYNC])?;
    // Ages are in whole seconds, and these Services are to be younger than the daemon.
    daemon.wait_resyncs("service", 3).await?;
    let mut names = vec!["d", "c", "b", "a"];
    futures::future::try_join_all(
        names.iter().map(|name| world.cluster.add_service(service(name).ports([8080]))),
    )
    .await?;
    for _ in 0..2 {
        let holder = eventually("one holder, which all the others name", async || {
            let (mut holders, mut messages) = (Vec::new(), Vec::new());
            for name in &names {
                let service = world.cluster.service(name).await?;
                let ready = service.ready_condition().context("a Service has no condition")?;
                if service.ingress().is_empty() {
                    messages.push(ready.message.clone());
                } else {
                    holders.push((*name, ready.status == "True"));
                }
            }
            let [(holder, true)] = holders[..] else { anyhow::bail!("the holders are {holders:?}") };
            let expected = held(8080, &format!("default/{holder}"));
            anyhow::ensure!(messages.iter().all(|message| *message == expected), "{messages:?}");
            Ok(holder)
        })
        .await?;
        ensure_settled(&world, &daemon, &built_in).await?;
        world.wait_served(holder, &[NODE_IP]).await?;
        names.retain(|name| *name != holder);
        world.cluster.delete_service(holder).await?;
    }
    Ok(())
}

async fn our_class_gets_what_classless_services_cannot(sandbox: Sandbox) -> Result<()> {
    let (world, built_in) = set_up(&sandbox).await?;
    world.host.listen("tcp", "0.0.0.0:22").await?;
    let daemon = world.start(&[RESYNC, "--load-balancer-class", CLASS, "--serve-classless=false"])?;
    world.cluster.add_service(service("classless").ports([8080])).await?;
    world.cluster.wait_service("classless", "an address", |it| it.ingress() == [NODE_IP]).await?;

    let ours = |name, port| service(name).class(CLASS).ports([port]);
    let dual = world.serve(dual_stack(ours("dual", 8081), &["IPv4", "IPv6"]), &[NODE_IP, NODE_IPV6]).await?;
    world.cluster.add_service(ours("git", 22)).await?;
    world.wait_refused("git", &held(22, "a process on the host")).await?;
    world.cluster.add_service(ours("second", 8080)).await?;
    world.wait_refused("second", &held(8080, "default/classless")).await?;

    ensure_settled(&world, &daemon, &built_in).await?;
    assert_eq!(dual.metadata.finalizers, None);
    assert!(world.account.writes()?.iter().all(|write| write.name != "classless"));
    Ok(())
}

/// Also shows that the stand-in does undo the writes of a controller that gives it cause.
async fn replace_mode_backs_off_from_the_built_in_controller(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    world.serve(dual_stack(service("dual").ports([8080]), &["IPv4", "IPv6"]), &[NODE_IP, NODE_IPV6]).await?;
    let built_in = BuiltIn::start(&world.cluster, NODE_IP);
    world.cluster.wait_not_ready("dual", "RivalController").await?;
    assert!((4..=6).contains(&built_in.writes()), "the list has changed {} times", built_in.writes());
    Ok(())
}
