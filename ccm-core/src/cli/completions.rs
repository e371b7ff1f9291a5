//! `completions`, which needs no configuration and no cluster.

use clap::{Arg, ArgMatches, Args, Command, Subcommand, value_parser};
use clap_complete::Shell;

use super::{action::Action, legacy};
use crate::{Provider, config::Flags};

pub(crate) const NAME: &str = "completions";

pub(super) fn command() -> Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).ignore_case(true);
    Command::new(NAME)
        .about("Print the script that completes commands and flags in a shell")
        .arg(shell.value_parser(value_parser!(Shell)).help("The shell that is to read it"))
}

/// The script for the shell that `flags` name. It offers no flag that is ignored or refused.
pub(crate) fn script<P: Provider>(flags: &ArgMatches) -> String {
    let daemon =
        legacy::hide(Flags::augment_args(P::Flags::augment_args(Command::new(P::NAME))), P::IGNORED_FLAGS);
    let shown: Vec<_> = daemon.get_arguments().filter(|arg| !arg.is_hide_set()).cloned().collect();
    let mut all = Action::augment_subcommands(Command::new(P::NAME).version(P::VERSION))
        .args(&shown)
        .mut_subcommands(|action| action.args(&shown))
        .subcommands(P::commands())
        .subcommand(command());
    let (shell, mut script) = (flags.get_one::<Shell>("shell").expect("it is required"), Vec::new());
    clap_complete::generate(*shell, &mut all, P::NAME, &mut script);
    // For Bash, clap_complete 4.6 spells a hyphen in the program's name in two ways, and so misses every subcommand.
    String::from_utf8_lossy(&script).replace(&P::NAME.replace('-', "__subcmd__"), &P::NAME.replace('-', "__"))
}
