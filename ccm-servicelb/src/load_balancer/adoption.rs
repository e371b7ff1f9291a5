//! Leaving a DaemonSet as k3s and its operators left it.
//!
//! Any write to a template restarts the pods. But a difference can also be a real change in disguise: a template
//! with no pool may predate pools, or its Service may just have been given one. So a template that forwards the
//! right traffic is kept as it is found, and only while it and the Service stay as they were then.

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Container, EnvVar, PodSpec},
};
use kube::ResourceExt;
use serde::Serialize;

use super::{
    identify::Managed,
    parse::{ANY_IPV4, ANY_IPV6, Forwarder},
    template::{self, APPLIED, HOST_IP, HOST_IPS, Image, digest},
};
use crate::{
    config::DEFAULT_IMAGE,
    names::{IPV4_FORWARDING, IPV6_FORWARDING, Program},
};

/// On a DaemonSet: a digest of the template that we last wrote. It outlasts a Service's record.
const TEMPLATE_DIGEST: &str = "ccm.internal/template";

/// How a template compares with the one that we would write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TemplateMatch {
    /// The same, or as some release of k3s wrote it.
    Equivalent,
    /// It forwards the right traffic, but somebody has changed something else.
    Patched,
    Wrong,
}

impl Managed {
    /// The record to go by: the recorded one, or a new one if this is a takeover.
    pub(super) fn current(
        recorded: Option<&Self>,
        program: Program,
        forwarder: &Forwarder,
        live: Option<&DaemonSet>,
    ) -> Self {
        let ignored_pool = Self::ignored_pool(recorded, program, forwarder.pool.as_ref(), live);
        if let Some(managed) = recorded.filter(|managed| managed.applies_to(live)) {
            return Self { ignored_pool, ..managed.clone() };
        }
        let applied = live.and_then(|live| live.annotations().get(APPLIED)).cloned();
        let mut managed = Self { applied, ignored_pool, ..Self::default() };
        if let Some(live) = live.filter(|live| !has_our_template(live)) {
            managed.found = Some(digest(&(managed.in_force(forwarder), template_fields(live))));
        }
        managed
    }

    /// The Service's `pool`, if that had no effect at the takeover and has not been edited since.
    pub(super) fn ignored_pool(
        recorded: Option<&Self>,
        program: Program,
        pool: Option<&String>,
        live: Option<&DaemonSet>,
    ) -> Option<String> {
        let is_ignored = |pool: &&String| match recorded.filter(|managed| managed.applies_to(live)) {
            Some(managed) => managed.ignored_pool.as_ref() == Some(pool),
            None => {
                let of_k3s = live.filter(|live| !has_our_template(live)).and_then(template::pod_spec_of);
                of_k3s.is_some_and(|spec| ignores_pool(program, &template::managed_fields(spec)))
            }
        };
        pool.filter(is_ignored).cloned()
    }

    /// False if k3s has written the DaemonSet since this was recorded.
    fn applies_to(&self, live: Option<&DaemonSet>) -> bool {
        let applied = live.and_then(|live| live.annotations().get(APPLIED));
        applied.is_none() || applied == self.applied.as_ref()
    }

    /// What the Service asks for, without an ignored pool.
    pub(super) fn in_force(&self, forwarder: &Forwarder) -> Forwarder {
        Forwarder {
            pool: forwarder.pool.clone().filter(|_| self.ignored_pool.is_none()),
            ..forwarder.clone()
        }
    }

    /// Whether the Service and its DaemonSet are as they were at the takeover.
    pub(super) fn is_unchanged_since_takeover(&self, in_force: &Forwarder, live: &DaemonSet) -> bool {
        self.found.as_ref().is_some_and(|found| *found == digest(&(in_force, template_fields(live))))
    }

    /// The image to put back after an edit by hand. Whoever may edit a Service can forge its record, and could
    /// then run any image with `NET_ADMIN` on every Node. So only the default image is taken from the record.
    pub(super) fn image(&self) -> Option<&str> {
        self.image.as_deref().filter(|image| *image == DEFAULT_IMAGE)
    }
}

/// Marks a template as ours, so that it is never taken for one of k3s's.
pub(super) fn with_template_digest(mut daemon_set: DaemonSet) -> DaemonSet {
    let digest = digest(&template_fields(&daemon_set));
    daemon_set.annotations_mut().insert(TEMPLATE_DIGEST.into(), digest);
    daemon_set
}

pub(super) fn has_our_template(daemon_set: &DaemonSet) -> bool {
    daemon_set.annotations().get(TEMPLATE_DIGEST) == Some(&digest(&template_fields(daemon_set)))
}

fn template_fields(daemon_set: &DaemonSet) -> impl Serialize {
    let strategy = daemon_set.spec.as_ref().map(|spec| &spec.update_strategy);
    (template::pod_spec_of(daemon_set).map(template::managed_fields), strategy)
}

fn ignores_pool(program: Program, live: &PodSpec) -> bool {
    let selects_pool =
        live.node_selector.as_ref().is_some_and(|labels| labels.contains_key(&program.key("lbpool")));
    live.affinity.is_none() && !selects_pool
}

/// Undoes each difference that is known between k3s releases, and sees what is left.
pub(super) fn compare(
    program: Program,
    forwarder: &Forwarder,
    image: Image,
    live: &PodSpec,
) -> TemplateMatch {
    let mut live = template::managed_fields(live);
    let mut forwarder = forwarder.clone();
    if !image.filters_sources() && !has_variable(&live, "SRC_RANGES") {
        // The k3s releases that did not filter sources also ignored the traffic policy.
        forwarder.ports.iter_mut().for_each(|port| port.node_port = None);
    }
    let mut wanted = template::pod_spec(program, &forwarder, image);

    let master = template::tolerate("node-role.kubernetes.io/master", Some("NoSchedule"));
    if let Some(tolerations) = live.tolerations.as_mut().filter(|list| list.first() == Some(&master)) {
        tolerations.remove(0);
    }
    if live.priority_class_name.is_none() && forwarder.default_priority {
        wanted.priority_class_name = None;
    }
    if live.service_account_name.is_none() {
        wanted.service_account_name = None;
    }
    let mut sysctls = live.security_context.iter().flat_map(|context| &context.sysctls).flatten();
    if sysctls
        .all(|sysctl| [IPV4_FORWARDING, IPV6_FORWARDING].contains(&&*sysctl.name) && sysctl.value == "1")
    {
        wanted.security_context.clone_from(&live.security_context);
    }
    if let Some(pool) = forwarder.pool.as_ref().filter(|_| live.affinity.is_none()) {
        wanted.affinity = None;
        let key = program.key("lbpool");
        live.node_selector
            .iter_mut()
            .for_each(|labels| labels.retain(|name, value| (name, &*value) != (&key, pool)));
    }
    for container in live.containers.iter_mut().chain(&mut wanted.containers) {
        container.env.iter_mut().for_each(|env| {
            env.retain(|variable| variable.name != "SRC_RANGES" || image.filters_sources());
            env.iter_mut().for_each(normalize);
        });
    }
    if live == wanted {
        TemplateMatch::Equivalent
    } else if forwarding(&live) == forwarding(&wanted) {
        TemplateMatch::Patched
    } else {
        TemplateMatch::Wrong
    }
}

fn forwarding(spec: &PodSpec) -> impl PartialEq {
    let ours = spec.containers.iter().filter(|container| container.name.starts_with("lb-"));
    ours.map(|Container { image, ports, env, .. }| (image, ports, env)).collect::<Vec<_>>()
}

fn has_variable(spec: &PodSpec, name: &str) -> bool {
    spec.containers
        .iter()
        .flat_map(|container| &container.env)
        .flatten()
        .any(|variable| variable.name == name)
}

/// Spells a variable in one way.
fn normalize(variable: &mut EnvVar) {
    if let Some(value) = &mut variable.value {
        let mut items: Vec<_> = value.split([',', ' ']).collect();
        items.sort_unstable();
        // Being open to all was once spelt for IPv4 alone.
        *value = if items == [ANY_IPV4, ANY_IPV6] { ANY_IPV4.into() } else { items.join(",") };
    }
    let field = variable.value_from.as_mut().and_then(|source| source.field_ref.as_mut());
    if let Some(field) = field.filter(|field| field.field_path == HOST_IP) {
        field.field_path = HOST_IPS.into();
    }
}
