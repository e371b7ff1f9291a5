//! Nova's servers and flavors, at the base microversion, which every cloud has.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::{Call, Client, Error, Id, Service, Verb, time};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Deserialize)]
pub(crate) struct Server {
    pub(crate) id: Id,
    pub(crate) name: String,
    status: String,
    #[serde(default, deserialize_with = "time::deserialize")]
    pub(crate) created: Option<Timestamp>,
    #[serde(default)]
    pub(crate) flavor: FlavorLink,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub(crate) zone: Option<String>,
    /// By the network's name.
    #[serde(default)]
    pub(crate) addresses: BTreeMap<String, Vec<ServerAddress>>,
    /// Empty unless the user has set it.
    #[serde(rename = "accessIPv4")]
    access_ipv4: Option<String>,
    #[serde(rename = "accessIPv6")]
    access_ipv6: Option<String>,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct FlavorLink {
    /// Any text: an admin may choose it.
    pub(crate) id: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct ServerAddress {
    pub(crate) addr: IpAddr,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
struct Metadata {
    hostname: Option<String>,
}

impl Server {
    /// The one state in which its volumes may be detached at once.
    pub(crate) fn is_shut_off(&self) -> bool {
        self.status == "SHUTOFF"
    }

    pub(crate) fn access_addresses(&self) -> impl Iterator<Item = IpAddr> {
        [&self.access_ipv4, &self.access_ipv6].into_iter().flatten().filter_map(|text| text.parse().ok())
    }

    pub(crate) fn hostname(&self) -> Option<&str> {
        self.metadata.hostname.as_deref().filter(|name| !name.is_empty())
    }
}

impl ServerAddress {
    pub(crate) fn is_floating(&self) -> bool {
        self.kind.as_deref() == Some("floating")
    }
}

fn server_list() -> Call {
    Call::new(Service::Nova, "server_list", Verb::GET, "servers/detail".into())
}

impl Client {
    pub(crate) async fn has_any_server(&self) -> Result<bool, Error> {
        let first = server_list().query("limit", 1);
        Ok(!self.send(&first).await?.take::<Vec<serde::de::IgnoredAny>>("servers")?.is_empty())
    }

    /// Every server of the project, unless there are far more than are `needed`.
    pub(crate) async fn servers_if_few(&self, needed: usize) -> Result<Option<Vec<Server>>, Error> {
        self.list_if_short(server_list(), "servers", needed).await
    }

    pub(crate) async fn servers_named(&self, name: &str) -> Result<Vec<Server>, Error> {
        // The filter is a regular expression in the database's dialect, and only a dot means the same in all.
        let is_plain = |c: char| c.is_alphanumeric() || c == '-';
        let pattern: String = name.chars().map(|c| if is_plain(c) { c } else { '.' }).collect();
        let mut found: Vec<Server> =
            self.list(server_list().query("name", format!("^{pattern}$")), "servers").await?;
        found.retain(|server| server.name == name);
        Ok(found)
    }

    pub(crate) async fn server(&self, id: &Id) -> Result<Option<Server>, Error> {
        self.find(Call::new(Service::Nova, "server_get", Verb::GET, format!("servers/{id}")), "server").await
    }

    /// `None` if the flavor has been deleted since the server was made.
    pub(crate) async fn flavor_name(&self, id: &str) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct Flavor {
            name: String,
        }
        let id = utf8_percent_encode(id, IN_PATH);
        let get = Call::new(Service::Nova, "flavor_get", Verb::GET, format!("flavors/{id}"));
        Ok(self.find::<Flavor>(get, "flavor").await?.map(|flavor| flavor.name))
    }
}
