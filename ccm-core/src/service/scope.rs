//! Which Services are ours, and which finalizer says so.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Record, fields::is_load_balancer};
use crate::{Profile, Settings, config::class_hash};

/// The Go controllers' finalizer.
pub(super) const CLASSLESS_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

const CLASS_FINALIZER: &str = "ccm.internal/cleanup-";

#[derive(Debug)]
pub(crate) struct Scope {
    /// Each class that we serve (`None` for no class), with its finalizer. A class has one of its own, because
    /// a Go controller strips its finalizer from a deleted Service of any class.
    classes: Vec<(Option<String>, String)>,
    pub(super) uses_finalizer: bool,
    pub(super) has_project: bool,
    legacy_finalizers: Vec<String>,
    pub(super) conditions: &'static [&'static str],
}

/// Whether some daemon of ours, or a Go controller, will clean up after the Service.
pub(super) fn has_cleanup_finalizer(service: &Service) -> bool {
    service.finalizers().iter().any(|name| name == CLASSLESS_FINALIZER || name.starts_with(CLASS_FINALIZER))
}

impl Scope {
    pub(crate) fn new(settings: &Settings, profile: &Profile) -> Self {
        let classless = settings.serve_classless.then(|| (None, CLASSLESS_FINALIZER.to_owned()));
        let class = settings.load_balancer_class.as_ref();
        let classed =
            class.map(|class| (Some(class.clone()), format!("{CLASS_FINALIZER}{}", class_hash(class))));
        Self {
            classes: classless.into_iter().chain(classed).collect(),
            uses_finalizer: profile.finalizer,
            has_project: profile.has_project,
            legacy_finalizers: profile.legacy_finalizers.clone(),
            conditions: profile.conditions,
        }
    }

    pub(super) fn serves(&self, service: &Service) -> bool {
        self.class_finalizer(service).is_some()
    }

    /// The finalizer that a served Service should have.
    pub(super) fn finalizer(&self, service: &Service) -> Option<&String> {
        self.class_finalizer(service).filter(|_| self.uses_finalizer)
    }

    /// The finalizers of ours that the Service has.
    pub(super) fn own_finalizers<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a String> {
        let is_ours =
            |name: &&String| self.uses_finalizer && self.classes.iter().any(|(_, ours)| ours == *name);
        service.finalizers().iter().filter(is_ours)
    }

    /// Whether a finalizer shows that we have served it. The controller of another class may use the Go
    /// controllers' finalizer too, so on its Services that one counts only together with our record.
    pub(super) fn has_claimed(&self, service: &Service) -> bool {
        let is_anothers = is_load_balancer(service) && !self.serves(service) && !Record::is_on(service);
        self.own_finalizers(service).any(|name| name != CLASSLESS_FINALIZER || !is_anothers)
    }

    /// Whether a daemon of ours has served it for a class that this process was not told of.
    pub(super) fn is_of_another_class(&self, service: &Service) -> bool {
        let is_ours = |name: &String| self.classes.iter().any(|(_, ours)| ours == name);
        let has_class = service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_some());
        service.finalizers().iter().any(|name| name.starts_with(CLASS_FINALIZER) && !is_ours(name))
            || (!self.uses_finalizer && has_class && !self.serves(service) && Record::is_on(service))
    }

    pub(super) fn legacy<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a String> {
        service.finalizers().iter().filter(|name| self.legacy_finalizers.contains(name))
    }

    fn class_finalizer(&self, service: &Service) -> Option<&String> {
        let class = &service.spec.as_ref().filter(|_| is_load_balancer(service))?.load_balancer_class;
        self.classes.iter().find(|(ours, _)| ours == class).map(|(_, finalizer)| finalizer)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_class_hash_never_changes_since_it_is_stored_in_finalizers() {
        assert_eq!(super::class_hash("abc"), "ba7816bf8f");
    }
}
