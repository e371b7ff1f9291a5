//! Other clusters, other tools and other projects.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::openstack::{Simulator, Tenant, master, text};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::takeover::{build, claimed, each_listener, publish, served_by_go};
use super::{ID, INTERNAL, annotation, guest, members, nodes_at, ports, sharers};
use crate::openstack::says;

pub(super) fn suite() -> Suite {
    suite![
        two_clusters_of_one_name_get_a_load_balancer_each,
        one_of_the_same_name_without_a_mark_is_adopted_only_if_it_leads_to_our_nodes,
        an_internal_service_leaves_one_of_its_name_with_its_vip_on_another_network_alone,
        an_in_tree_load_balancer_that_was_renamed_by_hand_is_not_doubled,
        one_that_the_service_has_moved_away_from_is_not_forgotten,
        joining_another_clusters_load_balancer_leaves_its_names_alone,
        no_service_joins_a_node_load_balancer,
        a_guest_that_moves_leaves_nothing_behind,
        in_the_wrong_project_nothing_is_made_or_released,
        a_record_that_was_written_by_hand_takes_no_load_balancer_of_another_cluster,
        another_projects_load_balancer_is_not_found_and_holds_up_no_deletion,
        a_credential_that_has_lost_its_role_releases_nothing,
        a_changed_file_is_taken_up_only_if_it_shows_the_services_load_balancers,
    ]
}

async fn two_clusters_of_one_name_get_a_load_balancer_each(sandbox: Sandbox) -> Result<()> {
    let (one, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let two = one.namesake(&sandbox, &cloud).await?;
    two.join("node-3").await?;
    let first = one.daemon().start()?;
    one.cluster.add_service(service("web")).await?;
    let (_, ours) = one.served("web").await?;
    first.terminate().await?;
    let before = one.holdings().await?;

    let second = two.daemon().start()?;
    two.cluster.add_service(service("web")).await?;
    ensure!(two.served("web").await?.1.identity()[0] != ours.identity()[0]);
    two.delete("web").await?;
    // As a backup of the first cluster would be restored.
    claimed(&two, guest("web", 80, &ours).annotation("ccm.internal/adopt", "true")).await?;
    says(
        &two.wait_refused("web", "ForeignLoadBalancer").await?,
        &["another cluster", "--allow-foreign-adoption"],
    )?;
    two.delete("web").await?;
    assert_eq!((one.holdings().await?, one.balancer_with(ours.identity()[0]).await?), (before, ours.clone()));
    second.terminate().await?;

    let _second = two.daemon().arg("--allow-foreign-adoption").start()?;
    two.cluster.add_service(guest("web", 80, &ours).annotation("ccm.internal/adopt", "true")).await?;
    let (web, adopted) = two.served("web").await?;
    assert_eq!(
        (adopted.identity(), members(&adopted, 80)),
        (ours.identity(), nodes_at(&web, 80, 3).split_off(2))
    );
    says(&one.daemon().run(&["plan"]).await?.with_code(1)?.stdout, &["ForeignLoadBalancer"])
}

async fn one_of_the_same_name_without_a_mark_is_adopted_only_if_it_leads_to_our_nodes(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (ours, theirs) = (claimed(&it, service("ours")).await?, claimed(&it, service("theirs")).await?);
    let unfinished = build(&it, &ours, &it.name_of("ours"), |_| {}).await?;
    // The same addresses and node port, on another network.
    let elsewhere = build(&it, &theirs, &it.name_of("theirs"), |root| {
        let members = root["listeners"][0]["default_pool"]["members"].as_array_mut();
        members.into_iter().flatten().for_each(|member| member["subnet_id"] = "0123".into());
    })
    .await?;
    let _daemon = it.daemon().start()?;
    assert_eq!(it.served("ours").await?.1.identity(), unfinished.identity());
    ensure!(it.served("theirs").await?.1.identity()[0] != elsewhere.identity()[0]);
    it.delete("theirs").await?;
    assert_eq!(it.balancer_with(elsewhere.identity()[0]).await?, elsewhere);
    Ok(())
}

async fn an_internal_service_leaves_one_of_its_name_with_its_vip_on_another_network_alone(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let twin = cloud.add("subnets", json!({"name": "twin", "network_id": "a", "cidr": "10.0.0.0/24"}));
    let web = claimed(&it, service("web").annotation(INTERNAL, "true")).await?;
    let internal = async |subnet: Value| {
        let built = build(&it, &web, &it.name_of("web"), |root| {
            (root["vip_subnet_id"], root["vip_address"]) = (subnet.clone(), "10.0.0.60".into());
            let members = root["listeners"][0]["default_pool"]["members"].as_array_mut();
            members.into_iter().flatten().for_each(|member| member["subnet_id"] = subnet.clone());
        })
        .await?;
        it.operator.delete("floatingips", &built.floating_ip).await?;
        it.balancer_with(built.identity()[0]).await
    };
    internal(twin["id"].clone()).await?;
    let before = it.holdings().await?;
    let ours = internal(it.operator.named("subnets", "nodes").await?["id"].take()).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "10.0.0.60"}]}}});
    it.cluster.patch_service_status("web", status).await?;
    let _daemon = it.daemon().start()?;
    assert_eq!((it.served("web").await?.1, it.tap.writes()), (ours, vec![]));
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn an_in_tree_load_balancer_that_was_renamed_by_hand_is_not_doubled(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let before = it.holdings().await?;
    let web = claimed(&it, service("web")).await?;
    let renamed = build(&it, &web, "production", |root| {
        root["tags"] = json!([]);
        each_listener(root, |it| it["tags"] = json!([]));
    })
    .await?;
    publish(&it, "web", &renamed, false).await?;
    let _daemon = it.daemon().start()?;
    let fix = format!("--name {} {}", it.name_of("web"), renamed.identity()[0]);
    says(&it.wait_refused("web", "ForeignLoadBalancer").await?, &["production", &fix])?;
    says(&it.wait_event("web", "SyncLoadBalancerFailed").await?, &[&fix])?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.operator.update("lbaas/loadbalancers", &renamed.root, json!({"name": it.name_of("web")})).await?;
    assert_eq!(it.served("web").await?.1.identity(), renamed.identity());
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn one_that_the_service_has_moved_away_from_is_not_forgotten(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (_, old) = served_by_go(&it, service("web").ports([81]), |_| {}).await?;
    let (_, shared) = served_by_go(&it, service("host"), |_| {}).await?;
    let daemon = it.daemon().start()?;
    it.served("web").await?;
    it.cluster.annotate_service("web", ID, Some(shared.identity()[0])).await?;
    it.wait_service("web", "the new address", |now| now.ingress() == [shared.identity()[2]]).await?;
    daemon.terminate().await?;

    // Its members are not kept up, so nothing leads from it to the new Nodes.
    it.join("node-3").await?;
    for name in ["node-1", "node-2"] {
        it.cluster.delete_node(name).await?;
        it.delete_server(name).await?;
    }
    let daemon = it.daemon().start()?;
    it.wait_served("web", "node-3", |now| members(now, 81).len() == 1).await?;
    it.wait_rest(&daemon).await?;
    let id = old.identity()[0];
    says(annotation(&it.cluster.service("web").await?, "ccm.internal/managed").unwrap_or_default(), &[id])?;
    let wait_warning = async |what: String| {
        it.until(&what, async || says(&it.warnings_of("web").await?.join("\n"), &[&what])).await
    };
    wait_warning(format!("LoadBalancerKept: the Service has moved away from load balancer {id}")).await?;
    it.delete("web").await?;
    wait_warning(format!("LoadBalancerKept: load balancer {id} is not deleted")).await?;
    assert_eq!(it.balancer_with(id).await?, old);
    Ok(())
}

async fn joining_another_clusters_load_balancer_leaves_its_names_alone(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let pattern =
        it.cluster.add_service(service("pattern").spec(|spec| spec.type_ = Some("NodePort".into()))).await?;
    let theirs = build(&it, &pattern, "kube_service_other_default_web", |_| {}).await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(guest("web", 81, &theirs)).await?;
    let (_, shared) = it.served("web").await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(sharers(&shared), [&*it.name_of("web"), "kube_service_other_default_web"]);
    it.delete("web").await?;
    assert_eq!(it.balancer_with(theirs.identity()[0]).await?, theirs);
    Ok(())
}

async fn no_service_joins_a_node_load_balancer(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure("")?;
    it.cluster.add_node(master("master-1", 13)).await?;
    let daemon = it.daemon().start()?;
    let nodes = it.wait_members(&[13], &[13]).await?;
    it.wait_idle(&daemon).await?;
    it.tap.forget();
    it.cluster.add_service(guest("web", 8080, &nodes)).await?;
    says(&it.wait_refused("web", "LoadBalancerNotShared").await?, &["edge and master nodes"])?;
    it.delete("web").await?;
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_guest_that_moves_leaves_nothing_behind(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("host")).await?;
    let (_, shared) = it.served("host").await?;
    it.cluster.add_service(guest("web", 81, &shared)).await?;
    it.served("web").await?;

    it.cluster.annotate_service("web", ID, None).await?;
    let (_, own) = it.wait_served("web", "one of its own", |now| ports(now) == [81]).await?;
    it.wait_served("host", "the guest to leave", |now| ports(now) == [80] && sharers(now).len() == 1).await?;
    it.cluster.annotate_service("web", ID, Some(shared.identity()[0])).await?;
    says(&it.wait_event("web", "LoadBalancerKept").await?, &[own.identity()[0]])?;
    it.delete("web").await?;
    it.delete("host").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn in_the_wrong_project_nothing_is_made_or_released(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (_, balancer) = served_by_go(&it, service("web"), |_| {}).await?;
    served_by_go(&it, service("going"), |_| {}).await?;
    it.cluster.add_service(service("new")).await?;
    it.cluster.delete_service("going").await?;
    it.configure_as(&format!("username = testbed\npassword = {}\ntenant-name = empty", it.password()), "")?;
    let daemon = it.daemon().arg("--controllers=service").start()?;
    for name in ["web", "going", "new"] {
        it.wait_refused(name, "ProjectUnconfirmed").await?;
    }
    let web = it.cluster.service("web").await?;
    assert_eq!(
        (annotation(&web, ID), web.ingress()),
        (Some(balancer.identity()[0]), vec![balancer.identity()[2]])
    );
    assert_eq!(json!(it.tap.writes()), json!([]));
    daemon.terminate().await?;

    it.configure_occm("")?;
    let _daemon = it.daemon().start()?;
    it.served("new").await?;
    it.cluster.wait_service_gone("going").await
}

async fn a_record_that_was_written_by_hand_takes_no_load_balancer_of_another_cluster(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let twin = cloud.add("subnets", json!({"name": "twin", "network_id": "a", "cidr": "10.0.0.0/24"}));
    let mut theirs = Vec::new();
    // The first has our Nodes' addresses on another network, and the second a server that is no Node of ours.
    for (name, balancer, field, value) in [
        ("web", it.name_of("web"), "subnet_id", twin["id"].clone()),
        ("api", "kube_service_other_default_api".into(), "address", json!("10.0.0.13")),
    ] {
        let service = claimed(&it, service(name)).await?;
        let built = build(&it, &service, &balancer, |root| {
            let members = &mut root["listeners"][0]["default_pool"]["members"];
            *members = json!([members[0]]);
            members[0][field] = value;
        })
        .await?;
        let id = built.identity()[0];
        let record =
            json!({"version": 1, "uid": service.uid(), "loadBalancer": id, "name": balancer, "owner": true});
        it.edit(name, json!({ID: id, "ccm.internal/managed": record.to_string()}), json!({})).await?;
        theirs.push(built);
    }
    let _daemon = it.daemon().start()?;
    it.wait_refused("web", "ForeignLoadBalancer").await?;
    it.wait_refused("api", "LoadBalancerNotShared").await?;
    it.delete("web").await?;
    it.delete("api").await?;
    says(&it.wait_event("web", "LoadBalancerKept").await?, &[theirs[0].identity()[0]])?;
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}

async fn another_projects_load_balancer_is_not_found_and_holds_up_no_deletion(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let pattern =
        it.cluster.add_service(service("pattern").spec(|spec| spec.type_ = Some("NodePort".into()))).await?;
    let theirs = build(&it, &pattern, "kube_service_other_default_pattern", |_| {}).await?;
    cloud.edit("loadbalancers", "id", theirs.identity()[0], json!({"project_id": "0123"}));
    let _daemon = it.daemon().start()?;
    for (name, admin) in [("member", false), ("admin", true)] {
        cloud.turn(|knobs| knobs.octavia_admin = admin);
        claimed(&it, guest(name, 81, &theirs)).await?;
        it.wait_refused(name, "LoadBalancerNotFound").await?;
        it.delete(name).await?;
    }
    ensure!(it.tap.answered(403) > 0);
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_credential_that_has_lost_its_role_releases_nothing(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    cloud.turn(|knobs| knobs.octavia_forbidden = true);
    it.tap.forget();
    it.cluster.delete_service("web").await?;
    says(&it.wait_refused("web", "CloudRefused").await?, &["403"])?;
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_changed_file_is_taken_up_only_if_it_shows_the_services_load_balancers(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (_, first) = served_by_go(&it, service("web"), |_| {}).await?;
    let daemon = it.daemon().arg("--controllers=service").start()?;
    it.served("web").await?;

    // Like another region, it has a project of the same ID and nothing of ours.
    let elsewhere = Simulator::start().await?.clouds();
    let url = text(&elsewhere["clouds"]["testbed"]["auth"]["auth_url"]);
    it.configure_occm(&format!("[Global]\nauth-url = {url}"))?;
    daemon.wait_log("none of this cluster's servers or load balancers is found with it").await?;
    it.wait_rest(&daemon).await?;

    cloud.turn(|knobs| knobs.password = "rotated".into());
    it.configure_occm("[Global]\npassword = rotated")?;
    daemon.wait_log("took up the changed configuration").await?;
    it.wait_rest(&daemon).await?;
    assert_eq!((it.served("web").await?.1, it.tap.writes()), (first, vec![]));
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}
