//! Packets to Floating IPs, which a router in the client's namespace moves when an `assign` ends.

mod access;
mod agents;
mod lab;
mod moves;

use anyhow::{Result, ensure};
use ccm_tests::harness::eventually;

use self::lab::{GUARDED, Lab, OPEN};
use self::moves::Failover;
use super::{Backends, World, hcloud};
use crate::router::Delivery;
use crate::traffic::Client;
use crate::{counted, step, step_with_note};

/// If it is set, the daemon's leader runs on the holder that is killed.
const LEADER_DIES: &str = "CCM_E2E_LEADER_DIES";

/// Needs the control plane and the second worker, and leaves only the control plane.
pub(super) async fn play(world: &World<'_>, client: &Client, backends: &Backends<'_>) -> Result<()> {
    let leader_dies = std::env::var_os(LEADER_DIES).is_some();
    let lab = &step("Two dual-stack Services get Floating IPs", async {
        let lab = Lab::build(world, client, backends).await?;
        moves::lead_from(&lab, if leader_dies { lab.victim } else { lab.survivor }).await?;
        Ok(lab)
    })
    .await?;
    counted(
        "By a next hop, TCP and UDP reach a pod, which under policy Local sees the client's address",
        lab.wait_served_by(lab.survivor),
    )
    .await?;
    counted("A client outside the ranges is blocked in both families", access::source_ranges(lab)).await?;
    counted("The kubelet and another Service's node port are closed there", access::host_ports(lab)).await?;
    counted("A cordon moves the addresses", moves::cordon(lab)).await?;

    counted("On-link, the holder answers ARP and NDP", async {
        lab.wire(Delivery::OnLink).await?;
        let count = lab.wait_served_by(lab.victim).await?;
        lab.ensure_resolved_to(lab.victim).await.map(|()| count)
    })
    .await?;
    let memory = |mib: &f64| format!("it holds {mib:.1} MiB; ");
    step_with_note("The agent runs", agents::resident_memory(lab, lab.victim), memory).await?;
    counted("The agents stop and start, and no request fails", agents::restart(lab, lab.victim)).await?;

    let with = if leader_dies { " with the leader" } else { "" };
    let figures = |Failover { until_assign, gap }: &Failover| {
        format!(
            "assign after {until_assign:.1?}; no answer for {gap:.1?}, of which the action takes 3 to 4 s; "
        )
    };
    let title = format!("The holder's container is killed{with}, and traffic returns");
    step_with_note(&title, moves::kill_holder(lab), figures).await?;
    step("The addresses leave the router and the Node with their Services", clear_away(lab)).await
}

async fn clear_away(lab: &Lab<'_>) -> Result<()> {
    let World { admin, shell, .. } = lab.world;
    for name in [OPEN, GUARDED] {
        admin.delete_service(name).await?;
    }
    tokio::try_join!(admin.wait_service_gone(OPEN), admin.wait_service_gone(GUARDED))?;
    lab.wait_routing("no address", |it| it.holders.is_empty()).await?;
    eventually("the agent to take the addresses off", async || {
        let show =
            "ip -4 route show table all; ip -6 route show table all; ip address; ip neighbour show proxy";
        let held = shell.run_with(&format!("docker exec {} sh -c", lab.survivor.name), &[show]).await?;
        let is_left = |ip: &String| held.split([' ', '\n', '/']).any(|word| word == ip);
        let left = lab.addresses().iter().map(ToString::to_string).find(is_left);
        ensure!(left.is_none(), "{left:?} is in:\n{held}");
        Ok(())
    })
    .await?;
    hcloud::delete_server(lab.world, lab.victim).await?;
    // Kubernetes would collect them after a minute.
    let pods = format!("pods --all-namespaces --field-selector=spec.nodeName={}", lab.victim.name);
    shell.run(&format!("kubectl delete {pods} --force")).await.map(drop)
}
