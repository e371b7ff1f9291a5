//! Starting, waiting for MicroShift and riding out its restarts; `plan` and `uninstall`.

use std::fs;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::microshift::{NODE_IP, World, ports_error};
use serde_json::{Value, json};

use super::held;

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        it_waits_for_the_kubeconfig_and_rides_out_a_restart_that_rewrites_it,
        a_broken_configuration_stops_the_start_and_is_named_with_its_line,
        plan_shows_addresses_and_conflicts_and_writes_nothing,
        uninstall_removes_our_traces_and_keeps_the_addresses,
        uninstall_names_a_service_whose_class_it_was_not_given,
        with_another_cni_services_are_served_and_the_log_warns,
    ]
}

async fn it_waits_for_the_kubeconfig_and_rides_out_a_restart_that_rewrites_it(
    sandbox: Sandbox,
) -> Result<()> {
    let mut world = World::on(&sandbox, sandbox.own_cluster()).await?;
    world.kubeconfig = sandbox.dir().join("kubeconfig");
    let daemon = world.start(&[])?;
    daemon.wait_log("waiting for the kubeconfig").await?;
    daemon.wait_ok("/healthz").await?;
    assert_eq!(daemon.get("/readyz").await?.0, 503);
    fs::copy(world.account.kubeconfig(), &world.kubeconfig)?;
    world.serve(service("before").ports([8080]), &[NODE_IP]).await?;
    assert_eq!(daemon.listening_ports()?, [8236]);

    let renewed = world.cluster.account("microshift/rbac.yaml").await?;
    world.cluster.stop_api_server();
    daemon.wait_log("cannot watch services").await?;
    fs::copy(renewed.kubeconfig(), &world.kubeconfig)?;
    world.cluster.start_api_server().await?;
    world.serve(service("after").ports([8081]), &[NODE_IP]).await?;

    assert!(renewed.writes()?.iter().any(|write| write.name == "after"));
    assert!(renewed.writes()?.iter().all(|write| write.name != "before"));
    assert!(world.account.requests()?.iter().all(|request| request.resource != "leases"));
    daemon.terminate().await?.with_code(0).map(drop)
}

async fn a_broken_configuration_stops_the_start_and_is_named_with_its_line(sandbox: Sandbox) -> Result<()> {
    let config = sandbox.write("config.yaml", "dns: {}\nnode:\n  nodeIP: 192.0.2\n")?;
    fs::create_dir(sandbox.dir().join("config.d"))?;
    sandbox.write("config.d/10-router.yaml", "ingress:\n\tstatus: Removed\n")?;
    let launch = sandbox.launch("ccm-microshift")?.arg(format!("--config={}", config.display()));
    let launch = launch.kubeconfig(&sandbox.dir().join("kubeconfig")).arg("--ovn-nb=ssl:127.0.0.1:6641");

    let said = launch.start()?.exit().await?.with_code(1)?.stderr;
    for expected in [
        "config.yaml: node.nodeIP: \"192.0.2\" is not an IP address at line 3",
        "10-router.yaml: found character that cannot start any token at line 2",
        "--ovn-nb",
    ] {
        assert!(said.contains(expected), "{said}");
    }
    Ok(())
}

async fn plan_shows_addresses_and_conflicts_and_writes_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    for name in ["a", "b"] {
        world.cluster.add_service(service(name).ports([8080])).await?;
    }
    let printed = world.run(&["plan", "--output=json"]).await?.with_code(2)?.stdout;
    let expected = json!({
        "changes": [{"controller": "service", "object": "Service default/a", "step": "publish 192.0.2.10", "effect": "change"}],
        "warnings": [{"object": "Service default/b", "reason": "PortConflict", "message": held(8080, "default/a")}],
        "errors": [],
    });
    assert_eq!(serde_json::from_str::<Value>(&printed)?, expected);
    assert!(world.account.writes()?.is_empty());
    Ok(())
}

async fn uninstall_removes_our_traces_and_keeps_the_addresses(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    // It looks for a Lease, in case it was run with --leader-elect.
    world.cluster.expect_forbidden("leases");
    let daemon = world.start(&[])?;
    world.serve(service("a").ports([8080]), &[NODE_IP]).await?;
    world.cluster.add_service(service("b").ports([8080])).await?;
    world.wait_refused("b", &held(8080, "default/a")).await?;
    daemon.terminate().await?.with_code(0)?;

    world.run(&["uninstall", "--yes"]).await?.with_code(0)?;
    for (name, addresses) in [("a", &[NODE_IP][..]), ("b", &[])] {
        let service = world.cluster.service(name).await?;
        assert_eq!(
            (service.ingress(), service.ready_condition(), ports_error(&service)),
            (addresses.into(), None, None)
        );
        assert_eq!(service.metadata.annotations, None);
    }
    Ok(())
}

async fn uninstall_names_a_service_whose_class_it_was_not_given(sandbox: Sandbox) -> Result<()> {
    const CLASS: &str = "--load-balancer-class=example.com/ours";
    let world = World::new(&sandbox).await?;
    world.cluster.expect_forbidden("leases");
    let daemon = world.start(&[CLASS])?;
    world.cluster.add_service(service("theirs").class("example.com/theirs").ports([8081])).await?;
    world.serve(service("ours").class("example.com/ours").ports([8080]), &[NODE_IP]).await?;
    daemon.terminate().await?.with_code(0)?;

    let said = world.run(&["uninstall", "--yes"]).await?.with_code(0)?.stdout;
    assert!(said.contains("default/ours is not released") && !said.contains("default/theirs"), "{said}");
    assert!(world.cluster.service("ours").await?.ready_condition().is_some());

    let said = world.run(&["uninstall", "--yes", CLASS]).await?.with_code(0)?.stdout;
    assert!(!said.contains("not released"), "{said}");
    assert_eq!(world.cluster.service("ours").await?.ready_condition(), None);
    Ok(())
}

async fn with_another_cni_services_are_served_and_the_log_warns(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.configure("network: {cniPlugin: none}")?;
    let daemon = world.start(&[])?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    daemon.wait_log("network.cniPlugin is none").await
}
