//! Octavia: what it holds is read here, and changed through an [`Editor`].

mod editor;
mod new;
mod objects;
mod pending;

use std::fmt;

use ccm_core::{Priority, Problem};
pub(crate) use editor::{Editor, Part};
pub(crate) use new::{NewListener, NewLoadBalancer, NewMonitor, NewPool};
pub(crate) use objects::{
    Health, Listener, ListenerSettings, LoadBalancer, Member, Method, Monitor, MonitorKind, Persistence,
    Pool, Probe, Protocol, Reference, Socket, Status, Timing, Transport,
};
pub(super) use pending::Watches;
pub(crate) use pending::{Progress, poll_interval};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{Call, Client, Created, CreatedPool, Error, Id, Service, Verb, fields};
use crate::reason;

const LOAD_BALANCERS: &str = "loadbalancers";

/// The minor versions of the 2.x API that brought each feature.
pub(crate) mod since {
    pub(crate) const TAGS: u32 = 5;
    pub(crate) const FLAVORS: u32 = 6;
    pub(crate) const ADDITIVE_BATCHES: u32 = 11;
    pub(crate) const ALLOWED_CIDRS: u32 = 12;
    pub(crate) const ZONES: u32 = 14;
    pub(crate) const HTTP_MONITORS_ON_UDP: u32 = 16;
    pub(crate) const PROXY_V2: u32 = 22;
    pub(crate) const SCTP: u32 = 23;
    pub(crate) const ADDITIONAL_VIPS: u32 = 26;
    /// Before the 2023.2 release, `allowed_cidrs` may be held to the family of the first VIP.
    pub(crate) const CIDRS_OF_ANY_VIP: u32 = 27;
    /// The 2023.2 release, whose `ovn` provider reports back on all that a monitor's change makes pending.
    pub(crate) const SOUND_OVN_MONITORS: u32 = 27;
}

fn call(label: &'static str, verb: Verb, path: impl fmt::Display) -> Call {
    Call::new(Service::Octavia, label, verb, format!("v2/lbaas/{path}"))
}

impl Client {
    /// The minor number of the newest 2.x API.
    async fn octavia_version(&self) -> Result<u32, Error> {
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
        // Every Service waits for the first to ask.
        Priority::AddTarget.scope(self.session().await?.octavia_version.get_or_try_init(ask)).await.copied()
    }

    /// [`Self::octavia_version`], unless that is too old to say whose a load balancer is.
    pub(crate) async fn usable_octavia_version(&self) -> Result<u32, Problem> {
        let version = self.octavia_version().await?;
        if version < since::TAGS {
            let message = format!("Octavia's API is 2.{version}, and tags came with 2.5: have it upgraded");
            return Err(Problem::fix(reason::OCTAVIA_TOO_OLD, message));
        }
        Ok(version)
    }

    /// A list of our project's objects alone, whatever else the credential may see.
    async fn in_project(&self, label: &'static str, collection: &str) -> Result<Call, Error> {
        Ok(call(label, Verb::GET, collection).query("project_id", self.project().await?))
    }

    async fn undeleted(&self, list: Call) -> Result<Vec<LoadBalancer>, Error> {
        let began = Instant::now();
        let mut found: Vec<LoadBalancer> = self.list(list, LOAD_BALANCERS).await?;
        found.retain(|one| one.provisioning_status != Status::Deleted);
        self.watches.saw(&found, began);
        Ok(found)
    }

    pub(crate) async fn load_balancers(&self) -> Result<Vec<LoadBalancer>, Error> {
        let all = self.undeleted(self.in_project("loadbalancer_list", LOAD_BALANCERS).await?).await?;
        self.sizes.set(LOAD_BALANCERS, all.len());
        Ok(all)
    }

    async fn load_balancers_where(
        &self,
        filter: &'static str,
        value: &(impl ToString + ?Sized),
    ) -> Result<Vec<LoadBalancer>, Error> {
        let list = self.in_project("loadbalancer_list", LOAD_BALANCERS).await?;
        self.undeleted(list.query(filter, value.to_string())).await
    }

    pub(crate) async fn load_balancers_named(&self, name: &str) -> Result<Vec<LoadBalancer>, Error> {
        let mut found = self.load_balancers_where("name", name).await?;
        // The filter ignores case.
        found.retain(|one| one.name == name);
        Ok(found)
    }

    pub(crate) async fn load_balancers_tagged(&self, tag: &str) -> Result<Vec<LoadBalancer>, Error> {
        let mut found = self.load_balancers_where("tags", tag).await?;
        found.retain(|one| one.tags.iter().any(|it| it == tag));
        Ok(found)
    }

    /// The listeners, pools and monitors of every load balancer, unless the last list had far more load balancers
    /// than are `needed`.
    pub(crate) async fn children_if_few(
        &self,
        needed: usize,
    ) -> Result<Option<(Vec<Listener>, Vec<Pool>, Vec<Monitor>)>, Error> {
        if !self.sizes.favour_list(LOAD_BALANCERS, needed) {
            return Ok(None);
        }
        let listeners = self.in_project("loadbalancer_listener_list", "listeners").await?;
        let pools = self.in_project("loadbalancer_pool_list", "pools").await?;
        let (listeners, pools) =
            tokio::try_join!(self.list(listeners, "listeners"), self.list::<Pool>(pools, "pools"))?;
        let mut monitors = Vec::new();
        if pools.iter().any(|pool| pool.healthmonitor_id.is_some()) {
            let list = self.in_project("loadbalancer_healthmonitor_list", "healthmonitors").await?;
            monitors = self.list(list, "healthmonitors").await?;
        }
        Ok(Some((listeners, pools, monitors)))
    }

    /// `None` for another project's too, which an admin is shown and anybody else is forbidden.
    pub(crate) async fn load_balancer(&self, id: &Id) -> Result<Option<LoadBalancer>, Error> {
        #[derive(Deserialize)]
        struct Owned {
            project_id: Id,
            #[serde(flatten)]
            root: LoadBalancer,
        }
        let began = Instant::now();
        let get = call("loadbalancer_get", Verb::GET, format!("loadbalancers/{id}"));
        let found: Option<Owned> = match self.find(get, "loadbalancer").await {
            // A credential that has lost its role is forbidden our own too, and then so is the list.
            Err(error) if error.is_forbidden() => {
                let is_ours = self.load_balancers_where("id", id).await?.iter().any(|one| one.id == *id);
                return if is_ours { Err(error) } else { Ok(None) };
            }
            other => other?,
        };
        let project = self.project().await?;
        let ours = found.filter(|one| one.project_id == project).map(|one| one.root);
        self.watches.saw(&ours, began);
        Ok(ours.filter(|one| one.provisioning_status != Status::Deleted))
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

    /// A list of one: to answer a `GET` by ID, Octavia 11 loads the whole load balancer, at six times the cost.
    pub(crate) async fn monitor(&self, id: &Id) -> Result<Option<Monitor>, Error> {
        let one = call("loadbalancer_healthmonitor_list", Verb::GET, "healthmonitors").query("id", id);
        let found: Vec<Monitor> = self.list(one, "healthmonitors").await?;
        Ok(found.into_iter().find(|monitor| monitor.id == *id))
    }

    /// Returns while it is still being built, which can take minutes.
    pub(crate) async fn create_load_balancer(&self, new: &NewLoadBalancer) -> Result<Created, Error> {
        #[derive(Deserialize)]
        struct Children<P> {
            listeners: Vec<Listener>,
            pools: Vec<P>,
        }
        #[derive(Deserialize)]
        struct BelowPool {
            members: Vec<Member>,
            healthmonitor: Option<Monitor>,
        }
        let create = call("loadbalancer_create", Verb::POST, LOAD_BALANCERS);
        let mut reply = self.send(&create.body(json!({ "loadbalancer": fields(new) }))).await?;
        let shown = &reply.body["loadbalancer"];
        let children =
            Children::<Pool>::deserialize(shown).ok().zip(Children::<BelowPool>::deserialize(shown).ok());
        let children = children.map(|(above, below)| {
            let pools = above.pools.into_iter().zip(below.pools);
            let whole = |(pool, BelowPool { members, healthmonitor })| CreatedPool {
                pool,
                members,
                monitor: healthmonitor,
            };
            (above.listeners, pools.map(whole).collect())
        });
        let root = reply.take("loadbalancer")?;
        self.watches.created(&root);
        Ok(Created { root, children })
    }

    /// The writes to one load balancer and its children.
    pub(crate) fn edit<'a>(&'a self, load_balancer: &'a Id) -> Editor<'a> {
        Editor::new(self, load_balancer)
    }
}
