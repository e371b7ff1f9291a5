//! What a Service's annotation `group` asks for.

use ccm_core::{service::Record, text};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::load_balancer::{annotations::PREFIX, identify::Managed};

pub(crate) const GROUP: &str = "group";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GroupRequest {
    Join(String),
    /// The value `none`: a load balancer of its own.
    Leave,
    /// The annotation is absent, blank or unreadable, so the Service stays where it is.
    Unset,
}

impl GroupRequest {
    pub(crate) fn of(service: &Service) -> Self {
        let value = service.annotations().get(&format!("{PREFIX}{GROUP}"));
        value.and_then(|value| Self::parse(text::clean(value)).ok()).unwrap_or(Self::Unset)
    }

    pub(crate) fn parse(value: &str) -> Result<Self, String> {
        match value.to_lowercase() {
            name if name.is_empty() => Ok(Self::Unset),
            name if name == "none" => Ok(Self::Leave),
            // A chart writes these for a value that is left out, and strangers would then share a load balancer.
            name if ["false", "true", "null", "nil"].contains(&&*name) => Err("must be none, or a name".into()),
            name if text::is_label_value(&name) => Ok(Self::Join(name)),
            _ => Err("must be none, or a name of at most 63 letters, digits, '-', '_' and '.' that begins and ends with a \
                      letter or digit"
                .into()),
        }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        if let Self::Join(name) = self { Some(name) } else { None }
    }
}

/// For a member, which hccm would take for a Service with no load balancer.
pub(crate) fn handover_warning(service: &Service) -> Option<String> {
    let group = Record::read::<Managed>(service)?.group?;
    Some(format!(
        "hccm knows no groups. It would give this Service a new load balancer and a new address, and leave that of \
         group {group} running and billed. First set {PREFIX}{GROUP} to none on every member; the last one keeps the \
         address"
    ))
}
