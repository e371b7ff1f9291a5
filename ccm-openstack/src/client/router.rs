//! A Neutron router's extra routes and gateway.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Client, Error, Id, Verb, neutron::call};

#[derive(Debug, Deserialize)]
pub(crate) struct Router {
    pub(crate) id: Id,
    /// `None` if Neutron lacks the `extraroute` extension.
    pub(crate) routes: Option<Vec<ExtraRoute>>,
    revision_number: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct ExtraRoute {
    pub(crate) destination: IpNet,
    pub(crate) nexthop: IpAddr,
}

impl Client {
    pub(crate) async fn router(&self, id: &Id) -> Result<Option<Router>, Error> {
        self.find(call("router_get", Verb::GET, format!("routers/{id}")), "router").await
    }

    /// The external networks that the project's routers lead to.
    pub(crate) async fn gateway_networks(&self) -> Result<Vec<Id>, Error> {
        #[derive(Deserialize)]
        struct Router {
            external_gateway_info: Option<Gateway>,
        }
        #[derive(Deserialize)]
        struct Gateway {
            network_id: Id,
        }
        let list = self.project_list("router_list", "routers").await?;
        let routers: Vec<Router> = self.neutron_list(list, "routers").await?;
        Ok(routers.into_iter().filter_map(|it| Some(it.external_gateway_info?.network_id)).collect())
    }

    /// Replaces them all, and fails as stale if the router has changed since it was read.
    pub(crate) async fn set_routes(&self, router: &Router, routes: &[ExtraRoute]) -> Result<(), Error> {
        let update = call("router_update", Verb::PUT, format!("routers/{}", router.id));
        let body = json!({ "router": { "routes": routes } });
        self.send(&update.if_match(router.revision_number).body(body)).await.map(drop)
    }
}
