//! A dedicated server whose name in Robot is not its Node's.

use anyhow::Result;
use ccm_tests::harness::{NodeFacts, Sandbox, Suite, node};
use ccm_tests::hcloud::{World, with_robot};
use ccm_tests::suite;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![only_a_name_that_once_matched_can_have_changed]
}

async fn only_a_name_that_once_matched_can_have_changed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let launch = with_robot(world.ccm());
    let daemon = launch.start()?;
    let mut numbers = Vec::new();
    for (name, in_robot) in [("worker", "rack-7"), ("unnamed", ""), ("recycled", "recycled")] {
        let number = world.add_robot_server(in_robot).number;
        let registered = node(name).provider_id(format!("hrobot://{number}")).address("Hostname", name);
        cluster.add_node(registered.uninitialized().ready(false)).await?;
        assert_eq!(cluster.wait_initialized(name).await?.addresses()[0], ("Hostname", name));
        numbers.push(number);
    }
    check_nodes_again(&daemon, 6).await?;
    daemon.terminate().await?;

    world.cloud.robot(|robot| {
        robot.server(numbers[0]).name = "rack-8".into();
        robot.server(numbers[2]).name = "in-another-cluster".into();
    });
    let daemon = launch.env("ROBOT_CACHE_TIMEOUT", "1s").start()?;
    cluster.wait_node_gone("recycled").await?;
    check_nodes_again(&daemon, 6).await?;
    cluster.node("worker").await?;

    world.cloud.robot(|robot| robot.servers.remove(&numbers[0]));
    cluster.wait_node_gone("worker").await?;
    cluster.node("unnamed").await.map(drop)
}
