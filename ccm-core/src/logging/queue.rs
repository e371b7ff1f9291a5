//! Entries wait here for a thread of their own, so that a reader who stalls holds up only that thread.
//!
//! `tracing-appender` does not fit: if its queue is full at the exit, it prints to standard output, which is often the
//! same stalled pipe. It also does not count the writes that fail.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use crate::metrics;

/// Several thousand entries.
const CAPACITY_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Queue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    entries: VecDeque<String>,
    /// With the entry that is being written.
    bytes: usize,
}

impl Queue {
    pub(super) fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let queue = Self::default();
        let writer = queue.clone();
        thread::Builder::new().name("log".into()).spawn(move || writer.write_to(output))?;
        Ok(queue)
    }

    pub(super) fn push(&self, entry: String) {
        let mut backlog = self.0.backlog.lock();
        if backlog.bytes >= CAPACITY_BYTES {
            return metrics::LOG_LINES_LOST.inc();
        }
        backlog.bytes += entry.len();
        backlog.entries.push_back(entry);
        self.0.changed.notify_all();
    }

    /// Waits until all is written, or for `limit`.
    pub(super) fn flush(&self, limit: Duration) {
        self.0.changed.wait_while_for(&mut self.0.backlog.lock(), |backlog| backlog.bytes > 0, limit);
    }

    fn write_to(&self, mut output: impl Write) {
        loop {
            let entry = self.next_entry();
            if output.write_all(entry.as_bytes()).is_err() {
                metrics::LOG_LINES_LOST.inc();
            }
            self.0.backlog.lock().bytes -= entry.len();
            self.0.changed.notify_all();
        }
    }

    fn next_entry(&self) -> String {
        let mut backlog = self.0.backlog.lock();
        self.0.changed.wait_while(&mut backlog, |backlog| backlog.entries.is_empty());
        backlog.entries.pop_front().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn each_entry_is_written_in_order_or_counted_as_lost() {
        const ENTRIES: usize = 4096;
        let (reader, writer) = io::pipe().unwrap();
        let queue = Queue::start(writer).unwrap();
        (0..ENTRIES).for_each(|number| queue.push(format!("{number:1023}\n")));
        queue.flush(Duration::from_millis(1));
        let lost = metrics::LOG_LINES_LOST.get() as usize;
        assert!((1..=ENTRIES - CAPACITY_BYTES / 1024).contains(&lost), "{lost}");

        let lines = BufReader::new(reader).lines().take(ENTRIES - lost);
        let written: Vec<usize> = lines.map(|line| line.unwrap().trim().parse().unwrap()).collect();
        assert!(written.is_sorted_by(|earlier, later| earlier < later));

        queue.push("nobody has the pipe open\n".into());
        queue.flush(Duration::from_secs(60));
        assert_eq!(metrics::LOG_LINES_LOST.get() as usize, lost + 1);
    }
}
