//! The Go controllers' command line, and our two commands.

pub(crate) mod controllers;
mod flags;
mod legacy;
mod secure;
mod settings;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;

use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand, error::ErrorKind};
pub(crate) use flags::{Action, Output};
pub use settings::Settings;

use crate::Provider;

/// All that is wrong with the flags, variables and files, so that one message can name it.
#[derive(Debug, Default)]
pub struct Mistakes(Vec<String>);

impl Mistakes {
    /// Notes one mistake. Name the setting, and never a secret's value.
    pub fn add(&mut self, mistake: impl Into<String>) {
        self.0.push(mistake.into());
    }

    /// Whether nothing is wrong so far.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [one] => f.write_str(one),
            all => {
                write!(f, "{} things are wrong:", all.len())?;
                all.iter().try_for_each(|mistake| write!(f, "\n  - {mistake}"))
            }
        }
    }
}

/// What is left of the command line once its mistakes are taken out.
pub(crate) struct Invocation<F> {
    pub(crate) action: Option<Action>,
    pub(crate) settings: Settings,
    pub(crate) provider_flags: F,
}

/// Adds the flags and commands that every daemon has.
pub(crate) fn with_common(command: Command) -> Command {
    let command = flags::Flags::augment_args(command).args(legacy::args()).mut_args(|arg| arg.global(true));
    Action::augment_subcommands(command)
}

/// The error is a request for help or for the version, or a provider's flags that do not go together.
pub(crate) fn parse<P: Provider>(
    words: impl IntoIterator<Item = String>,
    rust_log: Option<&str>,
    mistakes: &mut Mistakes,
) -> Result<Invocation<P::Flags>, clap::Error> {
    let command = with_common(P::Flags::augment_args(Command::new(P::NAME)));
    let command = command.about(P::ABOUT).long_about(None).version(P::VERSION);
    // Only for `--help`: a provider's command is read by `own_command`.
    let listed = P::commands().into_iter().map(|own| {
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
    let flags = flags::Flags::from_arg_matches(&matches)?;
    let mut settings = Settings::new(flags, P::CONTROLLERS, rust_log, action.is_some(), mistakes);
    settings.ignored = legacy::check(&matches, mistakes);
    Ok(Invocation { action, settings, provider_flags: P::Flags::from_arg_matches(&matches)? })
}

/// The flags of one of the provider's own commands, if the first word names one.
pub(crate) fn own_command<P: Provider>(words: &[String]) -> Option<Result<ArgMatches, clap::Error>> {
    let name = words.first()?;
    let command = P::commands().into_iter().find(|command| command.get_name() == name)?;
    Some(command.bin_name(format!("{} {name}", P::NAME)).args_override_self(true).try_get_matches_from(words))
}
