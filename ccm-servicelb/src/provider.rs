//! Wires the two halves to the runtime.

use std::sync::Arc;

use ccm_core::{Mistakes, Problem, Profile, Provider, Reference, Runtime, Settings};

use crate::{
    config::{Config, Flags},
    embedded, load_balancer,
    nodes::AnnotatedNodes,
};

pub(crate) struct ServiceLb(Arc<Config>);

impl Provider for ServiceLb {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str =
        "Serves Services of type LoadBalancer on the Nodes' own addresses, as k3s and RKE2 do";
    const IGNORED_FLAGS: &[&str] = &[
        "cluster-name",
        "drain-period",
        "allow-foreign-adoption",
        "node-monitor-period",
        "delete-unmatched-nodes",
        "cluster-cidr",
        "configure-cloud-routes",
    ];
    type Flags = Flags;

    fn configure(flags: Flags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        Config::new(flags, settings, mistakes).map(|config| Self(Arc::new(config)))
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new("service-lb-controller");
        profile.metrics_port = Some(8235);
        // The embedded manager keeps its own Lease even when it has nothing left to do.
        profile.lease = Self::NAME.into();
        profile.legacy_finalizers = vec![self.0.program.key("daemonset")];
        profile.has_project = false;
        // No pass waits for a cloud, and each write in flight holds a connection and its buffers.
        profile.service_concurrency = 16;
        profile
    }

    fn reference() -> Reference {
        load_balancer::reference().reasons(crate::reason::TABLES)
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        // Whoever has switched the load balancers off must still be able to remove them.
        if self.0.load_balancers || runtime.is_uninstalling() {
            load_balancer::register(runtime, &self.0).await?;
        }
        // No lifecycle controller: nothing here can tell that a machine is gone.
        if self.0.nodes {
            runtime.nodes(Arc::new(AnnotatedNodes(self.0.program)));
        }
        embedded::register(runtime, &self.0);
        Ok(())
    }
}
