//! What would open a Service to more clients, or on more Nodes, than it has asked for.

use std::collections::BTreeMap;

use ccm_core::{Notice, Problem, service::SourceFilter, text};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Service};
use kube::ResourceExt;

use super::{
    inventory::Inventory,
    parse::Wanted,
    placement::Enabled,
    sources,
    template::{self, Image},
};
use crate::{
    config::{Config, DEFAULT_IMAGE},
    names::Program,
    reason,
};

/// For a Service whose pods run `image`, or the default one.
pub(super) fn source_filter(config: &Config, want: &Wanted, image: Option<&str>) -> SourceFilter {
    if want.sources.are_annotated && want.predates_1_30 && !config.rootless {
        return SourceFilter::NotEnforced(sources::annotation_is_ignored());
    }
    let image = Image(image.unwrap_or(DEFAULT_IMAGE));
    if image.filters_sources() {
        return SourceFilter::Enforced;
    }
    let message = format!("{} ignores source ranges: pass a newer --svclb-image", image.0);
    SourceFilter::NotEnforced(Notice::new(reason::SOURCE_RANGES_IGNORED, message))
}

/// `wanted`, but with no host port that `live` lacks, and with no Node that `live` keeps its pods off.
pub(super) fn no_wider_than(live: &DaemonSet, wanted: &DaemonSet) -> DaemonSet {
    let mut narrowed = wanted.clone();
    let new = narrowed.spec.as_mut().and_then(|spec| spec.template.spec.as_mut());
    if let Some((old, new)) = template::pod_spec_of(live).zip(new) {
        new.containers.retain(|new| old.containers.iter().any(|old| old.ports == new.ports));
        // The API server refuses a pod with no container.
        if new.containers.is_empty() {
            new.containers.clone_from(&old.containers);
        }
        new.node_selector = old.node_selector.clone().or(new.node_selector.take());
        new.affinity = old.affinity.clone().or(new.affinity.take());
        let mut tolerations = new.tolerations.take().unwrap_or_default();
        tolerations.retain(|new| old.tolerations.iter().flatten().any(|old| old == new));
        new.tolerations = Some(tolerations).filter(|list| !list.is_empty());
    }
    narrowed
}

/// The Service's pool. With none the pods run on every Node, so a label that was meant to name one is an error.
pub(super) fn pool(program: Program, service: &Service) -> Result<Option<String>, Problem> {
    let key = program.key("lbpool");
    if let Some(pool) = service.labels().get(&key) {
        return Ok(Some(pool.clone()).filter(|pool| !pool.is_empty()));
    }
    let label = misspelling(service.labels(), &key).map(|found| format!("the label {found}"));
    let annotation =
        || misspelling(service.annotations(), &key).map(|found| format!("the annotation {found}"));
    let Some(mistake) = label.or_else(annotation) else { return Ok(None) };
    let message = format!(
        "{mistake} names no pool, so the Service would be on every Node: use the label {key}, or remove it"
    );
    Err(Problem::fix(reason::INVALID_ANNOTATION, message))
}

impl Inventory {
    /// Services spread to every Node when the last `enablelb` label goes. It is an error if that one was only mistyped.
    /// `was_confined` is for a Service with no DaemonSet to show that there was one.
    pub(super) fn check_opt_in_label(&self, was_confined: bool) -> Result<(), Problem> {
        let [key, in_force] = ["enablelb", "nodeselector"].map(|name| self.config.program.key(name));
        let is_confined = |set: &DaemonSet| set.labels().get(&in_force).is_some_and(|value| value == "true");
        if Enabled::of(&self.cluster, self.config.program) == Enabled::OptedIn
            || (!was_confined && self.daemon_sets_where(is_confined).is_empty())
        {
            return Ok(());
        }
        for node in self.cluster.nodes().all() {
            if let Some(found) =
                misspelling(node.labels(), &key).filter(|_| !node.labels().contains_key(&key))
            {
                let message = format!(
                    "Node {} has the label {found}, and no Node has {key}, so Services would spread to every \
                     Node: correct that label, or remove it. Until then, Services with pods have no Node",
                    node.name_any()
                );
                return Err(Problem::fix(reason::INVALID_ANNOTATION, message));
            }
        }
        Ok(())
    }
}

fn misspelling<'a>(entries: &'a BTreeMap<String, String>, key: &str) -> Option<&'a String> {
    entries.keys().find(|found| text::resembles(found, key))
}
