//! Go's flag syntax on top of clap, and every mistake in it rather than the first.

use clap::{ArgMatches, Command};

use crate::config::Mistakes;

pub(super) fn matches(
    mut command: Command,
    words: impl IntoIterator<Item = String>,
    mistakes: &mut Mistakes,
) -> Result<ArgMatches, clap::Error> {
    let (mut accepted, flags) = split(&command, words);
    let head = accepted.clone();
    for flag in flags {
        match command.try_get_matches_from_mut(head.iter().chain([&flag])) {
            Ok(_) => accepted.push(flag),
            Err(error) if error.use_stderr() => mistakes.add(summary(&error, &flag)),
            Err(help) => return Err(help),
        }
    }
    command.try_get_matches_from(accepted)
}

/// Separates the program's and the subcommand's name from the flags, each joined with its value into one word.
fn split(command: &Command, words: impl IntoIterator<Item = String>) -> (Vec<String>, Vec<String>) {
    let mut words = words.into_iter().peekable();
    // A manifest for an image without an entry point names the Go binary as its first argument.
    words.next_if(|word| word.starts_with('/') && word.ends_with("controller-manager"));

    let is_command = |word: &str| command.find_subcommand(word).is_some();
    let (mut head, mut flags) = (vec![command.get_name().to_owned()], Vec::new());
    while let Some(word) = words.next() {
        if head.len() == 1 && is_command(&word) {
            head.push(word);
            continue;
        }
        let (name, mut value) = match word.split_once('=') {
            Some((name, value)) => (name.replace('_', "-"), Some(value.to_owned())),
            None => (word.replace('_', "-"), None),
        };
        let mut known =
            command.get_arguments().chain(command.get_subcommands().flat_map(Command::get_arguments));
        let arg = known.find(|arg| {
            arg.get_long().is_some_and(|long| name.strip_prefix("--") == Some(long))
                || arg.get_short().is_some_and(|short| name == format!("-{short}"))
        });
        if value.is_none() {
            value = match arg {
                // A boolean never consumes the next word.
                Some(arg) if arg.is_require_equals_set() || !arg.get_action().takes_values() => None,
                Some(_) => words.next(),
                // Keeps an unknown flag's value, which may be a secret, out of the message.
                None if name.starts_with("--") && !matches!(&*name, "--help" | "--version") => {
                    words.next_if(|next| !next.starts_with('-') && !is_command(next))
                }
                None => None,
            };
        }
        flags.push(value.map_or_else(|| name.clone(), |value| format!("{name}={value}")));
    }
    (head, flags)
}

/// clap's message without its usage text.
fn summary(error: &clap::Error, word: &str) -> String {
    if !word.starts_with('-') {
        let tip = if crate::text::boolean(word).is_ok() {
            "; write a boolean as --flag=value"
        } else {
            "; see --help"
        };
        return format!("unexpected argument {word:?}{tip}");
    }
    let text = error.to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<_> =
        lines.map(|line| line.trim().trim_start_matches("error: ")).filter(|line| !line.is_empty()).collect();
    lines.join("; ")
}
