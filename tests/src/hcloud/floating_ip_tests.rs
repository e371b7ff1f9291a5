//! The simulator's Floating IPs, seen over HTTP.

use http::Method;
use serde_json::{Value, json};

use super::tests::{call, get, instant_cloud, post, send};
use super::*;

/// A cloud with two servers, and a Floating IP on the first.
async fn assigned() -> (Simulator, Id, [Id; 2]) {
    let cloud = instant_cloud().await;
    let servers = cloud.edit(|project| ["a", "b"].map(|name| project.add_server(name).id));
    let id = cloud.edit(|project| project.add_floating_ip("ip", false).assign(Some(servers[0])).id);
    (cloud, id, servers)
}

/// The code of the refusal, or null.
async fn act(cloud: &Simulator, id: Id, command: &str, body: Value) -> Value {
    post(cloud, &format!("/floating_ips/{id}/actions/{command}"), body).await["error"]["code"].clone()
}

async fn assign(cloud: &Simulator, id: Id, server: Id) -> Value {
    act(cloud, id, "assign", json!({"server": server})).await
}

fn place(cloud: &Simulator, id: Id) -> (Option<Id>, Option<Id>) {
    let FloatingIp { server, routed_to, .. } = cloud.edit(|project| project.floating_ip(id).clone());
    (server, routed_to)
}

#[tokio::test]
async fn a_create_needs_a_place_a_free_name_and_room_in_the_quota() {
    let cloud = instant_cloud().await;
    let server = cloud.edit(|project| project.add_server("a").id);
    cloud.edit(|project| project.floating_ip_quota = Some(2));
    let create = async |body| post(&cloud, "/floating_ips", body).await;

    let first = create(json!({"type": "ipv6", "name": "one", "server": server, "labels": {"a": "b"}})).await;
    assert!(first["floating_ip"]["ip"].as_str().unwrap().ends_with("::/64"));
    assert_eq!(first["action"]["command"], "assign_floating_ip");
    let second = create(json!({"type": "ipv4", "name": "two", "home_location": "ash"})).await;
    assert_eq!(second["floating_ip"]["home_location"]["network_zone"], "us-east");
    assert_eq!(second["action"], Value::Null);
    for (body, code) in [
        (json!({"type": "ipv4", "name": "three"}), "invalid_input"),
        (json!({"type": "ipv4", "name": "one", "server": server}), "uniqueness_error"),
        (json!({"type": "ipv4", "name": "three", "server": server}), "resource_limit_exceeded"),
    ] {
        assert_eq!(create(body).await["error"]["code"], code);
    }

    let id = &first["floating_ip"]["id"];
    let shown = get(&cloud, &format!("/servers/{server}")).await;
    assert_eq!(shown["server"]["public_net"]["floating_ips"], json!([id]));
    let labelled = async || get(&cloud, "/floating_ips?label_selector=a=b").await["floating_ips"].clone();
    assert_eq!(labelled().await, json!([first["floating_ip"]]));
    call(&cloud, Method::PUT, &format!("/floating_ips/{id}"), Some(json!({"labels": {"c": "d"}}))).await;
    assert_eq!(labelled().await, json!([]));
    assert_eq!(get(&cloud, "/pricing").await["pricing"]["floating_ips"][1]["type"], "ipv6");
}

#[tokio::test]
async fn an_assign_shows_at_once_and_routes_when_its_action_ends() {
    let (cloud, id, [a, b]) = assigned().await;
    cloud.edit(|project| project.server(b).running = false);
    let stall = cloud.inject(Pattern::writes(), Fault::StallAction);
    assert_eq!(assign(&cloud, id, b).await, Value::Null);
    assert_eq!(place(&cloud, id), (Some(b), Some(a)));
    assert_eq!(assign(&cloud, id, a).await, "locked");
    stall.clear();
    assert_eq!(place(&cloud, id), (Some(b), Some(b)));

    cloud.inject(Pattern::writes(), Fault::FailAction("action_failed"));
    assign(&cloud, id, a).await;
    assert_eq!(place(&cloud, id), (Some(b), Some(b)));
    let asked = Vec::from_iter(cloud.requests().assignments().iter().map(|it| (it.server, it.is_accepted)));
    assert_eq!(asked, [(b, true), (a, false), (a, true)]);

    cloud.edit(|project| project.delete_server(b));
    assert_eq!(place(&cloud, id), (None, None));
}

#[tokio::test]
async fn an_assign_is_refused_across_zones_to_a_new_server_and_on_demand_while_assigned() {
    let (cloud, id, [a, b]) = assigned().await;
    cloud.edit(|project| project.server(b).location = catalog::ASH);
    assert_eq!(assign(&cloud, id, b).await, "service_error");
    cloud.edit(|project| project.server(b).location = catalog::HEL1);
    cloud.edit(|project| project.server(b).is_being_created = true);
    assert_eq!(assign(&cloud, id, b).await, "locked");
    cloud.edit(|project| project.server(b).is_being_created = false);
    cloud.configure(|settings| settings.reassign = Reassign::IsRefused);
    assert_eq!(assign(&cloud, id, b).await, "floating_ip_assigned");
    assert_eq!(place(&cloud, id), (Some(a), Some(a)));

    assert_eq!(act(&cloud, id, "unassign", json!({})).await, Value::Null);
    assert_eq!(act(&cloud, id, "unassign", json!({})).await, "service_error");
    assert_eq!(assign(&cloud, id, b).await, Value::Null);
}

#[tokio::test]
async fn an_assign_locks_its_server_on_demand() {
    for (locks, second) in [(false, Value::Null), (true, json!("locked"))] {
        let (cloud, id, [_, b]) = assigned().await;
        let other = cloud.edit(|project| project.add_floating_ip("other", true).id);
        cloud.configure(|settings| settings.assign_locks_server = locks);
        cloud.inject(Pattern::writes(), Fault::StallAction);
        assign(&cloud, id, b).await;
        assert_eq!(assign(&cloud, other, b).await, second);
    }
}

#[tokio::test]
async fn only_a_free_and_unprotected_address_is_deleted() {
    let (cloud, id, _) = assigned().await;
    let path = format!("/floating_ips/{id}");
    let refusal = async || call(&cloud, Method::DELETE, &path, None).await["error"]["code"].clone();
    assert_eq!(refusal().await, "must_be_unassigned");
    act(&cloud, id, "unassign", json!({})).await;
    act(&cloud, id, "change_protection", json!({"delete": true})).await;
    assert_eq!(refusal().await, "protected");
    act(&cloud, id, "change_protection", json!({"delete": false})).await;
    assert_eq!(send(&cloud, Method::DELETE, &path, cloud.token()).await.status(), 204);
    assert_eq!(get(&cloud, &path).await["error"]["code"], "not_found");
}

#[tokio::test]
async fn reverse_dns_is_for_an_address_of_the_range() {
    let cloud = instant_cloud().await;
    let ip = cloud.edit(|project| project.add_floating_ip("ip", true).clone());
    let record = json!({"ip": ip.address(), "dns_ptr": "a.example"});
    let foreign = json!({"ip": "2001:db8:ffff::1", "dns_ptr": "a.example"});
    assert_eq!(act(&cloud, ip.id, "change_dns_ptr", foreign).await, "invalid_input");
    act(&cloud, ip.id, "change_dns_ptr", record.clone()).await;
    assert_eq!(get(&cloud, "/floating_ips?name=ip").await["floating_ips"][0]["dns_ptr"], json!([record]));
}

#[tokio::test]
async fn a_server_names_its_firewall_which_has_rules_for_udp() {
    let (cloud, _, [a, _]) = assigned().await;
    let rule = (53..=53, "::/0".parse().unwrap());
    cloud.edit(|project| project.add_firewall("dns", &[a]).udp_rules.push(rule));
    let server = get(&cloud, &format!("/servers/{a}")).await;
    let id = &server["server"]["public_net"]["firewalls"][0]["id"];
    assert_eq!(get(&cloud, &format!("/firewalls/{id}")).await["firewall"]["rules"][0]["protocol"], "udp");
}
