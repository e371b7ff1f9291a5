//! What Octavia is asked to create.

use std::net::IpAddr;

use serde::Serialize;
use serde_json::json;

use super::{ListenerSettings, Member, Method, Persistence, Probe, Protocol, Timing};
use crate::client::Id;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct NewLoadBalancer {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) tags: Vec<String>,
    pub(crate) vip_port_id: Option<Id>,
    pub(crate) vip_subnet_id: Option<Id>,
    pub(crate) vip_network_id: Option<Id>,
    pub(crate) vip_address: Option<IpAddr>,
    /// The subnet of a second VIP.
    #[serde(rename = "additional_vips", serialize_with = "additional_vips")]
    pub(crate) second_subnet: Option<Id>,
    pub(crate) provider: Option<String>,
    pub(crate) flavor_id: Option<Id>,
    pub(crate) availability_zone: Option<String>,
    pub(crate) listeners: Option<Vec<NewListener>>,
}

impl NewLoadBalancer {
    pub(crate) fn without_members(&self) -> Self {
        let mut new = self.clone();
        let pools = new.listeners.iter_mut().flatten().flat_map(|listener| &mut listener.default_pool);
        pools.for_each(|pool| pool.members = None);
        new
    }
}

fn additional_vips<S: serde::Serializer>(subnet: &Option<Id>, serializer: S) -> Result<S::Ok, S::Error> {
    subnet.as_ref().map(|id| json!([{ "subnet_id": id }])).serialize(serializer)
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct NewListener {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    pub(crate) protocol_port: u16,
    pub(crate) tags: Option<Vec<String>>,
    #[serde(flatten)]
    pub(crate) settings: ListenerSettings,
    pub(crate) default_pool: Option<NewPool>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct NewPool {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    pub(crate) lb_algorithm: Method,
    pub(crate) session_persistence: Option<Persistence>,
    pub(crate) members: Option<Vec<Member>>,
    pub(crate) healthmonitor: Option<NewMonitor>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct NewMonitor {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) probe: Probe,
    #[serde(flatten)]
    pub(crate) timing: Timing,
}
