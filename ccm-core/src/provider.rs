//! What a daemon tells the runtime about its cloud.

use std::{net::IpAddr, path::PathBuf};

use crate::{ListenAddress, Mistakes, Problem, Reference, Runtime, Settings, Standalone};

/// One cloud's daemon, from its configuration to its controllers. [`main`](crate::main) runs it.
pub trait Provider: Sized {
    /// The program's name, such as `ccm-example`.
    const NAME: &'static str;
    /// The program's version.
    const VERSION: &'static str;
    /// The first line of `--help`.
    const ABOUT: &'static str;
    /// Names for `--controllers`, beyond the runtime's own.
    const CONTROLLERS: &'static [&'static str] = &[];

    /// Its own flags, or [`NoFlags`]. Each needs a default or must be optional.
    type Flags: clap::Args;

    /// Reads variables and files, and nothing from the network. Everything that is wrong goes into `mistakes`,
    /// so that one message names it all; then the result may be `None`.
    fn configure(flags: Self::Flags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self>;

    /// Its defaults.
    fn profile(&self) -> Profile;

    /// Checks the credentials, and then registers its controllers.
    ///
    /// [`Problem::Fix`] stops the start. After any other problem, a daemon waits and calls this again with a
    /// new runtime, so that a cloud which is down causes no crash loop.
    fn start(&self, runtime: &mut Runtime) -> impl Future<Output = Result<(), Problem>>;

    /// Its annotations and metrics, for its reference page.
    fn reference() -> Reference {
        Reference::default()
    }

    /// Commands of its own, which work without a cluster. Each has its own flags, and none of the daemon's.
    fn commands() -> Vec<clap::Command> {
        Vec::new()
    }

    /// Runs one of its [`commands`](Self::commands). The error is printed, and the exit code is then 1.
    fn run_command(
        name: &str,
        _flags: &clap::ArgMatches,
        _standalone: &Standalone,
    ) -> impl Future<Output = Result<(), String>> {
        async move { Err(format!("{name} is not a command")) }
    }
}

/// For a provider with no flags of its own.
#[derive(Debug, clap::Args)]
pub struct NoFlags {}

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
    /// Whether Services get a finalizer, which they need if anything must be cleaned up.
    pub finalizer: bool,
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
            finalizer: true,
            legacy_finalizers: Vec::new(),
            conditions: &[],
        }
    }
}
