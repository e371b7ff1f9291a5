//! Which routes to add and to delete.

use std::fmt;

use ipnet::IpNet;

use super::{Gateway, Route, Table};
use crate::{Effect, Notice, Plan, Priority, Step, Subject, reason};

/// A Node with pod ranges.
#[derive(Debug)]
pub(crate) struct RoutedNode {
    pub(super) node: Subject,
    pub(super) ranges: Vec<(IpNet, Gateway)>,
    /// Its `NetworkUnavailable` condition, if it has one.
    pub(super) unavailable: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RouteStep {
    Add(Route, Subject),
    Complete(Route, Subject),
    Delete(Route),
    MarkAvailable(Subject),
}

/// The report lists the Nodes that lack a route and do not say so yet.
pub(super) fn plan(hosts: &[RoutedNode], table: &Table, cluster: &[IpNet]) -> Plan<RouteStep, Vec<Subject>> {
    let mut plan = Plan::<_, Vec<Subject>>::default();
    let is_inside = |range: &IpNet| cluster.iter().any(|cluster| cluster.contains(range));
    let is_needed = |route: &Route| {
        let mut gateways =
            hosts.iter().flat_map(|host| &host.ranges).filter(|(range, _)| *range == route.destination);
        gateways.any(|(_, gateway)| !matches!(gateway, Gateway::Via(other) if *other != route.gateway))
    };
    let mut stale: Vec<_> = table
        .routes
        .iter()
        .copied()
        .filter(|route| is_inside(&route.destination) && !is_needed(route))
        .collect();
    if let Some(notice) = table.unconfirmed.as_ref().filter(|_| !stale.is_empty()) {
        plan.notices.push(notice.clone());
        stale.clear();
    }

    for host in hosts {
        let warn = |reason, message: String| Notice::new(reason, message).about(host.node.clone());
        let (mut known, mut missing) = (true, false);
        for (range, gateway) in &host.ranges {
            let route = match gateway {
                Gateway::Via(gateway) => Route { destination: *range, gateway: *gateway },
                Gateway::NotNeeded => continue,
                Gateway::NotOurs | Gateway::Unknown(None) => {
                    known = false;
                    continue;
                }
                Gateway::Unknown(Some(why)) => {
                    known = false;
                    if table.routes.iter().all(|route| route.destination != *range) {
                        missing = true;
                        plan.notices.push(warn(
                            reason::FAILED_TO_CREATE_ROUTE,
                            format!("{range} has no route: {why}"),
                        ));
                    }
                    continue;
                }
            };
            if !is_inside(range) {
                let cluster: Vec<_> = cluster.iter().map(ToString::to_string).collect();
                let message = format!(
                    "pod range {range} is outside --cluster-cidr {}, so its route will never be deleted",
                    cluster.join(",")
                );
                plan.notices.push(warn(reason::CLUSTER_CIDR_MISCONFIGURED, message));
            }
            if !table.routes.contains(&route) {
                missing = true;
                // Routes cannot overlap, so a stale one that is in the way goes first.
                plan.steps
                    .extend(stale.extract_if(.., |other| overlap(other, &route)).map(RouteStep::Delete));
                plan.steps.push(RouteStep::Add(route, host.node.clone()));
            } else if table.incomplete.contains(&route) {
                plan.steps.push(RouteStep::Complete(route, host.node.clone()));
            }
        }
        // Some network plugins write this condition too; a False of theirs is as good as ours.
        if known && host.unavailable != Some(false) {
            plan.steps.push(RouteStep::MarkAvailable(host.node.clone()));
        }
        if missing && host.unavailable != Some(true) {
            plan.report.push(host.node.clone());
        }
    }
    plan.steps.extend(stale.into_iter().map(RouteStep::Delete));
    plan
}

fn overlap(one: &Route, other: &Route) -> bool {
    one.destination.contains(&other.destination) || other.destination.contains(&one.destination)
}

impl Step for RouteStep {
    fn effect(&self) -> Effect {
        match self {
            Self::Delete(_) => Effect::InterruptsTraffic,
            Self::Add(..) | Self::Complete(..) => Effect::Change,
            Self::MarkAvailable(_) => Effect::Bookkeeping,
        }
    }

    fn priority(&self) -> Priority {
        Priority::Node
    }

    fn needs_fresh_read(&self) -> bool {
        !matches!(self, Self::MarkAvailable(_))
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (Self::MarkAvailable(node), Self::Add(_, other) | Self::Complete(_, other)) => node == other,
            _ => false,
        }
    }

    fn repairs(&self) -> bool {
        !matches!(self, Self::MarkAvailable(_))
    }
}

impl fmt::Display for RouteStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(route, node) => write!(f, "add route {route} for {node}"),
            Self::Complete(route, node) => write!(f, "let route {route} through to {node}"),
            Self::Delete(route) => write!(f, "delete route {route}"),
            Self::MarkAvailable(node) => write!(f, "mark the network of {node} as available"),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    fn host(range: &str, gateway: Gateway) -> RoutedNode {
        let node = Subject { name: "n".into(), ..Subject::of(&Node::default()) };
        RoutedNode { node, ranges: vec![(range.parse().unwrap(), gateway)], unavailable: Some(false) }
    }

    fn steps(hosts: &[RoutedNode], routes: &[&str], confirmed: bool) -> Vec<String> {
        let route = |destination: &&str| Route {
            destination: destination.parse().unwrap(),
            gateway: [10, 0, 0, 9].into(),
        };
        let table = Table {
            routes: routes.iter().map(route).collect(),
            unconfirmed: (!confirmed).then(|| Notice::new(reason::PROJECT_UNCONFIRMED, "")),
            ..Table::default()
        };
        plan(hosts, &table, &["10.244.0.0/16".parse().unwrap()])
            .steps
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[test]
    fn only_a_route_wholly_inside_the_cluster_range_is_deleted() {
        let routes = ["0.0.0.0/0", "10.244.0.0/15", "192.168.0.0/24", "10.244.7.0/24"];
        assert_eq!(steps(&[], &routes, true), ["delete route 10.244.7.0/24 via 10.0.0.9"]);
        assert_eq!(steps(&[], &routes, false), [""; 0]);
    }

    #[test]
    fn the_route_of_a_node_whose_gateway_is_not_known_stays() {
        for gateway in [Gateway::NotOurs, Gateway::Unknown(None), Gateway::Unknown(Some("detached".into()))] {
            assert_eq!(steps(&[host("10.244.1.0/24", gateway)], &["10.244.1.0/24"], true), [""; 0]);
        }
    }

    #[test]
    fn a_route_in_the_way_goes_before_the_new_one_and_others_after_it() {
        let hosts = [host("10.244.1.0/24", Gateway::Via([10, 0, 0, 2].into()))];
        let expected = [
            "delete route 10.244.1.0/24 via 10.0.0.9",
            "add route 10.244.1.0/24 via 10.0.0.2 for Node n",
            "delete route 10.244.7.0/24 via 10.0.0.9",
        ];
        assert_eq!(steps(&hosts, &["10.244.7.0/24", "10.244.1.0/24"], true), expected);
    }
}
