//! A provider's defaults.

use std::{net::IpAddr, path::PathBuf};

use crate::ListenAddress;

/// How a provider's daemon differs from the others. Flags override these.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The source of the provider's own Events.
    pub component: &'static str,
    /// The port of `/metrics`, on the host of `--bind-address`; `None` serves nothing.
    pub metrics_port: Option<u16>,
    /// A whole address for `/metrics`, which `--bind-address` does not affect.
    pub metrics_address: Option<ListenAddress>,
    /// The default of `--secure-port`. A daemon that runs beside a Go controller leaves the port to it.
    pub secure_port: Option<u16>,
    /// The default of `--bind-address`; `None` is every address.
    pub bind_address: Option<IpAddr>,
    /// The default of `--leader-elect`.
    pub leader_elect: bool,
    /// The Lease's name. A daemon that replaces a Go controller must use its Lease; one that runs beside it
    /// must not.
    pub lease: String,
    /// The default of `--kubeconfig`, for a host service. The daemon waits for this file to appear.
    pub kubeconfig: Option<PathBuf>,
    /// The default of `--concurrent-service-syncs`.
    pub service_concurrency: usize,
    /// Whether Services get a finalizer, which they need if anything must be cleaned up.
    pub finalizer: bool,
    /// Whether load balancers live in a cloud project, which a wrong credential would make look empty.
    pub has_project: bool,
    /// Finalizers of earlier controllers, which are removed from every Service.
    pub legacy_finalizers: Vec<String>,
    /// The types of the further Service conditions that the provider reports.
    pub conditions: &'static [&'static str],
}

impl Profile {
    /// The defaults of a daemon that replaces a Go cloud controller manager.
    pub fn new(component: &'static str) -> Self {
        Self {
            component,
            metrics_port: None,
            metrics_address: None,
            secure_port: None,
            bind_address: None,
            leader_elect: true,
            lease: "cloud-controller-manager".into(),
            kubeconfig: None,
            service_concurrency: 64,
            finalizer: true,
            has_project: true,
            legacy_finalizers: Vec::new(),
            conditions: &[],
        }
    }
}
