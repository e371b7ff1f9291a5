//! Wraps a provider's [`Routes`] in a [`Reconciler`].

use std::{collections::HashSet, sync::Arc, time::Duration};

use ipnet::IpNet;
use k8s_openapi::{
    api::core::v1::{Node, NodeCondition},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};

use super::{
    CONDITION, Routes, Table,
    plan::{self, RouteStep, RoutedNode},
    pod_ranges,
};
use crate::{
    Cause, Notice, Outcome, Plan, Priority, Problem, Read, Reconciler, Subject, Trigger, metrics, node,
    reason,
};

const KEY: &str = "routes";

pub(crate) struct Controller<P> {
    provider: P,
    nodes: node::Access,
    cluster: Vec<IpNet>,
}

impl<P: Routes> Controller<P> {
    pub(crate) fn new(
        provider: P,
        nodes: node::Access,
        cluster: Vec<IpNet>,
    ) -> (Self, Trigger<&'static str>) {
        fn inputs(node: Option<&Arc<Node>>) -> Option<impl PartialEq> {
            node.map(|node| {
                (
                    pod_ranges(node),
                    node::addresses(node),
                    node::provider_id(node),
                    node::is_uninitialized(node),
                )
            })
        }
        nodes.cluster.awaited_routes.all_but(HashSet::new());
        let trigger = Trigger::default();
        let waker = trigger.clone();
        nodes.store.on_change(move |old, new| {
            if inputs(old) != inputs(new) {
                waker.wake_after(KEY, Cause::Related, Duration::from_millis(200));
            }
        });
        (Self { provider, nodes, cluster }, trigger)
    }

    async fn mark(&self, node: &Subject, unavailable: bool) -> Result<(), Problem> {
        let Some(node) = self.nodes.store.find(node) else { return Ok(()) };
        let (status, reason, message) = match unavailable {
            true => ("True", "NoRouteCreated", "the Node's pod range has no route"),
            false => ("False", "RouteCreated", "the Node's pod range has its route"),
        };
        let now = Some(Time(Timestamp::now()));
        let condition = NodeCondition {
            type_: CONDITION.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_transition_time: now.clone(),
            last_heartbeat_time: now,
        };
        self.nodes.set_condition(&node, condition).await
    }
}

impl<P: Routes> Reconciler for Controller<P> {
    type Key = &'static str;
    type Actual = (Vec<RoutedNode>, Table);
    type Step = RouteStep;
    type Report = ();

    fn keys(&self) -> Vec<&'static str> {
        vec![KEY]
    }

    fn priority(&self, _: &&'static str, _: Cause) -> Priority {
        Priority::Node
    }

    async fn refresh(&self) -> Result<(), Problem> {
        self.provider.refresh().await
    }

    async fn observe(&self, _: &&'static str, read: Read) -> Result<Self::Actual, Problem> {
        // The table is read first: a route in it was made for a Node that the later list has.
        let mut table = self.provider.table(read).await?;
        let (cluster, guard) = (&self.nodes.cluster, self.nodes.cluster.guards.main());
        match guard.is_confirmed(cluster, Read::Cached).await {
            Ok(true) => {}
            Ok(false) => table.unconfirmed = Some(guard.refuse(cluster, "no route is deleted")),
            // Routes can still be added while the servers cannot be listed.
            Err(problem) => {
                table.unconfirmed =
                    Some(Notice::new(problem.notice().reason, format!("no route is deleted: {problem}")));
            }
        }
        let nodes = match read {
            Read::Cached => self.nodes.store.all(),
            Read::Fresh => self.nodes.store.reload_all().await?,
        };
        if read == Read::Fresh {
            cluster.cluster_id.verify().await?;
        }
        let mut hosts = Vec::new();
        for node in nodes {
            let mut ranges = Vec::new();
            for range in pod_ranges(&node) {
                ranges.push((range, self.provider.gateway(&node, range).await?));
            }
            if !ranges.is_empty() {
                let unavailable =
                    node::condition(&node, CONDITION).map(|condition| condition.status != "False");
                hosts.push(RoutedNode { node: Subject::of(&*node), ranges, unavailable });
            }
        }
        let exempt = hosts.iter().filter(|host| host.needs_nothing_from_us(&table));
        if cluster.awaited_routes.all_but(exempt.map(|host| host.node.name.clone()).collect()) {
            cluster.wake_all(Cause::Related);
        }
        Ok((hosts, table))
    }

    fn plan(&self, (hosts, table): &Self::Actual, _: Cause) -> Result<Plan<RouteStep>, Problem> {
        Ok(plan::plan(hosts, table, &self.cluster, self.provider.capacity()))
    }

    async fn apply(&self, (hosts, _): &mut Self::Actual, step: &RouteStep) -> Result<(), Problem> {
        let about = |node: &Subject, problem: Problem| {
            problem.reworded(|notice| {
                *notice =
                    Notice::new(reason::FAILED_TO_CREATE_ROUTE, notice.message.clone()).about(node.clone())
            })
        };
        match step {
            RouteStep::Add(route, node) | RouteStep::Complete(route, node) => {
                self.provider.add(route).await.map_err(|problem| about(node, problem))
            }
            RouteStep::Delete(route) => self.provider.delete(route).await.map_err(|problem| {
                match hosts.iter().find(|host| host.is_blocked_by(route)) {
                    Some(host) => about(&host.node, problem),
                    None => problem,
                }
            }),
            RouteStep::MarkUnavailable(node) => self.mark(node, true).await,
            RouteStep::MarkAvailable(node) => self.mark(node, false).await,
        }
    }

    async fn publish(&self, _: &&'static str, _: &Outcome<RouteStep, ()>) -> Result<(), Problem> {
        metrics::ROUTE_SYNCS.inc();
        Ok(())
    }
}
