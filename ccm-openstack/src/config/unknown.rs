//! Warnings for what `cloud.conf` has and we do not read. They stop nothing, since the Go controller skips the same.

use ccm_core::text;

use super::document::{CLASS, GLOBAL, LOAD_BALANCER, METADATA, NETWORKING, NODE_BALANCER, ROUTE};

/// What other clients call the keys of `[Global]`.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("cacert", "ca-file"),
    ("cert", "cert-file"),
    ("default-domain", "domain-id"),
    ("endpoint-type", "os-endpoint-type"),
    ("insecure", "tls-insecure"),
    ("interface", "os-endpoint-type"),
    ("key", "key-file"),
    ("project-domain-id", "tenant-domain-id"),
    ("project-domain-name", "tenant-domain-name"),
    ("project-id", "tenant-id"),
    ("project-name", "tenant-name"),
    ("region-name", "region"),
    ("verify", "tls-insecure"),
];

/// Keys of earlier Go controllers, and of the storage drivers that share the file.
const HARMLESS: &[&str] =
    &["ignore-volume-az", "node-security-group", "secret-name", "secret-namespace", "use-octavia"];

/// `known` are the keys of its section, and `home` is the section that has this key, if any does.
pub(super) fn key(key: &str, known: &[&'static str], home: Option<&str>) -> Option<String> {
    if let Some(home) = home {
        return Some(format!("{key}: is ignored here, and belongs in [{home}]"));
    }
    if known.is_empty() || HARMLESS.contains(&key) {
        return None;
    }
    let bare = key.strip_prefix("os-").unwrap_or(key);
    let renamed = OTHER_NAMES.iter().find(|(other, _)| text::resembles(bare, other)).map(|(_, ours)| ours);
    let meant =
        known.iter().find(|known| text::resembles(bare, known)).or(renamed.filter(|it| known.contains(it)));
    // A line that resembles no key may be the rest of a secret, so it is not quoted.
    Some(meant.map_or("has a key that is not known, and is ignored".into(), |meant| {
        format!("{key}: is ignored. The key for that is {meant}")
    }))
}

pub(super) fn section(name: &str, has_title: bool) -> Option<String> {
    let plain = [GLOBAL, LOAD_BALANCER, METADATA, NETWORKING, ROUTE];
    let sections = plain.into_iter().chain([CLASS, NODE_BALANCER]);
    match sections
        .min_by_key(|known| strsim::osa_distance(name, known))
        .filter(|it| text::resembles(name, it))?
    {
        known if known != name => Some(format!("[{name}] is ignored. The section for that is [{known}]")),
        known if has_title && plain.contains(&known) => {
            Some(format!("[{name}] is ignored, since it has a title"))
        }
        _ => None,
    }
}
