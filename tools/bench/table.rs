//! The figures of a run, as a Markdown table or as JSON.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

#[derive(Default, Serialize)]
pub(crate) struct Table(Vec<Column>);

/// One daemon's figures. Every column of a table has the same rows.
#[derive(Serialize)]
pub(crate) struct Column {
    daemon: String,
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    name: &'static str,
    value: f64,
    unit: &'static str,
    #[serde(skip)]
    decimals: usize,
}

impl Table {
    pub(crate) fn column(&mut self, daemon: String) -> &mut Column {
        self.0.push_mut(Column { daemon, figures: Vec::new() })
    }
}

impl Column {
    pub(crate) fn count(&mut self, name: &'static str, count: usize) {
        self.add(name, count as f64, "", 0);
    }

    pub(crate) fn time(&mut self, name: &'static str, time: Duration) {
        self.add(name, time.as_secs_f64(), "s", 2);
    }

    pub(crate) fn memory(&mut self, name: &'static str, bytes: u64) {
        self.add(name, bytes as f64 / f64::from(1 << 20), "MiB", 1);
    }

    pub(crate) fn add(&mut self, name: &'static str, value: f64, unit: &'static str, decimals: usize) {
        let figure = self.figures.push_mut(Figure { name, value, unit, decimals });
        eprintln!("  {name}: {figure}");
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{:.*} {}", self.decimals, self.value, self.unit).trim_end())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().take(1).flat_map(|column| &column.figures).map(|figure| figure.name.into());
        let mut columns = vec![Vec::from_iter([String::new()].into_iter().chain(names))];
        for Column { daemon, figures } in &self.0 {
            columns.push([daemon.clone()].into_iter().chain(figures.iter().map(Figure::to_string)).collect());
        }
        let width = |cells: &[String]| cells.iter().map(String::len).max().unwrap_or_default();
        for cells in &mut columns {
            cells.insert(1, "-".repeat(width(cells)));
        }
        for row in 0..columns[0].len() {
            columns.iter().try_for_each(|cells| write!(f, "| {:1$} ", cells[row], width(cells)))?;
            writeln!(f, "|")?;
        }
        Ok(())
    }
}
