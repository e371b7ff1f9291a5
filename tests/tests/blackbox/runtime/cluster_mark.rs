//! Where the cluster mark comes from, and what becomes of a daemon when Service `default/kubernetes` is deleted.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{World, uid};
use ccm_tests::suite;

use super::{assert_mentions, balancer, idle, serve, wait_targets, world};

const MARK: &str = "ccm.internal/cluster";

pub(super) fn suite() -> Suite {
    suite![the_daemon_carries_on_when_the_kubernetes_service_is_made_again, the_flag_sets_the_mark]
}

async fn the_daemon_carries_on_when_the_kubernetes_service_is_made_again(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    world.add_workers(2).await?;
    let daemon = world.ccm().start()?;
    let web = serve(&world, "web").await?;
    idle(&daemon).await?;

    let successor = world.cluster.recreate_kubernetes_service().await?;
    world.add_worker("late").await?;
    wait_targets(&world, &web, 3).await?;
    assert_eq!(balancer(&world, &serve(&world, "next").await?)?.labels[MARK], uid(&successor));
    daemon.terminate().await?.with_code(0).map(drop)
}

async fn the_flag_sets_the_mark(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let refusal = world.ccm().arg("--cluster-id=prod eu").run(&["plan"]).await?.with_code(1)?;
    assert_mentions(&refusal.output(), &["--cluster-id", "prod eu"]);

    world.ccm().arg("--cluster-id=prod-eu").start()?;
    assert_eq!(balancer(&world, &serve(&world, "web").await?)?.labels[MARK], "prod-eu");
    Ok(())
}
