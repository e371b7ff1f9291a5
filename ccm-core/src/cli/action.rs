//! The commands that take the daemon's flags. Their doc comments are the text of `--help`.

use crate::{config::object_name, text};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Action {
    /// Show what a run would change, and write nothing. Exit 0: nothing; 2: changes; 1: an error
    Plan {
        /// Show only this Service
        #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_name)]
        service: Option<(String, String)>,
        /// How to print the result
        #[arg(long, short, value_enum, default_value = "text", ignore_case = true)]
        output: Output,
    },
    /// Leave all Services to the next controller: remove our conditions and records, and finish pending deletions
    Uninstall {
        /// Delete our load balancers too
        #[arg(long)]
        delete_load_balancers: bool,
        /// Remove the Go controllers' finalizer too, if none will follow. A load balancer then outlives its Service
        #[arg(long)]
        remove_finalizers: bool,
        /// Act; without it the steps are only printed
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

fn service_name(value: &str) -> Result<(String, String), String> {
    let (namespace, name) = text::clean(value).split_once('/').ok_or("must be NAMESPACE/NAME")?;
    Ok((object_name(namespace)?, object_name(name)?))
}
