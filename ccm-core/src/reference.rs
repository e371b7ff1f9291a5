//! Flags, annotations and metrics as the tables of a reference page.

use clap::{Arg, Command};
use prometheus::core::Collector;

use crate::ReasonTable;

/// An annotation of Services, as the reference describes it. All but the name are Markdown.
#[derive(Clone, Copy, Debug)]
pub struct Annotation {
    /// The key, or what follows a prefix that the table's introduction names.
    pub name: &'static str,
    /// What it may be set to.
    pub values: &'static str,
    /// What holds without it.
    pub default: &'static str,
    /// What it does.
    pub effect: &'static str,
}

impl Annotation {
    /// One row of a table.
    pub const fn new(
        name: &'static str,
        values: &'static str,
        default: &'static str,
        effect: &'static str,
    ) -> Self {
        Self { name, values, default, effect }
    }
}

/// A provider's annotations, metrics and reasons. Its flags are known without being listed.
#[derive(Debug, Default)]
#[must_use]
pub struct Reference {
    annotations: Vec<String>,
    metrics: Vec<[String; 4]>,
    reasons: &'static [ReasonTable],
}

impl Reference {
    /// Adds a table of annotations below a paragraph.
    pub fn annotations(mut self, introduction: &str, list: &[Annotation]) -> Self {
        let row = |it: &Annotation| [code(it.name), it.values.into(), it.default.into(), it.effect.into()];
        let table = table(["Annotation", "Values", "Default", "Effect"], list.iter().map(row));
        self.annotations.push(format!("{introduction}\n\n{table}"));
        self
    }

    /// Adds metrics, each with its help text.
    pub fn metrics(mut self, metrics: &[&dyn Collector]) -> Self {
        for metric in metrics {
            for (described, family) in metric.desc().into_iter().zip(metric.collect()) {
                let labels: Vec<_> = described.variable_labels.iter().map(|label| code(label)).collect();
                let kind = format!("{:?}", family.get_field_type()).to_lowercase();
                self.metrics.push([
                    code(&described.fq_name),
                    kind,
                    labels.join(", "),
                    prose(&described.help),
                ]);
            }
        }
        self
    }

    /// Adds the tables that [`reasons!`](crate::reasons) has declared.
    pub fn reasons(self, reasons: &'static [ReasonTable]) -> Self {
        Self { reasons, ..self }
    }

    pub(crate) fn reason_tables(&self) -> String {
        let tables = self.reasons.iter().map(|ReasonTable { heading, introduction, rows }| {
            let rows = rows.iter().map(|(reasons, cause, fix)| {
                let reasons: Vec<_> = reasons.iter().map(|reason| code(reason.as_str())).collect();
                [reasons.join(", "), cause.to_string(), fix.to_string()]
            });
            let separator = if introduction.is_empty() { "" } else { "\n\n" };
            format!("{introduction}{separator}{}", table([*heading, "Cause", "Fix"], rows))
        });
        tables.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn page(mut self, head: String, command: &Command) -> String {
        self.metrics.sort();
        let metrics = table(["Metric", "Type", "Labels", "Meaning"], self.metrics.iter().cloned());
        let sections = [
            ("Flags", flags(command)),
            ("Annotations", self.annotations.join("\n")),
            ("Metrics", metrics),
            ("Commands", command.get_subcommands().map(subcommand).collect::<Vec<_>>().join("\n")),
        ];
        let sections = sections.iter().filter(|(_, text)| !text.is_empty());
        sections.fold(head, |page, (title, text)| format!("{page}\n## {title}\n\n{text}"))
    }
}

fn subcommand(command: &Command) -> String {
    let about = prose(&command.get_about().map(ToString::to_string).unwrap_or_default());
    format!("### `{}`\n\n{about}.\n\n{}", command.get_name(), flags(command))
}

/// A table for each heading of `--help`.
pub(super) fn flags(command: &Command) -> String {
    let shown: Vec<_> = command.get_arguments().filter(|arg| !arg.is_hide_set()).collect();
    let group = |args: &[&Arg]| {
        let heading =
            args[0].get_help_heading().unwrap_or(if args[0].is_positional() { "Argument" } else { "Flag" });
        table([heading, "Default", "Meaning"], args.iter().map(|arg| flag(arg)))
    };
    shown
        .chunk_by(|a, b| a.get_help_heading() == b.get_help_heading())
        .map(group)
        .collect::<Vec<_>>()
        .join("\n")
}

fn flag(arg: &Arg) -> [String; 3] {
    let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let placeholder = arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
    let value = if choices.is_empty() { placeholder } else { Some(choices.join("|")) };
    let value = value.filter(|_| arg.get_action().takes_values());
    let parts = arg.get_long().map(|long| format!("--{long}")).into_iter().chain(value);
    let usage = parts.collect::<Vec<_>>().join("=");

    // A default that depends on other settings is told in words, at the end of the help.
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let (meaning, told) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let default = arg.get_default_values().first().map(|value| code(&value.to_string_lossy()));
    [code(&usage), default.unwrap_or_else(|| prose(told.trim_end_matches(']'))), prose(meaning)]
}

fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|cells| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")));
    match rows.collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => format!("| {} |\n{}|\n{rows}", head.join(" | "), "|---".repeat(N)),
    }
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

/// Plain text, such that Markdown leaves it as it is.
fn prose(text: &str) -> String {
    text.trim_end_matches('.').replace('*', "\\*").replace('<', "\\<")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_shows_its_choices_and_a_default_in_either_form() {
        let command = Command::new("ccm").args([
            Arg::new("a").long("mode").value_parser(["x", "y"]).default_value("x").help("Which"),
            Arg::new("b").long("list").value_name("LIST").help("Names [default: *]"),
            Arg::new("c").long("yes").action(clap::ArgAction::SetTrue).help("Act"),
            Arg::new("d").long("legacy").hide(true),
        ]);
        let rows =
            ["| `--mode=x\\|y` | `x` | Which |", "| `--list=LIST` | \\* | Names |", "| `--yes` |  | Act |"];
        assert_eq!(flags(&command).lines().skip(2).collect::<Vec<_>>(), rows);
    }
}
