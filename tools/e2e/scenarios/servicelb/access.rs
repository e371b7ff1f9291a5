//! Who is admitted, and what the pod learns of the client.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use ccm_tests::harness::{ServiceFacts, ServiceFixture, eventually};
use k8s_openapi::api::core::v1::Service;

use super::changes;
use super::lab::{ECHO, ECHO_ON_WORKER, Lab};
use super::served::{Mode, Served, to_pod};
use crate::scenarios::clients::{FRIEND, FRIEND_RANGES, STRANGER, flows};
use crate::scenarios::local;
use crate::traffic::Count;

pub(super) async fn client_address(lab: &Lab<'_>, mode: Mode) -> Result<Count> {
    let served = Served::add(lab, mode, |it| local(to_pod(it, ECHO_ON_WORKER))).await?;
    let worker = &lab.network.nodes[1];
    served.wait_serving(worker, ECHO).await?;
    // With pods, they answer until kube-proxy has seen the addresses.
    let count = eventually("the client's own address", async || {
        let report = lab.client.sample(&flows(FRIEND, worker, served.port)).await?;
        for (flow, answer) in report.answers() {
            ensure!(answer.client == flow.from, "{flow} arrives from {}", answer.client);
        }
        report.all_answered(ECHO)
    })
    .await?;
    served.delete().await?;
    Ok(count)
}

/// With `--svclb-ip-mode=proxy`.
pub(super) async fn proxied_local(lab: &Lab<'_>) -> Result<()> {
    let served = Served::add(lab, Mode::Pods, |it| local(to_pod(it, ECHO_ON_WORKER))).await?;
    let worker = &lab.network.nodes[1];
    served.wait_serving(worker, ECHO).await?;
    let report = lab.client.sample(&flows(FRIEND, worker, served.port)).await?;
    report.all_answered(ECHO)?;
    ensure!(report.answers().all(|(flow, answer)| answer.client != flow.from), "the address is kept");
    let says_so = |service: &Service| {
        let mut conditions = service.status.iter().flat_map(|status| &status.conditions).flatten();
        conditions.any(|it| it.type_ == "LoadBalancerDegraded" && it.reason == "ClientAddressLost")
    };
    lab.world.admin.wait_service(&served.name, "ClientAddressLost", says_so).await?;
    served.delete().await
}

/// A dual-stack Service with a range of one family.
pub(super) async fn one_family(lab: &Lab<'_>, mode: Mode, ipv6: bool) -> Result<Count> {
    let ranges = vec![FRIEND_RANGES[usize::from(ipv6)].into()];
    let served =
        Served::add(lab, mode, |it| it.spec(|spec| spec.load_balancer_source_ranges = Some(ranges))).await?;
    let all = lab.network.all();
    let (named, unnamed): (Vec<IpAddr>, Vec<_>) = all.iter().partition(|address| address.is_ipv6() == ipv6);
    let open = served.wait_serving(&named, ECHO).await?;
    let forbidden = [flows(STRANGER, &all, served.port), flows(FRIEND, &unnamed, served.port)].concat();
    let closed = lab.client.sample(&forbidden).await?.none_answered()?;
    served.delete().await?;
    Ok(open + closed)
}

/// kube-proxy does not read the annotation, so the pods have to carry the traffic.
pub(super) async fn annotated_ranges_with_pods(lab: &Lab<'_>) -> Result<Count> {
    let served = Served::add(lab, Mode::Pods, annotate_ranges).await?;
    let all = lab.network.all();
    let open = served.wait_serving(&all, ECHO).await?;
    let stranger = lab.client.start(&flows(STRANGER, &all, served.port)).await?;
    let edited = changes::replace_carrying_pods(lab, &served).await?;
    let closed = stranger.stop().await?.none_answered()?;
    served.delete().await?;
    Ok(open + edited + closed)
}

pub(super) async fn annotated_ranges_without_pods(lab: &Lab<'_>) -> Result<Count> {
    let served = Served::add(lab, Mode::Direct, annotate_ranges).await?;
    let stranger = flows(STRANGER, &lab.network.all(), served.port);
    let refusal = lab.world.admin.wait_not_ready(&served.name, "SourceRangesIgnored");
    let (report, _) = lab.client.during(&stranger, async |_| refusal.await).await?;
    let service = lab.world.admin.service(&served.name).await?;
    ensure!(service.ingress().is_empty(), "it has the addresses {:?}", service.ingress());
    served.delete().await?;
    report.none_answered()
}

fn annotate_ranges(service: ServiceFixture) -> ServiceFixture {
    service.annotation("service.beta.kubernetes.io/load-balancer-source-ranges", &FRIEND_RANGES.join(","))
}
