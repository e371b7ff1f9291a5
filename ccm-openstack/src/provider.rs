//! The daemon's wiring.

use std::sync::{Arc, OnceLock};

use ccm_core::{
    Cause, Mistakes, Problem, Profile, Provider, Runtime, Schedule, Settings, Standalone, Trigger,
    controllers::{LIFECYCLE, NODE, ROUTE, SERVICE},
};
use clap::{CommandFactory, FromArgMatches};

use crate::{
    bootstrap::Bootstrap,
    config::{Flags, Source, regional},
    load_balancer::{self, Balancers, sweep},
    metrics,
    node_balancer::{self, Controller, Key, Machines},
    nodes::Servers,
    project::CloudProject,
    reason,
    reload::Current,
    routes::RouterRoutes,
};

/// For a daemon that only keeps node load balancers, beside the one that holds the usual Lease.
const LEASE: &str = "ccm-openstack-node-load-balancer";
/// Whoever holds it keeps openstack-cloud-controller-manager from working.
const GO_CONTROLLERS_LEASE: &str = "cloud-controller-manager";
const GO_CONTROLLERS: [&str; 4] = [SERVICE, NODE, LIFECYCLE, ROUTE];

pub(crate) struct OpenStack {
    source: Source,
    agents: Vec<String>,
    /// Whether it leaves Services, Nodes and routes to another controller.
    alongside: bool,
    /// Outlives a failed start, so that a refused password is not sent again on each try.
    current: OnceLock<Arc<Current>>,
}

impl Provider for OpenStack {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str = "Load balancers, Nodes and routes on OpenStack, and Octavia pools that follow the edge and \
                         master nodes. It reads the cloud.conf of openstack-cloud-controller-manager";
    const CONTROLLERS: &[&str] = &[node_balancer::NAME];
    const VARIABLES: &[(&str, &str)] = &[
        (
            "OS_CLOUD, OS_CLIENT_CONFIG_FILE",
            "With use-clouds, the entry and the clouds.yaml that cloud.conf leaves open",
        ),
        ("OS_CCM_REGIONAL", "If true, new provider IDs name the region"),
        ("HTTPS_PROXY, HTTP_PROXY, NO_PROXY", "The proxy to the cloud"),
    ];
    type Flags = Flags;

    fn configure(flags: Flags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        let alongside = !GO_CONTROLLERS.into_iter().any(|name| settings.runs(name));
        if alongside {
            check_alongside(settings, mistakes);
        }
        let Some(path) = settings.cloud_config.clone() else {
            mistakes.add("--cloud-config is missing: give it the path of cloud.conf");
            return None;
        };
        let source = Source::new(path);
        match source.load() {
            Err(errors) => errors.into_iter().for_each(|error| mistakes.add(error)),
            Ok(config) if alongside && config.node_balancers.is_empty() => {
                mistakes.add(source.lacks_section())
            }
            Ok(_) => {}
        }
        Some(Self { source, agents: flags.user_agent, alongside, current: OnceLock::new() })
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new(if self.alongside { Self::NAME } else { "cloud-provider-openstack" });
        profile.metrics_port = Some(8234);
        match self.alongside {
            true => profile.lease = LEASE.into(),
            false => profile.secure_port = Some(10258),
        }
        profile
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        let current = self
            .current(runtime)
            .await
            .map_err(|error| Problem::fix(reason::INVALID_CONFIGURATION, error))?;
        current.log_in().await?;

        let in_force = current.clone();
        runtime.project(Arc::new(CloudProject { setup: move || in_force.get(), cluster: runtime.cluster() }));
        let resync = runtime.settings().resync_period;
        let servers = Arc::new(Servers::new(current.clone(), runtime.cluster(), resync, regional()));
        runtime.nodes(servers.clone());
        runtime.node_lifecycle(servers);
        if current.get().config.services.is_some() {
            runtime.services(Balancers::new(current.clone(), runtime.cluster(), runtime.settings()));
        }
        if current.get().config.router.is_some() {
            runtime.routes(RouterRoutes::new(current.clone(), runtime.cluster()));
        }

        if !runtime.settings().runs(node_balancer::NAME) && !current.get().config.node_balancers.is_empty() {
            tracing::warn!(
                "[NodeLoadBalancer] is left alone, since --controllers lacks {}",
                node_balancer::NAME
            );
        }
        let (trigger, settings) = (Trigger::default(), runtime.settings());
        let schedule = Schedule { concurrency: 8, resync };
        let machines = Machines::nodes(
            runtime.cluster(),
            settings.allow_foreign_adoption,
            current.clone(),
            trigger.clone(),
        );
        let controller = Controller::new(current.clone(), machines);
        runtime.controller(node_balancer::NAME, controller, trigger.clone(), schedule);
        let (cluster, standby) = (runtime.cluster(), current.clone());
        // If the files are rejected, `follow` says so.
        runtime.before_first_pass(async move { drop(standby.reload(Some(&cluster)).await) });
        let cluster = runtime.cluster();
        runtime.after_sync(async move {
            let wake = |old: &crate::config::Config| {
                let new = current.get();
                if old.router.is_none() && new.config.router.is_some() {
                    tracing::warn!("router-id is new: restart the daemon to have it keep routes");
                }
                if old.services.is_none() && new.config.services.is_some() {
                    tracing::warn!(
                        "if the daemon started with enabled = false, restart it to have it serve Services"
                    );
                }
                cluster.wake_all(Cause::Edit);
                let names = old.node_balancers.keys().chain(new.config.node_balancers.keys());
                names.for_each(|name| trigger.wake(Key(name.clone()), Cause::Edit));
            };
            current.follow(&cluster, wake).await;
        });
        Ok(())
    }

    fn reference() -> ccm_core::Reference {
        load_balancer::reference().metrics(&metrics::all()).reasons(crate::reason::TABLES)
    }

    fn commands() -> Vec<clap::Command> {
        vec![Bootstrap::command(), sweep::Command::command()]
    }

    async fn run_command(
        name: &str,
        flags: &clap::ArgMatches,
        standalone: &Standalone,
    ) -> Result<(), String> {
        match name {
            "sweep" => {
                sweep::Command::from_arg_matches(flags)
                    .map_err(|error| error.to_string())?
                    .run(standalone)
                    .await
            }
            _ => Bootstrap::from_arg_matches(flags).map_err(|error| error.to_string())?.run(standalone).await,
        }
    }
}

impl OpenStack {
    async fn current(&self, runtime: &Runtime) -> Result<Arc<Current>, String> {
        if let Some(current) = self.current.get() {
            current.reload(None).await?;
            return Ok(current.clone());
        }
        let config = self.source.load().map_err(|errors| errors.join("; "))?;
        let current = Current::new(self.source.clone(), config, self.agents.clone(), runtime.fence())?;
        Ok(self.current.get_or_init(|| Arc::new(current)).clone())
    }
}

fn check_alongside(settings: &Settings, mistakes: &mut Mistakes) {
    if !settings.runs(node_balancer::NAME) {
        mistakes.add("--controllers leaves nothing to run");
    }
    if settings.lease_name() == Some(GO_CONTROLLERS_LEASE) {
        mistakes.add(format!(
            "--leader-elect-resource-name: the Lease {GO_CONTROLLERS_LEASE} is that of the controller for Services, \
             Nodes and routes, which --controllers turns off here. Leave the flag out"
        ));
    }
}
