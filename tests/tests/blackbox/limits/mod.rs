//! Files, replies and annotations beyond their limits end in a refusal that says so.

mod impostor;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Exit, Sandbox, Suite, service};
use ccm_tests::{hcloud, openstack, servicelb, suite};
use futures::future::try_join_all;

use impostor::{Impostor, Trick};

const TOO_LARGE: &str = "the reply is larger than 32 MiB";

pub(crate) fn suite() -> Suite {
    suite![
        an_oversized_file_stops_the_start_of_each_daemon,
        a_file_that_outgrows_the_limit_leaves_the_old_one_in_force,
        hetzners_replies_and_pages_are_bounded_and_lead_nowhere_else,
        openstacks_replies_and_pages_are_bounded_and_lead_nowhere_else,
        robot_and_the_metadata_service_cannot_flood,
        yaml_bombs_in_an_annotation_hold_up_no_other_service,
    ]
}

fn refused(exit: Exit, words: &str) -> Result<()> {
    let output = exit.with_code(1)?.output();
    ensure!(output.contains(words), "it does not say {words:?}:\n{output}");
    Ok(())
}

async fn an_oversized_file_stops_the_start_of_each_daemon(sandbox: Sandbox) -> Result<()> {
    let file = sandbox.write("huge", vec![b'#'; (4 << 20) + 1])?.display().to_string();
    let (hetzner, k3s) = (hcloud::World::new(&sandbox).await?, sandbox.launch("ccm-servicelb")?);
    let launches = [
        hetzner.ccm().without_env("HCLOUD_TOKEN").env("HCLOUD_TOKEN_FILE", &file),
        k3s.arg(format!("--cloud-config={file}")),
        sandbox.launch("ccm-openstack")?.arg(format!("--cloud-config={file}")),
        sandbox.launch("ccm-microshift")?.arg(format!("--config={file}")),
    ];
    for launch in launches {
        refused(launch.account(&hetzner.account).run(&["plan"]).await?, "huge: it is larger than 4 MiB")?;
    }
    Ok(())
}

async fn a_file_that_outgrows_the_limit_leaves_the_old_one_in_force(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = openstack::World::simulated(&sandbox).await?;
    let (daemon, _) = world.serve().await?;
    world.configure(&format!("api-ports = 9345\n;{}", "-".repeat(4 << 20)))?;
    daemon.wait_log("it is larger than 4 MiB").await?;
    world.cluster.add_node(openstack::master("master-2", 12)).await?;
    world.wait_members(&[11, 12], &[11, 12]).await.map(drop)
}

async fn hetzners_replies_and_pages_are_bounded_and_lead_nowhere_else(sandbox: Sandbox) -> Result<()> {
    let world = hcloud::World::new(&sandbox).await?;
    let cases = [
        (Trick::Flood, TOO_LARGE),
        (Trick::Drip, "timed out"),
        (Trick::Redirect, "307 Temporary Redirect"),
        (Trick::LoopingPages, "the pages of /locations loop"),
        (Trick::EndlessPages, "the pages of /locations are more than 1000"),
    ];
    let play = async |(trick, words)| {
        let impostor = Impostor::start(&world.cloud.endpoint(), "/locations", trick).await?;
        let ccm = world.ccm().env("HCLOUD_ENDPOINT", impostor.instead(&world.cloud.endpoint()));
        let verdict = refused(ccm.run(&["plan"]).await?, words).and_then(|()| impostor.led_nobody_astray());
        verdict.with_context(|| format!("{trick:?}"))
    };
    try_join_all(cases.map(play)).await.map(drop)
}

async fn openstacks_replies_and_pages_are_bounded_and_lead_nowhere_else(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = openstack::World::simulated(&sandbox).await?;
    world.serve().await?.0.terminate().await?;
    let cases = [
        (Trick::Flood, TOO_LARGE),
        (Trick::Drip, "timed out"),
        (Trick::Redirect, "307 Temporary Redirect"),
        (Trick::LoopingPages, "its next page does not advance"),
        (Trick::EndlessPages, "more than 1000 pages"),
    ];
    for (trick, words) in cases {
        let impostor = Impostor::start(&world.tap.auth_url(), "/loadbalancers", trick).await?;
        let (url, timeout) =
            (impostor.instead(&world.tap.auth_url()), if trick == Trick::Drip { 5 } else { 60 });
        world.configure(&format!("[Global]\nauth-url = {url}\n[Metadata]\nrequest-timeout = {timeout}s"))?;
        let verdict =
            refused(world.ccm().run(&["plan"]).await?, words).and_then(|()| impostor.led_nobody_astray());
        verdict.with_context(|| format!("{trick:?}"))?;
    }
    Ok(())
}

async fn robot_and_the_metadata_service_cannot_flood(sandbox: Sandbox) -> Result<()> {
    let world = hcloud::World::new(&sandbox).await?;
    world.cluster.add_node(world.add_robot_server("metal").node().ready(false)).await?;
    for (trick, words) in [(Trick::Flood, TOO_LARGE), (Trick::Redirect, "307 Temporary Redirect")] {
        let impostor = Impostor::start(&world.cloud.endpoint(), "/server", trick).await?;
        let ccm = hcloud::with_robot(world.ccm())
            .env("ROBOT_ENDPOINT", impostor.instead(&world.cloud.robot_endpoint()));
        refused(ccm.run(&["plan"]).await?, words)?;
        impostor.led_nobody_astray()?;
    }
    let impostor = Impostor::start(&world.cloud.endpoint(), "/private-networks", Trick::Flood).await?;
    let metadata = impostor.instead(&world.cloud.metadata_endpoint());
    refused(
        world.ccm_with_network().env("HCLOUD_METADATA_ENDPOINT", metadata).start()?.exit().await?,
        TOO_LARGE,
    )
}

async fn yaml_bombs_in_an_annotation_hold_up_no_other_service(sandbox: Sandbox) -> Result<()> {
    let world = servicelb::World::without_pods(&sandbox).await?;
    let bombs = [
        ("large", "[".repeat(200_000), "larger than 32 KiB"),
        ("nested", "[".repeat(30_000), "more than 256 opening brackets"),
        (
            "aliased",
            format!("[&a {{key: {}}}{}]", "k".repeat(15_000), ",*a".repeat(5000)),
            "more than 32 aliases",
        ),
    ];
    for ((name, bomb, _), port) in bombs.iter().zip(81..) {
        let bombed = service(name).ports([port]).annotation(&servicelb::key("tolerations"), bomb);
        world.cluster.add_service(bombed).await?;
    }
    world.cluster.add_service(service("web")).await?;
    world.ccm().start()?;
    for (name, _, words) in bombs {
        let refusal = world.cluster.wait_not_ready(name, "InvalidAnnotation").await?;
        ensure!(refusal.message.contains(words), "{}", refusal.message);
    }
    world.daemon_set("web").await?;
    assert_eq!(world.all_daemon_sets().await?.len(), 1);
    Ok(())
}
