//! From the Nodes to the addresses that a Service in direct mode publishes.

use std::{collections::HashSet, net::IpAddr};

use ccm_core::{
    Notice, Problem, node,
    service::{Family, SourceFilter},
};
use k8s_openapi::api::core::v1::LoadBalancerIngress;

use super::{DirectRecord, Site, choice::LoadBalancerIp, sites, switch};
use crate::{
    config::{Config, IpMode},
    load_balancer::{
        allocation::refusal, excluded, mode::Direct, observe::Actual, parse::Wanted, placement::Enabled,
        plan::ServicePlan, sources, status,
    },
    reason,
};

/// Every kube-proxy has rules for each published address and port, and gets the whole list again at each change.
pub(crate) const ADDRESS_LIMIT: usize = 100;

/// Returns the record too.
pub(crate) fn plan(
    config: &Config,
    want: &Wanted,
    direct: &Direct,
    actual: &Actual,
) -> (ServicePlan, DirectRecord) {
    let mut plan = ServicePlan::default();
    let mut sites = sites(config, &direct.choice, &want.sources.families, &actual.nodes);
    let has_candidates = !sites.is_empty();
    Site::retain(&mut sites, |ip| actual.allocation.allows(ip));
    let is_refused = has_candidates && sites.is_empty();
    refusal::report(config, want, &actual.allocation, is_refused, &mut plan);
    if direct.is_frozen || direct.choice.load_balancer_ip == LoadBalancerIp::Unreadable {
        Site::retain(&mut sites, |ip| want.published.contains(&ip));
    }
    if !has_candidates {
        plan.block(Problem::Wait(why_no_candidate(config, want, direct, actual)));
    }
    keep_serving_sites(want, actual, &mut sites, &mut plan);
    plan.notices.extend(apply_limit(want, &mut sites));

    let ingress = ingress(want, &sites);
    if want.obstacle.is_none() && !is_refused {
        plan.steps.extend(switch::retirement(want, actual, &ingress));
    }
    let record = record(want, direct, actual);
    if record.may_have_daemon_set && !actual.sees_daemon_sets {
        plan.notices.push(switch::unseen_daemon_set(config));
    }
    plan.report.ingress = Some(ingress);
    plan.report.source_filter = match want.sources.are_annotated {
        true => SourceFilter::NotEnforced(sources::annotation_is_ignored()),
        false => SourceFilter::Enforced,
    };
    (plan, record)
}

fn keep_serving_sites(want: &Wanted, actual: &Actual, sites: &mut Vec<Site>, plan: &mut ServicePlan) {
    if !sites.is_empty() && !sites.iter().any(|site| node::is_ready(&site.node)) {
        // The control plane may have lost sight of Nodes that still serve.
        Site::retain(sites, |ip| want.published.contains(&ip));
        let message = match sites.is_empty() {
            true => "no selected Node is Ready",
            false => "no selected Node is Ready, so the addresses stay as they are",
        };
        return plan.block(Problem::Wait(Notice::new(reason::NO_NODE_READY, message)));
    }
    sites.retain(|site| {
        node::is_ready(&site.node) && (!want.local || actual.endpoint_nodes.contains(node::name(&site.node)))
    });
    excluded::retain_unless_none(sites, |site| {
        !actual.drain_taints.mark(&site.node) && site.node.metadata.deletion_timestamp.is_none()
    });
    plan.notices.extend(excluded::leave_out(sites, |site| &site.node, actual.kept_nodes.as_ref()));
}

/// A Node's addresses stay together, since behind NAT one is of no use without the other. The limit takes no Node away.
fn apply_limit(want: &Wanted, sites: &mut Vec<Site>) -> Option<Notice> {
    let is_published = |site: &Site| site.ips().any(|ip| want.published.contains(&ip));
    let used: usize = sites.iter().filter(|site| is_published(site)).map(|site| site.addresses.len()).sum();
    let (mut room, before) = (ADDRESS_LIMIT.saturating_sub(used), sites.len());
    sites.retain(|site| {
        is_published(site) || room.checked_sub(site.addresses.len()).map(|left| room = left).is_some()
    });
    (sites.len() < before).then(|| {
        let message = format!(
            "a Service gets at most {ADDRESS_LIMIT} addresses, so further Nodes are left out. Choose its Nodes with a \
             pool"
        );
        Notice::new(reason::ADDRESS_LIMIT_REACHED, message)
    })
}

fn ingress(want: &Wanted, sites: &[Site]) -> Vec<LoadBalancerIngress> {
    let family_rank = |ip: IpAddr| want.families.iter().position(|it| *it == Family::of(ip));
    let mut addresses: Vec<_> = sites.iter().flat_map(|site| &site.addresses).collect();
    addresses.sort_by_cached_key(|(kind, ip)| (family_rank(*ip), *kind, ip.to_string()));
    let mut seen = HashSet::new();
    addresses.retain(|(_, ip)| seen.insert(*ip));
    addresses.into_iter().map(|(_, ip)| status::entry(ip, IpMode::Vip)).collect()
}

fn why_no_candidate(config: &Config, want: &Wanted, direct: &Direct, actual: &Actual) -> Notice {
    if let Some(notice) = want.sources.notice.as_ref().filter(|_| want.sources.families.is_empty()) {
        return notice.clone();
    }
    if !actual.nodes.is_empty() {
        return direct.choice.matches_nothing();
    }
    let [opt_in, pool] = ["enablelb", "lbpool"].map(|name| config.program.key(name));
    let advice = actual.false_opt_in.clone().unwrap_or(format!("check the labels {opt_in} and {pool}"));
    Notice::new(reason::NO_NODE_SELECTED, format!("no Node is selected: {advice}"))
}

fn record(want: &Wanted, direct: &Direct, actual: &Actual) -> DirectRecord {
    let earlier = want.direct.clone().unwrap_or_else(|| DirectRecord {
        // Whoever published these addresses has probably run pods behind them.
        may_have_daemon_set: actual.nodes.iter().any(|node| want.publishes_on(node)),
        ..DirectRecord::default()
    });
    // After a restart, a recorded port on a published address would count as held.
    let is_withdrawing = want.published.iter().any(|ip| !actual.allocation.allows(*ip));
    DirectRecord {
        ports: if is_withdrawing { earlier.ports } else { actual.allocation.ports.clone() },
        addresses: direct.choice.annotation(),
        load_balancer_ip: match direct.choice.load_balancer_ip {
            LoadBalancerIp::Unreadable => earlier.load_balancer_ip,
            _ => direct.choice.address(),
        },
        is_annotated: direct.is_annotated,
        is_confined: want.placement.as_ref().map_or(earlier.is_confined, |it| it.enabled == Enabled::OptedIn),
        may_have_daemon_set: match actual.sees_daemon_sets {
            true => actual.daemon_set.is_some(),
            false => earlier.may_have_daemon_set,
        },
    }
}
