//! The daemon's wiring.

use std::sync::{Arc, OnceLock};

use ccm_core::{
    Cause, Mistakes, Problem, Profile, Provider, Runtime, Schedule, Settings, Standalone, Trigger,
};
use clap::{CommandFactory, FromArgMatches};

use crate::{
    bootstrap::Bootstrap,
    config::Source,
    node_balancer::{self, Controller, Key, Machines},
    reload::Current,
};

const LEASE: &str = "ccm-openstack-node-load-balancer";
/// Whoever holds it keeps openstack-cloud-controller-manager from working.
const GO_CONTROLLERS_LEASE: &str = "cloud-controller-manager";
/// The runtime's controllers, which this daemon does not have.
const LACKING: [&str; 4] = ["service", "cloud-node", "cloud-node-lifecycle", "route"];

#[derive(clap::Args)]
pub(crate) struct OpenStackFlags {
    /// Put before our own name in the User-Agent header; may be repeated
    #[arg(long, value_name = "TEXT", help_heading = "OpenStack")]
    user_agent: Vec<String>,
}

pub(crate) struct OpenStack {
    source: Source,
    agents: Vec<String>,
    /// Outlives a failed start, so that a refused password is not sent again on each try.
    current: OnceLock<Arc<Current>>,
}

impl Provider for OpenStack {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str = "Keeps Octavia pools in step with a cluster's edge and master nodes";
    const CONTROLLERS: &[&str] = &[node_balancer::NAME];
    type Flags = OpenStackFlags;

    fn configure(flags: OpenStackFlags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        check_scope(settings, mistakes);
        let Some(path) = settings.cloud_config.clone() else {
            mistakes.add("--cloud-config is missing: it names cloud.conf");
            return None;
        };
        let source = Source::new(path);
        match source.load() {
            Err(errors) => errors.into_iter().for_each(|error| mistakes.add(error)),
            Ok(config) if config.node_balancers.is_empty() => mistakes.add(source.lacks_section()),
            Ok(_) => {}
        }
        Some(Self { source, agents: flags.user_agent, current: OnceLock::new() })
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new(Self::NAME);
        (profile.metrics_port, profile.lease) = (Some(8234), LEASE.into());
        profile
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        let current =
            self.current(runtime).await.map_err(|error| Problem::fix("InvalidConfiguration", error))?;
        current.log_in().await?;

        let (trigger, settings) = (Trigger::default(), runtime.settings());
        let schedule = Schedule { concurrency: 8, resync: settings.resync_period };
        let machines = Machines::nodes(
            runtime.cluster(),
            settings.allow_foreign_adoption,
            current.clone(),
            trigger.clone(),
        );
        let controller = Controller::new(current.clone(), machines);
        runtime.controller(node_balancer::NAME, controller, trigger.clone(), schedule);
        runtime.background(async move {
            let wake = |old: &crate::config::Config| {
                let new = current.get();
                let names = old.node_balancers.keys().chain(new.config.node_balancers.keys());
                names.for_each(|name| trigger.wake(Key(name.clone()), Cause::Edit));
            };
            current.follow(wake).await;
        });
        Ok(())
    }

    fn commands() -> Vec<clap::Command> {
        vec![Bootstrap::command()]
    }

    async fn run_command(_: &str, flags: &clap::ArgMatches, standalone: &Standalone) -> Result<(), String> {
        Bootstrap::from_arg_matches(flags).map_err(|error| error.to_string())?.run(standalone).await
    }
}

impl OpenStack {
    async fn current(&self, runtime: &Runtime) -> Result<Arc<Current>, String> {
        if let Some(current) = self.current.get() {
            current.reload().await?;
            return Ok(current.clone());
        }
        let config = self.source.load().map_err(|errors| errors.join("; "))?;
        let current = Current::new(self.source.clone(), config, self.agents.clone(), runtime.fence())?;
        Ok(self.current.get_or_init(|| Arc::new(current)).clone())
    }
}

/// Started in the Go controller's place, this daemon would leave Services, Nodes and routes unserved.
fn check_scope(settings: &Settings, mistakes: &mut Mistakes) {
    let asked: Vec<_> = LACKING.into_iter().filter(|name| settings.runs(name)).collect();
    if !asked.is_empty() {
        mistakes.add(format!(
            "--controllers asks for {}, but this daemon serves no Services, Nodes or routes. Pass \
             --controllers={}, and keep openstack-cloud-controller-manager or the in-tree provider for the rest",
            asked.join(", "),
            node_balancer::NAME
        ));
    } else if !settings.runs(node_balancer::NAME) {
        mistakes
            .add(format!("--controllers leaves nothing to run: pass --controllers={}", node_balancer::NAME));
    }
    if settings.load_balancer_class.is_some() {
        mistakes.add("--load-balancer-class: this daemon serves no Services");
    }
    if settings.lease_name() == Some(GO_CONTROLLERS_LEASE) {
        mistakes.add(format!(
            "--leader-elect-resource-name: the Lease {GO_CONTROLLERS_LEASE} is that of \
             openstack-cloud-controller-manager, whose job this daemon cannot do. Leave the flag out"
        ));
    }
}
