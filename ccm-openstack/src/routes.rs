//! Routes on `router-id` to each Node's pod ranges, and the address pairs that let its port carry them.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ccm_core::{
    Notice, Problem, Read, node,
    route::{Gateway, Route, Routes, Table},
    service::Cluster,
};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    client::{AddressPair, Client, ExtraRoute, Id, Port, Router},
    inventory::Recency,
    nodes, reason,
    reload::{Current, Setup},
};

/// For how long the next rounds and passes rest on one read, unless a resync or a failure ends that.
const MAX_AGE: Duration = Duration::from_secs(10);

pub(crate) struct RouterRoutes {
    current: Arc<Current>,
    cluster: Cluster,
    /// What the last [`Routes::table`] read; the rest of that pass uses it.
    view: Mutex<Option<Arc<View>>>,
    /// No read from before this counts.
    since: Mutex<Instant>,
}

struct View {
    setup: Arc<Setup>,
    router: Id,
    /// When the router was read.
    began: Instant,
    subnets: BTreeSet<Id>,
    /// As they were read, with our writes since.
    routes: Mutex<Vec<Route>>,
    /// For each address that was asked about, the project's port on the router's subnets, if it has one. Other
    /// networks may use the same addresses.
    ports: HashMap<IpAddr, Option<Arc<Port>>>,
}

impl RouterRoutes {
    pub(crate) fn new(current: Arc<Current>, cluster: Cluster) -> Self {
        Self { current, cluster, view: Mutex::default(), since: Mutex::new(Instant::now()) }
    }

    fn view(&self) -> Option<Arc<View>> {
        self.view.lock().clone()
    }

    fn expire(&self) {
        *self.since.lock() = Instant::now();
    }

    async fn read(&self, setup: &Arc<Setup>, router: &Id, read: Read) -> Result<View, Problem> {
        let since = if read == Read::Fresh { Instant::now() } else { *self.since.lock() };
        let is_recent = |it: &Arc<View>| {
            Arc::ptr_eq(&it.setup, setup) && it.began >= since && it.began.elapsed() < MAX_AGE
        };
        let (began, subnets, routes) = match self.view().filter(is_recent) {
            Some(last) => (last.began, last.subnets.clone(), last.routes.lock().clone()),
            None => {
                let (began, (_, routes)) = (Instant::now(), read_router(&setup.client, router).await?);
                let interfaces = setup.client.ports_of(router).await?;
                let subnets = interfaces.into_iter().flat_map(|port| port.fixed_ips).map(|ip| ip.subnet_id);
                (began, subnets.collect::<BTreeSet<_>>(), as_routes(&routes))
            }
        };
        let nodes = self.cluster.nodes().all();
        let mut addresses: BTreeSet<_> = routes.iter().map(|route| route.gateway).collect();
        nodes.iter().for_each(|it| addresses.extend(node::ips(it)));
        // A new Node may have the address of one that has gone.
        let newest = nodes.iter().map(|it| self.cluster.arrival(it)).max();
        let recency = Recency { since: newest.max(Some(since)), max_age: MAX_AGE };
        let ports = setup.inventory.ports.at(&addresses, &self.cluster, recency).await?;
        let reachable = |(address, ports): (IpAddr, Vec<Arc<Port>>)| {
            let is_reachable = |port: &Arc<Port>| {
                port.fixed_ips.iter().any(|ip| ip.ip_address == address && subnets.contains(&ip.subnet_id))
            };
            (address, ports.into_iter().rfind(is_reachable))
        };
        let ports = ports.into_iter().map(reachable).collect();
        Ok(View {
            setup: setup.clone(),
            router: router.clone(),
            began,
            subnets,
            routes: Mutex::new(routes),
            ports,
        })
    }
}

impl Routes for RouterRoutes {
    async fn refresh(&self) -> Result<(), Problem> {
        self.expire();
        Ok(())
    }

    async fn table(&self, read: Read) -> Result<Table, Problem> {
        let setup = self.current.get();
        let Some(router) = &setup.config.router else {
            *self.view.lock() = None;
            return Ok(Table::default());
        };
        let view = Arc::new(self.read(&setup, router, read).await?);
        *self.view.lock() = Some(view.clone());
        let is_blocked =
            |route: &&Route| view.port_at(route.gateway).is_some_and(|port| blocks(port, route.destination));
        // In the right project, `router-id` may still name another cluster's router.
        let is_behind = |node: &Node| node::ips(node).any(|ip| view.port_at(ip).is_some());
        let unconfirmed = self.cluster.nodes().filter(is_behind).is_empty().then(|| {
            let message =
                format!("no route is deleted: no Node is on a subnet of router {router}. Check router-id");
            Notice::new(reason::ROUTER_UNCONFIRMED, message)
        });
        let routes = view.routes.lock().clone();
        Ok(Table { incomplete: routes.iter().filter(is_blocked).copied().collect(), routes, unconfirmed })
    }

    async fn gateway(&self, node: &Node, range: IpNet) -> Result<Gateway, Problem> {
        Ok(match self.view().filter(|_| nodes::identify(node, &self.current.get()).is_ok()) {
            None => Gateway::NotOurs,
            Some(_) if node::is_uninitialized(node) => Gateway::Unknown(None),
            Some(view) => view.gateway(node, range),
        })
    }

    async fn add(&self, route: &Route) -> Result<(), Problem> {
        let Some(view) = self.view() else { return Ok(()) };
        view.add(route).await.inspect_err(|_| self.expire())
    }

    async fn delete(&self, route: &Route) -> Result<(), Problem> {
        let Some(view) = self.view() else { return Ok(()) };
        view.delete(route).await.inspect_err(|_| self.expire())
    }
}

impl View {
    fn port_at(&self, address: IpAddr) -> Option<&Port> {
        self.ports.get(&address)?.as_deref()
    }

    /// Port security drops a route's traffic until the port has the address pair, so the pair is added first.
    async fn add(&self, route: &Route) -> Result<(), Problem> {
        let paired = self.pair(route).await?;
        let routed = self.edit_routes(route, true).await;
        if paired && matches!(routed, Err(Problem::Fix(_))) {
            // With no route to it, nothing would remove the pair later.
            self.unpair(route).await?;
        }
        routed
    }

    /// Only the route tells us which port has the address pair, so the route is deleted last.
    async fn delete(&self, route: &Route) -> Result<(), Problem> {
        self.unpair(route).await?;
        self.edit_routes(route, false).await
    }

    fn gateway(&self, node: &Node, range: IpNet) -> Gateway {
        let leads_there =
            |ip: &IpAddr| self.routes.lock().contains(&Route { destination: range, gateway: *ip });
        let is_v4 = range.addr().is_ipv4();
        let mut internal = node::internal_ips(node);
        // A route to any of the Node's addresses will do, so that a change of their order moves no traffic.
        let found = node::ips(node).find(leads_there);
        match found.or_else(|| internal.find(|ip| ip.is_ipv4() == is_v4 && self.port_at(*ip).is_some())) {
            Some(ip) => Gateway::Via(ip),
            // The Node got the address after the read, and that brings another round.
            None if node::internal_ips(node).any(|ip| !self.ports.contains_key(&ip)) => {
                Gateway::Unknown(None)
            }
            None => Gateway::Unknown(Some(format!(
                "the Node has no IPv{} InternalIP on a subnet of router {}",
                if is_v4 { 4 } else { 6 },
                self.router
            ))),
        }
    }

    async fn edit_routes(&self, route: &Route, wanted: bool) -> Result<(), Problem> {
        let route = ExtraRoute { destination: route.destination, nexthop: route.gateway };
        let (router, mut routes) = read_router(&self.setup.client, &self.router).await?;
        if routes.contains(&route) != wanted {
            routes.retain(|other| *other != route);
            routes.extend(wanted.then_some(route));
            self.setup.client.set_routes(&router, &routes).await?;
        }
        *self.routes.lock() = as_routes(&routes);
        Ok(())
    }

    /// Says whether a pair was needed.
    async fn pair(&self, route: &Route) -> Result<bool, Problem> {
        let Some(port) = self.port_at(route.gateway) else { return Ok(false) };
        let ours = AddressPair { ip_address: route.destination.to_string(), mac_address: None };
        let with_ours = |port: &Port| {
            let pairs: Vec<_> = pairs(port).iter().chain([&ours]).collect();
            blocks(port, route.destination).then(|| json!({ "allowed_address_pairs": pairs }))
        };
        Ok(self.setup.inventory.ports.edit(&port.id, with_ours).await?)
    }

    async fn unpair(&self, route: &Route) -> Result<(), Problem> {
        let Some(port) = self.port_at(route.gateway) else { return Ok(()) };
        let without_ours = |port: &Port| {
            let kept: Vec<_> =
                pairs(port).iter().filter(|pair| range_of(pair) != Some(route.destination)).collect();
            (kept.len() < pairs(port).len()).then(|| json!({ "allowed_address_pairs": kept }))
        };
        match self.setup.inventory.ports.edit(&port.id, without_ours).await.map(drop).map_err(Problem::from) {
            // A stale route may be in a new Node's way, which is worse than a stale pair.
            Err(Problem::Fix(refusal)) => {
                tracing::warn!(
                    "port {} keeps the address pair {}: {}",
                    port.id,
                    route.destination,
                    refusal.message
                );
                Ok(())
            }
            other => other,
        }
    }
}

async fn read_router(client: &Client, id: &Id) -> Result<(Router, Vec<ExtraRoute>), Problem> {
    let unusable = |why| {
        Problem::fix(
            reason::ROUTER_UNUSABLE,
            format!("router-id is {id}: {why}. Correct the key, or remove it"),
        )
    };
    let mut router = client.router(id).await?.ok_or_else(|| unusable("the project has no such router"))?;
    let routes = router.routes.take().ok_or_else(|| unusable("Neutron lacks the extraroute extension"))?;
    Ok((router, routes))
}

fn as_routes(routes: &[ExtraRoute]) -> Vec<Route> {
    routes.iter().map(|it| Route { destination: it.destination, gateway: it.nexthop }).collect()
}

fn pairs(port: &Port) -> &[AddressPair] {
    port.allowed_address_pairs.as_deref().unwrap_or_default()
}

fn range_of(pair: &AddressPair) -> Option<IpNet> {
    pair.ip_address.parse().ok()
}

/// Whether port security drops this range's traffic, and a pair would fix that.
fn blocks(port: &Port, range: IpNet) -> bool {
    let is_allowed = pairs(port).iter().filter_map(range_of).any(|allowed| allowed.contains(&range));
    port.port_security_enabled != Some(false) && port.allowed_address_pairs.is_some() && !is_allowed
}
