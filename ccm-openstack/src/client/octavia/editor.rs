//! The writes to one load balancer and its children.

use std::{fmt, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    ListenerSettings, Member, Method, NewListener, NewMonitor, NewPool, Persistence, Progress, Status,
    Timing, call, since,
};
use crate::client::{Call, Child, Client, Error, Id, Reply, Verb, Written, fields};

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

    /// For a write whose whole effect only a read can tell.
    async fn write(&self, call: Call) -> Result<Written, Error> {
        self.write_child(call, |_| None).await
    }

    async fn write_child(
        &self,
        call: Call,
        child: impl FnOnce(Reply) -> Option<Child>,
    ) -> Result<Written, Error> {
        let child = child(self.client.send(&call).await?);
        Ok(self.wait(Status::PendingUpdate, child).await)
    }

    async fn write_members(&self, pool: &Id, call: Call) -> Result<Written, Error> {
        self.write_child(call, |_| Some(Child::Members { pool: pool.clone() })).await
    }

    async fn wait(&self, status: Status, child: Option<Child>) -> Written {
        let (client, deadline) = (self.client, Instant::now() + WAIT_LIMIT);
        client.watches.wrote(self.load_balancer, status);
        loop {
            match client.progress(self.load_balancer).await {
                Ok(Progress::Pending(poll)) if poll < deadline => {
                    // Octavia goes on without us, and the next leader waits for it.
                    if timeout_at(poll, client.fence.closed()).await.is_ok() {
                        return Written::Unknown;
                    }
                }
                Ok(Progress::Ended(root, _)) if root.provisioning_status == Status::Active => {
                    return child.map_or(Written::Unknown, |child| Written::Edited(root, child));
                }
                // The write was accepted, so a failure to watch it is for the next observation to report.
                _ => return Written::Unknown,
            }
        }
    }

    async fn update(&self, part: &Part, changes: Value) -> Result<Written, Error> {
        let (label, kind, id) = match part {
            Part::Root => ("loadbalancer_update", "loadbalancer", self.load_balancer),
            Part::Listener(id) => ("loadbalancer_listener_update", "listener", id),
            Part::Pool(id) => ("loadbalancer_pool_update", "pool", id),
            Part::Monitor(id) => ("loadbalancer_healthmonitor_update", "healthmonitor", id),
        };
        let update = call(label, Verb::PUT, format!("{kind}s/{id}")).body(json!({ kind: changes }));
        self.write_child(update, |_| (*part == Part::Root).then_some(Child::None)).await
    }

    pub(crate) async fn set_tags(&self, part: &Part, tags: &[String]) -> Result<Written, Error> {
        self.update(part, json!({ "tags": tags })).await
    }

    pub(crate) async fn rename(
        &self,
        part: &Part,
        name: &str,
        tags: Option<&[String]>,
    ) -> Result<Written, Error> {
        self.update(part, fields(&json!({ "name": name, "tags": tags }))).await
    }

    /// With `cascade`, takes its children with it.
    pub(crate) async fn delete(&self, cascade: bool) -> Result<Written, Error> {
        let delete =
            call("loadbalancer_delete", Verb::DELETE, format!("loadbalancers/{}", self.load_balancer));
        self.client.send(&if cascade { delete.query("cascade", true) } else { delete }).await?;
        Ok(self.wait(Status::PendingDelete, None).await)
    }

    pub(crate) async fn create_listener(&self, new: &NewListener) -> Result<Written, Error> {
        let create = call("loadbalancer_listener_create", Verb::POST, "listeners");
        let create = create.body(json!({ "listener": with(new, "loadbalancer_id", self.load_balancer) }));
        self.write_child(create, |mut reply| reply.take("listener").ok().map(Child::Listener)).await
    }

    /// Also switches it on.
    pub(crate) async fn connect_listener(&self, id: &Id, pool: &Id) -> Result<Written, Error> {
        self.update(&Part::Listener(id.clone()), json!({ "default_pool_id": pool, "admin_state_up": true }))
            .await
    }

    pub(crate) async fn update_listener(
        &self,
        id: &Id,
        settings: &ListenerSettings,
    ) -> Result<Written, Error> {
        self.update(&Part::Listener(id.clone()), fields(settings)).await
    }

    pub(crate) async fn delete_listener(&self, id: &Id) -> Result<Written, Error> {
        self.write(call("loadbalancer_listener_delete", Verb::DELETE, format!("listeners/{id}"))).await
    }

    pub(crate) async fn create_pool(&self, listener: &Id, new: &NewPool) -> Result<Written, Error> {
        let create = call("loadbalancer_pool_create", Verb::POST, "pools");
        let child = |mut reply: Reply| {
            Some(Child::Pool { listener: listener.clone(), new: reply.take("pool").ok()? })
        };
        self.write_child(create.body(json!({ "pool": with(new, "listener_id", listener) })), child).await
    }

    /// Also switches it on.
    pub(crate) async fn update_pool(
        &self,
        id: &Id,
        method: Method,
        sticky: Option<bool>,
    ) -> Result<Written, Error> {
        let mut changes = json!({ "lb_algorithm": method, "admin_state_up": true });
        if let Some(sticky) = sticky {
            changes["session_persistence"] = json!(sticky.then_some(Persistence::SourceIp));
        }
        self.update(&Part::Pool(id.clone()), changes).await
    }

    /// Takes its members and monitor with it.
    pub(crate) async fn delete_pool(&self, id: &Id) -> Result<Written, Error> {
        self.write(call("loadbalancer_pool_delete", Verb::DELETE, format!("pools/{id}"))).await
    }

    /// Makes these the pool's members. With `additive`, one that appeared since the pool was read stays too.
    pub(crate) async fn set_members(
        &self,
        pool: &Id,
        members: &[Member],
        additive: bool,
    ) -> Result<Written, Error> {
        let mut batch = call("loadbalancer_members_update", Verb::PUT, format!("pools/{pool}/members"));
        if additive && self.client.octavia_version().await? >= since::ADDITIVE_BATCHES {
            batch = batch.query("additive_only", true);
        }
        self.write_members(pool, batch.body(json!({ "members": members }))).await
    }

    pub(crate) async fn create_member(&self, pool: &Id, member: &Member) -> Result<Written, Error> {
        let create = call("loadbalancer_member_create", Verb::POST, format!("pools/{pool}/members"));
        self.write_members(pool, create.body(json!({ "member": fields(member) }))).await
    }

    pub(crate) async fn update_member(&self, pool: &Id, id: &Id, member: &Member) -> Result<Written, Error> {
        let Member { weight, admin_state_up, monitor_port, .. } = member;
        let changes =
            json!({ "weight": weight, "admin_state_up": admin_state_up, "monitor_port": monitor_port });
        let update = call("loadbalancer_member_update", Verb::PUT, format!("pools/{pool}/members/{id}"));
        self.write_members(pool, update.body(json!({ "member": changes }))).await
    }

    pub(crate) async fn delete_member(&self, pool: &Id, id: &Id) -> Result<Written, Error> {
        self.write_members(
            pool,
            call("loadbalancer_member_delete", Verb::DELETE, format!("pools/{pool}/members/{id}")),
        )
        .await
    }

    pub(crate) async fn create_monitor(&self, pool: &Id, new: &NewMonitor) -> Result<Written, Error> {
        let create = call("loadbalancer_healthmonitor_create", Verb::POST, "healthmonitors");
        let child = |mut reply: Reply| {
            Some(Child::Monitor { pool: pool.clone(), new: reply.take("healthmonitor").ok()? })
        };
        self.write_child(create.body(json!({ "healthmonitor": with(new, "pool_id", pool) })), child).await
    }

    /// Also switches it on.
    pub(crate) async fn update_monitor(&self, id: &Id, timing: Timing) -> Result<Written, Error> {
        self.update(&Part::Monitor(id.clone()), with(&timing, "admin_state_up", true)).await
    }

    pub(crate) async fn delete_monitor(&self, id: &Id) -> Result<Written, Error> {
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
