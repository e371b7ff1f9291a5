//! Nothing becomes public, or open to more sources, unless the Service says so.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, service};
use ccm_tests::openstack::{Balancer, Fault, Tenant, items, text};
use ccm_tests::suite;
use serde_json::{Value, json};

use super::takeover::served_by_go;
use super::{FINALIZER, INTERNAL, annotated, guest, members, ports};
use crate::openstack::says;

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const IGNORE: &str = "ccm.internal/ignore-source-ranges";
const OFFICE: &str = "198.51.100.0/24";

pub(super) fn suite() -> Suite {
    suite![
        on_ovn_a_new_service_with_source_ranges_waits_for_a_step_that_the_message_names,
        on_ovn_a_serving_service_that_gains_source_ranges_goes_on_and_opens_no_port,
        on_ovn_a_security_group_is_no_filter_where_the_nodes_admit_everybody,
        no_floating_ip_is_attached_while_the_source_ranges_are_refused,
        an_internal_service_gets_a_floating_ip_only_from_an_explicit_value,
        an_internal_guest_that_loses_the_annotation_is_not_exposed_by_its_owner,
        source_ranges_are_opened_only_by_an_explicit_value,
        a_new_service_with_a_misspelt_key_is_not_exposed,
    ]
}

fn restricted(service: ServiceFixture, range: &str) -> ServiceFixture {
    service.spec(|spec| spec.load_balancer_source_ranges = Some(vec![range.into()]))
}

/// Waits until the Service is not Ready because of its source ranges, and returns the message.
async fn wait_unenforced(it: &Tenant, name: &str) -> Result<String> {
    it.wait_refused(name, "LoadBalancerSourceRangesIgnored").await
}

async fn on_ovn_a_new_service_with_source_ranges_waits_for_a_step_that_the_message_names(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    let _daemon = it.daemon().start()?;
    for name in ["accepted", "filtered", "deleted"] {
        it.cluster.add_service(restricted(service(name), OFFICE)).await?;
        says(&wait_unenforced(&it, name).await?, &["manage-security-groups", IGNORE])?;
    }
    it.delete("deleted").await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.cluster.add_service(restricted(service("everybody"), "0.0.0.0/0")).await?;
    it.served("everybody").await?;
    it.edit("accepted", json!({IGNORE: "true"}), json!({})).await?;
    it.served("accepted").await?;
    ensure!(it.cluster.service("filtered").await?.ingress().is_empty());
    it.configure_occm("manage-security-groups = true")?;
    it.served("filtered").await.map(drop)
}

async fn on_ovn_a_serving_service_that_gains_source_ranges_goes_on_and_opens_no_port(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.cluster.add_service(annotated("inner", &[(INTERNAL, "true")])).await?;
    let (first, _) = (it.served("web").await?.1, it.served("inner").await?);
    let ports_now = json!([{"name": "tcp-80", "port": 80}, {"name": "admin", "port": 81}]);
    it.edit("web", json!({}), json!({"loadBalancerSourceRanges": [OFFICE], "ports": ports_now})).await?;
    it.edit("inner", json!({INTERNAL: "false"}), json!({"loadBalancerSourceRanges": [OFFICE]})).await?;
    it.cluster.add_service(restricted(guest("guest", 82, &first), OFFICE)).await?;
    for name in ["web", "inner", "guest"] {
        wait_unenforced(&it, name).await?;
    }
    it.join("node-3").await?;
    it.until("node-3 behind port 80", async || {
        let now = it.balancer_with(first.identity()[0]).await?;
        ensure!(members(&now, 80).len() == 3 && ports(&now) == [80], "it is {now:?}");
        Ok(())
    })
    .await?;
    assert_eq!(it.cluster.service("web").await?.ingress(), [first.identity()[2]]);
    assert_eq!((it.tap.count("POST", "/floatingips"), it.tap.count("POST", "/listeners")), (1, 0));
    Ok(())
}

async fn on_ovn_a_security_group_is_no_filter_where_the_nodes_admit_everybody(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.configure_occm("manage-security-groups = true")?;
    let port = it.port_of("node-2").await?;
    cloud.edit("ports", "id", text(&port["id"]), json!({"port_security_enabled": false}));
    let daemon = it.daemon().start()?;
    it.cluster.add_service(restricted(service("web"), OFFICE)).await?;
    says(&wait_unenforced(&it, "web").await?, &["node-2", "port security"])?;

    let group = it.operator.create("security-groups", json!({"name": "node-ports"})).await?;
    let rule = json!({
        "security_group_id": group["id"], "direction": "ingress", "protocol": "tcp", "ethertype": "IPv4",
        "port_range_min": 30000, "port_range_max": 32767,
    });
    let rule = it.operator.create("security-group-rules", rule).await?;
    it.wait_rest(&daemon).await?;
    let secured = json!({"port_security_enabled": true, "security_groups": [group["id"]]});
    cloud.edit("ports", "id", text(&port["id"]), secured);
    it.until("the group to be named", async || says(&wait_unenforced(&it, "web").await?, &["node-ports"]))
        .await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.operator.delete("security-group-rules", &rule).await?;
    it.served("web").await.map(drop)
}

async fn no_floating_ip_is_attached_while_the_source_ranges_are_refused(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(annotated("web", &[(INTERNAL, "true")])).await?;
    let (_, first) = it.served("web").await?;
    it.tap.inject("PUT", text(&first.pools[&80]["listener"]["id"]), Fault::Gateway(501), usize::MAX);
    it.edit("web", json!({INTERNAL: "false"}), json!({"loadBalancerSourceRanges": [OFFICE]})).await?;
    it.tap.wait_struck(1).await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.count("POST", "/floatingips"), 0);
    Ok(())
}

async fn an_internal_service_gets_a_floating_ip_only_from_an_explicit_value(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let internal = |name| annotated(name, &[(INTERNAL, "true")]);
    let (_, old) = served_by_go(&it, internal("old"), |_| {}).await?;
    it.operator.delete("floatingips", &old.floating_ip).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": old.identity()[1]}]}}});
    it.cluster.patch_service_status("old", status).await?;
    let by_name =
        |service: ServiceFixture| service.annotation("loadbalancer.openstack.org/hostname", "a.example");
    for fixture in [internal("removed"), internal("emptied"), internal("rebuilt"), by_name(internal("named"))]
    {
        it.cluster.add_service(fixture).await?;
    }
    let (daemon, names) = (it.daemon().start()?, ["old", "removed", "emptied", "rebuilt", "named"]);
    for name in names {
        it.served(name).await?;
    }
    let (_, lost) = it.served("rebuilt").await?;
    daemon.terminate().await?;

    it.cluster.replace_service(service("old").finalizer(FINALIZER)).await?;
    it.cluster.replace_service(by_name(service("named")).finalizer(FINALIZER)).await?;
    for (name, value) in [("removed", None), ("emptied", Some("")), ("rebuilt", None)] {
        it.cluster.annotate_service(name, INTERNAL, value).await?;
    }
    it.operator.delete("lbaas/loadbalancers", &lost.root).await?;
    let daemon = it.daemon().start()?;
    it.wait_served("rebuilt", "a successor", |now| now.root["id"] != lost.root["id"]).await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.count("POST", "/floatingips"), 0);
    for name in names {
        says(&it.wait_event(name, "LoadBalancerKeptInternal").await?, &[INTERNAL, "\"false\""])?;
        it.cluster.annotate_service(name, INTERNAL, Some("false")).await?;
        it.wait_served(name, "a floating IP", |now| !now.floating_ip.is_null()).await?;
    }

    // It is public now, so it needs the annotation no longer.
    let (_, public) = it.served("removed").await?;
    it.cluster.annotate_service("removed", INTERNAL, None).await?;
    it.operator.update("floatingips", &public.floating_ip, json!({"port_id": null})).await?;
    it.wait_served("removed", "its floating IP", |now| now.identity() == public.identity()).await.map(drop)
}

async fn an_internal_guest_that_loses_the_annotation_is_not_exposed_by_its_owner(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(annotated("host", &[(INTERNAL, "true")])).await?;
    let (_, shared) = it.served("host").await?;
    it.cluster.add_service(guest("web", 81, &shared).annotation(INTERNAL, "true")).await?;
    it.served("web").await?;
    it.cluster.replace_service(guest("web", 81, &shared)).await?;
    it.edit("host", json!({INTERNAL: "false"}), json!({})).await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.count("POST", "/floatingips"), 0);
    says(&it.wait_refused("host", "LoadBalancerNotShared").await?, &[&it.name_of("web")])?;

    it.edit("web", json!({INTERNAL: "false"}), json!({})).await?;
    it.wait_served("web", "a floating IP", |now| !now.floating_ip.is_null()).await.map(drop)
}

/// The ranges that each listener admits, or on `ovn` each rule of the one security group.
async fn admitted(it: &Tenant, balancer: &Balancer) -> Result<Vec<Value>> {
    if it.provider != "ovn" {
        return Ok(balancer
            .pools
            .values()
            .map(|pool| pool["listener"]["allowed_cidrs"][0].clone())
            .collect());
    }
    let groups = it.operator.list("security-groups", "", "").await?;
    let rules = groups.iter().flat_map(|group| items(&group["security_group_rules"]));
    Ok(rules.map(|rule| rule["remote_ip_prefix"].clone()).collect())
}

async fn source_ranges_are_opened_only_by_an_explicit_value(sandbox: Sandbox) -> Result<()> {
    for provider in ["amphora", "ovn"] {
        let (it, _cloud) = Tenant::simulated(&sandbox, provider).await?;
        it.configure_occm("manage-security-groups = true")?;
        let wait_admitted = async |expected: &[&str]| {
            it.until("the ranges", async || {
                let now = admitted(&it, &it.served("web").await?.1).await?;
                ensure!(now == expected, "they are {now:?}");
                Ok(())
            })
            .await
        };
        let daemon = it.daemon().start()?;
        it.cluster.add_service(annotated("web", &[(RANGES, OFFICE)])).await?;
        let (_, first) = it.served("web").await?;
        it.edit("web", json!({RANGES: null}), json!({})).await?;
        it.wait_rest(&daemon).await?;
        assert_eq!(admitted(&it, &it.served("web").await?.1).await?, [OFFICE]);
        says(&it.wait_event("web", "SourceRangesKept").await?, &[OFFICE, "0.0.0.0/0"])?;
        daemon.terminate().await?;

        let misspelt = annotated("web", &[(RANGES.trim_end_matches('s'), OFFICE)]);
        it.cluster.replace_service(misspelt).await?;
        let _daemon = it.daemon().start()?;
        says(&it.wait_refused("web", "InvalidAnnotation").await?, &[RANGES])?;
        assert_eq!(admitted(&it, &it.balancer_with(first.identity()[0]).await?).await?, [OFFICE]);
        it.cluster.replace_service(service("web").ports([80, 81])).await?;
        wait_admitted(&[OFFICE, OFFICE]).await?;
        it.edit("web", json!({RANGES: "0.0.0.0/0"}), json!({})).await?;
        wait_admitted(&["0.0.0.0/0", "0.0.0.0/0"]).await?;
    }
    Ok(())
}

async fn a_new_service_with_a_misspelt_key_is_not_exposed(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let _daemon = it.daemon().start()?;
    let inner = [("service.beta.kubernetes.io/openstack-internal-loadbalancer", "true")];
    it.cluster.add_service(annotated("inner", &inner)).await?;
    let (inner, balancer) = it.served("inner").await?;
    assert_eq!((inner.ingress(), &balancer.floating_ip), (vec![balancer.identity()[1]], &Value::Null));
    says(&it.wait_event("inner", "InvalidAnnotation").await?, &[INTERNAL])?;

    it.cluster
        .add_service(annotated("web", &[("loadbalancer.openstack.org/load-balancer-source-range", OFFICE)]))
        .await?;
    says(&it.wait_refused("web", "InvalidAnnotation").await?, &[RANGES])?;
    assert_eq!(it.tap.count("POST", "/loadbalancers"), 1);
    it.cluster.replace_service(annotated("web", &[(RANGES, OFFICE)])).await?;
    assert_eq!(admitted(&it, &it.served("web").await?.1).await?, [OFFICE]);
    Ok(())
}
