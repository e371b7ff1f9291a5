//! Whether a load balancer is public. A private one becomes public only by an explicit value.

use std::collections::BTreeMap;

use ccm_core::text;

use super::{Identity, Wanted, annotations::PREFIX, reader::Annotations};
use crate::{client::LoadBalancer, config::Defaults};

pub(super) const DISABLE_PUBLIC: &str = "disable-public-network";

/// What the annotation, or else the controller's variable, says of the public interface.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum PublicSetting {
    Off,
    OnByAnnotation,
    OnByVariable,
    Unset,
    /// It cannot be read or honoured, so the interface stays as it is.
    Held,
    /// This annotation or variable is ignored, but was probably meant to turn the interface off.
    Misspelt(String),
}

/// What the load balancer is to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interface {
    Public,
    Private,
    /// It is private, and nothing asks for that any more.
    KeptPrivate,
}

impl PublicSetting {
    pub(super) fn parse(
        read: &mut Annotations,
        all: Option<&BTreeMap<String, String>>,
        defaults: &Defaults,
    ) -> Self {
        let annotated = read.get(DISABLE_PUBLIC, text::boolean);
        read.set.extend(annotated.map(|_| DISABLE_PUBLIC.to_owned()));
        let misspelt = all
            .into_iter()
            .flatten()
            .find(|(key, value)| {
                resembles_the_annotation(key) && text::boolean(text::clean(value)) != Ok(false)
            })
            .map(|(key, _)| key)
            .or(defaults.misspelt_disable_public.as_ref());
        match (annotated, defaults.disable_public, misspelt) {
            (Some(true), ..) | (None, Some(true), _) => Self::Off,
            (Some(false), ..) => Self::OnByAnnotation,
            (None, _, Some(name)) => Self::Misspelt(name.clone()),
            (None, Some(false), None) => Self::OnByVariable,
            (None, None, None) => Self::Unset,
        }
    }
}

fn resembles_the_annotation(key: &str) -> bool {
    let key = key.to_lowercase();
    key.replace(['-', '_'], "").contains("disablepublic")
        || strsim::damerau_levenshtein(&key, &format!("{PREFIX}{DISABLE_PUBLIC}")) <= 3
}

impl Interface {
    /// `found` is the load balancer that the Service has or is about to adopt.
    pub(super) fn decide(id: &Identity, setting: &PublicSetting, found: Option<&LoadBalancer>) -> Self {
        let is_private = found.map_or(id.was_private, |found| !found.public_net.enabled);
        match setting {
            PublicSetting::Off => Self::Private,
            PublicSetting::OnByAnnotation => Self::Public,
            PublicSetting::OnByVariable if !id.may_have_had(DISABLE_PUBLIC) => Self::Public,
            _ if is_private => Self::KeptPrivate,
            _ => Self::Public,
        }
    }

    /// Hetzner reaches public targets only through the public interface, so they stay private for as long as that
    /// stays off. It does for a Service with source ranges, whatever is asked.
    pub(super) fn has_private_targets(
        self,
        id: &Identity,
        want: &Wanted,
        found: Option<&LoadBalancer>,
    ) -> bool {
        want.private_targets.unwrap_or_else(|| found.is_some_and(LoadBalancer::has_private_targets))
            || self == Self::KeptPrivate
            || (id.restricts_sources && found.is_some_and(|found| !found.public_net.enabled))
    }
}
