//! The values that a flag, the file and an annotation may give.

use ccm_core::text;

pub(crate) const DEFAULT_IMAGE: &str = "rancher/klipper-lb:v0.4.17";

pub(super) fn given(value: String) -> Option<String> {
    Some(value).filter(|value| !value.is_empty())
}

/// An empty value, which charts render for "none", passes.
fn checked(value: &str, is_valid: impl Fn(&str) -> bool, allowed: &str) -> Result<String, String> {
    let value = text::clean(value);
    if value.is_empty() || is_valid(value) { Ok(value.into()) } else { Err(format!("must be {allowed}")) }
}

pub(super) fn image(value: &str) -> Result<String, String> {
    let is_valid = |image: &str| image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    checked(value, is_valid, &format!("an image such as {DEFAULT_IMAGE}"))
}

pub(super) fn namespace(value: &str) -> Result<String, String> {
    let is_valid = |name: &str| text::is_dns_name(name) && !name.contains('.');
    checked(value, is_valid, "at most 63 lower-case letters, digits and '-'")
}

/// An empty name is no class.
pub(crate) fn priority_class(value: &str) -> Result<Option<String>, String> {
    checked(value, text::is_dns_name, "the name of a PriorityClass, or empty").map(given)
}
