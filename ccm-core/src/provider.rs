//! What a daemon tells the runtime about its cloud.

use crate::{Mistakes, Problem, Reference, Runtime, Settings, Standalone, config::Profile};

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
    /// The common flags that mean nothing to it, without their dashes. They are accepted, hidden and logged.
    const IGNORED_FLAGS: &'static [&'static str] = &[];
    /// The variables that it reads, each with its meaning, for `--help`.
    const VARIABLES: &'static [(&'static str, &'static str)] = &[];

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

    /// Its annotations, metrics and reasons, for the generated pages of the manual.
    fn reference() -> Reference {
        Reference::default()
    }

    /// What the Go controller would do wrong with this Service, for `uninstall` to say before it hands over.
    fn handover_warning(_service: &k8s_openapi::api::core::v1::Service) -> Option<String> {
        None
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
