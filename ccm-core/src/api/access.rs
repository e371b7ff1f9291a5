//! Asking Kubernetes whether we have the permissions that a run needs.

use std::fmt;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};

use crate::Problem;

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permission {
    pub(crate) group: &'static str,
    pub(crate) resource: &'static str,
    pub(crate) subresource: Option<&'static str>,
    pub(crate) namespace: Option<String>,
    pub(crate) verb: &'static str,
}

impl Permission {
    pub(crate) fn to<K: k8s_openapi::Resource>(
        verb: &'static str,
        namespace: Option<&str>,
        subresource: Option<&'static str>,
    ) -> Self {
        let namespace = namespace.map(String::from);
        Self { group: K::GROUP, resource: K::URL_PATH_SEGMENT, subresource, namespace, verb }
    }

    pub(crate) async fn are_granted<K: k8s_openapi::Resource>(
        verbs: &[&'static str],
        namespace: Option<&str>,
        client: &Client,
    ) -> Result<bool, Problem> {
        for verb in verbs {
            if !Self::to::<K>(verb, namespace, None).is_granted(client).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A review is answered, not stored.
    pub(crate) async fn is_granted(&self, client: &Client) -> Result<bool, Problem> {
        let attributes = ResourceAttributes {
            group: Some(self.group.into()),
            resource: Some(self.resource.into()),
            subresource: self.subresource.map(String::from),
            namespace: self.namespace.clone(),
            verb: Some(self.verb.into()),
            ..Default::default()
        };
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if let Some(subresource) = self.subresource {
            write!(f, "/{subresource}")?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}
