//! The annotation that lists further tolerations.

use std::collections::BTreeMap;

use ccm_core::{Notice, text};
use k8s_openapi::api::core::v1::Toleration;

use crate::reason;

// Anybody who may create a Service can write the annotation. The parser's time grows with the square of the
// nesting, and each alias is a copy. Characters are counted, and not tokens, so that no quoting can hide one.
const MAX_BRACKETS: usize = 256;
const MAX_ALIASES: usize = 32;
const MAX_KIB: usize = 32;

pub(super) fn parse(value: &str, key: &str, notices: &mut Vec<Notice>) -> Result<Vec<Toleration>, String> {
    let items: Option<Vec<BTreeMap<String, Option<String>>>> = check_size(value)
        .and_then(|()| text::yaml::parse(value))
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

fn check_size(value: &str) -> Result<(), String> {
    if value.len() > MAX_KIB << 10 {
        Err(format!("it is larger than {MAX_KIB} KiB"))
    } else if value.matches('*').count() > MAX_ALIASES {
        Err(format!("it has more than {MAX_ALIASES} aliases (*)"))
    } else if value.matches(['[', '{']).count() > MAX_BRACKETS {
        Err(format!("it has more than {MAX_BRACKETS} opening brackets"))
    } else {
        Ok(())
    }
}

/// Takes the fields that it knows out of `fields`.
fn toleration(fields: &mut BTreeMap<String, String>) -> Result<Toleration, String> {
    // A toleration without a key or an effect matches every one, which would put pods on further Nodes.
    for missing in ["key", "effect"].into_iter().filter(|name| !fields.contains_key(*name)) {
        if let Some(found) = fields.keys().find(|found| text::resembles(found, missing)) {
            return Err(format!("has the unknown field {found:?}: write {missing}"));
        }
    }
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

#[cfg(test)]
mod tests {
    use super::check_size;

    #[test]
    fn each_limit_lets_its_figure_pass_and_names_it_beyond() {
        let limits = [
            ("a", 32 << 10, "it is larger than 32 KiB"),
            ("*", 32, "it has more than 32 aliases (*)"),
            ("{", 256, "it has more than 256 opening brackets"),
        ];
        for (piece, most, refusal) in limits {
            assert_eq!(check_size(&piece.repeat(most)), Ok(()));
            assert_eq!(check_size(&piece.repeat(most + 1)), Err(refusal.into()));
        }
    }
}
