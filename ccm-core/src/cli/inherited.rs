//! The flags of the daemon in whose container a command runs, so that `kubectl exec` needs none.

use std::{env, fs, process};

/// The arguments of process 1, if that is another run of this program. Its variables are inherited anyway.
pub(crate) fn flags_of_daemon() -> Option<Vec<String>> {
    if process::id() == 1 || fs::read_link("/proc/1/exe").ok()? != env::current_exe().ok()? {
        return None;
    }
    let line = fs::read("/proc/1/cmdline").ok()?;
    Some(String::from_utf8_lossy(&line).split_terminator('\0').skip(1).map(String::from).collect())
}
