//! What the commands print: tables, JSON, and colour on a terminal.

use std::io::{self, ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use comfy_table::presets::NOTHING;
use serde::Serialize;

use crate::text::printable;

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const PLAIN: Style = Style::new();

/// The value of `--output`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[expect(missing_docs, reason = "clap would show it in --help")]
pub enum Output {
    Text,
    Json,
}

/// Writes to standard output, with colour only if that is a terminal.
pub fn print(text: &str) -> Result<(), String> {
    printed(anstream::stdout().write_all(text.as_bytes()))
}

/// A reader that has seen enough, such as `head`, is no error.
pub(crate) fn printed(result: io::Result<()>) -> Result<(), String> {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot print: {error}")),
        _ => Ok(()),
    }
}

/// JSON leaves some control characters as they are, and a terminal obeys those too.
pub fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("what a command prints is plain data");
    text.split('\n').map(|line| printable(line) + "\n").collect()
}

/// Columns in the manner of kubectl. Those that are empty in every row are left out, and a row's style colours its
/// last cell.
pub(crate) fn table<const N: usize>(header: [&str; N], rows: &[([String; N], Style)]) -> String {
    let used: Vec<_> = (0..N).filter(|column| rows.iter().any(|(row, _)| !row[*column].is_empty())).collect();
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).set_header(used.iter().map(|column| header[*column]));
    for (row, style) in rows {
        table.add_row(used.iter().map(|column| match printable(&row[*column]) {
            cell if cell.is_empty() => "-".to_owned(),
            cell if *column == N - 1 => format!("{style}{cell}{style:#}"),
            cell => cell,
        }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_act_on_the_terminal_or_pass_for_a_row() {
        let name = "a\u{1b}[2J\nb\u{9b}\u{202e}é";
        let rows = [([name.to_owned(), String::new(), "x".into()], PLAIN)];
        let shown = r"a\u001b[2J\u000ab\u009b\u202eé";
        assert_eq!(table(["NAME", "UNUSED", "B"], &rows), format!("{:32}B\n{shown}  x\n", "NAME"));
        assert!(!json(&name).trim_end().contains(|c: char| c.is_control() || c == '\u{202e}'));
        assert_eq!(serde_json::from_str::<String>(&json(&name)).unwrap(), name);
    }
}
