//! The start: checks against the cloud, and which controllers run.

use std::sync::Arc;

use ccm_core::{
    Fence, Mistakes, Priority, Problem, Profile, Provider, Reference, Runtime, Settings, Standalone,
    sweep::Sweep, text,
};
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::{
    agent::Agent,
    client::Client,
    cloud::Cloud,
    config::{self, Config, Flags},
    floating_ip_status,
    load_balancer::{self, Balancers, sweep},
    metadata, metrics,
    nodes::Servers,
    reload,
    robot::{Account, Robot},
    routes::NetworkRoutes,
};

pub(crate) struct Hetzner {
    config: Arc<Config>,
    http: reqwest::Client,
}

impl Hetzner {
    fn new(flags: Flags, mistakes: &mut Mistakes) -> Option<Self> {
        let variable = |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let mut config = Config::read(&variable, mistakes);
        if let Some(config) = &mut config {
            config.cross_namespace_groups = flags.cross_namespace_groups.unwrap_or_default().into();
            config.floating_ips = flags.floating_ips;
            config
                .note_misspelt_variables(std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
        }
        let http = crate::client::http().build();
        let http =
            http.map_err(|error| mistakes.add(format!("cannot set up HTTPS: {}", text::root_cause(&error))));
        Some(Self { config: Arc::new(config?), http: http.ok()? })
    }

    fn client(&self, fence: Fence) -> Client {
        let config = &self.config;
        Client::new(self.http.clone(), &config.endpoint, config.debug, config.token.value(), fence)
    }
}

impl Provider for Hetzner {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ABOUT: &str = "Load balancers, Nodes and routes on Hetzner Cloud and Robot. It reads the HCLOUD_* and \
                         ROBOT_* variables of hcloud-cloud-controller-manager; HCLOUD_TOKEN is required";
    const IGNORED_FLAGS: &[&str] = &["cloud-config", "cluster-name"];
    const VARIABLES: &[(&str, &str)] = config::VARIABLES;
    type Flags = Flags;

    fn configure(flags: Flags, _: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        Self::new(flags, mistakes)
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new("hcloud-cloud-controller-manager");
        profile.secure_port = Some(10258);
        profile.conditions = &[floating_ip_status::CONDITION];
        profile.metrics_address.clone_from(&self.config.metrics_address);
        profile
    }

    fn handover_warning(service: &k8s_openapi::api::core::v1::Service) -> Option<String> {
        load_balancer::handover_warning(service)
    }

    fn reference() -> Reference {
        load_balancer::reference().metrics(&metrics::all()).reasons(crate::reason::TABLES)
    }

    fn commands() -> Vec<Command> {
        vec![Sweep::augment_args(Command::new("sweep")).about(Sweep::ABOUT), Agent::command()]
    }

    async fn run_command(name: &str, flags: &ArgMatches, standalone: &Standalone) -> Result<(), String> {
        if name == Agent::NAME {
            return Agent::from_arg_matches(flags).map_err(|error| error.to_string())?.run().await;
        }
        let connect = async {
            let mut mistakes = Mistakes::default();
            let hetzner = Self::new(Flags::default(), &mut mistakes).filter(|_| mistakes.is_empty());
            Ok(sweep::Project(hetzner.ok_or_else(|| mistakes.to_string())?.client(standalone.fence())))
        };
        Sweep::from_arg_matches(flags).map_err(|error| error.to_string())?.run(connect, standalone).await
    }

    async fn start(&self, runtime: &mut Runtime) -> Result<(), Problem> {
        let config = &self.config;
        metrics::register_all();
        let client = self.client(runtime.fence());
        // No Node is served until these reads have been made.
        let connect = Cloud::connect(Arc::new(client), config.clone(), runtime.cluster());
        let cloud = Arc::new(Priority::Node.scope(connect).await?);
        let network = Priority::Node.scope(cloud.network()).await?;
        // The commands may run on the operator's own machine.
        if let Some(network) = network.filter(|_| config.check_attached && runtime.is_daemon()) {
            metadata::check_attached(&config.metadata_endpoint, &network).await?;
        }

        runtime.project(cloud.clone());
        runtime.before_first_pass(reload::take_up_token(cloud.clone()));
        runtime.after_sync(reload::follow_token(cloud.clone()));
        let robot =
            config.robot.as_ref().and_then(|robot| Robot::new(self.http.clone(), robot, runtime.cluster()));
        robot.iter().for_each(|robot| runtime.project(Arc::new(Account::InUse(robot.clone()))));
        let servers = Arc::new(Servers { cloud: cloud.clone(), robot: robot.clone() });
        runtime.nodes(servers.clone());
        runtime.node_lifecycle(servers);
        if config.load_balancers_enabled {
            let balancers = Balancers::new(cloud.clone(), robot, runtime.settings().allow_foreign_adoption);
            load_balancer::serve(runtime, balancers).await?;
        }
        if config.routes_enabled {
            runtime.routes(NetworkRoutes(cloud));
        }
        Ok(())
    }
}
