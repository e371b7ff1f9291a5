//! Hands over to the script of a test bed in `tests/beds`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which bed. Both need root on Debian 12; see docs/test-beds.md
    #[arg(value_parser = ["kind", "openstack"])]
    bed: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install what the bed needs, and start nothing. For kind, print the name of the node image
    Install,
    /// Install what is missing, start the bed, and print how to use it
    Up {
        /// A new or empty directory for the bed's state
        dir: PathBuf,
    },
    /// Stop the bed
    Down {
        /// The directory that was given to `up`
        dir: PathBuf,
    },
}

pub(crate) fn main(args: &Args) -> Result<()> {
    let script = format!("{}/tests/beds/{}/bed", crate::ROOT, args.bed);
    let mut command = Command::new(&script);
    match &args.action {
        Action::Install => command.arg("install"),
        Action::Up { dir } => command.arg("up").arg(dir),
        Action::Down { dir } => command.arg("down").arg(dir),
    };
    // In our place, so that after Ctrl-C the prompt returns only when it has cleaned up.
    Err(command.exec()).with_context(|| format!("cannot run {script}"))
}
