//! The start: checks against the cloud, and which controllers run.

use std::sync::Arc;

use ccm_core::{
    Fence, Mistakes, NoFlags, Priority, Problem, Profile, Provider, Reference, Runtime, Settings, Standalone,
    sweep::Sweep, text,
};
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::{
    client::Client,
    cloud::Cloud,
    config::{self, Config},
    load_balancer::{Balancers, sweep},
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
    fn from_variables(mistakes: &mut Mistakes) -> Option<Self> {
        let variable = |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let mut config = Config::read(&variable, mistakes);
        if let Some(config) = &mut config {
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
    type Flags = NoFlags;

    fn configure(_: NoFlags, _: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        Self::from_variables(mistakes)
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new("hcloud-cloud-controller-manager");
        profile.secure_port = Some(10258);
        profile.metrics_address.clone_from(&self.config.metrics_address);
        profile
    }

    fn reference() -> Reference {
        crate::load_balancer::reference().metrics(&metrics::all()).reasons(crate::reason::TABLES)
    }

    fn commands() -> Vec<Command> {
        vec![Sweep::augment_args(Command::new("sweep")).about(Sweep::ABOUT)]
    }

    async fn run_command(_: &str, flags: &ArgMatches, standalone: &Standalone) -> Result<(), String> {
        let connect = async {
            let mut mistakes = Mistakes::default();
            let hetzner = Self::from_variables(&mut mistakes).filter(|_| mistakes.is_empty());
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
            runtime.services(Balancers::new(cloud.clone(), robot, runtime.settings().allow_foreign_adoption));
        }
        if config.routes_enabled {
            runtime.routes(NetworkRoutes(cloud));
        }
        Ok(())
    }
}
