//! What the conditions and the commands say of Floating IPs.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{World, located_service};
use ccm_tests::suite;

use super::super::support::*;
use super::*;

pub(super) fn suite() -> Suite {
    suite![
        a_firewall_that_closes_a_port_is_named_with_the_rule_to_add,
        plan_status_and_uninstall_cover_floating_ips,
        an_assigned_address_shows_that_its_cluster_lives_and_sweep_clears_a_gone_one,
    ]
}

async fn a_firewall_that_closes_a_port_is_named_with_the_rule_to_add(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, everybody) = (world.add_workers(1).await?, "0.0.0.0/0".parse()?);
    let firewall = world.cloud.edit(|project| {
        let firewall = project.add_firewall("nodes", &servers);
        firewall.rules.push((1..=1024, everybody));
        firewall.clone()
    });
    ccm(&world).start()?;
    serve(&world, with_ranges(floating("dns", "auto", &[]).port("UDP", 53), &["198.51.100.0/24"])).await?;
    let rule = "add an inbound rule for UDP port 53 from 198.51.100.0/24";
    world.cluster.wait_health("dns", "False NoHealthyBackend", &["firewall \"nodes\"", rule]).await?;
    assert_eq!(world.cloud.project().firewalls[&firewall.id], firewall);
    world.cloud.edit(|project| {
        project.firewalls.values_mut().for_each(|it| it.udp_rules.push((53..=53, everybody)))
    });
    world.cluster.wait_health("dns", "True Healthy", &[]).await?;

    serve(&world, floating("signalling", "auto", &[]).port("SCTP", 9)).await?;
    let health = world.cluster.wait_health("signalling", "False NoHealthyBackend", &["firewall"]).await?;
    assert_mentions(&health.message, &["no rule can admit SCTP"]);
    assert!(!health.message.contains("add an inbound rule"), "{}", health.message);
    Ok(())
}

async fn plan_status_and_uninstall_cover_floating_ips(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    let (site, launch) = (claimable(&world, "site", |_| ()), ccm(&world));
    world.cluster.add_service(floating("made", "auto", &[])).await?;
    world.cluster.add_service(floating("named", "site", &[])).await?;
    let claim = format!("claim Floating IP {}", site.address());
    assert_mentions(&launch.run(&["plan"]).await?.with_code(2)?.stdout, &["create Floating IP", &claim]);
    assert!(world.cloud.requests().writes().is_empty());

    let daemon = launch.start()?;
    let (made, _) = tokio::try_join!(served(&world, "made"), served(&world, "named"))?;
    daemon.terminate().await?;
    launch.run(&["plan"]).await?.with_code(0)?;
    let (_, node) = holder(&world, &made)?;
    let status = launch.run(&["status", "--service=default/made"]).await?.with_code(0)?;
    assert_mentions(&status.stdout, &["floating IP", &made.address().to_string(), &node, "EUR"]);
    cordon(&world, &node, true).await?;
    let assign = format!("assign Floating IP {}", made.address());
    assert_mentions(&launch.run(&["plan"]).await?.with_code(2)?.stdout, &[&assign, "interrupts traffic"]);

    assert_mentions(&launch.run(&["uninstall"]).await?.output(), &["hccm knows no Floating IPs"]);
    launch.run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(0)?;
    assert_eq!(world.cloud.floating_ips(), [site]);
    let released = world.cluster.service("made").await?;
    assert_eq!((released.ingress(), condition(&released)), (vec![], None));
    Ok(())
}

async fn an_assigned_address_shows_that_its_cluster_lives_and_sweep_clears_a_gone_one(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let old = world.add_workers(1).await?[0];
    claimable(&world, "site", |_| ());
    let daemon = ccm(&world).arg("--cluster-id=old").start()?;
    let made = serve(&world, floating("made", "auto", &[])).await?;
    serve(&world, floating("protected", "auto", &[("delete-protection", "true")])).await?;
    serve(&world, floating("named", "site", &[])).await?;
    let balancer = world.serve(located_service("web", &[("name", "front")])).await?.id;
    daemon.terminate().await?;
    world.cloud.edit(|project| project.load_balancer(balancer).targets.clear());
    let sweep = async || {
        super::super::sweep::sweep(&sandbox, &world)?.run(&["sweep", "--cluster=old", "--yes"]).await
    };
    assert_mentions(
        &sweep().await?.with_code(2)?.output(),
        &["floating IP", "leads to a server that exists"],
    );

    let new = sandbox.cluster().await?;
    new.add_node(world.add_server("new").node()).await?;
    ccm(&world).account(&new.account("hcloud/rbac.yaml").await?).arg("--cluster-id=new").start()?;
    new.add_service(located_service("web", &[("name", "front")])).await?;
    assert_mentions(&new.wait_not_ready("web", "ForeignLoadBalancer").await?.message, &["whose Floating IP"]);
    new.delete_service("web").await?;
    new.wait_service_gone("web").await?;
    new.add_service(floating("named", "site", &[])).await?;
    new.wait_not_ready("named", "AddressUnavailable").await?;

    world.cloud.edit(|project| project.delete_server(old));
    new.wait_ready("named").await?;
    sweep().await?.with_code(0)?;
    let left = world.cloud.floating_ips();
    assert!(left.len() == 2 && left.iter().all(|it| it.id != made.id), "{left:?}");
    Ok(())
}
