//! Times, as the services write them.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer};

/// Octavia leaves out the zone, which is UTC.
pub(crate) fn parse(text: &str) -> Option<Timestamp> {
    format!("{}Z", text.trim_end_matches('Z')).parse().ok()
}

/// A time that cannot be read is unknown, and does not spoil its object.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref().and_then(parse))
}
