//! Providers that are built on nothing but `ccm-core`'s public interface.

use std::fs;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::suite;

use super::assert_mentions;

pub(super) fn suite() -> Suite {
    suite![
        the_example_provider_lends_each_address_once,
        the_example_provider_fails_closed_on_source_ranges,
        a_panic_in_one_pass_is_reported_on_its_object
    ]
}

async fn the_example_provider_lends_each_address_once(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.cluster().await?;
    let launch = sandbox.launch("address_pool")?.account(&cluster.account("hcloud/rbac.yaml").await?);
    let launch = launch.arg("--pool=192.0.2.0/30").arg(format!("--ledger={}", sandbox.dir().display()));
    for name in ["one", "two"] {
        cluster.add_service(service(name)).await?;
    }
    assert_mentions(&launch.run(&["plan"]).await?.with_code(2)?.stdout, &["default/one", "lend 192.0.2.1"]);
    assert_eq!(fs::read_dir(sandbox.dir())?.count(), 0);

    let daemon = launch.start()?;
    let (one, two) = tokio::try_join!(cluster.wait_ready("one"), cluster.wait_ready("two"))?;
    let mut lent = [one.ingress(), two.ingress()].concat();
    lent.sort_unstable();
    assert_eq!(lent, ["192.0.2.1", "192.0.2.2"]);

    cluster.delete_service("one").await?;
    cluster.wait_service_gone("one").await?;
    cluster.add_service(service("three")).await?;
    assert_eq!(cluster.wait_ready("three").await?.ingress(), one.ingress());
    cluster.add_service(service("four")).await?;
    cluster.wait_not_ready("four", "PoolExhausted").await?;
    daemon.terminate().await?.with_code(0)?;
    Ok(())
}

async fn the_example_provider_fails_closed_on_source_ranges(sandbox: Sandbox) -> Result<()> {
    const WAIVER: &str = "ccm.internal/ignore-source-ranges";
    let cluster = sandbox.cluster().await?;
    let launch = sandbox.launch("address_pool")?.account(&cluster.account("hcloud/rbac.yaml").await?);
    launch.arg(format!("--ledger={}", sandbox.dir().display())).start()?;
    for (name, range) in [("office", "198.51.100.0/24"), ("doomed", "198.51.100.0/24"), ("open", "0.0.0.0/0")]
    {
        let ranges = Some(vec![range.to_owned()]);
        cluster.add_service(service(name).spec(|spec| spec.load_balancer_source_ranges = ranges)).await?;
    }
    cluster.wait_ready("open").await?;
    for name in ["office", "doomed"] {
        assert_mentions(
            &cluster.wait_not_ready(name, "SourceRangesIgnored").await?.message,
            &["not exposed", WAIVER],
        );
    }
    assert_eq!(
        (cluster.service("office").await?.ingress().len(), fs::read_dir(sandbox.dir())?.count()),
        (0, 1)
    );
    cluster.delete_service("doomed").await?;
    cluster.wait_service_gone("doomed").await?;

    cluster.annotate_service("office", WAIVER, Some("true")).await?;
    let served = cluster.wait_ready("office").await?;
    cluster.annotate_service("office", WAIVER, None).await?;
    assert_mentions(
        &cluster.wait_not_ready("office", "SourceRangesIgnored").await?.message,
        &["goes on serving"],
    );
    assert_eq!(cluster.service("office").await?.ingress(), served.ingress());
    Ok(())
}

async fn a_panic_in_one_pass_is_reported_on_its_object(sandbox: Sandbox) -> Result<()> {
    let cluster = sandbox.cluster().await?;
    let launch = sandbox.launch("fragile")?.account(&cluster.account("hcloud/rbac.yaml").await?);
    let daemon = launch.clone().arg("--logging-format=json").start()?;

    for phase in ["parse", "observe", "plan", "apply"] {
        let panic = format!("a bug in {phase}");
        cluster.add_service(service(phase).annotation("panic-in", phase)).await?;
        assert_mentions(&cluster.wait_not_ready(phase, "InternalError").await?.message, &[&panic]);
        let warning = cluster.wait_service_event(phase, "SyncLoadBalancerFailed").await?;
        assert_mentions(&warning.message.unwrap_or_default(), &[&panic]);
    }
    assert_mentions(&launch.run(&["plan"]).await?.with_code(1)?.stdout, &["default/plan", "a bug in plan"]);

    cluster.add_service(service("sound")).await?;
    assert_eq!(cluster.wait_ready("sound").await?.ingress(), ["lb.example.com"]);
    cluster.annotate_service("apply", "panic-in", None).await?;
    cluster.wait_ready("apply").await?;
    cluster.delete_service("parse").await?;
    cluster.wait_service_gone("parse").await?;

    let log = daemon.terminate().await?.with_code(0)?.output();
    assert!(log.lines().all(|line| line.starts_with('{')), "a panic breaks the JSON log:\n{log}");
    Ok(())
}
