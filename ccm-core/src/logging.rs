//! Text or JSON logs on standard error.

use std::io::{self, IsTerminal, Write, stderr};

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// What `-v` shows. Go manifests pass up to 2 as a matter of course, so that stays quiet.
pub(crate) fn filter_for(verbosity: u8, quiet: bool) -> Targets {
    let (ours, libraries) = match verbosity {
        0..=2 if quiet => (Level::WARN, Level::ERROR),
        0..=2 => (Level::INFO, Level::WARN),
        3..=5 => (Level::DEBUG, Level::WARN),
        _ => (Level::TRACE, Level::DEBUG),
    };
    let filter = Targets::new().with_default(libraries).with_target("ccm_", ours);
    // The runtime reports a failed request once, with what it was for; kube would repeat it.
    if verbosity < 6 { filter.with_target("kube_", tracing::level_filters::LevelFilter::OFF) } else { filter }
}

pub(crate) fn start(format: Format, filter: Targets) {
    let layer = fmt::layer().with_writer(|| Entries(stderr())).with_target(false);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
    if !stderr().is_terminal() {
        // Keeps a panic's text inside the log's format.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// Indents all but the first line of an entry, so that no text that it quotes can pass for another entry.
struct Entries<W>(W);

impl<W: Write> Write for Entries<W> {
    /// The subscriber hands over one whole entry at a time.
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(entry).trim_end().replace(['\n', '\r'], "\n  ") + "\n";
        self.0.write_all(text.as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
