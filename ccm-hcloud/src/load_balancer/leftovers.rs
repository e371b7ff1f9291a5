//! What has this cluster's mark and no Service.

use std::{collections::HashSet, sync::atomic::Ordering::Relaxed};

use ccm_core::{
    Problem,
    service::{self, Leftover},
};

use super::{
    Balancers,
    labels::{self, CLUSTER_MARK},
};
use crate::{
    client::{Certificate, Labels, LoadBalancer},
    project::service_uids,
};

impl Balancers {
    pub(super) async fn find_leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let (cloud, cluster, mark) = (&self.cloud, &self.cloud.cluster, self.cloud.cluster.mark()?);
        // A daemon for another class has the same mark.
        let services =
            cluster.services().filter(|it| service::is_load_balancer(it) || cluster.was_served(it));
        let uids: HashSet<_> =
            services.iter().filter_map(|service| service.metadata.uid.as_deref()).collect();
        let is_marked = |labels: &Labels| labels.get(CLUSTER_MARK) == Some(&mark);
        let is_left =
            |labels: &Labels| is_marked(labels) && !service_uids(labels).any(|uid| uids.contains(uid));

        let load_balancers = cloud.load_balancers.find(|it| is_left(&it.labels)).await?;
        let mut leftovers: Vec<_> = load_balancers.iter().map(|it| self.load_balancer_leftover(it)).collect();
        // Most clusters have no certificate, and a list of them would be read at every resync.
        if !self.has_searched_certificates.load(Relaxed) {
            let selector = format!("{CLUSTER_MARK}={mark}");
            cloud.certificates.search("label_selector", &selector, |it| is_marked(&it.labels)).await?;
            self.has_searched_certificates.store(true, Relaxed);
        }
        if !cloud.certificates.peek(|it| is_left(&it.labels)).is_empty() {
            let certificates = cloud.certificates.find(|it| is_left(&it.labels)).await?;
            leftovers.extend(certificates.iter().map(|it| certificate_leftover(it)));
        }
        Ok(leftovers)
    }

    fn load_balancer_leftover(&self, found: &LoadBalancer) -> Leftover {
        let (kept, why) = match labels::service(&found.labels) {
            _ if found.protection.delete => (true, "it has delete protection".into()),
            None => (true, "it was not deleted with its Service".into()),
            Some(service) => (false, format!("Service {service} is gone")),
        };
        Leftover {
            kind: "load balancer",
            id: found.id.to_string(),
            name: found.name.clone(),
            kept,
            why,
            monthly_price: self.pricing.get().and_then(|pricing| pricing.monthly(found)),
        }
    }
}

fn certificate_leftover(found: &Certificate) -> Leftover {
    let (kept, why) = match labels::service(&found.labels) {
        _ if !found.used_by.is_empty() => (true, "a load balancer uses it".into()),
        None => (true, "a later Service can reuse it".into()),
        Some(service) => (false, format!("Service {service} is gone")),
    };
    Leftover {
        kind: "certificate",
        id: found.id.to_string(),
        name: found.name.clone(),
        kept,
        why,
        monthly_price: None,
    }
}
