//! Talking to Kubernetes: where it is, the rules for each request, and the permissions that we need.

mod access;
mod client;
mod pool;
mod source;
mod transport;

pub(crate) use access::Permission;
pub(crate) use client::{Clients, Pace};
pub(crate) use source::Source;

/// The daemon's name. It is sent as the user agent, from which the API server takes a write's field manager.
pub(crate) static FIELD_MANAGER: std::sync::OnceLock<&str> = std::sync::OnceLock::new();
