//! Secrets reach nothing that a daemon puts out, and users' text is never taken for anything else.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ccm_tests::harness::{Cluster, Daemon, Exit, Sandbox, Suite, eventually, node, programs, service};
use ccm_tests::hcloud::{Fault, Pattern, ROBOT_PASSWORD, ROBOT_USER, located_service, uid, with_robot};
use ccm_tests::{hcloud, microshift, openstack, servicelb, suite};
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use serde_json::json;

pub(crate) fn suite() -> Suite {
    suite![
        hcloud_shows_no_secret,
        openstack_shows_no_secret,
        servicelb_shows_no_secret,
        microshift_shows_no_secret,
        a_name_stays_text_in_queries_bodies_logs_and_metrics,
        a_name_stays_text_in_openstacks_filters,
    ]
}

/// Looks for each secret in the log, in `plan`, in the metrics, and in Events and Services.
async fn assert_hidden(secrets: &[&str], daemon: &Daemon, plan: Exit, cluster: &Cluster) -> Result<()> {
    let all = Default::default();
    let events = Api::<Event>::all(cluster.client()).list(&all).await?.items;
    ensure!(daemon.log().contains("TRACE") && !events.is_empty(), "there is too little to look through");
    ensure!(
        plan.stdout.starts_with('{'),
        "plan has failed: {:.500}",
        plan.stderr.lines().last().unwrap_or_default()
    );
    let outputs = [
        ("the log", daemon.log()),
        ("plan", plan.output()),
        ("the metrics", daemon.metrics().await?.to_string()),
        ("an Event", json!(events).to_string()),
        ("a Service", json!(cluster.services("default").list(&all).await?.items).to_string()),
    ];
    for (place, text) in outputs {
        let leak = text.lines().find(|line| secrets.iter().any(|secret| line.contains(secret)));
        ensure!(leak.is_none(), "{place} holds a secret: {:.500}", leak.unwrap_or_default());
    }
    Ok(())
}

async fn hcloud_shows_no_secret(sandbox: Sandbox) -> Result<()> {
    let world = hcloud::World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cluster.add_node(world.add_robot_server("metal").node()).await?;
    let file = sandbox.write("token", world.cloud.token())?.display().to_string();
    let ccm = with_robot(world.ccm()).without_env("HCLOUD_TOKEN").env("HCLOUD_TOKEN_FILE", file);
    let ccm = ccm.env("RUST_LOG", "trace").env("HCLOUD_DEBUG", "true");
    let daemon = ccm.start()?;
    world.cloud.inject_at(0..1, Pattern::writes(), Fault::Error(401, "unauthorized"));
    world.cloud.inject_at(0..1, Pattern::writes(), Fault::Disconnect);
    world.cluster.add_service(located_service("web", &[])).await?;
    world.cluster.wait_ready("web").await?;
    let plan = ccm.run(&["plan", "--output=json"]).await?;
    for refused in ["marked-unknown-token", "marked-broken\n-token"] {
        let rejections = daemon.log().matches("is rejected").count();
        sandbox.write("token", refused)?;
        eventually("the token to be rejected", async || {
            ensure!(daemon.log().matches("is rejected").count() > rejections, "it is not");
            Ok(())
        })
        .await?;
    }
    let basic = BASE64_STANDARD.encode(format!("{ROBOT_USER}:{ROBOT_PASSWORD}"));
    let secrets = [world.cloud.token(), "marked-", ROBOT_PASSWORD, &basic, world.account.token()];
    assert_hidden(&secrets, &daemon, plan, &world.cluster).await
}

async fn openstack_shows_no_secret(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = openstack::World::simulated(&sandbox).await?;
    world.cluster.add_node(openstack::master("master-1", 11)).await?;
    world.tap.inject("POST", "/loadbalancers", openstack::Fault::Gateway(502), 1);
    let ccm = world.occm().env("RUST_LOG", "trace");
    let daemon = ccm.start()?;
    world.wait_members(&[11], &[11]).await?;
    world
        .cluster
        .label_node("master-1", "node.kubernetes.io/exclude-from-external-load-balancers", None)
        .await?;
    world.tap.inject("POST", "/floatingips", openstack::Fault::Gateway(401), 2);
    world.cluster.add_service(service("web")).await?;
    world
        .cluster
        .add_service(service("typo").annotation("loadbalancer.openstack.org/class", "unknown"))
        .await?;
    world.cluster.wait_ready("web").await?;
    world.cluster.wait_service_event("typo", "SyncLoadBalancerFailed").await?;
    let daemons_token = world.tap.token();
    let plan = ccm.run(&["plan", "--output=json"]).await?;
    let logins = world.tap.count("POST", "/auth/tokens");
    world.configure_as("application-credential-id = 1\napplication-credential-secret = marked-secret", "")?;
    world
        .wait_until("a login with the new file", || world.tap.count("POST", "/auth/tokens") > logins)
        .await?;
    world.wait_idle(&daemon).await?;
    let secrets = [world.password(), "marked-", &daemons_token, &world.tap.token(), world.account.token()];
    assert_hidden(&secrets, &daemon, plan, &world.cluster).await
}

async fn servicelb_shows_no_secret(sandbox: Sandbox) -> Result<()> {
    let world = servicelb::World::without_pods(&sandbox).await?;
    // k3s hides the token in this annotation, but a server of another make may not.
    let arguments =
        r#"["server","--token","marked-token","--datastore-endpoint","postgres://u:marked-password@db"]"#;
    let server = node("server").label("node-role.kubernetes.io/control-plane", "true");
    world.cluster.add_node(server.annotation("k3s.io/node-args", arguments)).await?;
    world.cluster.add_service(service("web")).await?;
    let ccm = world.ccm().env("RUST_LOG", "trace");
    let daemon = ccm.start()?;
    world.daemon_set("web").await?;
    world.cluster.wait_node_event("server", "EmbeddedControllerActive").await?;
    let plan = ccm.run(&["plan", "--output=json"]).await?;
    assert_hidden(&["marked-", world.account.token()], &daemon, plan, &world.cluster).await
}

async fn microshift_shows_no_secret(sandbox: Sandbox) -> Result<()> {
    let world = microshift::World::new(&sandbox).await?;
    world.configure("telemetry: {proxy: 'http://u:marked-password@127.0.0.1:1'}")?;
    let mut command = world.command_for(&programs::built("ccm-microshift")?, &["--mode=replace"])?;
    command.env("RUST_LOG", "trace");
    let daemon = Daemon::serving_at(sandbox.spawn(&command)?, world.metrics)?;
    world.serve(service("web").ports([8080]), &[microshift::NODE_IP]).await?;
    world.cluster.wait_service_event("web", "AddressesChanged").await?;
    let plan = sandbox.spawn(command.args(["plan", "--output=json"]))?.exit().await?;
    assert_hidden(&["marked-", world.account.token()], &daemon, plan, &world.cluster).await
}

async fn a_name_stays_text_in_queries_bodies_logs_and_metrics(sandbox: Sandbox) -> Result<()> {
    const NAME: &str = "a&label_selector=b#/../servers?%41+\"},\\ x";
    const FORGERY: &str = "lb11\nERROR forged\u{1b}[2J";
    let world = hcloud::World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let (decoy, named) = world.cloud.edit(|project| {
        project.add_certificate("a", &["a.example.com"]);
        let certificate = project.add_certificate(NAME.replace(',', "").as_str(), &["b.example.com"]).id;
        (project.add_load_balancer("a").clone(), (project.add_load_balancer(NAME).id, certificate))
    });
    let daemon = world.ccm().arg("-v=10").env("HCLOUD_DEBUG", "true").start()?;
    let annotations = [("name", NAME), ("protocol", "https"), ("http-certificates", &NAME.replace(',', ""))];
    let web = world.cluster.add_service(located_service("web", &annotations).ports([443])).await?;
    world.cluster.wait_ready("web").await?;
    let adopted = world.cloud.load_balancer_of(uid(&web)).map(|it| (it.id, it.certificates()));
    assert_eq!(adopted, Some((named.0, [named.1].into())));
    assert_eq!(world.cloud.load_balancers()[0], decoy);
    assert!(world.cloud.requests().iter().any(|request| request.parameter("name") == Some(NAME)));

    // A refusal can quote what it was sent.
    world.cloud.inject(Pattern::operation("POST load_balancers"), Fault::Error(422, FORGERY));
    let cases = [
        ("typed", ("type", FORGERY), "InvalidAnnotation"),
        ("named", ("name", FORGERY), "InvalidAnnotation"),
        ("echoed", ("name", "plain"), "CloudRefused"),
    ];
    for (name, annotation, reason) in cases {
        world.cluster.add_service(located_service(name, &[annotation])).await?;
        world.cluster.wait_not_ready(name, reason).await?;
    }
    let log = daemon.log();
    assert!(log.contains("forged") && !log.contains("\nERROR forged") && !log.contains('\u{1b}'), "{log}");
    let metrics = daemon.metrics().await?.to_string();
    assert!(!metrics.contains("forged") && !metrics.contains("label_selector"), "{metrics}");
    Ok(())
}

async fn a_name_stays_text_in_openstacks_filters(sandbox: Sandbox) -> Result<()> {
    let (mut it, _cloud) = openstack::Tenant::simulated(&sandbox, "amphora").await?;
    it.cluster_name = "a&marker=b#/../pools?%41+c".into();
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    let (_, first) = it.served("web").await?;
    assert_eq!(first.root["name"], it.name_of("web"));
    daemon.terminate().await?;

    // Now only a search by name can find it.
    it.edit("web", json!({"load-balancer-id": null, "ccm.internal/managed": null}), json!({})).await?;
    it.tap.inject("GET", "/loadbalancers", openstack::Fault::LeaveOut, usize::MAX);
    it.daemon().start()?;
    assert_eq!(it.served("web").await?.1.identity(), first.identity());
    assert_eq!(it.tap.count("POST", "/loadbalancers"), 1);
    Ok(())
}
