//! The values that a flag, the file and an annotation may give.

use std::net::IpAddr;

use ccm_core::text;
use ipnet::IpNet;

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

/// A range, or one address.
pub(crate) fn range(value: &str) -> Result<IpNet, String> {
    let range = value.parse().or_else(|_| value.parse::<IpAddr>().map(IpNet::from));
    range
        .map(|range: IpNet| range.trunc())
        .map_err(|_| format!("{value:?} must be a range such as 100.64.0.0/10"))
}

/// One flag's value. clap would take a bare `Vec` for a repeated flag.
pub(super) type Ranges = Box<[IpNet]>;

pub(super) fn ranges(list: &str) -> Result<Ranges, String> {
    text::list(list).filter(|item| !item.eq_ignore_ascii_case("none")).map(range).collect()
}
