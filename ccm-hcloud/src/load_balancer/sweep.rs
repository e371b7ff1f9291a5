//! The project as `sweep` sees it.

use std::{collections::BTreeSet, ops::RangeInclusive};

use ccm_core::{
    Problem,
    sweep::{Kind, Object, Owner, Sweepable, Targets},
};
use reqwest::Method;

use super::{
    floating_ip,
    labels::{self, AWAITS_TARGETS, CLUSTER_MARK, OwnedParts},
    observe::endangered_primary_ip,
    plan::joined,
};
use crate::{
    client::{Certificate, Client, FloatingIp, Labels, Listed, Listener, LoadBalancer, Server, TargetEntry},
    project::{SERVICE_UID, service_uids},
};

/// Kubernetes' default.
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
const RELEASED: &str = "it was kept on purpose when its Service went";

pub(crate) struct Project(pub(crate) Client);

impl Sweepable for Project {
    async fn list(&self, mark: Option<&str>) -> Result<Vec<Object>, Problem> {
        let chosen = |labels: &Labels| owner(labels).filter(|owner| mark.is_none() || owner.mark() == mark);
        let (load_balancers, _) = self.0.list::<LoadBalancer>(None).await?;
        let (mut certificates, _) = self.0.list::<Certificate>(None).await?;
        certificates.retain(|certificate| chosen(&certificate.labels).is_some());
        let users = |certificate: &Certificate| -> Vec<_> {
            load_balancers
                .iter()
                .filter(|it| certificate.used_by.iter().any(|user| user.id == it.id))
                .collect()
        };
        let relevant = load_balancers.iter().filter(|it| chosen(&it.labels).is_some());
        let servers = self.existing_servers(relevant.chain(certificates.iter().flat_map(users))).await?;

        let mut objects = Vec::new();
        for found in &load_balancers {
            let Some(owner) = chosen(&found.labels) else { continue };
            let endangered = endangered_primary_ip(&self.0, found).await?;
            objects.push(Object {
                created: found.created.as_ref().map(|time| time.0),
                targets: targets(found, &servers),
                kept: why_kept(found).or(endangered
                    .map(|name| format!("Primary IP {name:?} has auto-delete, and would go with it"))),
                ..object(Kind::LoadBalancer, found, &found.labels, owner)
            });
        }
        for found in &certificates {
            let Some(owner) = chosen(&found.labels) else { continue };
            let goes = |user: u64| {
                let id = user.to_string();
                objects.iter().any(|it| {
                    it.kind == Kind::LoadBalancer && it.id == id && it.owner == owner && it.kept.is_none()
                })
            };
            let kept = match found.used_by.iter().find(|user| !goes(user.id)) {
                Some(user) => Some(format!("load balancer {} uses it", user.id)),
                None => labels::service(&found.labels).is_none().then(|| RELEASED.into()),
            };
            // An adopted load balancer has no mark, so its cluster shows only in the certificate that we ordered for it.
            let adopted = users(found).into_iter().find(|user| {
                service_uids(&user.labels)
                    .any(|uid| found.labels.get(SERVICE_UID).is_some_and(|it| it == uid))
                    && !user.labels.contains_key(CLUSTER_MARK)
            });
            objects.push(Object {
                created: Some(found.created.0),
                targets: adopted.map(|user| targets(user, &servers)).unwrap_or_default(),
                kept,
                ..object(Kind::Certificate, found, &found.labels, owner)
            });
        }
        let (floating_ips, _) = self.0.list::<FloatingIp>(None).await?;
        let floating_ips = floating_ips.iter().filter_map(floating_ip::as_swept);
        objects.extend(floating_ips.filter(|it| mark.is_none() || it.owner.mark() == mark));
        Ok(objects)
    }

    async fn delete(&self, object: &Object, _: &[Object]) -> Result<(), Problem> {
        let path = match object.kind {
            Kind::LoadBalancer => LoadBalancer::PATH,
            Kind::FloatingIp => FloatingIp::PATH,
            _ => Certificate::PATH,
        };
        match self.0.write(Method::DELETE, &format!("{path}/{}", object.id), None).await {
            Err(error) if !error.is("not_found") => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Project {
    /// Those of the targets' servers that exist. Pages shift, so one that the list lacks is asked for by its ID.
    async fn existing_servers(
        &self,
        of: impl Iterator<Item = &LoadBalancer>,
    ) -> Result<BTreeSet<u64>, Problem> {
        let mut targeted: BTreeSet<_> =
            of.flat_map(LoadBalancer::machines).filter_map(|it| it.target()?.server()).collect();
        if targeted.is_empty() {
            return Ok(targeted);
        }
        let listed: BTreeSet<_> =
            self.0.list::<Server>(None).await?.0.iter().map(|server| server.id).collect();
        for id in &targeted - &listed {
            if self.0.get::<Server>(id).await?.is_none() {
                targeted.remove(&id);
            }
        }
        Ok(targeted)
    }
}

fn owner(labels: &Labels) -> Option<Owner> {
    let unmarked = || service_uids(labels).next().map(|_| Owner::Unmarked(None));
    labels.get(CLUSTER_MARK).cloned().map(Owner::Marked).or_else(unmarked)
}

fn object(kind: Kind, found: &impl Listed, labels: &Labels, owner: Owner) -> Object {
    Object { service: labels::service(labels), ..Object::new(kind, found.id(), found.name(), owner) }
}

fn targets(found: &LoadBalancer, servers: &BTreeSet<u64>) -> Targets {
    let all: BTreeSet<_> = found.machines().filter_map(TargetEntry::target).collect();
    let doubt = match all.iter().find(|target| target.server().is_none()) {
        Some(address) => Some(format!(
            "targets {address}, and the Cloud API cannot tell whether a dedicated server exists. If it is gone, remove \
             that target"
        )),
        None => (all.is_empty() && found.labels.contains_key(AWAITS_TARGETS)).then(|| {
            format!("waits for its first target. If its cluster is gone, remove its label {AWAITS_TARGETS}")
        }),
    };
    let live = all.iter().filter_map(|target| target.server()).filter(|id| servers.contains(id)).count();
    Targets { total: all.len(), live, doubt }
}

fn why_kept(found: &LoadBalancer) -> Option<String> {
    let owned = OwnedParts::read(&found.labels);
    let is_foreign = |listener: &&Listener| match &owned {
        Some(owned) => !owned.ports.contains(&listener.listen_port),
        // Format 1 did not list the ports.
        None => !NODE_PORTS.contains(&listener.destination_port),
    };
    let foreign: Vec<_> = found.listeners.values().filter(is_foreign).map(|it| it.listen_port).collect();
    if found.protection.delete {
        Some("it has delete protection".into())
    } else if labels::is_cluster_apis(&found.labels) {
        Some("it is Cluster API's".into())
    } else if labels::service(&found.labels).is_none() {
        Some(RELEASED.into())
    } else {
        (!foreign.is_empty())
            .then(|| format!("it has listeners that no Service declared: {}", joined(foreign)))
    }
}
