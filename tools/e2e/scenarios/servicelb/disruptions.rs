//! What others do while a Service serves.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::conntrack;
use super::lab::{ECHO, ECHO_ON_WORKER, Lab, OTHER};
use super::served::{Mode, Served, ports, undisturbed};
use crate::traffic::Count;

/// kube-proxy acts on an edit before the daemon can. The daemon has a second, and kube-proxy then waits out its
/// `minSyncPeriod`, which is another.
const ASTRAY: Duration = Duration::from_secs(2);

/// `other` serves, and is edited to want the port of `victim` too.
pub(super) async fn clash(lab: &Lab<'_>, victim: &Served<'_>, other: Served<'_>) -> Result<Count> {
    let admin = &lab.world.admin;
    let (report, edited) = lab
        .client
        .during(&victim.flows(), async |traffic| {
            let patch = json!({"spec": {"ports": ports(&[other.port, victim.port])}});
            admin.patch_service(&other.name, patch).await?;
            let edited = SystemTime::now();
            let why = admin.wait_not_ready(&other.name, "HostPortTaken").await?.message;
            ensure!(why.contains(&format!("default/{}", victim.name)), "it is told {why:?}");
            other.wait_published(&[]).await?;
            tokio::time::sleep(ASTRAY).await;
            traffic.sample().await?;
            match other.mode.get() {
                Mode::Pods => lab.client.sample(&other.flows()).await?.all_answered(OTHER)?,
                Mode::Direct => lab.wait_closed(&other.flows()).await?,
            };
            other.delete().await?;
            Ok(edited)
        })
        .await?;
    let count = report.count(ECHO);
    report.since(edited + ASTRAY).all_answered(ECHO)?;
    Ok(count)
}

/// Replaces the daemon's pods by ones with the other default mode, which `follower` has.
pub(super) async fn upgrade(
    lab: &Lab<'_>,
    values: &mut Value,
    follower: &Served<'_>,
    all: &[&Served<'_>],
) -> Result<Count> {
    undisturbed(lab, all, async {
        follower.mode.update(Mode::other);
        values["args"]["svclb-mode"] = json!(follower.mode.get().to_string());
        lab.world.release.install(values).await?;
        follower.settle(&[]).await?;
        Ok(Count::default())
    })
    .await
}

/// Drains the worker, and brings it back with a new backend.
pub(super) async fn drain(lab: &Lab<'_>, all: &[&Served<'_>]) -> Result<Count> {
    let (shell, worker) = (lab.world.shell, &lab.world.machines[1]);
    let addresses = shell
        .run(&format!("kubectl get pod {ECHO_ON_WORKER} --output=jsonpath={{.status.podIPs[*].ip}}"))
        .await?;
    let addresses = addresses.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?;
    conntrack::observe_stopping_pod(lab.world, &addresses).await?;
    undisturbed(lab, all, async {
        // The pod `web` takes no part, and would need half a minute to stop.
        let drain =
            format!("kubectl drain {} --ignore-daemonsets --force --pod-selector=app!=web", worker.name);
        let said = shell.run(&format!("{drain} --timeout=2m")).await?;
        ensure!(said.contains(&format!("pod/{ECHO_ON_WORKER} evicted")), "it says:\n{said}");
        shell.run(&format!("kubectl uncordon {}", worker.name)).await?;
        lab.backends.add(ECHO, ECHO_ON_WORKER, worker).await?;
        Ok(Count::default())
    })
    .await
}
