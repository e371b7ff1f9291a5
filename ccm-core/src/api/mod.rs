//! Talking to Kubernetes: where it is, the rules for each request, and the permissions that we need.

mod access;
mod client;
mod source;

pub(crate) use access::Permission;
pub(crate) use client::{Clients, Pace};
pub(crate) use source::Source;
