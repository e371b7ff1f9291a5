//! Which Service something in the cloud belongs to.

use std::sync::Arc;

use ccm_core::{Subject, service};
use k8s_openapi::api::core::v1::Service;

use crate::{client::Labels, load_balancer::balancers::Balancers, project::SERVICE_UID};

/// Something in the cloud, with the live Service of this cluster whose UID it carries.
#[derive(Debug)]
pub(crate) struct WithOwner<T> {
    pub(crate) item: Arc<T>,
    pub(crate) owner: Option<Subject>,
}

impl Balancers {
    pub(super) fn owner(&self, labels: &Labels) -> Option<Subject> {
        let (cluster, uid) = (&self.cloud.cluster, labels.get(SERVICE_UID)?);
        let is_owner = |service: &Service| {
            service.metadata.uid.as_ref() == Some(uid)
                && (service::is_load_balancer(service) || cluster.was_served(service))
        };
        cluster.services().filter(is_owner).first().map(|service| Subject::of(&**service))
    }
}
