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

impl RoutedNode {
    /// Whether it is connected although we do not say so in its condition.
    pub(super) fn needs_nothing_from_us(&self, table: &Table) -> bool {
        self.ranges.iter().any(|(range, gateway)| match gateway {
            Gateway::NotOurs => true,
            Gateway::Unknown(_) => table.routes.iter().any(|route| route.destination == *range),
            Gateway::Via(_) | Gateway::NotNeeded => false,
        })
    }

    /// Whether a `stale` route has to go before this Node can have its own.
    pub(super) fn is_blocked_by(&self, stale: &Route) -> bool {
        self.ranges.iter().any(|(range, _)| overlap(range, &stale.destination))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RouteStep {
    Add(Route, Subject),
    Complete(Route, Subject),
    Delete(Route),
    MarkUnavailable(Subject),
    MarkAvailable(Subject),
}

pub(super) fn plan(
    hosts: &[RoutedNode],
    table: &Table,
    cluster: &[IpNet],
    capacity: Option<usize>,
) -> Plan<RouteStep> {
    let mut plan = Plan::default();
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

    // Routes are written one at a time and can take minutes, so the scheduler first hears of every Node that lacks one.
    let mut marks = Vec::new();
    let mut count = table.routes.len();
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
                // Routes cannot overlap, so a stale one that is in the way goes first. So does one that makes room.
                let mut in_the_way: Vec<_> =
                    stale.extract_if(.., |other| overlap(&other.destination, range)).collect();
                if let Some(capacity) =
                    capacity.filter(|capacity| count >= *capacity && in_the_way.is_empty())
                {
                    let Some(unneeded) = stale.pop() else {
                        known = false;
                        let message = format!(
                            "{range} has no route, since the network allows {capacity}: delete routes that are not \
                             needed, or let the network plugin encapsulate and pass --configure-cloud-routes=false"
                        );
                        plan.notices.push(warn(reason::FAILED_TO_CREATE_ROUTE, message));
                        continue;
                    };
                    in_the_way.push(unneeded);
                }
                count = count + 1 - in_the_way.len();
                plan.steps.extend(in_the_way.into_iter().map(RouteStep::Delete));
                plan.steps.push(RouteStep::Add(route, host.node.clone()));
            } else if table.incomplete.contains(&route) {
                plan.steps.push(RouteStep::Complete(route, host.node.clone()));
            }
        }
        // Some network plugins write this condition too; a False of theirs is as good as ours.
        if known && (missing || host.unavailable != Some(false)) {
            plan.steps.push(RouteStep::MarkAvailable(host.node.clone()));
        }
        if missing && host.unavailable != Some(true) {
            marks.push(RouteStep::MarkUnavailable(host.node.clone()));
        }
    }
    plan.steps.splice(..0, marks);
    plan.steps.extend(stale.into_iter().map(RouteStep::Delete));
    plan
}

fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

impl Step for RouteStep {
    fn effect(&self) -> Effect {
        match self {
            Self::Delete(_) => Effect::InterruptsTraffic,
            Self::Add(..) | Self::Complete(..) => Effect::Change,
            Self::MarkUnavailable(_) | Self::MarkAvailable(_) => Effect::Bookkeeping,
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
            (
                Self::MarkAvailable(node),
                Self::Add(_, other) | Self::Complete(_, other) | Self::MarkUnavailable(other),
            ) => node == other,
            (Self::Add(route, _), Self::Delete(other)) => overlap(&route.destination, &other.destination),
            _ => false,
        }
    }

    fn repairs(&self) -> bool {
        self.effect() != Effect::Bookkeeping
    }
}

impl fmt::Display for RouteStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(route, node) => write!(f, "add route {route} for {node}"),
            Self::Complete(route, node) => write!(f, "let route {route} through to {node}"),
            Self::Delete(route) => write!(f, "delete route {route}"),
            Self::MarkUnavailable(node) => write!(f, "mark the network of {node} as unavailable"),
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

    /// The steps that write to the cloud, where the network holds four routes.
    fn steps(hosts: &[RoutedNode], routes: &[&str], confirmed: bool) -> Vec<String> {
        let steps = plan_for(hosts, routes, confirmed).steps.into_iter();
        steps.filter(|step| step.effect() != Effect::Bookkeeping).map(|step| step.to_string()).collect()
    }

    fn plan_for(hosts: &[RoutedNode], routes: &[&str], confirmed: bool) -> Plan<RouteStep> {
        let route = |destination: &&str| Route {
            destination: destination.parse().unwrap(),
            gateway: [10, 0, 0, 9].into(),
        };
        let table = Table {
            routes: routes.iter().map(route).collect(),
            unconfirmed: (!confirmed).then(|| Notice::new(reason::PROJECT_UNCONFIRMED, "")),
            ..Table::default()
        };
        plan(hosts, &table, &["10.244.0.0/16".parse().unwrap()], Some(4))
    }

    #[test]
    fn a_full_table_gets_a_route_only_in_the_place_of_an_unneeded_one() {
        let via = Gateway::Via([10, 0, 0, 2].into());
        let hosts = [host("10.244.1.0/24", via.clone()), host("10.244.2.0/24", via)];
        let routes = ["192.168.1.0/24", "192.168.2.0/24", "192.168.3.0/24", "10.244.7.0/24"];
        let expected =
            ["delete route 10.244.7.0/24 via 10.0.0.9", "add route 10.244.1.0/24 via 10.0.0.2 for Node n"];
        assert_eq!(steps(&hosts, &routes, true), expected);
        let plan = plan_for(&hosts, &routes, true);
        assert!(
            plan.notices[0].message.starts_with("10.244.2.0/24 has no route, since the network allows 4")
        );
        assert_eq!(plan.steps.iter().filter(|step| matches!(step, RouteStep::MarkAvailable(_))).count(), 1);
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
