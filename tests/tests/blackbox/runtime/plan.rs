//! The `plan` command.

use anyhow::Result;
use ccm_tests::harness::{Account, Exit, Launch, Sandbox, Suite, node, rules_of};
use ccm_tests::hcloud::{Fault, Pattern, World, annotation, located_service};
use ccm_tests::suite;
use serde::Deserialize;

use super::{assert_mentions, assert_no_cloud_write, balancer, idle, serve, set_ports, world};

pub(super) fn suite() -> Suite {
    suite![
        exits_2_before_a_run_and_0_after_it,
        marks_what_interrupts_traffic_or_changes_an_address,
        exits_1_on_any_error,
        names_every_missing_right,
    ]
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    changes: Vec<Change>,
    warnings: Vec<Notice>,
    errors: Vec<Notice>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    controller: String,
    object: String,
    step: String,
    effect: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Notice {
    object: String,
    reason: String,
    message: String,
}

impl Plan {
    fn changes_of(&self, object: &str) -> Vec<&Change> {
        self.changes.iter().filter(|change| change.object.ends_with(object)).collect()
    }
}

/// Runs `plan` under an identity of its own, and sees that no run writes anything.
struct Planner<'a> {
    world: &'a World,
    account: Account,
    launch: Launch,
}

impl<'a> Planner<'a> {
    async fn new(world: &'a World) -> Result<Self> {
        Ok(Self::with(world, world.cluster.account("hcloud/rbac.yaml").await?))
    }

    fn with(world: &'a World, account: Account) -> Self {
        Self { world, launch: world.ccm_with_defaults().account(&account), account }
    }

    async fn run(&self, flags: &[&str], code: i32) -> Result<Exit> {
        self.world.cloud.forget_requests();
        let exit = self.launch.run(&[&["plan"], flags].concat()).await?.with_code(code)?;
        assert_no_cloud_write(self.world);
        let writes: Vec<_> = self.account.requests()?.into_iter().filter(|it| it.is_write()).collect();
        assert!(writes.is_empty(), "{writes:#?}");
        Ok(exit)
    }

    async fn json(&self, flags: &[&str], code: i32) -> Result<Plan> {
        Ok(serde_json::from_str(&self.run(&[&["--output", "json"], flags].concat(), code).await?.stdout)?)
    }
}

async fn exits_2_before_a_run_and_0_after_it(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let (cluster, planner) = (&world.cluster, Planner::new(&world).await?);
    planner.run(&[], 0).await?;

    world.add_server("new");
    cluster.add_node(node("new").uninitialized()).await?;
    cluster.add_node(node("gone").provider_id("hcloud://1").ready(false)).await?;
    cluster.add_node(node("edge").provider_id("k3s://edge")).await?;
    for name in ["shop/web", "shop/api"] {
        cluster.add_service(located_service(name, &[])).await?;
    }

    let plan = planner.json(&[], 2).await?;
    let text = planner.run(&[], 2).await?.stdout;
    for (object, controller) in
        [("shop/web", "service"), ("new", "cloud-node"), ("gone", "cloud-node-lifecycle")]
    {
        let changes = plan.changes_of(object);
        assert!(!changes.is_empty(), "nothing is planned for {object}: {plan:#?}");
        for change in changes {
            assert_eq!(change.controller, controller);
            assert_mentions(&text, &[&change.object, &change.step]);
        }
    }
    let foreign = plan.warnings.iter().filter(|it| it.object.ends_with("edge"));
    assert_eq!(foreign.map(|it| it.reason.as_str()).collect::<Vec<_>>(), ["UnknownProviderIDPrefix"]);

    let one = planner.json(&["--service", "shop/web"], 2).await?;
    assert_eq!(one.changes_of("shop/web").len(), one.changes.len(), "{one:#?}");

    let daemon = world.ccm().arg("--leader-elect").start()?;
    cluster.wait_initialized("new").await?;
    cluster.wait_node_gone("gone").await?;
    tokio::try_join!(cluster.wait_ready("shop/web"), cluster.wait_ready("shop/api"))?;
    idle(&daemon).await?;
    let settled = planner.json(&[], 0).await?;
    assert!(settled.changes.is_empty() && settled.errors.is_empty(), "{settled:#?}");
    Ok(())
}

async fn marks_what_interrupts_traffic_or_changes_an_address(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().start()?;
    for name in ["grown", "moved", "deleted"] {
        serve(&world, name).await?;
    }
    let lost = balancer(&world, &serve(&world, "lost").await?)?.id;
    daemon.terminate().await?;

    set_ports(&world, "grown", &[80, 443]).await?;
    set_ports(&world, "moved", &[8080]).await?;
    world.cluster.delete_service("deleted").await?;
    world.cloud.edit(|project| project.load_balancers.remove(&lost));

    let plan = Planner::new(&world).await?.json(&[], 2).await?;
    let effects = |name| plan.changes_of(name).iter().map(|it| it.effect.as_str()).collect::<Vec<_>>();
    // The label that lists our ports, and the listener.
    assert_eq!(effects("grown"), ["change", "change"], "{plan:#?}");
    assert!(effects("moved").contains(&"interrupts-traffic"), "{plan:#?}");
    assert!(effects("lost").contains(&"changes-address"), "{plan:#?}");
    assert!(effects("deleted").iter().any(|effect| *effect != "change"), "{plan:#?}");
    Ok(())
}

async fn exits_1_on_any_error(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let planner = Planner::new(&world).await?;
    world.cluster.add_service(located_service("good", &[])).await?;
    world.cluster.add_service(located_service("bad", &[("protocol", "gopher")])).await?;

    let plan = planner.json(&[], 1).await?;
    assert_ne!(plan.changes_of("default/good").len(), 0, "other Services are still planned");
    let [error] = &plan.errors[..] else { panic!("not one error: {plan:#?}") };
    assert!(error.object.ends_with("default/bad") && error.reason == "InvalidAnnotation", "{error:?}");
    assert_mentions(&error.message, &[&annotation("protocol"), "gopher"]);
    planner.run(&["--service=default/good"], 2).await?;

    for (flag, named) in [
        ("--service=default/nowhere", "nowhere"),
        ("--output=xml", "xml"),
        ("--no-such-flag", "--no-such-flag"),
    ] {
        assert_mentions(&planner.run(&[flag], 1).await?.output(), &[named]);
    }

    let outage = world.cloud.inject(Pattern::get("/load_balancers"), Fault::Error(503, "unavailable"));
    assert_mentions(&planner.run(&["--service=default/good"], 1).await?.output(), &["unavailable"]);
    outage.clear();
    world.cloud.revoke(world.cloud.token());
    assert_mentions(&planner.run(&["--service=default/good"], 1).await?.output(), &["HCLOUD_TOKEN"]);
    Ok(())
}

async fn names_every_missing_right(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    for taken in [&["services/status", "leases"][..], &["nodes"]] {
        let mut rules = rules_of("hcloud/rbac.yaml")?;
        rules.retain(|rule| !rule.resources.iter().flatten().any(|it| taken.contains(&it.as_str())));
        taken.iter().for_each(|resource| world.cluster.expect_forbidden(resource));
        let planner = Planner::with(&world, world.cluster.account_with(rules).await?);
        let output = planner.run(&[], 1).await?.output();
        assert_mentions(&output, taken);
        assert!(!output.contains("events"), "it names a right that is there:\n{output}");
    }
    Ok(())
}
