//! Neutron's objects, and the calls on them.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{Call, Client, Error, Id, Service, Verb, field_names, fields};

/// The length of one request's filters. Proxies commonly take a request line of 8 KiB, and encoding adds a little.
const FILTER_BYTES: usize = 4000;
/// Up to so many filtered requests are sent without a thought of the whole list.
const FEW_REQUESTS: usize = 4;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct FloatingIp {
    pub(crate) id: Id,
    #[serde(rename = "floating_ip_address")]
    pub(crate) address: IpAddr,
    pub(crate) floating_network_id: Id,
    pub(crate) port_id: Option<Id>,
    pub(crate) description: Option<String>,
    pub(crate) created_at: Option<String>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NewFloatingIp {
    pub(crate) floating_network_id: Id,
    /// Neutron allows one floating IP per port, so a repeated request cannot make a second.
    pub(crate) port_id: Option<Id>,
    pub(crate) description: String,
    /// Tried in turn, until one has an address to give. With none, Neutron chooses.
    pub(crate) subnets: Vec<Id>,
    pub(crate) floating_ip_address: Option<IpAddr>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Network {
    pub(crate) id: Id,
    pub(crate) name: String,
    /// Those that we may not read too.
    #[serde(default)]
    pub(crate) subnets: Vec<Id>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Subnet {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) network_id: Id,
    pub(crate) cidr: IpNet,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
}

impl Subnet {
    pub(crate) fn is_ipv6(&self) -> bool {
        self.cidr.addr().is_ipv6()
    }
}

pub(super) fn call(label: &'static str, verb: Verb, path: impl fmt::Display) -> Call {
    Call::new(Service::Neutron, label, verb, format!("v2.0/{path}"))
}

/// Asks only for the fields that `T` reads.
fn narrowed<T: DeserializeOwned>(list: Call) -> Call {
    field_names::of::<T>().iter().fold(list, |list, name| list.query("fields", name))
}

impl Client {
    pub(super) async fn neutron_list<T: DeserializeOwned>(
        &self,
        list: Call,
        key: &str,
    ) -> Result<Vec<T>, Error> {
        self.list(narrowed::<T>(list), key).await
    }

    /// The objects of `list` whose `filter` has any of the `values`, and perhaps others of the project: where the
    /// values would take many requests, one list is tried first. An object may come twice.
    pub(super) async fn list_any_of<T: DeserializeOwned>(
        &self,
        list: Call,
        key: &'static str,
        filter: &'static str,
        values: &[String],
    ) -> Result<Vec<T>, Error> {
        let longest = values.iter().map(String::len).max().unwrap_or_default();
        let batches = values.chunks((FILTER_BYTES / (filter.len() + longest + 2)).max(1));
        if batches.len() > FEW_REQUESTS {
            let mut whole = list.clone();
            whole.query = vec![("project_id", self.project().await?.to_string())];
            // A long list may time out where short ones do not.
            if let Ok(Some(all)) = self.list_if_short(narrowed::<T>(whole), key, values.len()).await {
                return Ok(all);
            }
        }
        let mut found = Vec::new();
        for batch in batches {
            let list = batch.iter().fold(list.clone(), |list, value| list.query(filter, value));
            found.extend(self.neutron_list(list, key).await?);
        }
        Ok(found)
    }

    /// A list of our project's objects alone, whatever else the credential may see.
    pub(super) async fn project_list(&self, label: &'static str, collection: &str) -> Result<Call, Error> {
        Ok(call(label, Verb::GET, collection).query("project_id", self.project().await?))
    }

    pub(crate) async fn floating_ips(&self) -> Result<Vec<FloatingIp>, Error> {
        self.neutron_list(self.project_list("floating_ip_list", "floatingips").await?, "floatingips").await
    }

    pub(crate) async fn floating_ip_on(&self, port: &Id) -> Result<Option<FloatingIp>, Error> {
        let on_port = call("floating_ip_list", Verb::GET, "floatingips").query("port_id", port);
        Ok(self.neutron_list(on_port, "floatingips").await?.pop())
    }

    pub(crate) async fn floating_ip_at(&self, address: IpAddr) -> Result<Option<FloatingIp>, Error> {
        let list =
            self.project_list("floating_ip_list", "floatingips").await?.query("floating_ip_address", address);
        Ok(self.neutron_list(list, "floatingips").await?.pop())
    }

    pub(crate) async fn floating_ips_described(&self, description: &str) -> Result<Vec<FloatingIp>, Error> {
        let list =
            self.project_list("floating_ip_list", "floatingips").await?.query("description", description);
        self.neutron_list(list, "floatingips").await
    }

    pub(crate) async fn create_floating_ip(&self, new: &NewFloatingIp) -> Result<FloatingIp, Error> {
        let mut subnets = new.subnets.iter();
        loop {
            let fields = fields(&json!({
                "floating_network_id": new.floating_network_id,
                "subnet_id": subnets.next(),
                "floating_ip_address": new.floating_ip_address,
                "port_id": new.port_id,
                "description": new.description,
            }));
            let create = call("floating_ip_create", Verb::POST, "floatingips");
            match self.send(&create.body(json!({ "floatingip": fields }))).await {
                Err(error) if error.is_refusal() && subnets.len() > 0 => {}
                outcome => return outcome?.take("floatingip"),
            }
        }
    }

    /// `None` detaches it.
    pub(crate) async fn bind_floating_ip(&self, id: &Id, port: Option<&Id>) -> Result<(), Error> {
        let update = call("floating_ip_update", Verb::PUT, format!("floatingips/{id}"));
        self.send(&update.body(json!({ "floatingip": { "port_id": port } }))).await.map(drop)
    }

    pub(crate) async fn tag_floating_ip(&self, id: &Id, tags: &[String]) -> Result<(), Error> {
        let update = call("floating_ip_update", Verb::PUT, format!("floatingips/{id}/tags"));
        self.send(&update.body(json!({ "tags": tags }))).await.map(drop)
    }

    pub(crate) async fn add_floating_ip_tag(&self, id: &Id, tag: &str) -> Result<(), Error> {
        self.add_tag("floating_ip_update", &format!("floatingips/{id}"), tag).await
    }

    pub(super) async fn add_tag(&self, label: &'static str, object: &str, tag: &str) -> Result<(), Error> {
        let mut tags: Vec<String> =
            self.one(call(label, Verb::GET, format!("{object}/tags")), "tags").await?;
        if !tags.iter().any(|it| it == tag) {
            tags.push(tag.into());
            self.send(&call(label, Verb::PUT, format!("{object}/tags")).body(json!({ "tags": tags })))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_floating_ip(&self, id: &Id) -> Result<(), Error> {
        self.send(&call("floating_ip_delete", Verb::DELETE, format!("floatingips/{id}"))).await.map(drop)
    }

    /// Every network that the project may use.
    pub(crate) async fn networks(&self) -> Result<Vec<Network>, Error> {
        self.neutron_list(call("network_list", Verb::GET, "networks"), "networks").await
    }

    pub(crate) async fn subnet(&self, id: &Id) -> Result<Option<Subnet>, Error> {
        self.find(call("subnet_get", Verb::GET, format!("subnets/{id}")), "subnet").await
    }

    /// Every subnet that the project may use.
    pub(crate) async fn subnets(&self) -> Result<Vec<Subnet>, Error> {
        self.neutron_list(call("subnet_list", Verb::GET, "subnets"), "subnets").await
    }

    pub(crate) async fn subnets_of(&self, network: &Id) -> Result<Vec<Subnet>, Error> {
        self.neutron_list(call("subnet_list", Verb::GET, "subnets").query("network_id", network), "subnets")
            .await
    }

    pub(crate) async fn external_networks(&self) -> Result<Vec<Network>, Error> {
        self.neutron_list(
            call("network_list", Verb::GET, "networks").query("router:external", true),
            "networks",
        )
        .await
    }

    pub(crate) async fn networks_named(&self, name: &str) -> Result<Vec<Network>, Error> {
        self.neutron_list(call("network_list", Verb::GET, "networks").query("name", name), "networks").await
    }
}
