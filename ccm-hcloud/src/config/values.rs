//! The values that a variable or an annotation can hold. An error says what is allowed.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ccm_core::text;
use ipnet::Ipv4Net;

use crate::client::{Algorithm, Protocol};

pub(crate) fn lower_case(value: &str) -> Result<String, String> {
    Ok(value.to_lowercase())
}

pub(crate) fn algorithm(value: &str) -> Result<Algorithm, String> {
    match &*value.to_lowercase().replace('-', "_") {
        "round_robin" => Ok(Algorithm::RoundRobin),
        "least_connections" => Ok(Algorithm::LeastConnections),
        _ => Err("must be round_robin or least_connections".into()),
    }
}

pub(crate) fn subnet(value: &str) -> Result<Ipv4Net, String> {
    value
        .parse::<Ipv4Net>()
        .map(|net| net.trunc())
        .map_err(|_| "must be an IPv4 range such as 10.0.1.0/24".into())
}

pub(crate) fn ipv4(value: &str) -> Result<Ipv4Addr, String> {
    value.parse().map_err(|_| "must be an IPv4 address".into())
}

pub(crate) fn number(value: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("must be a number from {} to {}", range.start(), range.end()))
}

/// The API counts in whole seconds.
pub(crate) fn seconds(value: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let seconds = text::duration(value).ok().and_then(|duration| u32::try_from(duration.as_secs()).ok());
    let seconds = seconds.filter(|seconds| range.contains(seconds));
    seconds.ok_or_else(|| format!("must be a duration from {}s to {}s", range.start(), range.end()))
}

pub(crate) fn check_interval(value: &str) -> Result<u32, String> {
    seconds(value, 3..=60)
}

pub(crate) fn check_timeout(value: &str) -> Result<u32, String> {
    seconds(value, 1..=60)
}

pub(crate) fn check_retries(value: &str) -> Result<u32, String> {
    number(value, 1..=5)
}

pub(crate) fn protocol(value: &str) -> Result<Protocol, String> {
    match &*value.to_lowercase() {
        "tcp" => Ok(Protocol::Tcp),
        "http" => Ok(Protocol::Http),
        "https" => Ok(Protocol::Https),
        _ => Err("must be tcp, http or https".into()),
    }
}

pub(crate) fn word(value: &str, longest: usize) -> Result<String, String> {
    let fits = value.len() <= longest && !value.contains(|c: char| c.is_whitespace() || c.is_control());
    fits.then(|| value.to_owned())
        .ok_or_else(|| format!("must be at most {longest} characters, with no blank"))
}
