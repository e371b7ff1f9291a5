//! `sweep`, on what two clusters have made in one project.

use anyhow::{Context, Result};
use ccm_tests::harness::{Launch, Sandbox, Suite};
use ccm_tests::hcloud::{Fault, Id, Listener, Pattern, Target, World, located_service};
use ccm_tests::suite;
use serde_json::Value;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        it_clears_a_gone_cluster_and_leaves_all_else,
        it_deletes_nothing_unless_the_cluster_is_known_to_be_gone,
        it_goes_on_where_it_was_cut_off,
    ]
}

/// The command with the token and no way to a cluster.
pub(super) fn sweep(sandbox: &Sandbox, world: &World) -> Result<Launch> {
    Ok((sandbox.launch("ccm-hcloud")?.env("HCLOUD_TOKEN", world.cloud.token()))
        .env("HCLOUD_ENDPOINT", world.cloud.endpoint())
        .env("ROBOT_ENDPOINT", world.cloud.robot_endpoint())
        .env("HCLOUD_METADATA_ENDPOINT", world.cloud.metadata_endpoint()))
}

async fn sweep_old(launch: &Launch, code: i32) -> Result<Value> {
    let exit = launch.run(&["sweep", "--cluster=old", "--yes", "--output=json"]).await?.with_code(code)?;
    Ok(serde_json::from_str(&exit.stdout)?)
}

/// The cluster `old` with the load balancers `web` and `shop`, and a certificate. Returns its servers.
async fn old_cluster(sandbox: &Sandbox) -> Result<(World, Vec<Id>)> {
    let world = World::new(sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.cloud.configure(|settings| settings.issuance_time = settings.action_time);
    let daemon = world.ccm().arg("--cluster-id=old").start()?;
    world.serve(located_service("web", &[("name", "web")])).await?;
    world.serve(with_managed_certificate("shop", "example.com", &[("name", "shop")])).await?;
    daemon.terminate().await?;
    Ok((world, servers))
}

fn delete_servers(world: &World, servers: &[Id]) {
    world.cloud.edit(|project| servers.iter().for_each(|id| project.delete_server(*id)));
}

fn names(world: &World) -> Vec<String> {
    world.cloud.load_balancers().into_iter().map(|it| it.name).collect()
}

async fn it_clears_a_gone_cluster_and_leaves_all_else(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = old_cluster(&sandbox).await?;
    world.cloud.edit(|project| project.add_load_balancer("terraform").id);
    let daemon = world.ccm().arg("--cluster-id=old").start()?;
    world.serve(located_service("adopter", &[("name", "terraform")])).await?;
    world
        .serve(located_service("protected", &[("name", "protected"), ("delete-protection", "true")]))
        .await?;
    let named = [("name", "brief"), ("http-managed-certificate-name", "kept")];
    world.serve(with_managed_certificate("brief", "example.org", &named)).await?;
    world.remove("brief").await?;
    let shared = world.serve(located_service("shared", &[("name", "shared")])).await?.id;
    daemon.terminate().await?;
    world.cloud.edit(|project| project.load_balancer(shared).listeners.insert(22, Listener::tcp(22, 30022)));

    let (other, server) = (sandbox.cluster().await?, world.add_server("other-1"));
    other.add_node(server.node()).await?;
    world.ccm().account(&other.account("hcloud/rbac.yaml").await?).arg("--cluster-id=live").start()?;
    other.add_service(with_managed_certificate("web", "example.net", &[("name", "live")])).await?;
    other.wait_ready("web").await?;
    world.cloud.edit(|project| {
        project.add_hccm_load_balancer("0-1", &[(80, 30080)], &[server.id]).name = "go\u{1b}[2J".into()
    });
    delete_servers(&world, &servers);

    let (launch, before) = (sweep(&sandbox, &world)?, world.cloud.project());
    let listed = launch.run(&["sweep"]).await?.with_code(0)?.stdout;
    assert_mentions(
        &listed,
        &["Cluster old is gone", "Cluster live is not known to be gone", "No mark", r"go\u001b[2J"],
    );
    assert_mentions(&listed, &["AGE", "LIVE TARGETS", "1/1", "default/shop"]);
    let dry = launch.run(&["sweep", "--cluster", "old"]).await?.with_code(0)?.stdout;
    assert_mentions(&dry, &["Add --yes to delete 3 and keep 3"]);
    assert_eq!(world.cloud.project(), before);

    world.cloud.forget_requests();
    let report = sweep_old(&launch, 0).await?;
    assert_eq!((&report["result"], &report["message"]), (&"swept".into(), &"Deleted 3, and kept 3.".into()));
    assert_mentions(
        &report["clusters"].to_string(),
        &["delete protection", "no Service declared: 22", "kept on purpose"],
    );
    let deletions = ["DELETE load_balancers", "DELETE load_balancers", "DELETE certificates"];
    assert_eq!(world.cloud.requests().writes().operations(), deletions);
    assert_eq!(names(&world), ["terraform", "protected", "shared", "live", "go\u{1b}[2J"]);
    let after = world.cloud.project();
    assert!(after.load_balancers.iter().all(|(id, it)| before.load_balancers[id] == *it));
    let domains: Vec<_> = after.certificates.values().map(|it| it.domains[0].as_str()).collect();
    assert_eq!(domains, ["example.org", "example.net"]);
    assert_eq!(sweep_old(&launch, 0).await?["deleted"], Value::Array(Vec::new()));
    Ok(())
}

async fn it_deletes_nothing_unless_the_cluster_is_known_to_be_gone(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = old_cluster(&sandbox).await?;
    let (launch, web) = (sweep(&sandbox, &world)?, world.cloud.load_balancers()[0].id);
    world.cloud.forget_requests();
    let ends = async |launch: &Launch, code, text: &str| {
        assert_mentions(&sweep_old(launch, code).await?["message"].to_string(), &[text]);
        anyhow::Ok(())
    };

    // The last server is off, and the list leaves it out.
    delete_servers(&world, &servers[..1]);
    world.cloud.edit(|project| {
        (project.server(servers[1]).running, _) = (false, project.unlisted.insert(servers[1]))
    });
    ends(&launch, 2, "leads to a server that exists").await?;
    delete_servers(&world, &servers[1..]);

    let robot = Target::Ip("203.0.113.7".parse()?);
    world.cloud.edit(|project| project.load_balancer(web).targets.insert(robot.clone()));
    ends(&launch, 2, "cannot tell whether a dedicated server exists").await?;
    world.cloud.edit(|project| project.load_balancer(web).targets.remove(&robot));

    ends(&launch.clone().env("HCLOUD_TOKEN", "x".repeat(64)), 1, "HCLOUD_TOKEN").await?;
    ends(&launch.clone().without_env("HCLOUD_TOKEN"), 1, "HCLOUD_TOKEN is missing").await?;
    world
        .cloud
        .edit(|project| (0..50).for_each(|number| _ = project.add_load_balancer(&format!("other-{number}"))));
    let second_page = Pattern::list("/load_balancers").and(|it| it.parameter("page") == Some("2"));
    let fault = world.cloud.inject(second_page, Fault::Error(403, "forbidden"));
    ends(&launch, 1, "cannot list the project").await?;
    fault.clear();

    let wrong = launch.run(&["sweep", "--cluster=olf", "--yes"]).await?.with_code(0)?.stdout;
    assert_mentions(&wrong, &["Nothing has the mark olf", "Marks in the project: old"]);
    assert_mentions(
        &launch.run(&["sweep", "--cluster=OLD", "--yes"]).await?.with_code(1)?.stderr,
        &["did you mean old"],
    );
    for flags in [&["sweep", "--yes"][..], &["sweep", "--cluster=", "--yes"]] {
        assert_mentions(&launch.run(flags).await?.with_code(1)?.stderr, &["--cluster"]);
    }
    assert!(world.cloud.requests().writes().is_empty(), "{}", world.cloud.requests().writes());
    Ok(())
}

async fn it_goes_on_where_it_was_cut_off(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = old_cluster(&sandbox).await?;
    delete_servers(&world, &servers);
    let launch = sweep(&sandbox, &world)?;
    let fault = world.cloud.inject(Pattern::operation("DELETE certificates"), Fault::Error(403, "forbidden"));
    let failed = sweep_old(&launch, 1).await?;
    assert_eq!(
        (&failed["result"], failed["deleted"].as_array().context("no list")?.len()),
        (&"failed".into(), 2)
    );
    fault.clear();

    assert_eq!(sweep_old(&launch, 0).await?["deleted"][0]["kind"], "certificate");
    assert!(names(&world).is_empty() && world.cloud.project().certificates.is_empty());
    assert_eq!(sweep_old(&launch, 0).await?["result"], "nothing-found");
    Ok(())
}
