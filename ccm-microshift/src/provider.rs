//! The flags, the defaults of a host service, and the wiring.

use std::{net::Ipv4Addr, path::PathBuf, sync::Arc};

use ccm_core::{Mistakes, Problem, Profile, Provider, Reference, Runtime, Settings};

use crate::{
    config::{self, Config},
    load_balancer::{HostPorts, Mode, PORTS_ERROR},
    ovn,
};

const KUBECONFIG: &str = "/var/lib/microshift/resources/kubeadmin/kubeconfig";

#[derive(clap::Args)]
pub(crate) struct MicroShiftFlags {
    /// MicroShift's configuration; the directory config.d beside it is read too
    #[arg(long, value_name = "FILE", default_value = config::DEFAULT_PATH, help_heading = "MicroShift")]
    config: PathBuf,
    /// Whether MicroShift's own load balancer controller runs too
    #[arg(long, value_enum, default_value = "alongside", ignore_case = true, help_heading = "MicroShift")]
    mode: Mode,
    /// Call a Service ready only once OVN's northbound database forwards it: unix:PATH or tcp:HOST:PORT
    #[arg(long, value_name = "ADDRESS", help_heading = "MicroShift")]
    ovn_nb: Option<ovn::Address>,
}

pub(crate) struct MicroShift {
    config: Arc<Config>,
    mode: Mode,
    ovn_nb: Option<ovn::Address>,
}

impl Provider for MicroShift {
    const NAME: &str = "ccm-microshift";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str = "Gives MicroShift's Services of type LoadBalancer the host's addresses";
    type Flags = MicroShiftFlags;

    fn configure(flags: MicroShiftFlags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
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
        profile.conditions = &[PORTS_ERROR];
        profile
    }

    fn reference() -> Reference {
        Reference::default().metrics(&[&*ovn::CONNECTED, &*ovn::MISSING])
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        let northbound = self.ovn_nb.clone().map(|address| {
            let (northbound, task) = ovn::Northbound::watch(address, runtime.cluster());
            runtime.background(task);
            northbound
        });
        let ports = HostPorts::start(runtime, self.config.clone(), self.mode, northbound).await?;
        runtime.services(ports);
        Ok(())
    }
}
