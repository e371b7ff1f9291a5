//! Leaving a template alone that differs from ours only as k3s releases differ from each other.
//!
//! Any write to a template restarts the pods. But an old form can also be a real change in disguise: a template
//! with no pool may predate pools, or its Service may just have been given one. So the template is excused once,
//! as it is found, and only for as long as neither it nor the Service changes.

use k8s_openapi::api::core::v1::{EnvVar, PodSpec};
use serde::{Deserialize, Serialize};

use super::{
    parse::{ANY_IPV4, ANY_IPV6, Forwarder},
    template::{self, HOST_IP, HOST_IPS, Image},
};
use crate::{
    config::DEFAULT_IMAGE,
    names::{IPV4_FORWARDING, IPV6_FORWARDING, Program},
};

/// What the Service's record holds. Forging it gains nothing: an excused template still has to be an old form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Memo {
    /// A digest of the excused template and of the one that was wanted then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) excused: Option<String>,
    /// The image, if it is the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<String>,
}

impl Memo {
    /// The image to put back after an edit by hand. No other is believed, or whoever may edit a Service could
    /// run anything with `NET_ADMIN` on every Node.
    pub(super) fn image(&self) -> Option<&str> {
        self.image.as_deref().filter(|image| *image == DEFAULT_IMAGE)
    }
}

/// The memo from now on; if it excuses something, `live` stays as it is.
pub(super) fn judge(
    memo: Option<&Memo>,
    program: Program,
    forwarder: &Forwarder,
    image: Image,
    live: Option<&PodSpec>,
) -> Memo {
    let strict = Memo { excused: None, image: (image.0 == DEFAULT_IMAGE).then(|| image.0.into()) };
    let Some(live) = live else { return strict };
    let (live, wanted) = (template::ours(live), template::pod_spec(program, forwarder, image));
    let digest = || template::sha1(serde_json::to_vec(&(&live, &wanted)).expect("a pod spec is plain data"));
    let unchanged = memo.is_none_or(|memo| memo.excused.as_ref().is_some_and(|excused| *excused == digest()));
    let excused = unchanged && live != wanted && is_old_form(program, forwarder, image, live.clone());
    Memo { excused: excused.then(digest), ..strict }
}

/// Whether the pods run with no regard to the Service's pool.
pub(super) fn ignores_pool(program: Program, live: &PodSpec) -> bool {
    let selects_pool =
        live.node_selector.as_ref().is_some_and(|labels| labels.contains_key(&program.key("lbpool")));
    live.affinity.is_none() && !selects_pool
}

/// Undoes each known difference in `live`, and sees whether any other is left.
fn is_old_form(program: Program, forwarder: &Forwarder, image: Image, mut live: PodSpec) -> bool {
    let mut forwarder = forwarder.clone();
    if !image.filters_sources() && !has_variable(&live, "SRC_RANGES") {
        // Those releases knew no traffic policy either.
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
        container.env.iter_mut().for_each(|env| env.retain_mut(|variable| normalize(variable, image)));
    }
    live == wanted
}

fn has_variable(spec: &PodSpec, name: &str) -> bool {
    spec.containers
        .iter()
        .flat_map(|container| &container.env)
        .flatten()
        .any(|variable| variable.name == name)
}

/// Spells a variable in one way, and says whether it matters to this image.
fn normalize(variable: &mut EnvVar, image: Image) -> bool {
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
    variable.name != "SRC_RANGES" || image.filters_sources()
}
