//! A game server on Hetzner needs UDP, so it gets a Floating IP. The Node that holds it dies.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{ServiceFacts, eventually, service};
use ccm_tests::hcloud::{Id, World, annotation, uid};
use k8s_openapi::api::core::v1::Service;

use crate::stage::Stage;

const GAME: &str = "game";

pub(crate) async fn play(mut stage: Stage) -> Result<()> {
    println!(
        "ccm-hcloud, etcd, kube-apiserver and the probes are real here. Hetzner is simulated, on loopback."
    );
    stage.step("A cluster of three Hetzner servers gets a game server, on UDP port 27015");
    let world = stage.until("The control plane is up", World::new(&stage.sandbox)).await?;
    for name in ["worker-1", "worker-2", "worker-3"] {
        world.add_loopback_worker(name).await?;
    }
    // There is no kubelet to run the agent.
    let daemon = world.with_probes(world.ccm_with_defaults()).arg("--floating-ip-agent=false").start()?;
    let game = service(GAME).ports([]).port("UDP", 27015).annotation(&annotation("floating-ip"), "auto");
    stage.say(format_args!("A load balancer carries no UDP, so it has {}=auto", annotation("floating-ip")));
    world.cluster.add_service(game).await?;
    let before = stage.until("LoadBalancerReady is True", world.cluster.wait_ready(GAME)).await?;
    stage.say(place(&before)?);
    let (holder, name) = holder_of(&world, &before)?;
    let answers = daemon.wait_metric("ccm_hcloud_floating_ip_holder_answers", &[], Some(1.0));
    stage.until("The Node answers the daemon's probes", answers).await?;

    stage.step(&format!("{name} dies. Kubernetes would call it Ready for another 45 s"));
    let death = Instant::now();
    let _silence = world.silence(holder)?;
    let moved = eventually("the address to move", async || {
        let service = world.cluster.service(GAME).await?;
        let (server, name) = holder_of(&world, &service)?;
        ensure!(server != holder && place(&service)?.ends_with(&name), "{}", place(&service)?);
        Ok(service)
    });
    let after = stage.until("The address has moved", moved).await?;
    ensure!(after.ingress() == before.ingress(), "the Service is now at {:?}", after.ingress());
    let assign = *world.cloud.requests().assignments().first().context("there was no assign")?;
    stage.say(place(&after)?);
    stage.say(format_args!(
        "The daemon sent `assign` {:.1?} after the death. At Hetzner, that action takes another 3 to 4 s.",
        assign.at - death
    ));
    stage.finish(&world.cluster, &daemon).await
}

/// The ID and name of the server that gets the Service's packets.
fn holder_of(world: &World, service: &Service) -> Result<(Id, String)> {
    let found = world.cloud.floating_ips_of(uid(service));
    let server = found.first().and_then(|it| it.routed_to).context("no server has the address")?;
    Ok((server, world.cloud.edit(|project| project.server(server).name.clone())))
}

/// What the condition `FloatingIP` says.
fn place(service: &Service) -> Result<&str> {
    let mut conditions = service.status.iter().flat_map(|status| &status.conditions).flatten();
    Ok(&conditions.find(|it| it.type_ == "FloatingIP").context("it has no Floating IP")?.message)
}
