//! The simulator's own behaviour, seen over HTTP.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::openapi::Description;
use super::*;

fn client() -> reqwest::Client {
    crate::harness::install_tls_provider();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub(super) async fn call(cloud: &Simulator, method: Method, path: &str, body: Option<Value>) -> Value {
    let mut request = client().request(method, cloud.endpoint() + path).bearer_auth(cloud.token());
    if let Some(body) = body {
        request = request.json(&body);
    }
    request.send().await.unwrap().json().await.unwrap()
}

pub(super) async fn get(cloud: &Simulator, path: &str) -> Value {
    call(cloud, Method::GET, path, None).await
}

pub(super) async fn post(cloud: &Simulator, path: &str, body: Value) -> Value {
    call(cloud, Method::POST, path, Some(body)).await
}

pub(super) async fn instant_cloud() -> Simulator {
    let cloud = Simulator::start().await.unwrap();
    cloud.configure(|settings| {
        (settings.action_time, settings.issuance_time) = (Duration::ZERO, Duration::ZERO)
    });
    cloud
}

#[tokio::test]
async fn lists_come_in_pages_and_filters_narrow_them() {
    let cloud = instant_cloud().await;
    cloud.edit(|project| {
        project.add_network("net");
        for number in 0..60 {
            project.add_server(&format!("s{number}")).labels.insert("rack".into(), (number % 3).to_string());
        }
    });
    for (query, count, next_page) in [
        ("per_page=99", 50, json!(2)),
        ("per_page=50&page=2", 10, Value::Null),
        ("name=s7", 1, Value::Null),
        ("label_selector=rack in (0,1),rack!=1,!gone", 20, Value::Null),
    ] {
        let page = get(&cloud, &format!("/servers?{query}")).await;
        assert_eq!(page["servers"].as_array().unwrap().len(), count, "{query}");
        assert_eq!(page["meta"]["pagination"]["next_page"], next_page, "{query}");
    }
    for collection in ["networks", "locations", "load_balancer_types"] {
        assert!(get(&cloud, &format!("/{collection}")).await[collection][0]["name"].is_string());
    }
}

#[tokio::test]
async fn a_running_action_locks_its_load_balancer_and_shows_when_it_ends() {
    let cloud = instant_cloud().await;
    let id = cloud.edit(|project| project.add_serving("web", &[(80, 30080)], &[]).id);
    let stall = cloud.inject(Pattern::writes(), Fault::StallAction);
    let path = format!("/load_balancers/{id}/actions/delete_service");

    assert_eq!(post(&cloud, &path, json!({"listen_port": 80})).await["action"]["status"], "running");
    assert_eq!(post(&cloud, &path, json!({"listen_port": 80})).await["error"]["code"], "locked");
    assert_eq!(cloud.load_balancers()[0].ports(), [80]);
    stall.clear();
    assert_eq!(get(&cloud, "/actions?id=1").await["actions"][0]["status"], "success");
    assert!(cloud.load_balancers()[0].listeners.is_empty());
}

#[tokio::test]
async fn one_bad_part_refuses_a_whole_create() {
    let cloud = instant_cloud().await;
    let server = cloud.edit(|project| project.add_server("s").id);
    let robot = cloud.robot(|robot| robot.add_server("r").ipv4);
    let managed = json!({"name": "c", "type": "managed", "domain_names": ["example.com"]});
    let certificate = post(&cloud, "/certificates", managed).await["certificate"]["id"].clone();
    let https =
        Http { redirect_http: true, certificates: vec![certificate.as_u64().unwrap()], ..Http::default() };
    let redirect = Listener { protocol: Protocol::Https, http: Some(https), ..Listener::tcp(443, 30443) };
    let targets = json!([
        {"type": "server", "server": {"id": server}},
        {"type": "ip", "ip": {"ip": robot}},
        {"type": "label_selector", "label_selector": {"selector": "!spare"}},
    ]);
    for (services, targets, code) in [
        (json!([Listener::tcp(80, 30080), redirect]), json!([]), json!("source_port_already_used")),
        (json!([]), json!([{"type": "ip", "ip": {"ip": "192.0.2.1"}}]), json!("ip_not_owned")),
        (json!([]), json!([{"type": "server", "server": {"id": 1}}]), json!("invalid_input")),
        (json!([redirect]), targets, Value::Null),
        (json!([]), json!([]), json!("uniqueness_error")),
    ] {
        let body = json!({
            "name": "web", "load_balancer_type": "lb11", "location": "fsn1", "services": services, "targets": targets,
        });
        assert_eq!(post(&cloud, "/load_balancers", body).await["error"]["code"], code);
    }
    assert_eq!(cloud.load_balancers().len(), 1);
    assert_eq!(get(&cloud, "/certificates").await["certificates"][0]["status"]["issuance"], "completed");
}

#[tokio::test]
async fn a_lost_reply_hides_a_write_that_happened() {
    let cloud = instant_cloud().await;
    let id = cloud.edit(|project| project.add_load_balancer("web").id);
    cloud.inject(Pattern::writes(), Fault::LoseReply);
    let request =
        client().delete(format!("{}/load_balancers/{id}", cloud.endpoint())).bearer_auth(cloud.token());
    assert!(async { request.send().await?.bytes().await }.await.is_err());
    assert!(cloud.load_balancers().is_empty());
}

#[tokio::test]
async fn an_empty_bucket_refuses_requests() {
    let cloud = instant_cloud().await;
    cloud.set_rate_limit(1, 1);
    assert!(get(&cloud, "/locations").await["locations"].is_array());
    assert_eq!(get(&cloud, "/locations").await["error"]["code"], "rate_limit_exceeded");
}

pub(super) async fn send(cloud: &Simulator, method: Method, path: &str, token: &str) -> reqwest::Response {
    client().request(method, cloud.endpoint() + path).bearer_auth(token).send().await.unwrap()
}

async fn cloud_of(edition: Edition) -> Simulator {
    let cloud = instant_cloud().await;
    cloud.configure(|settings| settings.edition = edition);
    cloud
}

#[tokio::test]
async fn actions_have_a_bucket_of_their_own_only_live_and_a_neighbour_takes_from_each() {
    for (edition, limit, status) in [(Edition::Live, "7200", 200), (Edition::Described, "3600", 429)] {
        let cloud = cloud_of(edition).await;
        cloud.set_neighbour(2.0);
        cloud.set_rate_limit(3600, 0);
        cloud.set_action_rate_limit(7200, 10);
        tokio::time::sleep(Duration::from_millis(1100)).await;
        assert_eq!(send(&cloud, Method::GET, "/locations", cloud.token()).await.status(), 429);
        let poll = send(&cloud, Method::GET, "/actions?id=1", cloud.token()).await;
        assert_eq!(poll.status(), status);
        assert_eq!(poll.headers()["ratelimit-limit"], limit);
        assert_eq!(poll.headers()["ratelimit-remaining"], if status == 200 { "9" } else { "0" });
    }
}

#[tokio::test]
async fn the_editions_differ_on_tokens_selectors_deletion_and_foreign_actions() {
    for (edition, read_only, selected, deleted, foreign) in [
        (Edition::Live, "forbidden", 0, 201, "text/plain; charset=utf-8"),
        (Edition::Described, "token_readonly", 1, 204, "application/json"),
    ] {
        let cloud = cloud_of(edition).await;
        let path = format!("/load_balancers/{}", cloud.edit(|project| project.add_load_balancer("web").id));
        let found = get(&cloud, "/load_balancers?label_selector=rack!=1").await;
        assert_eq!(found["load_balancers"].as_array().unwrap().len(), selected);
        let refusal = send(&cloud, Method::DELETE, &path, &cloud.read_only_token()).await;
        assert_eq!(refusal.json::<Value>().await.unwrap()["error"]["code"], read_only);
        assert_eq!(send(&cloud, Method::DELETE, &path, cloud.token()).await.status(), deleted);
        assert!(cloud.load_balancers().is_empty());

        let action = send(&cloud, Method::GET, "/actions/1", &cloud.add_project(|_| ())).await;
        assert_eq!(action.status(), 404);
        assert_eq!(action.headers()["content-type"], foreign);
    }
}

#[tokio::test]
async fn routes_sent_together_run_in_turn_or_conflict_and_the_101st_is_refused() {
    for (edition, second, third, missing) in [
        (Edition::Live, Value::Null, "resource_limit_exceeded", "service_error"),
        (Edition::Described, json!("conflict"), "conflict", "not_found"),
    ] {
        let cloud = cloud_of(edition).await;
        let id = cloud.edit(|project| {
            let network = project.add_network("net");
            for number in 0..98 {
                network.routes.insert(format!("10.244.{number}.0/24").parse().unwrap(), [10, 0, 0, 2].into());
            }
            network.id
        });
        let change = async |command: &str, number: u8| {
            let route = json!({"destination": format!("10.244.{number}.0/24"), "gateway": "10.0.0.2"});
            post(&cloud, &format!("/networks/{id}/actions/{command}"), route).await["error"]["code"].clone()
        };
        let count = || cloud.edit(|project| project.network(id).routes.len());
        assert_eq!(change("delete_route", 200).await, missing);

        let stall = cloud.inject_at(0..1, Pattern::writes(), Fault::StallAction);
        assert_eq!(change("add_route", 98).await, Value::Null);
        assert_eq!(change("add_route", 99).await, second);
        assert_eq!(change("add_route", 100).await, third);
        assert_eq!(count(), 98);
        stall.clear();
        assert_eq!(count(), if second.is_null() { 100 } else { 99 });
    }
}

#[tokio::test]
async fn a_detach_can_show_later_than_its_action_ends() {
    let cloud = instant_cloud().await;
    cloud.configure(|settings| settings.detach_delay = Duration::from_secs(2));
    let network = cloud.edit(|project| project.add_network("net").id);
    let id = cloud.edit(|project| project.add_load_balancer("web").id);
    let change = async |command: &str| {
        post(&cloud, &format!("/load_balancers/{id}/actions/{command}"), json!({"network": network})).await
    };
    change("attach_to_network").await;
    change("detach_from_network").await;
    assert_eq!(get(&cloud, "/actions/2").await["action"]["status"], "success");
    assert_eq!(change("attach_to_network").await["error"]["code"], "load_balancer_already_attached");
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(cloud.load_balancers()[0].private, None);
}

#[test]
fn realistic_times_cover_their_ranges() {
    let mut settings = Settings::default();
    settings.use_realistic_times();
    for (path, least, most) in [
        ("/load_balancers", 1000, 3000),
        ("/networks/1/actions/add_route", 4600, 6400),
        ("/floating_ips/1/actions/assign", 3000, 4000),
    ] {
        let times = || (0..30).map(|serial| settings.time_of(path, serial).as_millis());
        assert_eq!(times().min(), Some(least));
        assert!((most - 100..most).contains(&times().max().unwrap()));
    }
}

#[tokio::test]
async fn three_failed_logins_lock_robot() {
    let cloud = instant_cloud().await;
    cloud.robot(|robot| robot.add_server("r").number);
    for (password, status) in
        [(ROBOT_PASSWORD, 200), ("a", 401), ("b", 401), ("c", 401), (ROBOT_PASSWORD, 403)]
    {
        let request = client().get(cloud.robot_endpoint() + "/server").basic_auth(ROBOT_USER, Some(password));
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

/// A simulator under an invented description that neither side can satisfy.
async fn strictly_checked_cloud() -> Simulator {
    let holding = |schema| json!({"content": {"application/json": {"schema": schema}}});
    let document = json!({"paths": {"/certificates": {"post": {
        "requestBody": holding(json!({"properties": {"name": {"type": "string"}}})),
        "responses": {"4xx": holding(json!({"required": ["apology"]}))},
    }}}});
    Simulator::checked_against(Some(Box::leak(Box::new(Description::new(document))))).await.unwrap()
}

#[tokio::test]
async fn the_description_catches_wrong_paths_parameters_bodies_and_replies() {
    let cloud = strictly_checked_cloud().await;
    get(&cloud, "/servers").await;
    post(&cloud, "/certificates?colour=red", json!({"name": 7, "nmae": "web"})).await;
    let violations = cloud.take_violations();
    let expected = ["GET /servers", "parameter colour", "'/name'", "field nmae", "apology"];
    assert_eq!(violations.len(), expected.len(), "{violations:#?}");
    assert!(violations.iter().zip(expected).all(|(found, text)| found.contains(text)), "{violations:#?}");
}

#[tokio::test]
#[should_panic(expected = "GET /servers is not described")]
async fn a_violation_fails_the_test_that_caused_it() {
    get(&strictly_checked_cloud().await, "/servers").await;
}
