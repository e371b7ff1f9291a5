//! The driver behind `cargo xtask e2e`: each daemon's image and the packaged chart, on a kind cluster of its own.

mod cloud;
mod kind;
mod outside;
mod program;
mod prometheus;
mod release;
mod router;
mod scenarios;
mod shell;
mod traffic;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Parser;
use console::style;
use indicatif::{MultiProgress, ProgressBar};
use tokio::signal::unix::{SignalKind, signal};
use xtask::Provider;

use kind::Kind;

#[derive(Parser)]
enum Role {
    /// Run the scenarios
    Run(Options),
    /// Be the simulated cloud, in a container beside the nodes
    Cloud(cloud::Args),
    /// Send steady requests, from that container
    Client,
    /// Answer them, in a pod of this name
    Backend { pod: String },
}

/// `cargo xtask e2e --help` describes them.
#[derive(clap::Args)]
struct Options {
    #[arg(required = true)]
    providers: Vec<Provider>,
    #[arg(long)]
    keep: bool,
    #[arg(long)]
    tag: String,
    #[arg(long)]
    node_image: Option<String>,
    #[arg(long)]
    busybox_image: String,
    #[arg(long)]
    svclb_image: Option<String>,
    #[arg(long)]
    klipper_stand_in: bool,
    #[command(flatten)]
    earlier: Option<Earlier>,
    /// Gets a directory for each cluster, which stays after a failure.
    #[arg(long)]
    output: PathBuf,
}

/// The version to upgrade from.
#[derive(clap::Args)]
#[group(requires_all = ["earlier_tag", "earlier_chart"])]
struct Earlier {
    #[arg(long, required = false)]
    earlier_tag: String,
    #[arg(long, required = false)]
    earlier_chart: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Role::parse() {
        Role::Run(options) => run(&options).await,
        Role::Cloud(args) => cloud::serve(args).await,
        Role::Client => traffic::client::serve().await,
        Role::Backend { pod } => traffic::backend::serve(&pod).await,
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(options: &Options) -> Result<()> {
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
    let mut failed = Vec::new();
    for &provider in &options.providers {
        println!("\n{}", style(provider.daemon()).bold());
        let kind = Kind::named(provider, &options.output)?;
        let outcome = tokio::select! {
            biased;
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            _ = hangup.recv() => None,
            outcome = scenarios::play(provider, &kind, options) => Some(outcome),
        };
        if let Some(Err(error)) = &outcome {
            println!("  {} {error:#}", style("✗").red());
            kind.save_logs().await;
            failed.push(provider.to_string());
        }
        if options.keep && outcome.is_some() {
            kind.explain();
            continue;
        }
        // Nothing is printed first, since the terminal may be gone.
        kind.delete().await?;
        if !matches!(outcome, Some(Err(_))) {
            std::fs::remove_dir_all(kind.shell.dir())?;
        }
        if outcome.is_none() {
            bail!("interrupted; the cluster is deleted");
        }
    }
    if !failed.is_empty() {
        bail!("failed: {}", failed.join(", "));
    }
    println!("\nAll passed.");
    Ok(())
}

/// Shows `title` beside a spinner until `work` is done, and then with the time it took.
async fn step<T>(title: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    step_with_note(title, work, |_| String::new()).await
}

/// A [`step`] whose result is a count of requests, which is shown too.
async fn counted(title: &str, work: impl Future<Output = Result<traffic::Count>>) -> Result<()> {
    step_with_note(title, work, |count| format!("{count}; ")).await.map(drop)
}

async fn step_with_note<T>(
    title: &str,
    work: impl Future<Output = Result<T>>,
    note: impl FnOnce(&T) -> String,
) -> Result<T> {
    static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    let spinner = SPINNERS.add(ProgressBar::new_spinner().with_message(title.to_owned()));
    let start = Instant::now();
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work.await;
    spinner.finish_and_clear();
    let value = outcome.context(title.to_owned())?;
    let took = style(format!("({}{:.1} s)", note(&value), start.elapsed().as_secs_f32())).dim();
    SPINNERS.suspend(|| println!("  {} {title} {took}", style("✓").green()));
    Ok(value)
}
