//! Floating IPs that a cluster has left: for the gauge and `status`, and for `sweep`.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use ccm_core::{
    Priority, Problem,
    service::Leftover,
    sweep::{Kind, Object, Owner, Targets},
};

use super::{
    claim::{Claim, is_automatic},
    is_asked_by,
    ports::live_members,
    services::Services,
};
use crate::{
    client::FloatingIp,
    load_balancer::labels::{self, CLAIMED_BY, CLUSTER_MARK},
};

impl Services {
    /// Most clusters have no Floating IP. For them the list is read once, for leftovers.
    pub(super) async fn refresh_floating_ips(&self) -> Result<(), Problem> {
        let cloud = &self.balancers.cloud;
        let is_asked =
            !cloud.cluster.services().filter(|it| cloud.cluster.serves(it) && is_asked_by(it)).is_empty();
        let mark = cloud.cluster.mark().ok();
        let may_read = Priority::current() > Priority::Background || cloud.client.limit().has_spare();
        if is_asked
            || !cloud.floating_ips.peek(|it| mark.is_some() && mark_of(it) == mark.as_ref()).is_empty()
        {
            cloud.floating_ips.refresh(Duration::ZERO).await?;
        } else if !self.has_looked_for_leftovers.load(Relaxed) && may_read {
            match cloud.floating_ips.load().await {
                Ok(()) => self.has_looked_for_leftovers.store(true, Relaxed),
                Err(error) => {
                    tracing::info!("cannot look for Floating IPs that were left: {}", Problem::from(error))
                }
            }
        }
        if is_asked && let Err(error) = cloud.firewalls.refresh(Duration::ZERO).await {
            tracing::warn!("cannot check the firewalls of Floating IPs: {}", Problem::from(error));
        }
        Ok(())
    }

    pub(super) async fn floating_ip_leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let (cloud, mark) = (&self.balancers.cloud, self.balancers.cloud.cluster.mark()?);
        let is_left = |it: &FloatingIp| {
            mark_of(it) == Some(&mark) && live_members(&cloud.cluster, &Claim::read(&it.labels)).is_empty()
        };
        if cloud.floating_ips.peek(is_left).is_empty() {
            return Ok(Vec::new());
        }
        let leftover = |found: &FloatingIp| {
            let gone = labels::service(&found.labels).map(|service| format!("Service {service} is gone"));
            Leftover {
                kind: "floating IP",
                id: found.id.to_string(),
                name: found.first_address().to_string(),
                kept: why_kept(found).is_some(),
                why: why_kept(found).map(String::from).or(gone).unwrap_or_default(),
                monthly_price: self
                    .balancers
                    .pricing
                    .get()
                    .and_then(|pricing| pricing.monthly_for_address(found)),
            }
        };
        Ok(cloud.floating_ips.find(is_left).await?.iter().map(|it| leftover(it)).collect())
    }
}

/// `None` if no cluster has made or claimed it.
pub(crate) fn as_swept(found: &FloatingIp) -> Option<Object> {
    let owner = Owner::Marked(mark_of(found)?.clone());
    // Hetzner unassigns the addresses of a server that is deleted.
    let servers = usize::from(found.server.is_some());
    Some(Object {
        service: labels::service(&found.labels),
        created: found.created.as_ref().map(|time| time.0),
        targets: Targets { total: servers, live: servers, doubt: None },
        kept: why_kept(found).map(String::from),
        ..Object::new(Kind::FloatingIp, found.id, found.first_address(), owner)
    })
}

fn mark_of(floating_ip: &FloatingIp) -> Option<&String> {
    floating_ip.labels.get(CLAIMED_BY).or(floating_ip.labels.get(CLUSTER_MARK))
}

fn why_kept(found: &FloatingIp) -> Option<&'static str> {
    match found.labels.contains_key(CLUSTER_MARK) {
        _ if found.protection.delete => Some("it has delete protection"),
        _ if is_automatic(found) => None,
        true => Some("it was kept on purpose, or named by its Service"),
        false => Some("it was only claimed, and is its owner's"),
    }
}
