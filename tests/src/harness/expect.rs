//! What every suite expects of the runtime.

/// The finalizer that the daemons share with the Go controllers.
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The annotation in which a daemon keeps what it has managed.
pub const RECORD: &str = "ccm.internal/managed";

/// Panics unless `text` holds every one of `parts`.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    let missing: Vec<_> = parts.iter().filter(|part| !text.contains(**part)).collect();
    assert!(missing.is_empty(), "{missing:?} is missing from:\n{text}");
}
