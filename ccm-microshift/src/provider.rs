//! The defaults of a host service, and the wiring.

use std::{net::Ipv4Addr, sync::Arc};

use ccm_core::{Mistakes, Problem, Profile, Provider, Reference, Runtime, Settings};

use crate::{
    config::{Config, Flags, Mode},
    load_balancer::{Balancers, PORTS_ERROR},
    metrics, ovn,
};

const KUBECONFIG: &str = "/var/lib/microshift/resources/kubeadmin/kubeconfig";

pub(crate) struct MicroShift {
    config: Arc<Config>,
    mode: Mode,
    ovn_nb: Option<ovn::Address>,
}

impl Provider for MicroShift {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str = "Gives MicroShift's Services of type LoadBalancer the host's addresses";
    const IGNORED_FLAGS: &[&str] = &[
        "cloud-config",
        "cluster-name",
        "drain-taints",
        "drain-period",
        "allow-foreign-adoption",
        "node-monitor-period",
        "delete-unmatched-nodes",
        "cluster-cidr",
        "configure-cloud-routes",
        "node-status-update-frequency",
        "concurrent-node-syncs",
    ];
    type Flags = Flags;

    fn configure(flags: Flags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        if settings.cloud_config.is_some() {
            mistakes.add("--cloud-config is not read: name MicroShift's configuration with --config");
        }
        let config = Config::load(&flags.config, mistakes);
        if config.without_ovn {
            tracing::warn!(
                "network.cniPlugin is none: a published address works only if your CNI forwards it"
            );
        }
        Some(Self { config: Arc::new(config), mode: flags.mode, ovn_nb: flags.ovn_nb })
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new(Self::NAME);
        // In a pod, the default is its service account.
        profile.kubeconfig = std::env::var_os("KUBERNETES_SERVICE_HOST").is_none().then(|| KUBECONFIG.into());
        profile.bind_address = Some(Ipv4Addr::LOCALHOST.into());
        profile.metrics_port = Some(8236);
        profile.leader_elect = false;
        profile.lease = Self::NAME.into();
        profile.finalizer = false;
        profile.has_project = false;
        profile.conditions = &[PORTS_ERROR];
        profile
    }

    fn reference() -> Reference {
        Reference::default().metrics(&metrics::all()).reasons(crate::reason::TABLES)
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        let northbound = self.ovn_nb.clone().map(|address| {
            let (northbound, task) = ovn::Northbound::watch(address, runtime.cluster());
            runtime.background(task);
            northbound
        });
        let ports = Balancers::start(runtime, self.config.clone(), self.mode, northbound).await?;
        runtime.services(ports);
        Ok(())
    }
}
