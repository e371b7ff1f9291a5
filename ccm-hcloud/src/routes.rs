//! Routes in the private network, from each Node's pod range to its server.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ccm_core::{
    Problem, Read, node,
    route::{Gateway, Route, Routes, Table},
};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use reqwest::Method;
use serde_json::json;

use crate::{
    client::{self, Error},
    cloud::Cloud,
    metrics,
    provider_id::ProviderId,
    reason,
};

pub(crate) struct NetworkRoutes(pub(crate) Arc<Cloud>);

impl NetworkRoutes {
    async fn network_id(&self) -> Result<u64, Problem> {
        self.0
            .network_id()
            .await?
            .ok_or_else(|| Problem::fix(reason::NETWORK_NOT_FOUND, "routes need HCLOUD_NETWORK"))
    }

    /// `exists`: whether the route does after the action.
    async fn change(&self, action: &str, route: &Route, exists: bool) -> Result<(), Problem> {
        let (cloud, network) = (&self.0, self.network_id().await?);
        let path = format!("/networks/{network}/actions/{action}");
        let body = json!({ "destination": route.destination, "gateway": route.gateway });
        let result = cloud.network_lock.around(cloud.client.write(Method::POST, &path, Some(&body))).await;
        let route = client::Route { destination: route.destination, gateway: route.gateway };
        match &result {
            Ok(()) => cloud.networks.amend(network, |network| {
                network.routes.retain(|other| *other != route);
                network.routes.extend(exists.then_some(route));
            }),
            Err(Error::Withheld(_)) => {}
            Err(_) => cloud.networks.mark_stale(network),
        }
        Ok(result?)
    }
}

impl Routes for NetworkRoutes {
    async fn refresh(&self) -> Result<(), Problem> {
        Ok(self.0.networks.refresh(Duration::ZERO).await?)
    }

    fn capacity(&self) -> Option<usize> {
        Some(100)
    }

    async fn table(&self, read: Read) -> Result<Table, Problem> {
        metrics::operation("hcloud/ListRoutes");
        if read == Read::Fresh {
            self.0.networks.read(self.network_id().await?).await?;
        }
        let network = self.0.network().await?;
        let routes = network.iter().flat_map(|network| &network.routes);
        let routes =
            routes.map(|route| Route { destination: route.destination, gateway: route.gateway }).collect();
        Ok(Table { routes, ..Table::default() })
    }

    async fn gateway(&self, node: &Node, range: IpNet) -> Result<Gateway, Problem> {
        let servers = &self.0.servers;
        let server = match ProviderId::of(node) {
            // A foreign Node is not in the network and a Robot server is behind a vSwitch, so neither can be a gateway.
            Err(_) | Ok(Some(ProviderId::Robot(..))) => return Ok(Gateway::NotOurs),
            _ if matches!(range, IpNet::V6(_)) => return Ok(Gateway::NotNeeded),
            _ if node::is_uninitialized(node) => return Ok(Gateway::Unknown(None)),
            Ok(Some(ProviderId::Cloud(id))) => {
                servers.counted(&metrics::SERVER_CACHE, "routes", servers.get(id, None)).await?
            }
            Ok(None) => servers.named(node::name(node), self.0.cluster.arrival(node)).await?,
        };
        let Some(server) = server else { return Ok(Gateway::Unknown(None)) };
        Ok(match server.ip_in(self.network_id().await?).map(IpAddr::V4) {
            Some(ip) if node::internal_ips(node).any(|internal| internal == ip) => Gateway::Via(ip),
            Some(ip) => Gateway::Unknown(Some(format!(
                "the server's address in the network, {ip}, is not an InternalIP of the Node"
            ))),
            None => Gateway::Unknown(Some(format!("server {} is not attached to HCLOUD_NETWORK", server.id))),
        })
    }

    async fn add(&self, route: &Route) -> Result<(), Problem> {
        metrics::operation("hcloud/CreateRoute");
        self.change("add_route", route, true).await
    }

    async fn delete(&self, route: &Route) -> Result<(), Problem> {
        metrics::operation("hcloud/DeleteRoute");
        self.change("delete_route", route, false).await
    }
}
