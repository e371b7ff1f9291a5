//! The annotations that are read, with their lines in the reference.

use std::collections::BTreeMap;

use ccm_core::{Annotation, Problem, Reference, service::SOURCE_RANGES, text};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::reason;

const PREFIX: &str = "ccm.internal/";
pub(super) const MODE: &str = "ccm.internal/svclb-mode";
pub(super) const ADDRESSES: &str = "ccm.internal/addresses";

const ANNOTATIONS: [Annotation; 5] = [
    Annotation::new(
        MODE,
        "`pods`, `direct`",
        "`--svclb-mode`",
        "Whether the Service has klipper-lb pods. After `direct`, only the value `pods` brings them back",
    ),
    Annotation::new(
        ADDRESSES,
        "list of `external`, `internal` and ranges",
        "`external,internal`",
        "In direct mode, which of the Nodes' addresses are published. Removing it leaves the last value in force",
    ),
    Annotation::new(
        "svccontroller.k3s.cattle.io/tolerations",
        "a JSON or YAML list",
        "",
        "Further tolerations of the pods",
    ),
    Annotation::new(
        "svccontroller.k3s.cattle.io/priorityclassname",
        "a name; empty for none",
        "`lbDefaultPriorityClassName`",
        "The pods' priority class. At the default, the scheduler evicts an ordinary pod that holds one of their host ports",
    ),
    Annotation::new(
        SOURCE_RANGES,
        "list of ranges",
        "all",
        "The sources that the pods accept, unless the spec has `loadBalancerSourceRanges`. Not in direct mode",
    ),
];

pub(crate) fn reference() -> Reference {
    let introduction =
        "With `--program=rke2`, read `rke2` for `k3s`. [Labels](../servicelb.md#services) choose the Nodes.";
    Reference::default().annotations(introduction, &ANNOTATIONS)
}

/// One of our own annotations. Each narrows where a Service is exposed, so a misspelt key is an error too.
pub(super) fn read<T>(
    service: &Service,
    key: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    let invalid = |message| Problem::fix(reason::INVALID_ANNOTATION, message);
    if let Some(value) = service.annotations().get(key) {
        return parse(value).map(Some).map_err(|why| invalid(format!("{key} is {value:?}: {why}")));
    }
    if let Some(found) = meant_as(key, service.annotations()) {
        return Err(invalid(format!("{found} is no annotation: write {key}, or remove it")));
    }
    match service.labels().get_key_value(key).map(|(found, _)| &**found).or(meant_as(key, service.labels())) {
        Some(found) => Err(invalid(format!("the label {found} has no effect: make it the annotation {key}"))),
        None => Ok(None),
    }
}

/// A key of `entries` that was probably meant to be `key`: a misspelling, or a guess that ends in the same word.
fn meant_as<'a>(key: &'static str, entries: &'a BTreeMap<String, String>) -> Option<&'a str> {
    let name = &key[PREFIX.len()..];
    let last_word = |name: &str| name.rsplit('-').next().map(str::to_lowercase);
    let is_guess = |found: &&String| match found.split_once('/') {
        Some((domain, guess)) => {
            ["ccm.", "svccontroller."].iter().any(|ours| domain.starts_with(ours))
                && last_word(guess) == last_word(name)
        }
        None => *found == name,
    };
    let misspelt = text::misspellings(entries.keys(), PREFIX, &[name]).into_iter().find(|it| it.was_meant);
    misspelt.map(|it| it.key).or_else(|| entries.keys().find(is_guess).map(String::as_str))
}
