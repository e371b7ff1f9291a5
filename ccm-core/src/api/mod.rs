//! Talking to Kubernetes: where it is, the rules for each request, and the rights that we need.

mod access;
mod client;
mod source;

pub(crate) use access::Right;
pub(crate) use client::{Clients, Pace};
pub(crate) use source::Source;
