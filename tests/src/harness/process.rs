//! Child processes, with their output in files, that never outlive this process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::eventually;

const LOG_TAIL_LINES: usize = 120;

/// Cleans up after this process however it ends, `kill -9` included.
///
/// Every child joins one process group. A shell outside that group reads a pipe that only we hold
/// open; when the pipe closes, it kills the group and removes our files.
struct Reaper {
    group: i32,
    dir: PathBuf,
    _pipes: [Child; 2],
}

impl Reaper {
    fn get() -> Result<&'static Self> {
        static REAPER: LazyLock<Result<Reaper>> = LazyLock::new(Reaper::start);
        REAPER.as_ref().map_err(|error| anyhow!("cannot start the clean-up process: {error:#}"))
    }

    fn start() -> Result<Self> {
        let shell = |script: &str| {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script, "sh"]).process_group(0);
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            command
        };
        let dir = tempfile::Builder::new().prefix("ccm-tests-").tempdir()?.keep();
        let leader = shell("read _").spawn()?;
        let group = i32::try_from(leader.id())?;
        let script = r#"read _; kill -s KILL -- "-$1"; sleep 1; rm -rf -- "$2""#;
        let watcher = shell(script).arg(group.to_string()).arg(&dir).spawn()?;
        Ok(Self { group, dir, _pipes: [leader, watcher] })
    }
}

/// A new directory, removed when this process ends.
pub(super) fn scratch_dir(name: &str) -> Result<PathBuf> {
    Ok(tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(&Reaper::get()?.dir)?.keep())
}

/// A running program. It is killed when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Process(Arc<Running>);

#[derive(Debug)]
struct Running {
    name: String,
    child: Mutex<Child>,
    dir: PathBuf,
    end_expected: AtomicBool,
}

/// How a program ended, and what it printed.
#[derive(Clone, Debug)]
pub struct Exit {
    /// The exit code; `None` when a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Exit {
    /// Fails unless the exit code is `code`.
    pub fn with_code(self, code: i32) -> Result<Self> {
        ensure!(self.code == Some(code), "exit code {:?}, not {code}:\n{}", self.code, self.output());
        Ok(self)
    }

    /// Standard output, then standard error.
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

impl Process {
    /// Starts `command` with only the variables set on it, and an empty home directory.
    pub(super) fn spawn(command: &Command) -> Result<Self> {
        let program = Path::new(command.get_program());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let dir = scratch_dir(&name)?;
        let child = Command::new(program)
            .args(command.get_args())
            .env_clear()
            .env("HOME", &dir)
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(&dir)
            .stdin(Stdio::null())
            .stdout(File::create(dir.join("stdout"))?)
            .stderr(File::create(dir.join("stderr"))?)
            .process_group(Reaper::get()?.group)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self(Arc::new(Running { name, child: Mutex::new(child), dir, end_expected: false.into() })))
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.0.child.lock().id()
    }

    /// Whether it has not ended yet.
    pub fn is_running(&self) -> bool {
        matches!(self.0.child.lock().try_wait(), Ok(None))
    }

    /// The file that receives its standard error.
    pub fn log_path(&self) -> PathBuf {
        self.0.dir.join("stderr")
    }

    /// All that it has printed: standard error, then standard output.
    pub fn log(&self) -> String {
        self.read("stderr") + &self.read("stdout")
    }

    /// Waits until it has printed `text`.
    pub async fn wait_log(&self, text: &str) -> Result<()> {
        eventually(&format!("{} to log {text:?}", self.0.name), async || {
            ensure!(self.log().contains(text), "it has not");
            Ok(())
        })
        .await
    }

    /// Waits for it to end by itself.
    pub async fn exit(&self) -> Result<Exit> {
        self.0.end_expected.store(true, Ordering::Relaxed);
        let status = eventually(&format!("{} to exit", self.0.name), async || {
            self.0.child.lock().try_wait()?.context("it still runs")
        })
        .await?;
        Ok(Exit { code: status.code(), stdout: self.read("stdout"), stderr: self.read("stderr") })
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Result<Exit> {
        self.signal(Signal::SIGTERM)?;
        self.exit().await
    }

    /// `kill -9`: it is gone when this returns.
    pub fn kill(&self) {
        self.0.end_expected.store(true, Ordering::Relaxed);
        self.0.kill();
    }

    /// Suspends it, as a paused virtual machine would.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Lets it go on after [`Process::freeze`].
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// Sends a signal without waiting for its effect.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        // Holding the lock keeps the child from being reaped, so the ID is still its own.
        let mut child = self.0.child.lock();
        if let Some(status) = child.try_wait()? {
            return Err(anyhow!("cannot send {signal}: {} has ended with {status}", self.0.name));
        }
        Ok(kill(Pid::from_raw(i32::try_from(child.id())?), signal)?)
    }

    /// Its resident memory, in bytes.
    pub fn resident_bytes(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    /// The most resident memory that it has had, in bytes.
    pub fn peak_bytes(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(kib.with_context(|| format!("the kernel reports no {field}"))?.trim().parse::<u64>()? * 1024)
    }

    /// The processor time that it has used, in user and kernel mode.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let (_, fields) = stat.rsplit_once(')').context("the kernel reports no times")?;
        let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        // Linux reports them in hundredths of a second, whatever its own tick.
        Ok(Duration::from_millis(ticks.sum::<Result<u64, _>>()? * 10))
    }

    /// The TCP ports on which it listens, in ascending order.
    pub fn listening_ports(&self) -> Result<Vec<u16>> {
        const LISTEN: &str = "0A";
        let proc = PathBuf::from(format!("/proc/{}", self.id()));
        let open: Vec<_> =
            fs::read_dir(proc.join("fd"))?.flatten().flat_map(|fd| fd.path().read_link()).collect();
        // A kernel without IPv6 has no tcp6.
        let tables: String =
            ["net/tcp", "net/tcp6"].iter().flat_map(|it| fs::read_to_string(proc.join(it))).collect();
        let mut ports = Vec::new();
        for line in tables.lines() {
            if let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && open.contains(&format!("socket:[{inode}]").into())
                && let Some((_, port)) = local.split_once(':')
            {
                ports.push(u16::from_str_radix(port, 16)?);
            }
        }
        ports.sort_unstable();
        Ok(ports)
    }

    /// Fails if it has ended although nobody killed it or waited for that.
    pub(super) fn ensure_not_crashed(&self) -> Result<()> {
        match self.0.child.lock().try_wait()? {
            Some(status) if !self.0.end_expected.load(Ordering::Relaxed) => {
                Err(anyhow!("{} ended unexpectedly with {status}", self.0.name))
            }
            _ => Ok(()),
        }
    }

    /// The end of its log under a heading, for a failure report.
    pub(super) fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
        let heading =
            format!("{} [{}], last {} of {} lines", self.0.name, self.id(), tail.len(), lines.len());
        format!("--- {heading} ---\n{}\n", tail.join("\n"))
    }

    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.dir.join(file)).unwrap_or_default()).into_owned()
    }
}

impl Running {
    fn kill(&self) {
        let mut child = self.child.lock();
        // Both fail only when the child is gone already.
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
