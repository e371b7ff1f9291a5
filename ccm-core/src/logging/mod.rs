//! Text or JSON logs on standard error.

mod queue;

use std::{
    io::{self, IsTerminal, Write, stderr},
    time::Duration,
};

use queue::Queue;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::text::printable;

/// How long a reader who has stalled can delay the exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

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

/// Writes out what is still queued when it is dropped.
#[derive(Default)]
pub(crate) struct FlushGuard(Option<Queue>);

impl Drop for FlushGuard {
    fn drop(&mut self) {
        self.0.iter().for_each(|queue| queue.flush(FLUSH_LIMIT));
    }
}

/// For a command, which waits for its reader: nothing is lost, and the log stays in order with what it prints.
pub(crate) fn start_blocking(format: Format, filter: Targets) {
    start(format, filter, None);
}

/// For the daemon, which would rather lose lines than stop working.
pub(crate) fn start_queued(format: Format, filter: Targets) -> Result<FlushGuard, String> {
    let queue = Queue::start(stderr()).map_err(|error| format!("cannot start the log's thread: {error}"))?;
    start(format, filter, Some(queue.clone()));
    Ok(FlushGuard(Some(queue)))
}

fn start(format: Format, filter: Targets, queue: Option<Queue>) {
    let layer = fmt::layer().with_writer(move || Entries(queue.clone())).with_target(false);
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
struct Entries(Option<Queue>);

impl Write for Entries {
    /// The subscriber hands over one whole entry at a time.
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let lines = String::from_utf8_lossy(entry);
        let text = Vec::from_iter(lines.trim_end().split(['\n', '\r']).map(printable)).join("\n  ") + "\n";
        match &self.0 {
            Some(queue) => queue.push(text),
            None => stderr().write_all(text.as_bytes())?,
        }
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
