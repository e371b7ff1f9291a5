//! The project as `sweep` sees it.
//!
//! Only load balancers carry the cluster mark. A floating IP is tied to one by its port, and a security group by the
//! Service's UID in its name, so both are tagged before their load balancer is deleted.

mod keep;
mod machines;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use ccm_core::{
    Problem, Standalone,
    sweep::{Kind, Object, Owner, Sweep, Sweepable, Targets},
};
use machines::Machines;
use parking_lot::Mutex;

use super::{
    identify::{self, GROUP_PREFIX, PREFIX},
    tags::{self, GUEST_UID, MARK, SERVICE_UID, SWEPT},
};
use crate::{
    client::{Client, Error, FloatingIp, GroupOrigin, Id, LoadBalancer, time},
    config::Source,
    inventory::balancers::{Balancer, Inventory},
    node_balancer, reason,
    reload::{Current, Setup},
    tree::Tree,
};

#[derive(clap::Parser)]
#[command(name = "sweep", about = Sweep::ABOUT)]
pub(crate) struct Command {
    /// A cloud.conf with a credential for the project
    #[arg(long, value_name = "FILE")]
    cloud_config: PathBuf,
    #[command(flatten)]
    sweep: Sweep,
}

impl Command {
    pub(crate) async fn run(self, standalone: &Standalone) -> Result<(), String> {
        let connect = async {
            let source = Source::new(self.cloud_config.clone());
            let config = source.load().map_err(|errors| errors.join("; "))?;
            let current = Current::new(source, config, Vec::new(), standalone.fence())?;
            current.log_in().await.map_err(|problem| problem.to_string())?;
            Ok(Project { setup: current.get(), parents: Mutex::default() })
        };
        self.sweep.run(connect, standalone).await
    }
}

struct Project {
    setup: Arc<Setup>,
    /// The load balancer that ties each listed floating IP and security group to its cluster, by their IDs.
    parents: Mutex<HashMap<String, String>>,
}

impl Sweepable for Project {
    async fn list(&self, mark: Option<&str>) -> Result<Vec<Object>, Problem> {
        let client = &*self.setup.client;
        let is_chosen = |owner: &Owner| mark.is_none() || owner.mark() == mark;
        let mut balancers =
            read_balancers(client, |root| owner(root).is_some_and(|it| is_chosen(&it))).await?;
        balancers.sort_by_key(|it| it.tree.root.id.clone());
        let machines = Machines::read(client, balancers.iter().map(|it| &it.tree)).await?;

        let mut objects: Vec<_> =
            balancers.iter().filter_map(|it| load_balancer(&it.tree, &machines)).collect();
        machines::doubt_clusters_without_members(&mut objects);
        let parent_of =
            |balancer: &Balancer| objects.iter().find(|it| it.id == balancer.tree.root.id.to_string());
        let (mut children, mut parents) = (Vec::new(), HashMap::new());
        for found in client.floating_ips().await? {
            let on = balancers
                .iter()
                .find(|it| found.port_id.is_some() && it.tree.root.vip_port_id == found.port_id);
            let parent = on.and_then(|it| Some((&it.tree.root, parent_of(it)?)));
            let Some(mut object) = floating_ip(&found, parent).filter(|it| is_chosen(&it.owner)) else {
                continue;
            };
            if let Some(port) = found.port_id.as_ref().filter(|_| on.is_none()) {
                let port = client.port(port).await?;
                object.targets =
                    Targets { total: 1, live: port.is_some_and(|it| it.is_a_servers()).into(), doubt: None };
                object.kept = Some("it is in use".into());
            }
            parents.extend(parent.map(|(_, parent)| (object.id.clone(), parent.id.clone())));
            children.push(object);
        }
        for found in client.security_group_origins().await? {
            let parent = balancers.iter().find(|it| is_group_of(&found, &it.tree)).and_then(parent_of);
            let Some(mut object) = security_group(&found, parent).filter(|it| is_chosen(&it.owner)) else {
                continue;
            };
            if object.owner.mark().is_some() {
                let ports = client.ports_in(&found.id).await?;
                let live = ports.iter().filter(|port| port.is_a_servers()).count();
                object.targets = Targets { total: ports.len(), live, doubt: None };
            }
            parents.extend(parent.map(|parent| (object.id.clone(), parent.id.clone())));
            children.push(object);
        }
        *self.parents.lock() = parents;
        objects.append(&mut children);
        Ok(objects)
    }

    async fn delete(&self, object: &Object, objects: &[Object]) -> Result<(), Problem> {
        let (client, id) = (&self.setup.client, id_of(object)?);
        let deleted = match object.kind {
            Kind::LoadBalancer => {
                self.tag_children(object, objects).await?;
                client.edit(&id).delete(true).await.map(drop)
            }
            Kind::FloatingIp => client.delete_floating_ip(&id).await,
            _ => self.delete_group(&id).await,
        };
        Ok(deleted.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?)
    }
}

impl Project {
    /// A floating IP that we allocated and that stays gets the cluster mark, as it does when its Service is deleted.
    async fn tag_children(&self, parent: &Object, objects: &[Object]) -> Result<(), Problem> {
        let (client, parents) = (&self.setup.client, self.parents.lock().clone());
        let mark = parent.owner.mark().unwrap_or_default();
        for child in objects.iter().filter(|it| parents.get(&it.id) == Some(&parent.id)) {
            match (child.kind, child.kept.as_deref()) {
                (Kind::FloatingIp, None) => {
                    client.add_floating_ip_tag(&id_of(child)?, &SWEPT.tag(mark)).await?
                }
                (Kind::FloatingIp, Some(keep::USERS_OWN)) => {}
                (Kind::FloatingIp, Some(_)) => {
                    client.add_floating_ip_tag(&id_of(child)?, &MARK.tag(mark)).await?
                }
                (_, None) => client.add_security_group_tag(&id_of(child)?, &SWEPT.tag(mark)).await?,
                (_, Some(_)) => {}
            }
        }
        Ok(())
    }

    /// A port that was made ahead of its server outlives that, and keeps the group in use.
    async fn delete_group(&self, group: &Id) -> Result<(), Error> {
        for port in self.setup.client.ports_in(group).await?.iter().filter(|port| !port.is_a_servers()) {
            self.setup.inventory.ports.set_membership(&port.id, group, false).await?;
        }
        self.setup.client.delete_security_group(group).await
    }
}

/// Those whose root passes `test`, with their members.
async fn read_balancers(
    client: &Client,
    test: impl Fn(&LoadBalancer) -> bool,
) -> Result<Vec<Balancer>, Error> {
    let inventory = Inventory::default();
    inventory.refresh(client, usize::MAX).await?;
    let mut found: Vec<_> =
        inventory.peek(|it| test(&it.tree.root)).into_iter().map(Arc::unwrap_or_clone).collect();
    for tree in found.iter_mut().map(|it| &mut it.tree).filter(|it| !it.root.provisioning_status.is_going()) {
        for branch in tree.branches.iter_mut().filter(|branch| !branch.pool.members.is_empty()) {
            branch.members = client.members(&branch.pool.id).await?;
        }
    }
    Ok(found)
}

fn id_of(object: &Object) -> Result<Id, Problem> {
    object.id.parse().map_err(|why| Problem::fix(reason::CLOUD_REFUSED, format!("its ID {why}")))
}

/// `None` for one that no controller has made or uses.
fn owner(root: &LoadBalancer) -> Option<Owner> {
    let described = root.description.as_deref().and_then(identify::described_in);
    let is_used = root.name.starts_with(PREFIX)
        || tags::of_services(&root.tags).next().is_some()
        || node_balancer::is_tagged(root);
    match MARK.value(&root.tags) {
        Some(mark) => Some(Owner::Marked(mark.into())),
        None => (described.is_some() || is_used)
            .then(|| Owner::Unmarked(described.map(|(_, cluster)| cluster.into()))),
    }
}

fn load_balancer(tree: &Tree, machines: &Machines) -> Option<Object> {
    let root = &tree.root;
    let is_going = root.provisioning_status.is_going();
    Some(Object {
        service: root
            .description
            .as_deref()
            .and_then(identify::described_in)
            .map(|(service, _)| service.into()),
        created: time::parse(&root.created_at),
        targets: if is_going { Targets::default() } else { machines.targets(tree) },
        kept: keep::load_balancer(tree).filter(|_| !is_going),
        is_going,
        ..Object::new(Kind::LoadBalancer, &root.id, &root.name, owner(root)?)
    })
}

fn floating_ip(found: &FloatingIp, parent: Option<(&LoadBalancer, &Object)>) -> Option<Object> {
    let purpose = identify::purpose(found);
    let described = purpose.as_deref().and_then(identify::described_in);
    let (owner, kept) = match (parent, MARK.value(&found.tags), SWEPT.value(&found.tags)) {
        (Some((root, parent)), ..) => (parent.owner.clone(), keep::floating_ip(found, root, parent)),
        (None, Some(mark), _) => (Owner::Marked(mark.into()), Some(keep::RETAINED.into())),
        (None, None, Some(mark)) => (Owner::Marked(mark.into()), None),
        (None, None, None) => (Owner::Unmarked(Some(described?.1.into())), None),
    };
    Some(Object {
        service: described.map(|(service, _)| service.into()),
        created: found.created_at.as_deref().and_then(time::parse),
        kept,
        ..Object::new(Kind::FloatingIp, &found.id, found.address, owner)
    })
}

/// Whether its name has the UID of a Service of the load balancer's own cluster.
fn is_group_of(group: &GroupOrigin, tree: &Tree) -> bool {
    let uid = group.name.strip_prefix(GROUP_PREFIX).and_then(|rest| rest.get(..36));
    uid.is_some_and(|uid| [SERVICE_UID, GUEST_UID].iter().any(|key| key.has(&tree.root.tags, uid)))
}

fn security_group(found: &GroupOrigin, parent: Option<&Object>) -> Option<Object> {
    let described = found.description.as_deref().and_then(identify::described_in_group);
    let owner = match (parent, SWEPT.value(&found.tags)) {
        _ if !found.name.starts_with(GROUP_PREFIX) => return None,
        (Some(parent), _) => parent.owner.clone(),
        (None, Some(mark)) => Owner::Marked(mark.into()),
        (None, None) => Owner::Unmarked(described.map(|(_, cluster)| cluster.into())),
    };
    Some(Object {
        service: described.map(|(service, _)| service.into()),
        created: found.created_at.as_deref().and_then(time::parse),
        ..Object::new(Kind::SecurityGroup, &found.id, &found.name, owner)
    })
}
