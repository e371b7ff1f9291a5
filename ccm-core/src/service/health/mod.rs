//! The condition `LoadBalancerHealthy`: from the cloud's health checks to a verdict, and when that is written.

mod damping;
mod endpoints;
mod inspector;
mod monitor;
mod verdict;

pub(crate) use inspector::{Assessment, Inspector, Survey};
pub(super) use monitor::Monitor;
pub(crate) use verdict::{BackendState, Health, PortHealth, Verdict};

/// The condition that is True while every port has a backend that passes the cloud's health check.
pub const HEALTHY: &str = "LoadBalancerHealthy";
