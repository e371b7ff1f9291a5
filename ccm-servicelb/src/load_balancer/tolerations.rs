//! The annotation that lists further tolerations.

use std::collections::BTreeMap;

use ccm_core::{Notice, text};
use k8s_openapi::api::core::v1::Toleration;

use crate::reason;

pub(super) fn parse(value: &str, key: &str, notices: &mut Vec<Notice>) -> Result<Vec<Toleration>, String> {
    let items: Option<Vec<BTreeMap<String, Option<String>>>> = text::yaml::parse_annotation(value)
        .map_err(|why| format!("must be a JSON or YAML list of tolerations: {why}"))?;
    let mut tolerations = Vec::new();
    for (item, number) in items.into_iter().flatten().zip(1..) {
        let given = item
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_lowercase(), value?.trim().to_owned())));
        let mut fields = given.filter(|(_, value)| !value.is_empty()).collect();
        tolerations.push(toleration(&mut fields).map_err(|why| format!("toleration {number} {why}"))?);
        notices.extend(fields.keys().map(|name| {
            let message =
                format!("{key}: toleration {number} has the unknown field {name:?}, which is ignored");
            Notice::new(reason::INVALID_ANNOTATION, message)
        }));
    }
    Ok(tolerations)
}

/// Takes the fields that it knows out of `fields`.
fn toleration(fields: &mut BTreeMap<String, String>) -> Result<Toleration, String> {
    let mut one_of = |name: &str, allowed: &[&str]| {
        let Some(value) = fields.remove(name) else { return Ok(None) };
        let known = allowed.iter().find(|known| known.eq_ignore_ascii_case(&value));
        let unknown = || format!("has the {name} {value:?}, which is not one of {}", allowed.join(", "));
        known.map(|known| Some((*known).to_owned())).ok_or_else(unknown)
    };
    let operator = one_of("operator", &["Equal", "Exists"])?.unwrap_or_else(|| "Equal".into());
    let effect = one_of("effect", &["NoSchedule", "PreferNoSchedule", "NoExecute"])?;
    let seconds = fields.remove("tolerationseconds").map(|seconds| {
        seconds.parse().map_err(|_| format!("has tolerationSeconds {seconds:?}, which is no whole number"))
    });
    let (key, value) = (fields.remove("key"), fields.remove("value"));
    match (operator.as_str(), &key, &value) {
        ("Equal", None, _) => Err("has no key, which needs the operator Exists".into()),
        ("Exists", _, Some(value)) => {
            Err(format!("has the operator Exists, which takes no value, and {value:?}"))
        }
        _ => Ok(Toleration {
            key,
            operator: Some(operator),
            value,
            effect,
            toleration_seconds: seconds.transpose()?,
        }),
    }
}
