//! A load balancer's targets, and what their health checks say.

use std::{fmt, net::IpAddr};

use ccm_core::service::{Check, Failure};
use serde::{Deserialize, Serialize};

use super::resources::{Address, Reference};

/// A target that we can manage. Label selectors are always somebody else's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Target {
    Server(u64),
    Ip(IpAddr),
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct TargetEntry {
    #[serde(rename = "type")]
    kind: TargetKind,
    server: Option<Reference>,
    ip: Option<Address<IpAddr>>,
    #[serde(default)]
    pub(crate) use_private_ip: bool,
    health_status: Option<Vec<Health>>,
    /// The servers that a label selector matches.
    targets: Option<Vec<TargetEntry>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TargetKind {
    Server,
    Ip,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Deserialize)]
struct Health {
    listen_port: u16,
    status: HealthStatus,
    detail: Option<Detail>,
    http_status_code: Option<u16>,
}

/// Why a check fails.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Detail {
    Layer4NoConnection,
    Layer4Timeout,
    Layer7Timeout,
    UnexpectedHttpStatus,
    UnexpectedHttpContent,
    #[serde(other)]
    Unspecified,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HealthStatus {
    Healthy,
    Unhealthy,
    #[serde(other)]
    Other,
}

impl Target {
    /// The ID of the cloud server, if it is one.
    pub(crate) fn server(self) -> Option<u64> {
        if let Self::Server(id) = self { Some(id) } else { None }
    }
}

impl TargetEntry {
    pub(crate) fn target(&self) -> Option<Target> {
        match self.kind {
            TargetKind::Server => self.server.as_ref().map(|server| Target::Server(server.id)),
            TargetKind::Ip => self.ip.as_ref().map(|address| Target::Ip(address.ip)),
            TargetKind::Other => None,
        }
    }

    pub(super) fn unchecked(target: Target, use_private_ip: bool) -> Self {
        let (kind, server, ip) = match target {
            Target::Server(id) => (TargetKind::Server, Some(Reference { id }), None),
            Target::Ip(ip) => (TargetKind::Ip, None, Some(Address { ip })),
        };
        Self { kind, server, ip, use_private_ip, health_status: None, targets: None }
    }

    /// Itself, or the matches of a label selector.
    pub(super) fn machines(&self) -> &[Self] {
        match self.kind {
            TargetKind::Other => self.targets.as_deref().unwrap_or_default(),
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn is_healthy(&self, port: u16) -> bool {
        self.check(port) == Check::Passing
    }

    /// A target that has not been checked yet is neither healthy nor unhealthy.
    pub(crate) fn is_unhealthy(&self, port: u16) -> bool {
        matches!(self.check(port), Check::Failing(_))
    }

    pub(crate) fn check(&self, port: u16) -> Check {
        let health = self.health_status.iter().flatten().find(|health| health.listen_port == port);
        health.map_or(Check::Pending, |health| match health.status {
            HealthStatus::Healthy => Check::Passing,
            HealthStatus::Unhealthy => Check::Failing(health.failure()),
            HealthStatus::Other => Check::Pending,
        })
    }
}

impl Health {
    fn failure(&self) -> Failure {
        match (self.detail.unwrap_or(Detail::Unspecified), self.http_status_code) {
            (Detail::Layer4NoConnection, _) => Failure::Refused,
            (Detail::Layer4Timeout, _) => Failure::TimedOut,
            (Detail::Layer7Timeout, _) => Failure::Other("no HTTP answer in time"),
            (Detail::UnexpectedHttpStatus, Some(code)) => Failure::HttpStatus(code),
            (Detail::UnexpectedHttpContent, _) => Failure::Other("unexpected HTTP content"),
            (Detail::UnexpectedHttpStatus | Detail::Unspecified, _) => Failure::Unspecified,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(id) => write!(f, "server {id}"),
            Self::Ip(ip) => ip.fmt(f),
        }
    }
}
