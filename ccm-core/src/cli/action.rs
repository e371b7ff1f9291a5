//! The commands that take the daemon's flags. Their doc comments are the text of `--help`.

use crate::{config::object_name, output::Output, text};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Action {
    /// Show each Service's load balancer and its health, and leftovers. Exit 0: all is well; 2: it is not; 1: an error
    Status(Query),
    /// Show what a run would change, and write nothing. Exit 0: nothing; 2: changes; 1: an error
    Plan {
        #[command(flatten)]
        query: Query,
        /// Plan as if no Service were paused, to see an edit's steps before you let the daemon take them
        #[arg(long)]
        unpaused: bool,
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

// The flags of a command that only reads.
#[derive(Debug, clap::Args)]
pub(crate) struct Query {
    /// Show only this Service
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_name)]
    pub(crate) service: Option<(String, String)>,
    /// How to print the result
    #[arg(long, short, value_enum, default_value = "text", ignore_case = true)]
    pub(crate) output: Output,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

impl Action {
    pub(crate) fn query(&self) -> Option<&Query> {
        match self {
            Self::Status(query) | Self::Plan { query, .. } => Some(query),
            Self::Uninstall { .. } => None,
        }
    }
}

fn service_name(value: &str) -> Result<(String, String), String> {
    let (namespace, name) = text::clean(value).split_once('/').ok_or("must be NAMESPACE/NAME")?;
    Ok((object_name(namespace)?, object_name(name)?))
}
