//! Services that share a Floating IP.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{World, located_service};
use ccm_tests::suite;
use futures::future::try_join_all;

use super::super::support::*;
use super::*;

const EDGE: Annotations = &[("group", "edge")];

pub(super) fn suite() -> Suite {
    suite![
        members_share_one_address_and_the_last_deletes_it,
        a_port_stays_with_its_holder_and_then_goes_to_the_waiter,
        a_founder_keeps_its_address_and_only_none_leaves,
        under_policy_local_members_need_a_node_in_common,
        members_that_disagree_on_reverse_dns_do_not_fight,
    ]
}

async fn members_share_one_address_and_the_last_deletes_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    ccm(&world).start()?;
    let members = (0..5)
        .map(|number| serve(&world, floating(&format!("web-{number}"), "auto", EDGE).ports([80 + number])));
    let shared = try_join_all(members).await?.remove(0);
    assert_eq!(world.cloud.floating_ips().len(), 1);
    assert_eq!(serve(&world, floating("udp", "auto", EDGE).ports([]).port("UDP", 80)).await?.id, shared.id);
    assert_ne!(serve(&world, floating("other/web", "auto", EDGE).ports([90])).await?.id, shared.id);
    // Load balancers have groups of their own, so port 80 is free there.
    assert!(world.serve(located_service("balanced", EDGE)).await?.listeners.contains_key(&80));

    for name in ["web-0", "web-1", "web-2", "web-3", "web-4"] {
        world.remove(name).await?;
    }
    let left = current(&world, &shared);
    assert_eq!((left.members().count(), left.server), (1, shared.server));
    world.remove("udp").await?;
    assert!(world.cloud.floating_ips().iter().all(|it| it.id != shared.id));
    Ok(())
}

async fn a_port_stays_with_its_holder_and_then_goes_to_the_waiter(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let site = claimable(&world, "site", |_| ());
    ccm(&world).arg("--resync-period=1h").start()?;
    serve(&world, floating("older", "site", EDGE).ports([25])).await?;
    serve(&world, floating("holder", "auto", EDGE)).await?;
    world.cluster.add_service(floating("waiter", "site", EDGE)).await?;
    let refusal = world.cluster.wait_not_ready("waiter", "PortConflict").await?;
    assert_mentions(&refusal.message, &["80/TCP", "default/holder"]);

    // kube-proxy would give it the port at once, so it loses the address.
    world.set_ports("older", &[25, 80]).await?;
    world.cluster.wait_not_ready("older", "PortConflict").await?;
    let withdrawn = world.cluster.service("older").await?;
    assert_eq!((withdrawn.ingress(), condition(&withdrawn)), (vec![], None));
    world.set_ports("older", &[25]).await?;
    assert_eq!(served(&world, "older").await?.id, site.id);
    assert_eq!(world.cluster.service("waiter").await?.ingress(), [""; 0]);

    world.remove("holder").await?;
    assert_eq!(served(&world, "waiter").await?.id, site.id);
    tokio::try_join!(world.remove("older"), world.remove("waiter"))?;
    assert_eq!(world.cloud.floating_ips(), [site]);
    Ok(())
}

async fn a_founder_keeps_its_address_and_only_none_leaves(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    ccm(&world).start()?;
    let founded = serve(&world, floating("founder", "auto", &[])).await?;
    let given_up = serve(&world, floating("joiner", "auto", &[]).ports([25])).await?;
    world.annotate("founder", EDGE).await?;
    let is_in_group =
        |it: &Service| it.metadata.annotations.as_ref().is_some_and(|it| it[RECORD].contains("edge"));
    world.cluster.wait_service("founder", "its group", is_in_group).await?;
    world.annotate("joiner", EDGE).await?;
    let shared = founded.address().to_string();
    world.cluster.wait_service("joiner", "the group's address", |it| it.ingress() == [&shared]).await?;
    served(&world, "joiner").await?;
    assert!(world.cloud.floating_ips().iter().all(|it| it.id != given_up.id));

    world.remove_annotations("founder", &["group"]).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("founder", "InvalidAnnotation").await?.message,
        &["stays in group edge"],
    );
    assert_eq!(world.cluster.service("founder").await?.ingress(), [&shared]);
    world.annotate("founder", &[("group", "none")]).await?;
    assert_ne!(served(&world, "founder").await?.id, founded.id);
    assert_eq!((served(&world, "joiner").await?.id, world.cloud.floating_ips().len()), (founded.id, 2));
    Ok(())
}

async fn under_policy_local_members_need_a_node_in_common(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    world.cluster.allow_endpoint_slices(&world.account, true).await?;
    let daemon = ccm(&world).start()?;
    let shared = serve(&world, local(floating("web", "auto", EDGE))).await?;
    world.cluster.place_pods("web", &["worker-1"]).await?;
    wait_holder(&world, &shared, |server| server == servers[0]).await?;
    serve(&world, local(floating("mail", "auto", EDGE)).ports([25])).await?;
    world.cloud.forget_requests();
    world.cluster.place_pods("mail", &["worker-2", "worker-3"]).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("mail", "NoCommonNode").await?.message,
        &["worker-1", "in common"],
    );
    world.assert_stays_unwritten(&daemon).await?;
    served(&world, "web").await?;

    world.cluster.place_pods("web", &["worker-1", "worker-3"]).await?;
    wait_holder(&world, &shared, |server| server == servers[2]).await?;
    served(&world, "mail").await.map(drop)
}

async fn members_that_disagree_on_reverse_dns_do_not_fight(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = ccm(&world).start()?;
    serve(&world, floating("web", "auto", EDGE)).await?;
    let shared =
        serve(&world, floating("mail", "auto", &[EDGE[0], ("ipv4-rdns", "mail.example.com")]).ports([25]))
            .await?;
    world.cloud.forget_requests();
    world.annotate("web", &[("ipv4-rdns", "www.example.com")]).await?;
    world.cluster.wait_degraded("web", &["default/mail asks for mail.example.com"]).await?;
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(current(&world, &shared).dns_ptr[&shared.address()], "mail.example.com");
    Ok(())
}
