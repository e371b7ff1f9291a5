//! Routes on `router-id` to each Node's pod ranges, and the address pairs that let its port carry them.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use ccm_core::{
    Notice, Problem, Read, node,
    route::{Gateway, Route, Routes, Table},
    service::Cluster,
};
use futures::future::try_join_all;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    client::{AddressPair, Client, ExtraRoute, Id, Port, Router},
    nodes, reason,
    reload::Current,
};

pub(crate) struct RouterRoutes {
    current: Arc<Current>,
    cluster: Cluster,
    /// What the last [`Routes::table`] read; the rest of that pass uses it.
    view: Mutex<Option<Arc<View>>>,
}

struct View {
    client: Arc<Client>,
    router: Id,
    routes: Vec<Route>,
    /// The project's ports on the router's subnets, by address. Other networks may use the same addresses.
    ports: HashMap<IpAddr, Port>,
}

impl RouterRoutes {
    pub(crate) fn new(current: Arc<Current>, cluster: Cluster) -> Self {
        Self { current, cluster, view: Mutex::default() }
    }

    fn view(&self) -> Option<Arc<View>> {
        self.view.lock().clone()
    }
}

impl Routes for RouterRoutes {
    async fn table(&self, _: Read) -> Result<Table, Problem> {
        let setup = self.current.get();
        let Some(router) = &setup.config.router else {
            *self.view.lock() = None;
            return Ok(Table::default());
        };
        let view = Arc::new(View::read(&setup.client, router).await?);
        *self.view.lock() = Some(view.clone());
        let is_blocked = |route: &&Route| {
            view.ports.get(&route.gateway).is_some_and(|port| blocks(port, route.destination))
        };
        // In the right project, `router-id` may still name another cluster's router.
        let is_behind = |node: &Node| node::ips(node).any(|ip| view.ports.contains_key(&ip));
        let unconfirmed = self.cluster.nodes().filter(is_behind).is_empty().then(|| {
            let message =
                format!("no route is deleted: no Node is on a subnet of router {router}. Check router-id");
            Notice::new(reason::ROUTER_UNCONFIRMED, message)
        });
        Ok(Table {
            routes: view.routes.clone(),
            incomplete: view.routes.iter().filter(is_blocked).copied().collect(),
            unconfirmed,
        })
    }

    async fn gateway(&self, node: &Node, range: IpNet) -> Result<Gateway, Problem> {
        Ok(match self.view().filter(|_| nodes::identify(node, &self.current.get()).is_ok()) {
            None => Gateway::NotOurs,
            Some(_) if node::is_uninitialized(node) => Gateway::Unknown(None),
            Some(view) => view.gateway(node, range),
        })
    }

    /// Port security drops a route's traffic until the port has the address pair, so the pair is added first.
    async fn add(&self, route: &Route) -> Result<(), Problem> {
        let Some(view) = self.view() else { return Ok(()) };
        let paired = view.pair(route).await?;
        let routed = view.edit_routes(route, true).await;
        if paired && matches!(routed, Err(Problem::Fix(_))) {
            // With no route to it, nothing would remove the pair later.
            view.unpair(route).await?;
        }
        routed
    }

    /// Only the route tells us which port has the address pair, so the route is deleted last.
    async fn delete(&self, route: &Route) -> Result<(), Problem> {
        let Some(view) = self.view() else { return Ok(()) };
        view.unpair(route).await?;
        view.edit_routes(route, false).await
    }
}

impl View {
    async fn read(client: &Arc<Client>, router: &Id) -> Result<Self, Problem> {
        let (_, routes) = read_router(client, router).await?;
        let interfaces = client.ports_of(router).await?;
        let subnets: Vec<_> =
            interfaces.iter().flat_map(|port| &port.fixed_ips).map(|ip| &ip.subnet_id).collect();
        let mut ports = HashMap::new();
        let networks: BTreeSet<_> = interfaces.iter().map(|port| &port.network_id).collect();
        let listed = try_join_all(networks.into_iter().map(|network| client.ports_on(network))).await?;
        for port in listed.into_iter().flatten() {
            let reachable = port.fixed_ips.iter().filter(|ip| subnets.contains(&&ip.subnet_id));
            ports.extend(reachable.map(|ip| (ip.ip_address, port.clone())));
        }
        let routes =
            routes.iter().map(|it| Route { destination: it.destination, gateway: it.nexthop }).collect();
        Ok(Self { client: client.clone(), router: router.clone(), routes, ports })
    }

    fn gateway(&self, node: &Node, range: IpNet) -> Gateway {
        let leads_there = |ip: &IpAddr| self.routes.contains(&Route { destination: range, gateway: *ip });
        let is_v4 = range.addr().is_ipv4();
        let mut internal = node::internal_ips(node);
        // A route to any of the Node's addresses will do, so that a change of their order moves no traffic.
        let found = node::ips(node).find(leads_there);
        match found.or_else(|| internal.find(|ip| ip.is_ipv4() == is_v4 && self.ports.contains_key(ip))) {
            Some(ip) => Gateway::Via(ip),
            None => Gateway::Unknown(Some(format!(
                "the Node has no IPv{} InternalIP on a subnet of router {}",
                if is_v4 { 4 } else { 6 },
                self.router
            ))),
        }
    }

    async fn edit_routes(&self, route: &Route, wanted: bool) -> Result<(), Problem> {
        let route = ExtraRoute { destination: route.destination, nexthop: route.gateway };
        let (router, mut routes) = read_router(&self.client, &self.router).await?;
        if routes.contains(&route) == wanted {
            return Ok(());
        }
        routes.retain(|other| *other != route);
        routes.extend(wanted.then_some(route));
        Ok(self.client.set_routes(&router, &routes).await?)
    }

    /// The port at the route's next hop, as it is now.
    async fn port(&self, route: &Route) -> Result<Option<Port>, Problem> {
        let Some(listed) = self.ports.get(&route.gateway) else { return Ok(None) };
        Ok(self.client.port(&listed.id).await?)
    }

    /// Says whether a pair was needed.
    async fn pair(&self, route: &Route) -> Result<bool, Problem> {
        let Some(port) = self.port(route).await?.filter(|port| blocks(port, route.destination)) else {
            return Ok(false);
        };
        let ours = AddressPair { ip_address: route.destination.to_string(), mac_address: None };
        let pairs: Vec<_> = pairs(&port).iter().chain([&ours]).collect();
        self.client.update_port(&port, json!({ "allowed_address_pairs": pairs })).await?;
        Ok(true)
    }

    async fn unpair(&self, route: &Route) -> Result<(), Problem> {
        let Some(port) = self.port(route).await? else { return Ok(()) };
        let kept: Vec<_> =
            pairs(&port).iter().filter(|pair| range_of(pair) != Some(route.destination)).collect();
        if kept.len() == pairs(&port).len() {
            return Ok(());
        }
        match self
            .client
            .update_port(&port, json!({ "allowed_address_pairs": kept }))
            .await
            .map_err(Problem::from)
        {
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
