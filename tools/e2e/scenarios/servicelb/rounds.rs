//! Every check with steady requests, for both of our modes and both of kube-proxy's.

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all, try_join_all};
use serde_json::Value;

use super::kube_proxy::{self, ProxyMode};
use super::lab::{ECHO, Lab, OTHER};
use super::served::{Mode, Served, to_pod};
use super::{access, changes, disruptions};
use crate::traffic::Count;
use crate::{counted, step};

type Check<'a> = LocalBoxFuture<'a, Result<()>>;

/// Leaves kube-proxy in iptables mode, and `values` with the default mode `pods`.
pub(super) async fn play(lab: &Lab<'_>, values: &mut Value) -> Result<()> {
    host_ports_first(lab).await?;
    for (proxy, default) in [(ProxyMode::Nftables, Mode::Pods), (ProxyMode::Iptables, Mode::Direct)] {
        step(&format!("kube-proxy restarts in {proxy} mode"), kube_proxy::restart(lab.world, proxy)).await?;
        round(lab, values, default).await?;
    }
    Ok(())
}

/// In nftables mode, kube-proxy's chain and that of the host ports have one priority, and the younger comes first.
/// On a Node that has just started, that may be the host ports'. A pod that starts or stops then costs requests.
async fn host_ports_first(lab: &Lab<'_>) -> Result<()> {
    println!("  kube-proxy runs in nftables mode, and started before the first host port.");
    let services = try_join_all(Mode::BOTH.map(|mode| Served::plain(lab, mode))).await?;
    // One at a time: a switch makes kube-proxy clean conntrack for every Service, and so does a deletion.
    for served in &services {
        let switch = async { lab.with_recovery(&served.flows(), served.switch()).await };
        check(served.mode.get(), "every flow recovers from a switch to the other mode", switch).await?;
    }
    try_join_all(services.into_iter().map(Served::delete)).await.map(drop)
}

/// `default` is the daemon's mode at the start. At the end it is the other.
async fn round(lab: &Lab<'_>, values: &mut Value, default: Mode) -> Result<()> {
    let all = lab.network.all();
    let steady = try_join_all(Mode::BOTH.map(|mode| Served::add(lab, mode, |it| it))).await?;
    let others = try_join_all(Mode::BOTH.map(|mode| Served::add(lab, mode, |it| to_pod(it, OTHER)))).await?;
    let follower = Served::add_by_default(lab, default, |it| it).await?;

    side_by_side(steady.iter().flat_map(|served| lanes(lab, served))).await?;

    try_join_all(others.iter().map(|other| other.wait_serving(&all, OTHER))).await?;
    let title = "two seconds after another Service's clashing edit, no request goes astray";
    let clashes = steady.iter().zip(others);
    side_by_side(clashes.map(|(it, other)| check(it.mode.get(), title, disruptions::clash(lab, it, other))))
        .await?;

    follower.wait_serving(&all, ECHO).await?;
    let watched: Vec<_> = steady.iter().chain([&follower]).collect();
    let title = format!("both: helm upgrade makes {} the default mode", default.other());
    counted(&title, disruptions::upgrade(lab, values, &follower, &watched)).await?;
    counted("both: a Node with a backend is drained", disruptions::drain(lab, &watched)).await?;
    try_join_all(steady.into_iter().chain([follower]).map(Served::delete)).await?;

    counted("direct: behind one-to-one NAT, to pods and back", changes::switch_behind_nat(lab)).await
}

/// The checks in the mode of `steady` that need no quiet. More at once would only make them queue for the cores.
fn lanes<'a>(lab: &'a Lab<'a>, steady: &'a Served<'a>) -> [Check<'a>; 4] {
    let mode = steady.mode.get();
    let ports = check(mode, "a port is added and removed", async move {
        steady.wait_serving(&lab.network.all(), ECHO).await?;
        changes::add_and_remove_port(lab, steady).await
    });
    let modes_and_ranges = async move {
        let served = Served::plain(lab, mode).await?;
        let title = "to the other mode and back; only pods open the second interface";
        check(mode, title, changes::switch_modes(lab, &served)).await?;
        let title = "new source ranges block a client in both families";
        check(mode, title, changes::narrow_ranges(lab, &served)).await?;
        served.delete().await
    };
    let access = async move {
        let title = "with policy Local, the pod sees the client's address";
        check(mode, title, access::client_address(lab, mode)).await?;
        let title = "an IPv4 range leaves IPv6 unpublished and closed";
        check(mode, title, access::one_family(lab, mode, false)).await?;
        let title = "an IPv6 range leaves IPv4 unpublished and closed";
        check(mode, title, access::one_family(lab, mode, true)).await
    };
    let annotation = match mode {
        Mode::Pods => {
            let title = "ranges in the annotation block a client; UDP flows outlive an edit";
            check(mode, title, access::annotated_ranges_with_pods(lab))
        }
        Mode::Direct => {
            check(mode, "ranges in the annotation are refused", access::annotated_ranges_without_pods(lab))
        }
    };
    [ports, modes_and_ranges.boxed_local(), access.boxed_local(), annotation]
}

fn check<'a>(mode: Mode, title: &'a str, work: impl Future<Output = Result<Count>> + 'a) -> Check<'a> {
    async move { counted(&format!("{mode}: {title}"), work).await }.boxed_local()
}

/// Lets each run to its end, and names every one that failed.
async fn side_by_side(checks: impl IntoIterator<Item = Check<'_>>) -> Result<()> {
    let failures = join_all(checks).await.into_iter().filter_map(Result::err);
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n    "));
    Ok(())
}
