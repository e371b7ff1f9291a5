//! The alerts, the dashboard and the reference, against what the daemons serve.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::Result;
use ccm_tests::harness::{Daemon, Sandbox, Suite, node, programs, service, workspace};
use ccm_tests::{hcloud, microshift, openstack, servicelb};
use serde_json::{Value, json};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        alerts_and_dashboard_name_only_what_is_served,
        a_node_is_shown_for_as_long_as_it_is_uninitialized,
        a_credential_that_is_refused_at_rest_is_counted,
        a_services_port_is_down_only_while_all_its_members_fail,
        a_node_load_balancers_port_is_down_only_while_all_its_members_fail,
    ]
}

const REFUSED: [(&str, &str); 1] = [("reason", "CredentialsRefused")];
/// PromQL's own words, and what Prometheus adds to a scrape.
const NOT_OURS: [&str; 6] = ["and", "or", "unless", "up", "job", "instance"];

fn read(path: &str) -> Result<String> {
    Ok(fs::read_to_string(workspace().join(path))?)
}

/// Every `expr` of a file of rules or a dashboard.
fn expressions(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(map) => map
            .get("expr")
            .and_then(Value::as_str)
            .into_iter()
            .chain(map.values().flat_map(expressions))
            .collect(),
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        _ => Vec::new(),
    }
}

/// The names of metrics and labels in a query or a line of `/metrics`: the words outside quotes that call nothing.
fn names(text: &str) -> Vec<String> {
    let bare = text.split('"').step_by(2).collect::<String>().replace(" by ", " ").replace(" (", "(");
    let words = bare.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words =
        words.filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase()) && !word.ends_with('('));
    words.map(|word| word.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()).collect()
}

/// Checks a scrape with `promtool` and against the reference, and returns its names.
async fn scrape(sandbox: &Sandbox, name: &str, daemon: &Daemon) -> Result<Vec<String>> {
    let text = daemon.metrics().await?.to_string();
    let mut check = Command::new("/bin/sh");
    check.args(["-c", r#""$0" check metrics <"$1""#]).arg(programs::installed("promtool")?);
    sandbox.spawn(check.arg(sandbox.write("metrics", &text)?))?.exit().await?.with_code(0)?;

    let reference = read("docs/reference/common.md")? + &read(&format!("docs/reference/{name}.md"))?;
    for (metric, kind) in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
        let is_listed = reference.contains(&format!("| `{metric}` | {kind} |"));
        assert!(is_listed || metric.starts_with("process_"), "the reference of {name} lacks {metric}");
    }
    Ok(text.lines().filter(|line| !line.starts_with('#')).flat_map(names).collect())
}

async fn of_hcloud(sandbox: &Sandbox) -> Result<Vec<String>> {
    let world = hcloud::World::new(sandbox).await?;
    world.add_loopback_worker("worker").await?;
    world.cluster.add_service(service("dns").annotation(&hcloud::annotation("floating-ip"), "auto")).await?;
    world.cluster.add_node(node("stranger").uninitialized()).await?;
    world.cluster.add_service(hcloud::located_service("web", &[])).await?;
    world.cluster.add_service(service("held").annotation("ccm.internal/paused", "true")).await?;
    let daemon =
        world.with_probes(world.ccm()).args(["--leader-elect=true", "--floating-ip-agent=false"]).start()?;
    daemon.wait_metric("ccm_hcloud_floating_ip_holder_answers", &[], Some(1.0)).await?;
    world.cluster.wait_ready("web").await?;
    daemon.wait_resyncs("service", 2).await?;
    let names = scrape(sandbox, "ccm-hcloud", &daemon).await;
    daemon.terminate().await?;
    names
}

async fn of_openstack(sandbox: &Sandbox) -> Result<Vec<String>> {
    let (world, _cloud) = openstack::World::simulated(sandbox).await?;
    world.tap.inject("GET", "/listeners", openstack::Fault::Gateway(503), 1);
    let (daemon, _) = world.serve().await?;
    let names = scrape(sandbox, "ccm-openstack", &daemon).await;
    daemon.terminate().await?;
    names
}

async fn of_openstack_services(sandbox: &Sandbox) -> Result<Vec<String>> {
    let (tenant, _cloud) = openstack::Tenant::simulated(sandbox, "amphora").await?;
    let daemon = tenant.daemon().account(&tenant.cluster.account("openstack/rbac.yaml").await?).start()?;
    tenant.cluster.add_service(service("web")).await?;
    tenant.served("web").await?;
    let names = scrape(sandbox, "ccm-openstack", &daemon).await;
    daemon.terminate().await?;
    names
}

async fn of_servicelb(sandbox: &Sandbox) -> Result<Vec<String>> {
    let world = servicelb::World::without_pods(sandbox).await?;
    world.cluster.add_service(service("web")).await?;
    scrape(sandbox, "ccm-servicelb", &world.settled(&[]).await?).await
}

async fn of_microshift(sandbox: &Sandbox) -> Result<Vec<String>> {
    let world = microshift::World::new(sandbox).await?;
    let absent = format!("--ovn-nb=unix:{}", sandbox.dir().join("absent.sock").display());
    let daemon = world.start(&["--mode=replace", &absent])?;
    world.cluster.add_service(service("web").ports([8080])).await?;
    world.cluster.wait_not_ready("web", "OvnUnconfirmed").await?;
    scrape(sandbox, "ccm-microshift", &daemon).await
}

async fn alerts_and_dashboard_name_only_what_is_served(sandbox: Sandbox) -> Result<()> {
    let promtool = sandbox.launch_installed("promtool")?;
    let mut known = BTreeSet::from(NOT_OURS.map(String::from));
    known.extend(of_hcloud(&sandbox).await?);
    known.extend(of_openstack(&sandbox).await?);
    known.extend(of_openstack_services(&sandbox).await?);
    known.extend(of_servicelb(&sandbox).await?);
    known.extend(of_microshift(&sandbox).await?);

    for file in ["alerts.yaml", "dashboard.json"] {
        let content: Value = serde_yaml::from_str(&read(&format!("deploy/chart/files/{file}"))?)?;
        let named: BTreeSet<_> = expressions(&content).into_iter().flat_map(names).collect();
        assert!(named.contains("ccm_service_ready") && named.contains("reason"), "{file}: {named:?}");
        assert_eq!(&named - &known, BTreeSet::new(), "{file} names what no daemon serves");

        let as_rule = |query: &str| json!({"record": "query", "expr": query.replace("$__rate_interval", "5m").replace("$__range", "1h")});
        let rules: Vec<_> = expressions(&content).into_iter().map(as_rule).collect();
        let rules =
            sandbox.write("rules.json", json!({"groups": [{"name": file, "rules": rules}]}).to_string())?;
        promtool.run(&["check", "rules", "--lint=none", &rules.to_string_lossy()]).await?.with_code(0)?;
    }
    Ok(())
}

async fn a_node_is_shown_for_as_long_as_it_is_uninitialized(sandbox: Sandbox) -> Result<()> {
    const GAUGE: &str = "ccm_node_uninitialized";
    let world = hcloud::World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cluster.add_node(node("late").uninitialized()).await?;
    let daemon = world.ccm().env("HCLOUD_SERVER_CACHE_MAX_AGE", "1s").start()?;
    world.cluster.add_node(node("stranger").uninitialized()).await?;
    daemon.wait_metric(GAUGE, &[], Some(2.0)).await?;

    world.add_server("late");
    world.cluster.wait_initialized("late").await?;
    daemon.wait_metric(GAUGE, &[("node", "late")], None).await?;
    daemon.wait_metric(GAUGE, &[("node", "stranger")], Some(1.0)).await?;
    world.cluster.delete_node("stranger").await?;
    daemon.wait_metric(GAUGE, &[], None).await
}

async fn a_credential_that_is_refused_at_rest_is_counted(sandbox: Sandbox) -> Result<()> {
    let world = hcloud::World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.cluster.add_service(hcloud::located_service("web", &[])).await?;
    world.cluster.wait_ready("web").await?;
    // Prometheus sees no increase in a series that begins at 1.
    assert_eq!(daemon.metrics().await?.get("ccm_failures_total", &REFUSED), Some(0.0));

    world.cloud.revoke(world.cloud.token());
    daemon.wait_increase("ccm_failures_total", &REFUSED, 2).await
}

/// What a pool may be, and whether that is down.
const HEALTH: [(&str, f64); 4] = [("ERROR", 1.0), ("DEGRADED", 0.0), ("ERROR", 1.0), ("ONLINE", 0.0)];

async fn a_services_port_is_down_only_while_all_its_members_fail(sandbox: Sandbox) -> Result<()> {
    const GAUGE: &str = "ccm_openstack_port_down";
    let (tenant, cloud) = openstack::Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = tenant.daemon().start()?;
    tenant.cluster.add_service(service("web").ports([8080])).await?;
    tenant.served("web").await?;
    for (status, down) in HEALTH {
        cloud.set_health(status);
        daemon.wait_metric(GAUGE, &[("service", "web"), ("port", "8080")], Some(down)).await?;
    }
    tenant.delete("web").await?;
    daemon.wait_metric(GAUGE, &[], None).await
}

async fn a_node_load_balancers_port_is_down_only_while_all_its_members_fail(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = openstack::World::simulated(&sandbox).await?;
    let (daemon, _) = world.serve().await?;
    for (status, down) in HEALTH {
        cloud.set_health(status);
        daemon.wait_metric("ccm_node_load_balancer_port_down", &[("port", "6443")], Some(down)).await?;
    }
    Ok(())
}
