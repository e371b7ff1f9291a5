//! From the words of a command line to what was asked for.

use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand, error::ErrorKind};

use super::{action::Action, completions, legacy, syntax};
use crate::{
    Provider,
    config::{Flags, Mistakes, Settings},
};

/// What is left of the command line once its mistakes are taken out.
pub(crate) struct Invocation<F> {
    pub(crate) action: Option<Action>,
    pub(crate) settings: Settings,
    pub(crate) provider_flags: F,
}

/// Adds the flags and commands that every daemon has.
pub(crate) fn with_common(command: Command) -> Command {
    let command = Flags::augment_args(command).args(legacy::args()).mut_args(|arg| arg.global(true));
    Action::augment_subcommands(command)
}

/// The error is a request for help or for the version, or a provider's flags that do not go together.
pub(crate) fn parse<P: Provider>(
    words: impl IntoIterator<Item = String>,
    rust_log: Option<&str>,
    mistakes: &mut Mistakes,
) -> Result<Invocation<P::Flags>, clap::Error> {
    let command = legacy::hide(with_common(P::Flags::augment_args(Command::new(P::NAME))), P::IGNORED_FLAGS);
    let command = command.about(P::ABOUT).long_about(None).version(P::VERSION).after_help(variables::<P>());
    // Only for `--help`: these are read by `own_command`.
    let listed = own_commands::<P>().map(|own| {
        Command::new(own.get_name().to_owned()).about(own.get_about().cloned().unwrap_or_default())
    });
    let matches = syntax::matches(command.subcommands(listed).args_override_self(true), words, mistakes)?;
    if let Some(name) = matches.subcommand_name().filter(|name| !Action::has_subcommand(name)) {
        return Err(clap::Error::raw(
            ErrorKind::InvalidSubcommand,
            format!("{name} must be the first argument"),
        ));
    }

    let action = matches.subcommand_name().map(|_| Action::from_arg_matches(&matches)).transpose()?;
    let flags = Flags::from_arg_matches(&matches)?;
    let mut settings = Settings::new(flags, P::CONTROLLERS, rust_log, action.is_some(), mistakes);
    settings.ignored = legacy::check(&matches, mistakes);
    settings.ignored.extend(legacy::given(&matches, P::IGNORED_FLAGS));
    Ok(Invocation { action, settings, provider_flags: P::Flags::from_arg_matches(&matches)? })
}

fn variables<P: Provider>() -> String {
    let common = [
        ("KUBECONFIG", "For status and plan only, as for kubectl"),
        ("RUST_LOG", "What is logged, in place of --v"),
        ("NO_COLOR", "Turns colour off on a terminal"),
    ];
    let entries = P::VARIABLES
        .iter()
        .chain(&common)
        .map(|(names, meaning)| format!("\n  {names}\n          {meaning}"));
    format!("Variables:{}", String::from_iter(entries))
}

/// The commands that take none of the daemon's flags.
fn own_commands<P: Provider>() -> impl Iterator<Item = Command> {
    P::commands().into_iter().chain([completions::command()])
}

/// The flags of one of the [`own_commands`], if the first word names one.
pub(crate) fn own_command<P: Provider>(words: &[String]) -> Option<Result<ArgMatches, clap::Error>> {
    let name = words.first()?;
    let command = own_commands::<P>().find(|command| command.get_name() == name)?;
    Some(command.bin_name(format!("{} {name}", P::NAME)).args_override_self(true).try_get_matches_from(words))
}
