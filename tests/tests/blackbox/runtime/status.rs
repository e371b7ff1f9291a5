//! `status` in each daemon, and how it and `plan` find their cluster.
//!
//! `UPDATE_GOLDEN=1` rewrites the files in `tests/golden`.

use std::fs;

use anyhow::{Context, Result};
use ccm_tests::forward::Failure;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service, workspace};
use ccm_tests::hcloud::{Fault, Pattern, located_service};
use ccm_tests::openstack::{Tenant, text};
use ccm_tests::{microshift, servicelb, suite};
use serde_json::{Value, json};

use super::{assert_mentions, assert_no_cloud_write, serve, world};

pub(super) fn suite() -> Suite {
    suite![
        of_hcloud,
        of_openstack,
        of_servicelb,
        of_microshift,
        it_costs_list_pages_and_says_when_no_daemon_is_at_work,
        by_hand_it_and_plan_read_what_kubectl_would_and_the_daemon_does_not,
        help_lists_the_variables_and_survives_a_closed_pipe,
    ]
}

/// Each of the `random` texts is replaced by as many `x`, so that the columns stay.
fn assert_golden(name: &str, output: &str, random: &[&str]) -> Result<()> {
    let output = random.iter().fold(output.to_owned(), |text, it| text.replace(it, &"x".repeat(it.len())));
    let path = workspace().join("tests/golden").join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, &output)?;
    }
    assert!(output == fs::read_to_string(path)?, "{name} would be:\n{output}");
    Ok(())
}

async fn of_hcloud(sandbox: Sandbox) -> Result<()> {
    let world = ccm_tests::hcloud::World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let servers = [world.add_worker("worker-1").await?, world.add_worker("worker-2").await?];
    let launch = world.ccm().arg("--cluster-id=production");
    let daemon = launch.start()?;
    let named = |service: &str, name, more: &[_]| {
        located_service(service, &[&[("name", name), ("type", "lb11")], more].concat())
    };
    for fixture in [
        named("shop/web", "ingress", &[("type", "lb21")]).ports([80, 443]),
        named("db", "db", &[]).ports([5432]).port("UDP", 53),
        named("missed", "missed", &[]),
        named("old", "old", &[("delete-protection", "true"), ("location", "ash")]),
    ] {
        let added = cluster.add_service(fixture).await?.metadata;
        cluster.wait_ready(&[added.namespace, added.name].map(Option::unwrap_or_default).join("/")).await?;
    }
    cluster.delete_service("old").await?;
    cluster.wait_service_gone("old").await?;
    cluster.add_service(named("typo", "typo", &[("protocol", "gopher")])).await?;
    cluster.wait_not_ready("typo", "InvalidAnnotation").await?;
    daemon.terminate().await?;
    cluster.patch_service("missed", json!({"metadata": {"finalizers": null}})).await?;
    cluster.delete_service("missed").await?;

    let port = async |name, port| cluster.service(name).await?.node_port(port).context("no node port");
    let (db, web) = (port("db", 5432).await?, port("shop/web", 443).await?);
    world.cloud.edit(|project| {
        let failures = [(0, db, Failure::Refused), (1, db, Failure::Refused), (1, web, Failure::TimedOut)];
        let at = |(server, port, how): (usize, _, _)| {
            Some(((project.servers[&servers[server]].ipv4?, port).into(), how))
        };
        project.failed_checks = failures.into_iter().filter_map(at).collect();
        project
            .load_balancers
            .values_mut()
            .filter(|it| it.name == "missed")
            .for_each(|it| it.name += "\u{1b}[2J\n");
    });
    world.cloud.forget_requests();
    assert_golden("status-hcloud.txt", &launch.run(&["status"]).await?.with_code(2)?.stdout, &[])?;
    assert_golden(
        "status-hcloud.json",
        &launch.run(&["status", "-o", "json"]).await?.with_code(2)?.stdout,
        &[],
    )?;
    let one = launch.run(&["status", "--service", "shop/web"]).await?.with_code(0)?;
    assert_golden("status-hcloud-service.txt", &one.stdout, &[])?;
    assert_mentions(
        &launch.run(&["status", "--service=shop/none"]).await?.with_code(1)?.stderr,
        &["does not exist"],
    );
    assert_no_cloud_write(&world);
    Ok(())
}

async fn of_openstack(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| knobs.page_size = 1000);
    let launch = it.daemon().args(["--cluster-name=shop", "--cluster-id=production"]);
    let (daemon, mut random) = (launch.start()?, Vec::new());
    let with = |name, annotation| {
        service(name).annotation(&format!("loadbalancer.openstack.org/{annotation}"), "true")
    };
    let monitored = |name| with(name, "enable-health-monitor");
    for (name, fixture) in [
        ("web", monitored("web").ports([80, 443])),
        ("api", monitored("api")),
        ("dns", service("dns").ports([]).port("UDP", 53)),
        ("old", with("old", "keep-floatingip")),
    ] {
        it.cluster.add_service(fixture).await?;
        let (_, balancer) = it.served(name).await?;
        random.extend([&balancer.root["id"], &balancer.floating_ip["id"]].map(|id| text(id).to_owned()));
    }
    it.delete("old").await?;
    daemon.terminate().await?;
    let random: Vec<_> = random.iter().map(String::as_str).collect();

    cloud.report_checks(&Default::default());
    it.tap.forget();
    launch.run(&["status"]).await?.with_code(0)?;
    let reads: Vec<_> = it.tap.requests().into_iter().filter(|it| it.starts_with("GET")).collect();
    assert_eq!(reads.len(), 5, "load balancers, listeners, pools, monitors and floating IPs: {reads:#?}");

    let port = it.cluster.service("web").await?.node_port(443).context("no node port")?;
    cloud.report_checks(&[(([10, 0, 0, 12], port).into(), Failure::TimedOut)].into());
    for node in ["node-1", "node-2"] {
        cloud.edit(
            "ports",
            "id",
            text(&it.port_of(node).await?["id"]),
            json!({"port_security_enabled": false}),
        );
    }
    assert_golden("status-openstack.txt", &launch.run(&["status"]).await?.with_code(0)?.stdout, &random)?;
    let one = launch.run(&["status", "--service=default/api"]).await?.with_code(0)?;
    assert_golden("status-openstack-service.txt", &one.stdout, &random)?;
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}

async fn of_servicelb(sandbox: Sandbox) -> Result<()> {
    let world = servicelb::World::new(&sandbox, 3).await?;
    let (cluster, mut random) = (&world.cluster, Vec::new());
    world.ccm().start()?;
    let local = service("game")
        .ports([])
        .port("UDP", 7777)
        .spec(|it| it.external_traffic_policy = Some("Local".into()));
    for fixture in [service("web"), local, service("empty").ports([81])] {
        random.push(cluster.add_service(fixture).await?.metadata.uid.unwrap_or_default()[..8].to_owned());
    }
    for name in ["web", "game"] {
        cluster.set_endpoints(name, json!([{"nodeName": "node-2"}])).await?;
    }
    world.wait_running(9).await?;
    for name in ["web", "empty"] {
        world.wait_addresses(name, &["10.0.0.1", "10.0.0.2", "10.0.0.3"]).await?;
    }
    world.wait_addresses("game", &["10.0.0.2"]).await?;
    let random: Vec<_> = random.iter().map(String::as_str).collect();
    assert_golden("status-servicelb.txt", &world.ccm().run(&["status"]).await?.with_code(2)?.stdout, &random)
}

async fn of_microshift(sandbox: Sandbox) -> Result<()> {
    let world = microshift::World::new(&sandbox).await?;
    let daemon = world.replace()?;
    world.serve(service("web").ports([8080]), &[microshift::NODE_IP]).await?;
    world.cluster.wait_health("web", "Unknown NotChecked", &[]).await?;
    world.cluster.add_service(service("blog").ports([8080])).await?;
    world.cluster.wait_not_ready("blog", "PortConflict").await?;
    daemon.terminate().await?;
    assert_golden(
        "status-microshift.txt",
        &world.run(&["status", "--mode=replace"]).await?.with_code(2)?.stdout,
        &[],
    )
}

async fn it_costs_list_pages_and_says_when_no_daemon_is_at_work(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let launch = world.ccm().args(["--leader-elect=true", "--resync-period=1h"]);
    let daemon = launch.start()?;
    futures::future::try_join_all((0..60).map(async |number| serve(&world, &format!("web-{number}")).await))
        .await?;
    let report: Value =
        serde_json::from_str(&launch.run(&["status", "--output=json"]).await?.with_code(0)?.stdout)?;
    assert_eq!(report["monthly_price"], json!({"net": 375.0, "currency": "EUR"}));
    daemon.terminate().await?;

    world.cloud.forget_requests();
    let before = world.account.writes()?.len();
    assert_mentions(&launch.run(&["status"]).await?.with_code(2)?.stdout, &["no daemon holds the Lease"]);
    let reads = ["locations", "floating_ips", "load_balancers", "load_balancers", "pricing", "certificates"]
        .map(|it| format!("GET {it}"));
    assert_eq!(world.cloud.requests().operations(), reads);
    assert_eq!(world.account.writes()?.len(), before);

    let second_page = Pattern::list("/load_balancers").and(|it| it.parameter("page") == Some("2"));
    world.cloud.inject(second_page, Fault::Error(403, "forbidden"));
    assert_eq!(launch.run(&["status"]).await?.with_code(1)?.stdout, "", "half a list is not shown");
    Ok(())
}

async fn by_hand_it_and_plan_read_what_kubectl_would_and_the_daemon_does_not(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let launch =
        (sandbox.launch("ccm-hcloud")?.env("HCLOUD_TOKEN", world.cloud.token()).arg("--leader-elect=false"))
            .env("HCLOUD_ENDPOINT", world.cloud.endpoint())
            .env("ROBOT_ENDPOINT", world.cloud.robot_endpoint())
            .env("HCLOUD_METADATA_ENDPOINT", world.cloud.metadata_endpoint());
    let mut config: Value = serde_yaml::from_str(&fs::read_to_string(world.account.kubeconfig())?)?;
    let server = text(&config["clusters"][0]["cluster"]["server"]).trim_start_matches("https://").to_owned();
    fs::create_dir(sandbox.dir().join(".kube"))?;
    sandbox.write(".kube/config", config.to_string())?;
    let context = config["current-context"].take();
    let first = sandbox.write("first", json!({"current-context": context}).to_string())?;
    let rest = sandbox.write("rest", config.to_string())?;

    let at_home = launch.clone().env("HOME", sandbox.dir().to_string_lossy());
    let listed = launch.clone().env("KUBECONFIG", format!("{}:/missing:{}", first.display(), rest.display()));
    let chosen =
        launch.clone().env("KUBECONFIG", rest.to_string_lossy()).arg(format!("--context={}", text(&context)));
    for command in ["status", "plan"] {
        for (launch, file) in [(&at_home, ".kube/config"), (&listed, "rest"), (&chosen, "rest")] {
            assert_mentions(&launch.run(&[command]).await?.with_code(0)?.stderr, &[&server, file]);
        }
        let missing = at_home.clone().env("KUBECONFIG", "/missing").run(&[command]).await?;
        assert_mentions(&missing.with_code(1)?.stderr, &["KUBECONFIG", "no such file"]);
    }
    for command in [&[][..], &["uninstall"]] {
        let both = listed.clone().env("HOME", sandbox.dir().to_string_lossy());
        assert_mentions(&both.run(command).await?.with_code(1)?.stderr, &["pass --kubeconfig"]);
    }
    Ok(())
}

async fn help_lists_the_variables_and_survives_a_closed_pipe(sandbox: Sandbox) -> Result<()> {
    for (daemon, variable) in [
        ("ccm-hcloud", "HCLOUD_TOKEN_FILE"),
        ("ccm-openstack", "OS_CLOUD"),
        ("ccm-servicelb", "KUBECONFIG"),
        ("ccm-microshift", "RUST_LOG"),
    ] {
        let help = sandbox.launch(daemon)?.run(&["--help"]).await?.with_code(0)?.stdout;
        assert!(help.contains(variable) && !help.contains('\u{1b}'), "{help}");
        for command in [&["--help"][..], &["completions", "bash"]] {
            let (reader, writer) = std::io::pipe()?;
            drop(reader);
            let mut program = std::process::Command::new(ccm_tests::harness::programs::built(daemon)?);
            let output = program.env_clear().args(command).stdout(writer).output()?;
            assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{daemon} {command:?}");
        }
    }
    Ok(())
}
