//! Who is admitted at a Floating IP, and what else can be reached there.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::ServiceFacts;
use futures::future::try_join_all;

use super::lab::{APP, Lab, OPEN, PORT};
use crate::scenarios::clients::{FRIEND, STRANGER, flows};
use crate::traffic::Count;

const KUBELET_PORT: u16 = 10250;

/// The stranger is served where there are no ranges, so it is they that block it.
pub(super) async fn source_ranges(lab: &Lab<'_>) -> Result<Count> {
    let (admitted, blocked) = (flows(STRANGER, &lab.open, PORT), flows(STRANGER, &lab.guarded, PORT));
    let (admitted, blocked) = tokio::try_join!(lab.client.sample(&admitted), lab.client.sample(&blocked))?;
    Ok(admitted.all_answered(APP)? + blocked.none_answered()?)
}

/// Each is open at the holder's own addresses.
pub(super) async fn host_ports(lab: &Lab<'_>) -> Result<Count> {
    let own = lab.world.host(&lab.survivor.name).await?;
    let expected =
        own.map(|ip| (ip, true)).into_iter().chain(lab.addresses().into_iter().map(|ip| (ip, false)));
    try_join_all(expected.map(async |(ip, is_open)| {
        ensure!(
            accepts(lab, ip, KUBELET_PORT).await? == is_open,
            "the kubelet at {ip} must be open: {is_open}"
        );
        Ok(())
    }))
    .await?;

    let node_port = lab.world.admin.service(OPEN).await?.node_port(PORT).context("it has no node port")?;
    let (open, closed) = (flows(FRIEND, &own, node_port), flows(FRIEND, &lab.guarded, node_port));
    let (open, closed) = tokio::try_join!(lab.client.sample(&open), lab.client.sample(&closed))?;
    Ok(open.all_answered(APP)? + closed.none_answered()?)
}

/// The kubelet would not answer a request of the client's, so only the handshake is tried.
async fn accepts(lab: &Lab<'_>, ip: IpAddr, port: u16) -> Result<bool> {
    let connect = format!("timeout 3 bash -c ': </dev/tcp/{ip}/{port}' && echo open || echo closed");
    let exec = format!("docker exec {} sh -c", lab.world.kind.outside());
    Ok(lab.world.shell.run_with(&exec, &[&connect]).await? == "open")
}
