//! Octavia's objects, and the calls on them.

use std::{fmt, net::IpAddr, str::FromStr, time::Duration};

use ccm_core::text;
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Call, Client, Error, Id, Service, Verb};

/// How long a write is waited for. After that the caller sees a pending load balancer, and comes back.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);
/// The API version that brought `additive_only`.
const ADDITIVE_BATCHES: u32 = 11;

/// A `provisioning_status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Status {
    #[default]
    Active,
    Error,
    PendingCreate,
    PendingUpdate,
    PendingDelete,
    Deleted,
}

impl Status {
    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::PendingCreate | Self::PendingUpdate | Self::PendingDelete)
    }

    pub(crate) fn is_going(self) -> bool {
        matches!(self, Self::PendingDelete | Self::Deleted)
    }
}

/// An `lb_algorithm`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Method {
    RoundRobin,
    LeastConnections,
    SourceIp,
    SourceIpPort,
}

impl FromStr for Method {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::deserialize(text::clean(name).to_ascii_uppercase().into_deserializer()).map_err(
            |_: serde::de::value::Error| {
                "must be ROUND_ROBIN, LEAST_CONNECTIONS, SOURCE_IP or SOURCE_IP_PORT".into()
            },
        )
    }
}

/// A monitor's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum MonitorKind {
    Tcp,
    Https,
    #[serde(other)]
    Other,
}

/// These print as Octavia spells them.
macro_rules! display_as_on_the_wire {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_on_the_wire!(Status, Method, MonitorKind);

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct LoadBalancer {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) provider: String,
    pub(crate) provisioning_status: Status,
    pub(crate) admin_state_up: bool,
    pub(crate) created_at: String,
    pub(crate) vip_address: Option<IpAddr>,
    pub(crate) vip_port_id: Option<Id>,
    pub(crate) vip_subnet_id: Option<Id>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default)]
    pub(crate) listeners: Vec<Reference>,
}

impl LoadBalancer {
    pub(crate) fn is_ovn(&self) -> bool {
        self.provider == "ovn"
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Reference {
    pub(crate) id: Id,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct NewLoadBalancer {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) vip_subnet_id: Id,
    pub(crate) tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flavor_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) availability_zone: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Listener {
    pub(crate) id: Id,
    pub(crate) protocol: String,
    pub(crate) protocol_port: u16,
    pub(crate) default_pool_id: Option<Id>,
    pub(crate) admin_state_up: bool,
    loadbalancers: Vec<Reference>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Pool {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) lb_algorithm: Method,
    pub(crate) provisioning_status: Status,
    pub(crate) admin_state_up: bool,
    pub(crate) healthmonitor_id: Option<Id>,
    loadbalancers: Vec<Reference>,
}

/// A batch resets what it leaves out, so a member that stays is sent back with all of this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    pub(crate) protocol_port: u16,
    pub(crate) weight: u16,
    pub(crate) admin_state_up: bool,
    #[serde(default)]
    pub(crate) backup: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subnet_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) monitor_address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) monitor_port: Option<u16>,
    #[serde(skip_serializing)]
    pub(crate) provisioning_status: Status,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Monitor {
    pub(crate) id: Id,
    pub(crate) admin_state_up: bool,
    #[serde(flatten)]
    pub(crate) probe: Probe,
    #[serde(flatten)]
    pub(crate) timing: Timing,
}

/// What a monitor asks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Probe {
    #[serde(rename = "type")]
    pub(crate) kind: MonitorKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url_path: Option<String>,
}

/// When a monitor asks, and how many answers decide.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) delay: u32,
    pub(crate) timeout: u32,
    pub(crate) max_retries: u32,
    pub(crate) max_retries_down: u32,
}

fn call(label: &'static str, verb: Verb, path: impl fmt::Display) -> Call {
    Call::new(Service::Octavia, label, verb, format!("v2/lbaas/{path}"))
}

impl Client {
    /// The minor number of the newest 2.x API.
    pub(crate) async fn octavia_version(&self) -> Result<u32, Error> {
        #[derive(Deserialize)]
        struct Version {
            id: String,
        }
        let ask = async || {
            let root = Call::new(Service::Octavia, "version_list", Verb::GET, String::new());
            let versions: Vec<Version> = self.one(root, "versions").await?;
            let minors = versions.iter().filter_map(|version| version.id.strip_prefix("v2.")?.parse().ok());
            minors.max().ok_or_else(|| Error::unreadable(Service::Octavia, "it offers no version 2"))
        };
        self.sessions.current(&self.http).await?.octavia_version.get_or_try_init(ask).await.copied()
    }

    /// Those of our project alone, whatever else the credential may see.
    pub(crate) async fn load_balancers(&self) -> Result<Vec<LoadBalancer>, Error> {
        let all =
            call("loadbalancer_list", Verb::GET, "loadbalancers").query("project_id", self.project().await?);
        let mut found: Vec<LoadBalancer> = self.list(all, "loadbalancers").await?;
        found.retain(|one| one.provisioning_status != Status::Deleted);
        Ok(found)
    }

    pub(crate) async fn load_balancer(&self, id: &Id) -> Result<Option<LoadBalancer>, Error> {
        let get = call("loadbalancer_get", Verb::GET, format!("loadbalancers/{id}"));
        let found: Option<LoadBalancer> = self.find(get, "loadbalancer").await?;
        Ok(found.filter(|one| one.provisioning_status != Status::Deleted))
    }

    pub(crate) async fn listeners(&self, of: &Id) -> Result<Vec<Listener>, Error> {
        let all = call("loadbalancer_listener_list", Verb::GET, "listeners").query("loadbalancer_id", of);
        let mut found: Vec<Listener> = self.list(all, "listeners").await?;
        found.retain(|one| one.loadbalancers.iter().any(|parent| parent.id == *of));
        Ok(found)
    }

    pub(crate) async fn pools(&self, of: &Id) -> Result<Vec<Pool>, Error> {
        let all = call("loadbalancer_pool_list", Verb::GET, "pools").query("loadbalancer_id", of);
        let mut found: Vec<Pool> = self.list(all, "pools").await?;
        found.retain(|one| one.loadbalancers.iter().any(|parent| parent.id == *of));
        Ok(found)
    }

    pub(crate) async fn members(&self, pool: &Id) -> Result<Vec<Member>, Error> {
        let all = call("loadbalancer_member_list", Verb::GET, format!("pools/{pool}/members"));
        let mut found: Vec<Member> = self.list(all, "members").await?;
        found.retain(|one| !one.provisioning_status.is_going());
        Ok(found)
    }

    pub(crate) async fn monitor(&self, id: &Id) -> Result<Option<Monitor>, Error> {
        let get = call("loadbalancer_healthmonitor_get", Verb::GET, format!("healthmonitors/{id}"));
        self.find(get, "healthmonitor").await
    }

    /// Returns while it is still being built, which can take minutes.
    pub(crate) async fn create_load_balancer(&self, new: &NewLoadBalancer) -> Result<LoadBalancer, Error> {
        let create = call("loadbalancer_create", Verb::POST, "loadbalancers");
        self.one(create.body(json!({ "loadbalancer": new })), "loadbalancer").await
    }

    /// The writes to one load balancer and its children.
    pub(crate) fn edit<'a>(&'a self, load_balancer: &'a Id) -> Editor<'a> {
        Editor { client: self, load_balancer }
    }
}

/// Octavia takes one write at a time per load balancer, so each of these returns once it will take the next.
pub(crate) struct Editor<'a> {
    client: &'a Client,
    load_balancer: &'a Id,
}

impl Editor<'_> {
    async fn write(&self, call: Call) -> Result<(), Error> {
        self.client.send(&call).await?;
        let started = Instant::now();
        while started.elapsed() < SETTLE_LIMIT {
            sleep((started.elapsed() / 3).clamp(Duration::from_millis(200), Duration::from_secs(3))).await;
            // The write was accepted, so a failure to watch it is for the next observation to report.
            let now = self.client.load_balancer(self.load_balancer).await.ok().flatten();
            if now.is_none_or(|now| !now.provisioning_status.is_pending()) {
                break;
            }
        }
        Ok(())
    }

    pub(crate) async fn set_tags(&self, tags: &[String]) -> Result<(), Error> {
        let update = call("loadbalancer_update", Verb::PUT, format!("loadbalancers/{}", self.load_balancer));
        self.write(update.body(json!({ "loadbalancer": { "tags": tags } }))).await
    }

    /// Takes its children with it.
    pub(crate) async fn delete(&self) -> Result<(), Error> {
        let delete =
            call("loadbalancer_delete", Verb::DELETE, format!("loadbalancers/{}", self.load_balancer));
        self.write(delete.query("cascade", true)).await
    }

    pub(crate) async fn create_listener(&self, name: &str, port: u16) -> Result<(), Error> {
        let listener = json!({ "loadbalancer_id": self.load_balancer, "name": name, "protocol": "TCP", "protocol_port": port });
        let create = call("loadbalancer_listener_create", Verb::POST, "listeners");
        self.write(create.body(json!({ "listener": listener }))).await
    }

    /// Also switches it on.
    pub(crate) async fn connect_listener(&self, id: &Id, pool: &Id) -> Result<(), Error> {
        let update = call("loadbalancer_listener_update", Verb::PUT, format!("listeners/{id}"));
        self.write(update.body(json!({ "listener": { "default_pool_id": pool, "admin_state_up": true } })))
            .await
    }

    pub(crate) async fn delete_listener(&self, id: &Id) -> Result<(), Error> {
        self.write(call("loadbalancer_listener_delete", Verb::DELETE, format!("listeners/{id}"))).await
    }

    pub(crate) async fn create_pool(&self, listener: &Id, name: &str, method: Method) -> Result<(), Error> {
        let pool =
            json!({ "listener_id": listener, "name": name, "protocol": "TCP", "lb_algorithm": method });
        self.write(call("loadbalancer_pool_create", Verb::POST, "pools").body(json!({ "pool": pool }))).await
    }

    /// Also switches it on.
    pub(crate) async fn update_pool(&self, id: &Id, method: Method) -> Result<(), Error> {
        let update = call("loadbalancer_pool_update", Verb::PUT, format!("pools/{id}"));
        self.write(update.body(json!({ "pool": { "lb_algorithm": method, "admin_state_up": true } }))).await
    }

    /// Takes its members and monitor with it.
    pub(crate) async fn delete_pool(&self, id: &Id) -> Result<(), Error> {
        self.write(call("loadbalancer_pool_delete", Verb::DELETE, format!("pools/{id}"))).await
    }

    /// Makes these the pool's members. With `additive`, one that appeared since the pool was read stays too.
    pub(crate) async fn set_members(
        &self,
        pool: &Id,
        members: &[Member],
        additive: bool,
    ) -> Result<(), Error> {
        let mut batch = call("loadbalancer_members_update", Verb::PUT, format!("pools/{pool}/members"));
        if additive && self.client.octavia_version().await? >= ADDITIVE_BATCHES {
            batch = batch.query("additive_only", true);
        }
        self.write(batch.body(json!({ "members": members }))).await
    }

    pub(crate) async fn create_monitor(
        &self,
        pool: &Id,
        name: &str,
        probe: &Probe,
        timing: Timing,
    ) -> Result<(), Error> {
        let monitor = merged([json!({ "pool_id": pool, "name": name }), json!(probe), json!(timing)]);
        let create = call("loadbalancer_healthmonitor_create", Verb::POST, "healthmonitors");
        self.write(create.body(json!({ "healthmonitor": monitor }))).await
    }

    /// Also switches it on.
    pub(crate) async fn update_monitor(&self, id: &Id, timing: Timing) -> Result<(), Error> {
        let update = call("loadbalancer_healthmonitor_update", Verb::PUT, format!("healthmonitors/{id}"));
        let monitor = merged([json!({ "admin_state_up": true }), json!(timing)]);
        self.write(update.body(json!({ "healthmonitor": monitor }))).await
    }

    pub(crate) async fn delete_monitor(&self, id: &Id) -> Result<(), Error> {
        self.write(call("loadbalancer_healthmonitor_delete", Verb::DELETE, format!("healthmonitors/{id}")))
            .await
    }
}

fn merged<const N: usize>(objects: [Value; N]) -> Value {
    objects.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
}
