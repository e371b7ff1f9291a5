//! Which server a Node is.

use std::{sync::Arc, time::Duration};

use ccm_core::{
    Notice, Problem, Read, Subject,
    node::{self, Instance, Instances, Lookup},
};
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use crate::{
    client::Server,
    cloud::Cloud,
    instance::{NAME_DIFFERS, cloud_instance, robot_instance},
    metrics,
    provider_id::ProviderId,
    reason,
    robot::{Machine, Robot, ServerList},
};

/// No server is made, boots and registers its Node in less.
const BOOT: Duration = Duration::from_secs(10);

pub(crate) struct Servers {
    pub(crate) cloud: Arc<Cloud>,
    pub(crate) robot: Option<Arc<Robot>>,
}

pub(crate) fn robot_disabled(node: &Node) -> Notice {
    let message =
        "this is a dedicated server, so the Node is left alone and is no target until ROBOT_ENABLED is true";
    Notice::new(reason::ROBOT_DISABLED, message).about(Subject::of(node))
}

impl Instances for Servers {
    fn foreign(&self, node: &Node) -> Option<Notice> {
        match ProviderId::of(node) {
            Err(notice) => Some(notice),
            Ok(Some(ProviderId::Robot(..))) if self.cloud.config.robot.is_none() => {
                Some(robot_disabled(node))
            }
            Ok(Some(ProviderId::Robot(..))) if self.robot.is_none() => {
                let message = "without ROBOT_USER and ROBOT_PASSWORD this dedicated server cannot be looked up, so the Node is left as it is";
                Some(Notice::new(reason::ROBOT_CREDENTIALS_MISSING, message))
            }
            Ok(_) => None,
        }
    }

    async fn lookup(&self, node: &Node, read: Read) -> Result<Lookup, Problem> {
        metrics::operation("hcloud/instancesv2.InstanceMetadata");
        let servers = &self.cloud.servers;
        match (ProviderId::of(node).map_err(Problem::Fix)?, &self.robot) {
            (Some(ProviderId::Cloud(id)), _) => {
                servers.counted(&metrics::SERVER_CACHE, "instances_v2", self.by_id(node, id, read)).await
            }
            (None, _) => {
                servers.counted(&metrics::SERVER_CACHE, "instances_v2", self.by_name(node, read)).await
            }
            (Some(ProviderId::Robot(number, _)), Some(robot)) => {
                self.by_number(robot, node, number, read).await
            }
            (Some(ProviderId::Robot(..)), None) => Err(Problem::Fix(robot_disabled(node))),
        }
    }
}

impl Servers {
    async fn by_id(&self, node: &Node, id: u64, read: Read) -> Result<Lookup, Problem> {
        let cloud = &self.cloud;
        let server = match read {
            Read::Fresh => cloud.servers.read(id).await?,
            Read::Cached => match self.just_seen(node, |server| server.id == id).await? {
                None => self.cached(node, id).await?,
                seen => seen,
            },
        };
        match server {
            Some(server) => self.found(node, &server).await,
            None => {
                Ok(Lookup::Gone { why: format!("server {id} does not exist in the project"), warning: None })
            }
        }
    }

    /// The server of a new Node, from a read that may be a little older than the Node, so that Nodes which join
    /// together share one list. Only a server that was running and had its addresses counts.
    async fn just_seen(
        &self,
        node: &Node,
        is_it: impl Fn(&Server) -> bool,
    ) -> Result<Option<Arc<Server>>, Problem> {
        if !node::is_uninitialized(node) {
            return Ok(None);
        }
        let (cluster, network) = (&self.cloud.cluster, self.cloud.network_id().await?);
        let is_up =
            |server: &Server| server.is_running() && network.is_none_or(|it| server.ip_in(it).is_some());
        let arrival = cluster.arrival(node);
        // A Node that stays uninitialised may be waiting for its server to change.
        if arrival < self.oldest_allowed() && self.refresh(node).await? > Some(arrival) {
            return Ok(None);
        }
        let since = arrival - BOOT.min(self.cloud.config.server_max_age);
        let joined = |after| cluster.nodes().filter(|other| cluster.arrival(other) >= after).len();
        Ok(self.cloud.servers.find_among_many(|server| is_it(server) && is_up(server), since, joined).await)
    }

    async fn cached(&self, node: &Node, id: u64) -> Result<Option<Arc<Server>>, Problem> {
        let servers = &self.cloud.servers;
        if node::is_uninitialized(node) {
            // A list from before the Node joined may show its server without its addresses.
            let arrival = self.cloud.cluster.arrival(node);
            let is_known =
                arrival > self.oldest_allowed() || servers.peek_since(id, self.oldest_allowed()).is_some();
            let since = if is_known { Some(arrival) } else { self.refresh(node).await? };
            return Ok(servers.get(id, since).await?);
        }
        if servers.peek_since(id, self.oldest_allowed()).is_none() {
            self.refresh(node).await?;
        }
        Ok(servers.get(id, None).await?)
    }

    /// Returns the oldest read that counts for a new Node. That does not wait for a failed list to be tried again.
    async fn refresh(&self, node: &Node) -> Result<Option<Instant>, Problem> {
        let arrival = node::is_uninitialized(node).then(|| self.cloud.cluster.arrival(node));
        match self.cloud.servers.refresh(self.cloud.config.server_max_age).await {
            Ok(()) => Ok(arrival),
            Err(_) if arrival.is_some() => Ok(arrival.max(Some(self.oldest_allowed()))),
            Err(error) => Err(error.into()),
        }
    }

    fn oldest_allowed(&self) -> Instant {
        let now = Instant::now();
        now.checked_sub(self.cloud.config.server_max_age).unwrap_or(now)
    }

    async fn cached_by_name(&self, node: &Node) -> Result<Option<Arc<Server>>, Problem> {
        let (cloud, name) = (&self.cloud, node::name(node));
        // A server that has been a Node before may since have been made again under its name.
        let is_new =
            |server: &Server| server.name == name && !cloud.cluster.knows_server(&server.id.to_string());
        if let Some(server) = self.just_seen(node, is_new).await? {
            return Ok(Some(server));
        }
        let arrival = cloud.cluster.arrival(node);
        if let Some(server) = cloud.servers.named(name, arrival).await? {
            return Ok(self.cached(node, server.id).await?.filter(|server| server.name == name));
        }
        let since = self.refresh(node).await?;
        Ok(cloud.servers.named(name, since.unwrap_or(arrival)).await?)
    }

    async fn by_name(&self, node: &Node, read: Read) -> Result<Lookup, Problem> {
        let (cloud, name) = (&self.cloud, node::name(node));
        let server = match read {
            Read::Fresh => cloud.servers.search("name", name, |server| server.name == name).await?.pop(),
            Read::Cached => self.cached_by_name(node).await?,
        };
        if let Some(server) = server {
            // Robot being down holds up no cloud server.
            if let Some(robot) = &self.robot
                && robot.servers().await.is_ok_and(|list| list.named(name).is_some())
            {
                let message = format!(
                    "both a cloud server and a Robot server are named {name:?}: rename one, or give the kubelet --provider-id"
                );
                return Err(Problem::retry(reason::INSTANCE_LOOKUP_FAILED, message));
            }
            return self.found(node, &server).await;
        }
        let Some(robot) = &self.robot else {
            // It could be a dedicated server that we have no means to see.
            let exhaustive = cloud.config.robot.is_none();
            return Ok(Lookup::Unmatched { tried: format!("no cloud server is named {name:?}"), exhaustive });
        };
        let list = self.list_with(robot, node, read, |list| list.named(name).is_some()).await?;
        Ok(match list.named(name) {
            Some(machine) => self.found_machine(robot, node, machine).await,
            None => Lookup::Unmatched {
                tried: format!("no cloud server and no Robot server is named {name:?}"),
                exhaustive: true,
            },
        })
    }

    async fn by_number(
        &self,
        robot: &Arc<Robot>,
        node: &Node,
        number: u64,
        read: Read,
    ) -> Result<Lookup, Problem> {
        let name = node::name(node);
        let list = self
            .list_with(robot, node, read, |list| list.numbered(number).is_some_and(|it| it.name == name))
            .await?;
        match list.numbered(number) {
            Some(machine) if machine.name == name || !had_its_servers_name(node) => {
                Ok(self.found_machine(robot, node, machine).await)
            }
            // Cluster API recycles a machine by renaming it.
            Some(machine) => {
                let why = format!("Robot server {number} is now named {:?}", machine.name);
                let warning = format!(
                    "{why}, so this Node is deleted when it is not Ready. To keep it, name the server {name:?} again"
                );
                Ok(Lookup::Gone { why, warning: Some(Notice::new(reason::POSSIBLE_NODE_DELETION, warning)) })
            }
            None => Ok(Lookup::Gone { why: format!("Robot has no server {number}"), warning: None }),
        }
    }

    /// The cached list if it has the server, and otherwise one that is newer than the Node.
    async fn list_with(
        &self,
        robot: &Arc<Robot>,
        node: &Node,
        read: Read,
        has_it: impl Fn(&ServerList) -> bool,
    ) -> Result<Arc<ServerList>, Problem> {
        if read == Read::Fresh {
            return robot.servers_since(Some(Instant::now())).await;
        }
        let list = robot.servers().await?;
        if has_it(&list) {
            Ok(list)
        } else {
            robot.servers_since(Some(self.cloud.cluster.arrival(node))).await
        }
    }

    async fn found(&self, node: &Node, server: &Server) -> Result<Lookup, Problem> {
        Ok(Lookup::Found(cloud_instance(node, server, &self.cloud.config, self.cloud.network_id().await?)))
    }

    async fn found_machine(&self, robot: &Arc<Robot>, node: &Node, machine: &Machine) -> Lookup {
        let shut_down =
            !node::is_ready(node) && !node::is_uninitialized(node) && robot.is_off(machine.number).await;
        Lookup::Found(Instance {
            shut_down,
            ..robot_instance(node, machine, self.cloud.config.families, &robot.config)
        })
    }
}

/// Only a name that once matched can have changed. The Go controller initialises a Node only if the names match, and
/// we label it if they do not. A Node with no instance type has been initialised by neither.
fn had_its_servers_name(node: &Node) -> bool {
    let has = |label: &str| node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(label));
    !node::is_uninitialized(node) && node::INSTANCE_TYPES.into_iter().any(has) && !has(NAME_DIFFERS)
}
