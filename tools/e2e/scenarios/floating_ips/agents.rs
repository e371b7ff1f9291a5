//! The agents stop and start, and the addresses stay on the Nodes.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::eventually;
use serde_json::{Value, json};

use super::lab::{APP, Lab};
use crate::kind::Machine;
use crate::traffic::Count;

const DAEMON_SET: &str = "daemonset/ccm-hcloud-agent";

/// The router forgets its neighbours while no agent runs, so the Node has to answer for the addresses by itself.
pub(super) async fn restart(lab: &Lab<'_>, holder: &Machine) -> Result<Count> {
    let restart = async {
        select_nodes(lab, "nowhere".into()).await?;
        eventually("the agents to end", async || {
            for machine in [lab.survivor, lab.victim] {
                ensure!(process(lab, machine).await?.is_empty(), "that of {} runs", machine.name);
            }
            Ok(())
        })
        .await?;
        for address in lab.addresses() {
            lab.world.outside.run(&format!("ip neighbour flush to {address}")).await?;
        }
        eventually("the router to ask again", async || lab.ensure_resolved_to(holder).await).await?;
        select_nodes(lab, Value::Null).await?;
        lab.world.release.rolled_out(DAEMON_SET).await
    };
    lab.client.during(&lab.flows(), async |_| restart.await).await?.0.all_answered(APP)
}

/// In MiB.
pub(super) async fn resident_memory(lab: &Lab<'_>, machine: &Machine) -> Result<f64> {
    let id = process(lab, machine).await?;
    let status = lab.world.shell.run(&format!("docker exec {} cat /proc/{id}/status", machine.name)).await?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(kib.context("there is no VmRSS")?.trim().parse::<f64>()? / 1024.0)
}

async fn select_nodes(lab: &Lab<'_>, place: Value) -> Result<()> {
    let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"place": place}}}}});
    let kubectl = format!("kubectl patch --namespace=kube-system {DAEMON_SET} --patch");
    lab.world.shell.run_with(&kubectl, &[&patch.to_string()]).await.map(drop)
}

/// The agent's process ID, or nothing.
async fn process(lab: &Lab<'_>, machine: &Machine) -> Result<String> {
    // The brackets keep the shell's own command line from matching.
    let find = "pgrep --full 'agen[t] --health-address' || [ $? = 1 ]";
    lab.world.shell.run_with(&format!("docker exec {} sh -c", machine.name), &[find]).await
}
