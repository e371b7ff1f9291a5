//! Making, claiming and releasing addresses.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, eventually};
use ccm_tests::hcloud::{Fault, Pattern, World, annotation, catalog, with_robot};
use ccm_tests::suite;
use serde_json::json;

use super::super::support::*;
use super::*;

pub(super) fn suite() -> Suite {
    suite![
        auto_makes_one_for_each_family_and_deletes_them_with_the_service,
        protection_and_reverse_dns_follow_their_annotations,
        an_existing_address_outlives_its_service_and_serves_the_next,
        nothing_is_made_or_moved_for_an_address_that_cannot_be_had,
        a_cluster_of_robot_nodes_gets_no_address,
        a_family_that_the_ranges_do_not_cover_is_not_published,
        a_service_whose_restriction_cannot_be_kept_gets_no_address,
        an_address_whose_labels_and_name_were_replaced_goes_on_serving,
        a_lost_answer_or_lost_labels_make_no_second_address,
        a_cluster_from_a_snapshot_neither_moves_nor_deletes_the_first_ones_address,
    ]
}

async fn auto_makes_one_for_each_family_and_deletes_them_with_the_service(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    world.cloud.edit(|project| project.server(servers[1]).location = catalog::HEL1);
    let daemon = ccm(&world).start()?;
    let ipv4 =
        serve(&world, dual_stack(floating("dns", " Auto\r\n", &[("location", "hel1")])).port("UDP", 53))
            .await?;
    let (service, all, (server, node)) =
        (world.cluster.service("dns").await?, world.cloud.floating_ips(), holder(&world, &ipv4)?);
    let addresses: Vec<_> = all.iter().map(|it| it.address().to_string()).collect();
    let expected: Vec<_> = addresses.iter().map(|ip| world.cluster.stored_ingress(ip, "VIP")).collect();
    assert_eq!(service.status.clone().and_then(|it| it.load_balancer?.ingress), Some(expected));
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.server)), [Some(server); 2]);
    assert_eq!((server, ipv4.home), (servers[1], catalog::HEL1));
    let message = format!("{} is on Node {node}, {} is on Node {node}", addresses[0], addresses[1]);
    assert_eq!(condition(&service), Some(&*message));
    assert_eq!(ipv4.labels[CLUSTER_MARK], cluster_mark(&world).await?);
    assert_eq!((world.cloud.requests().writes().len(), world.cloud.load_balancers()), (2, vec![]));
    world.cluster.wait_health("dns", "True Healthy", &["port 53/UDP (IPv6): 1 of 1 healthy"]).await?;
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await?;
    let events = world.cluster.service_events("dns").await?;
    assert!(events.iter().all(|it| it.type_.as_deref() == Some("Normal")), "{events:?}");

    world.cluster.patch_service("dns", json!({"spec": {"ipFamilyPolicy": "SingleStack"}})).await?;
    world.cluster.wait_service("dns", "one address", |it| it.ingress() == [&addresses[0]]).await?;
    assert_eq!(served(&world, "dns").await?.id, ipv4.id);
    assert_eq!(world.cloud.floating_ips().len(), 1);
    world.remove("dns").await?;
    assert_eq!(world.cloud.floating_ips(), []);
    Ok(())
}

async fn protection_and_reverse_dns_follow_their_annotations(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = ccm(&world).start()?;
    let settings = [("delete-protection", "true"), ("ipv4-rdns", "Mail.Example.com."), ("type", "lb21")];
    let made = serve(&world, floating("mail", "auto", &settings)).await?;
    assert_eq!((made.protected, made.dns_ptr[&made.address()].as_str()), (true, "mail.example.com"));
    world.cluster.wait_degraded("mail", &["type is ignored", "Floating IP"]).await?;

    world.remove_annotations("mail", &["ipv4-rdns"]).await?;
    eventually("the name to go", async || {
        let names = current(&world, &made).dns_ptr;
        anyhow::ensure!(names.values().all(|name| name != "mail.example.com"), "{names:?}");
        Ok(())
    })
    .await?;
    world.remove("mail").await?;
    let kept = current(&world, &made);
    assert_eq!(
        (kept.server, Vec::from_iter(kept.labels.keys().cloned())),
        (None, vec![CLUSTER_MARK.to_owned()])
    );
    assert_warns(
        &world.cluster.wait_service_event("mail", "LoadBalancerKept").await?,
        &["delete protection", "billed"],
    );
    daemon.wait_metric("ccm_leftovers", &[("kept", "true")], Some(1.0)).await
}

async fn an_existing_address_outlives_its_service_and_serves_the_next(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    let [ipv4, ipv6] = ["site", "site v6"].map(|name| claimable(&world, name, |it| it.home = catalog::HEL1));
    ccm(&world).start()?;
    for value in [
        "\"site v6\" , site\r\n".to_owned(),
        format!("{},{}", ipv4.id, ipv6.range),
        format!("{}, {}", ipv4.address(), ipv6.id),
    ] {
        assert_eq!(serve(&world, dual_stack(floating("web", &value, &[]))).await?.id, ipv4.id);
        world.remove("web").await?;
        assert_eq!(world.cloud.floating_ips(), [ipv4.clone(), ipv6.clone()]);
    }

    let host = ipv6.address().to_string() + "5";
    world.cluster.add_service(dual_stack(floating("web", &host, &[]))).await?;
    assert_eq!(world.cluster.wait_ready("web").await?.ingress(), [host]);
    world.cluster.wait_degraded("web", &["no IPv4 address is published"]).await.map(drop)
}

async fn nothing_is_made_or_moved_for_an_address_that_cannot_be_had(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let stranger = world.add_server("stranger").id;
    let unclaimable = claimable(&world, "unclaimable", |it| it.labels.clear());
    claimable(&world, "blocked", |it| it.blocked = true);
    claimable(&world, "assigned", |it| _ = it.assign(Some(stranger)));
    claimable(&world, "far", |it| it.home = catalog::ASH);
    claimable(&world, "other v6", |_| ());
    claimable(&world, "used", |_| ());
    let daemon = ccm(&world).start()?;
    serve(&world, floating("owner", "used", &[])).await?;
    world.cloud.forget_requests();

    let refusals: [(&str, &str, &[&str]); 9] = [
        ("atuo", "AddressUnavailable", &["no such Floating IP", "write auto"]),
        ("unclaimable", "AddressUnavailable", &["add-label", "ccm.internal/claimable=true"]),
        ("blocked", "AddressUnavailable", &["blocked"]),
        ("assigned", "AddressUnavailable", &[&stranger.to_string(), "hcloud floating-ip unassign"]),
        ("used", "AddressUnavailable", &["Service default/owner uses it", "group"]),
        ("other v6", "AddressUnavailable", &["IPv6", "dual-stack"]),
        ("far", "NoCandidate", &["network zone us-east"]),
        ("far,blocked", "InvalidAnnotation", &["two addresses of one family"]),
        ("true", "InvalidAnnotation", &["must be auto"]),
    ];
    for (number, (value, reason, texts)) in refusals.iter().enumerate() {
        let name = format!("web-{number}");
        world.cluster.add_service(floating(&name, value, &[("location", "fsn1")])).await?;
        assert_mentions(&world.cluster.wait_not_ready(&name, reason).await?.message, texts);
        assert_eq!(world.cluster.service(&name).await?.ingress(), [""; 0]);
    }
    let chosen =
        floating("chosen", "auto", &[]).spec(|spec| spec.load_balancer_ip = Some("192.0.2.1".into()));
    world.cluster.add_service(chosen).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("chosen", "InvalidService").await?.message,
        &["loadBalancerIP"],
    );
    let misspelt = ccm_tests::hcloud::located_service("misspelt", &[("floatingip", "auto")]);
    world.cluster.add_service(misspelt).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("misspelt", "InvalidAnnotation").await?.message,
        &[&annotation("floatingip"), &annotation("floating-ip")],
    );
    world.assert_stays_unwritten(&daemon).await?;

    world.cloud.edit(|project| _ = project.floating_ip(unclaimable.id).make_claimable());
    assert_eq!(served(&world, "web-1").await?.id, unclaimable.id);
    world.remove("web-3").await?;
    assert_eq!(world.cloud.requests().assignments().len(), 1);
    Ok(())
}

async fn a_cluster_of_robot_nodes_gets_no_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cluster.add_node(world.add_robot_server("metal").node()).await?;
    let daemon = with_robot(ccm(&world)).start()?;
    world.cluster.add_service(floating("web", "auto", &[])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "NoCandidate").await?.message,
        &["cloud server", "Robot"],
    );
    world.assert_stays_unwritten(&daemon).await?;
    let server = world.add_worker("cloud").await?;
    assert_eq!(served(&world, "web").await?.server, Some(server));
    Ok(())
}

async fn a_family_that_the_ranges_do_not_cover_is_not_published(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    ccm(&world).start()?;
    let ipv4 =
        serve(&world, with_ranges(dual_stack(floating("web", "auto", &[])), &["198.51.100.0/24"])).await?;
    world.cluster.wait_degraded("web", &["no IPv6 address is published", "source range"]).await?;
    assert_eq!(world.cloud.floating_ips().len(), 1);

    let set_ranges = async |ranges: &[&str]| {
        world.cluster.patch_service("web", json!({"spec": {"loadBalancerSourceRanges": ranges}})).await
    };
    set_ranges(&["198.51.100.0/24", "2001:db8::/32"]).await?;
    world.cluster.wait_service("web", "both", |it| it.ingress().len() == 2).await?;
    set_ranges(&["2001:db8::/32"]).await?;
    world
        .cluster
        .wait_service("web", "only IPv6", |it| matches!(it.ingress()[..], [ip] if ip.contains(':')))
        .await?;
    set_ranges(&[]).await?;
    world.cluster.wait_service("web", "both again", |it| it.ingress().len() == 2).await?;
    assert_eq!((served(&world, "web").await?.id, world.cloud.floating_ips().len()), (ipv4.id, 2));
    Ok(())
}

async fn a_service_whose_restriction_cannot_be_kept_gets_no_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = ccm(&world).start()?;
    let ranges = "service.beta.kubernetes.io/load-balancer-source-ranges";
    world
        .cluster
        .add_service(floating("annotated", "auto", &[]).annotation(ranges, "198.51.100.0/24"))
        .await?;
    let refusal = world.cluster.wait_not_ready("annotated", "SourceRangesIgnored").await?;
    assert_mentions(&refusal.message, &["spec.loadBalancerSourceRanges", "not exposed"]);
    world.cluster.add_service(floating("private", "auto", &[("disable-public-network", "true")])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("private", "InvalidAnnotation").await?.message,
        &["is public"],
    );
    world.assert_stays_unwritten(&daemon).await
}

async fn an_address_whose_labels_and_name_were_replaced_goes_on_serving(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    claimable(&world, "12345", |_| ());
    ccm(&world).start()?;
    for (name, value, new_name) in [("made", "auto", "imported"), ("named", "12345", "12345")] {
        let address = serve(&world, floating(name, value, &[])).await?;
        world.cloud.edit(|project| {
            let edited = project.floating_ip(address.id);
            (edited.name, edited.labels) = (new_name.into(), [("by".into(), "terraform".into())].into());
        });
        assert_eq!(served(&world, name).await?.id, address.id);
        world.remove(name).await?;
        assert_eq!((current(&world, &address).server, current(&world, &address).labels.len()), (None, 1));
    }
    assert_eq!(world.cloud.floating_ips().len(), 2);
    Ok(())
}

async fn a_lost_answer_or_lost_labels_make_no_second_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let lost = world.cloud.inject_at(0..1, Pattern::writes(), Fault::LoseReply);
    ccm(&world).start()?;
    let made = serve(&world, floating("web", "auto", &[])).await?;
    assert_eq!(lost.hits(), 1);
    world.cloud.edit(|project| project.floating_ip(made.id).labels.clear());
    assert_eq!(served(&world, "web").await?.labels, made.labels);
    assert_eq!(world.cloud.floating_ips().len(), 1);

    // The manifest has no annotation at all, and the record and the finalizer go with them.
    world.cluster.strip_service("web").await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "InvalidAnnotation").await?.message,
        &["keeps its address", "none"],
    );
    assert_eq!(world.cluster.service("web").await?.ingress(), [made.address().to_string()]);
    world.remove("web").await?;
    assert_eq!((world.cloud.floating_ips(), world.cloud.load_balancers()), (vec![], vec![]));
    Ok(())
}

async fn a_cluster_from_a_snapshot_neither_moves_nor_deletes_the_first_ones_address(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    world.add_worker("old").await?;
    let first = ccm(&world).start()?;
    serve(&world, floating("web", "auto", &[])).await?;
    let rescued = serve(&world, floating("rescued", "auto", &[])).await?;
    first.terminate().await?;
    let second = sandbox.cluster_from(&world.cluster.snapshot().await?).await?;
    second.set_node_ready("old", false).await?;
    let new = world.add_server("new");
    second.add_node(new.node()).await?;
    world.cloud.forget_requests();
    let daemon = ccm(&world).account(&second.account("hcloud/rbac.yaml").await?).start()?;
    let refusal = second.wait_not_ready("web", "ForeignLoadBalancer").await?;
    assert_mentions(&refusal.message, &["snapshot", "hcloud floating-ip unassign"]);
    second.delete_service("web").await?;
    second.delete_node("old").await?;
    second.wait_service_gone("web").await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.cloud.edit(|project| _ = project.floating_ip(rescued.id).assign(None));
    wait_holder(&world, &rescued, |server| server == new.id).await?;
    second.wait_ready("rescued").await.map(drop)
}
