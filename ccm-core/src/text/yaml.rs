//! The only module that uses `serde_yaml`, which is no longer maintained.

use serde::de::DeserializeOwned;

/// Reads one YAML (or JSON) document. The error gives the line and column.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_yaml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
}
