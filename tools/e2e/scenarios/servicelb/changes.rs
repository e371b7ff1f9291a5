//! What a Service's owner changes while it serves.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::json;

use super::lab::{ECHO, Lab};
use super::network::PUBLIC;
use super::served::{Mode, Served, ports, undisturbed};
use crate::scenarios::clients::{FRIEND, FRIEND_RANGES, STRANGER, flows};
use crate::traffic::Count;

pub(super) async fn add_and_remove_port(lab: &Lab<'_>, served: &Served<'_>) -> Result<Count> {
    let added = lab.new_port();
    let to_added = flows(FRIEND, &lab.network.all(), added);
    undisturbed(lab, &[served], async {
        served.edit(json!({"ports": ports(&[served.port, added])})).await?;
        let open = lab.wait_open(&to_added, ECHO).await?;
        served.edit(json!({"ports": ports(&[served.port])})).await?;
        Ok(open + lab.wait_closed(&to_added).await?)
    })
    .await
}

pub(super) async fn narrow_ranges(lab: &Lab<'_>, served: &Served<'_>) -> Result<Count> {
    let stranger = flows(STRANGER, &lab.network.all(), served.port);
    undisturbed(lab, &[served], async {
        let open = lab.wait_open(&stranger, ECHO).await?;
        served.edit(json!({"loadBalancerSourceRanges": FRIEND_RANGES})).await?;
        Ok(open + lab.wait_closed(&stranger).await?)
    })
    .await
}

/// To the other mode and back. The second interface shows which one is in force.
pub(super) async fn switch_modes(lab: &Lab<'_>, served: &Served<'_>) -> Result<Count> {
    let second = lab.network.to_second_interface(served.port);
    let try_second = async || match served.mode.get() {
        Mode::Pods => lab.wait_open(&second, ECHO).await,
        Mode::Direct => lab.client.sample(&second).await?.none_answered(),
    };
    undisturbed(lab, &[served], async {
        let mut count = try_second().await?;
        for _ in Mode::BOTH {
            served.switch().await?;
            count = count + try_second().await?;
        }
        Ok(count)
    })
    .await
}

/// The worker gets an ExternalIP that it does not have, which moves the addresses of every Service.
pub(super) async fn switch_behind_nat(lab: &Lab<'_>) -> Result<Count> {
    let annotate = async |address: Option<IpAddr>| {
        let patch = json!({"metadata": {"annotations": {"k3s.io/external-ip": address}}});
        lab.world.admin.patch_node(&lab.world.machines[1].name, patch).await
    };
    annotate(Some(PUBLIC)).await?;
    let served = Served::add(lab, Mode::Direct, |it| it.spec(|spec| spec.ip_family_policy = None)).await?;
    let direct: Vec<_> = lab.network.all().into_iter().filter(IpAddr::is_ipv4).chain([PUBLIC]).collect();
    served.wait_serving(&direct, ECHO).await?;
    let mut count = Count::default();
    // New flows for each switch, so that one set begins through kube-proxy and one through a pod.
    for published in [&[PUBLIC][..], &direct] {
        let switch = async {
            served.switch().await?;
            served.wait_serving(published, ECHO).await
        };
        count = count + lab.without_loss(&flows(FRIEND, &[PUBLIC], served.port), switch).await?;
    }
    served.delete().await?;
    annotate(None).await?;
    Ok(count)
}

/// For a Service whose pods carry its traffic: they are replaced, and a UDP flow must not stay dead.
pub(super) async fn replace_carrying_pods(lab: &Lab<'_>, served: &Served<'_>) -> Result<Count> {
    lab.with_recovery(&served.flows(), served.edit(json!({"ports": ports(&[served.port, lab.new_port()])})))
        .await
}

/// With `--svclb-ip-mode=proxy`.
pub(super) async fn proxied_flow(lab: &Lab<'_>) -> Result<Count> {
    let served = Served::plain(lab, Mode::Pods).await?;
    let count = replace_carrying_pods(lab, &served).await?;
    served.delete().await?;
    Ok(count)
}
