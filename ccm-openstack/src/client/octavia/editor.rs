//! The writes to one load balancer and its children.

use std::{fmt, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    ListenerSettings, Member, Method, NewListener, NewMonitor, NewPool, Persistence, Timing, call, since,
};
use crate::client::{Call, Client, Error, Id, Verb, fields};

/// How long a write is waited for. After that the caller sees a pending load balancer, and comes back.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// A load balancer, or one of its children.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Root,
    Listener(Id),
    Pool(Id),
    Monitor(Id),
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => write!(f, "the load balancer"),
            Self::Listener(id) => write!(f, "listener {id}"),
            Self::Pool(id) => write!(f, "pool {id}"),
            Self::Monitor(id) => write!(f, "monitor {id}"),
        }
    }
}

/// Octavia takes one write at a time per load balancer, so each of these returns once it will take the next.
pub(crate) struct Editor<'a> {
    client: &'a Client,
    load_balancer: &'a Id,
}

impl<'a> Editor<'a> {
    pub(super) fn new(client: &'a Client, load_balancer: &'a Id) -> Self {
        Self { client, load_balancer }
    }

    async fn write(&self, call: Call) -> Result<(), Error> {
        self.client.send(&call).await?;
        let started = Instant::now();
        while started.elapsed() < WAIT_LIMIT {
            let pause = (started.elapsed() / 3).clamp(Duration::from_millis(200), Duration::from_secs(3));
            // Octavia goes on without us, and the next leader waits for it.
            if timeout(pause, self.client.fence.closed()).await.is_ok() {
                break;
            }
            // The write was accepted, so a failure to watch it is for the next observation to report.
            if !self.client.is_pending(self.load_balancer).await.unwrap_or(false) {
                break;
            }
        }
        Ok(())
    }

    async fn update(&self, part: &Part, changes: Value) -> Result<(), Error> {
        let (label, kind, id) = match part {
            Part::Root => ("loadbalancer_update", "loadbalancer", self.load_balancer),
            Part::Listener(id) => ("loadbalancer_listener_update", "listener", id),
            Part::Pool(id) => ("loadbalancer_pool_update", "pool", id),
            Part::Monitor(id) => ("loadbalancer_healthmonitor_update", "healthmonitor", id),
        };
        self.write(call(label, Verb::PUT, format!("{kind}s/{id}")).body(json!({ kind: changes }))).await
    }

    pub(crate) async fn set_tags(&self, tags: &[String]) -> Result<(), Error> {
        self.update(&Part::Root, json!({ "tags": tags })).await
    }

    pub(crate) async fn rename(&self, part: &Part, name: &str, tags: Option<&[String]>) -> Result<(), Error> {
        self.update(part, fields(&json!({ "name": name, "tags": tags }))).await
    }

    /// With `cascade`, takes its children with it.
    pub(crate) async fn delete(&self, cascade: bool) -> Result<(), Error> {
        let delete =
            call("loadbalancer_delete", Verb::DELETE, format!("loadbalancers/{}", self.load_balancer));
        self.write(if cascade { delete.query("cascade", true) } else { delete }).await
    }

    pub(crate) async fn create_listener(&self, new: &NewListener) -> Result<(), Error> {
        let create = call("loadbalancer_listener_create", Verb::POST, "listeners");
        self.write(create.body(json!({ "listener": with(new, "loadbalancer_id", self.load_balancer) }))).await
    }

    /// Also switches it on.
    pub(crate) async fn connect_listener(&self, id: &Id, pool: &Id) -> Result<(), Error> {
        self.update(&Part::Listener(id.clone()), json!({ "default_pool_id": pool, "admin_state_up": true }))
            .await
    }

    pub(crate) async fn update_listener(&self, id: &Id, settings: &ListenerSettings) -> Result<(), Error> {
        self.update(&Part::Listener(id.clone()), fields(settings)).await
    }

    pub(crate) async fn delete_listener(&self, id: &Id) -> Result<(), Error> {
        self.write(call("loadbalancer_listener_delete", Verb::DELETE, format!("listeners/{id}"))).await
    }

    pub(crate) async fn create_pool(&self, listener: &Id, new: &NewPool) -> Result<(), Error> {
        let create = call("loadbalancer_pool_create", Verb::POST, "pools");
        self.write(create.body(json!({ "pool": with(new, "listener_id", listener) }))).await
    }

    /// Also switches it on.
    pub(crate) async fn update_pool(
        &self,
        id: &Id,
        method: Method,
        sticky: Option<bool>,
    ) -> Result<(), Error> {
        let mut changes = json!({ "lb_algorithm": method, "admin_state_up": true });
        if let Some(sticky) = sticky {
            changes["session_persistence"] = json!(sticky.then_some(Persistence::SourceIp));
        }
        self.update(&Part::Pool(id.clone()), changes).await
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
        if additive && self.client.octavia_version().await? >= since::ADDITIVE_BATCHES {
            batch = batch.query("additive_only", true);
        }
        self.write(batch.body(json!({ "members": members }))).await
    }

    pub(crate) async fn create_member(&self, pool: &Id, member: &Member) -> Result<(), Error> {
        let create = call("loadbalancer_member_create", Verb::POST, format!("pools/{pool}/members"));
        self.write(create.body(json!({ "member": fields(member) }))).await
    }

    pub(crate) async fn update_member(&self, pool: &Id, id: &Id, member: &Member) -> Result<(), Error> {
        let Member { weight, admin_state_up, monitor_port, .. } = member;
        let changes =
            json!({ "weight": weight, "admin_state_up": admin_state_up, "monitor_port": monitor_port });
        let update = call("loadbalancer_member_update", Verb::PUT, format!("pools/{pool}/members/{id}"));
        self.write(update.body(json!({ "member": changes }))).await
    }

    pub(crate) async fn delete_member(&self, pool: &Id, id: &Id) -> Result<(), Error> {
        self.write(call("loadbalancer_member_delete", Verb::DELETE, format!("pools/{pool}/members/{id}")))
            .await
    }

    pub(crate) async fn create_monitor(&self, pool: &Id, new: &NewMonitor) -> Result<(), Error> {
        let create = call("loadbalancer_healthmonitor_create", Verb::POST, "healthmonitors");
        self.write(create.body(json!({ "healthmonitor": with(new, "pool_id", pool) }))).await
    }

    /// Also switches it on.
    pub(crate) async fn update_monitor(&self, id: &Id, timing: Timing) -> Result<(), Error> {
        self.update(&Part::Monitor(id.clone()), with(&timing, "admin_state_up", true)).await
    }

    pub(crate) async fn delete_monitor(&self, id: &Id) -> Result<(), Error> {
        self.write(call("loadbalancer_healthmonitor_delete", Verb::DELETE, format!("healthmonitors/{id}")))
            .await
    }
}

/// The object's fields, and one more.
fn with(object: &impl Serialize, key: &str, value: impl Serialize) -> Value {
    let mut fields = fields(object);
    fields[key] = json!(value);
    fields
}
