//! Developer chores. Depends on no workspace crate, so that it builds in seconds.

#[cfg(target_os = "linux")]
mod bed;
#[cfg(target_os = "linux")]
mod checkout;
#[cfg(target_os = "linux")]
mod e2e;
#[cfg(target_os = "linux")]
mod generate;
#[cfg(target_os = "linux")]
mod image;
mod reasons;
#[cfg(target_os = "linux")]
mod tools;

use std::env;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xtask::Provider;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const LINUX_ONLY: &str = "a local Kubernetes control plane, which runs on Linux only: use a container or VM";
/// Leaves out the members that build on Linux only.
const LINUX_MEMBERS: [&str; 4] =
    ["--exclude=ccm-tests", "--exclude=ccm-fixtures", "--exclude=ccm-tools", "--exclude=ccm-microshift"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Developer chores")]
enum Task {
    /// Run every test that needs neither root nor Docker
    Test {
        /// Run the black-box tests against release builds of the daemons
        #[arg(long)]
        release: bool,
        /// Passed to each test binary: a part of a test's name, --test-threads=N, --list
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Check formatting, the lists of reasons, clippy's lints and the documentation
    Lint,
    /// Write the plain manifests from the chart, and the reference pages from the code. Needs helm
    #[cfg(target_os = "linux")]
    Generate {
        /// Write nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Watch a daemon do its job, on a real API server and a simulated cloud
    Demo {
        /// Which daemon to show; --list names them [default: hcloud]
        provider: Option<String>,
        /// Leave everything running until Ctrl-C, and print the kubeconfig and the metrics address
        #[arg(long)]
        keep: bool,
        /// Name the demos
        #[arg(long, exclusive = true)]
        list: bool,
    },
    /// Measure the daemons as the images hold them, on a real API server and a simulated cloud
    #[cfg(target_os = "linux")]
    #[command(disable_help_flag = true)]
    Bench {
        /// See --help
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Build the daemons' container images, with no registry
    #[cfg(target_os = "linux")]
    Image(image::Args),
    /// Install the image and the chart on a kind cluster, and send requests through what the daemon publishes
    #[cfg(target_os = "linux")]
    E2e(e2e::Args),
    /// Start or stop a test bed: a kind cluster that needs no registry, or the real OpenStack services
    #[cfg(target_os = "linux")]
    Bed(bed::Args),
    /// Name the providers, one on each line
    Providers,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test { release, args } => test(release, &args),
        Task::Lint => lint(),
        #[cfg(target_os = "linux")]
        Task::Generate { check } => generate::generate(check),
        #[cfg(target_os = "linux")]
        Task::Demo { provider, keep, list } => demo(provider, keep, list),
        #[cfg(not(target_os = "linux"))]
        Task::Demo { .. } => Err(anyhow::anyhow!("the demo needs {LINUX_ONLY}")),
        #[cfg(target_os = "linux")]
        Task::Bench { args } => bench(&args),
        #[cfg(target_os = "linux")]
        Task::Image(args) => image::main(&args),
        #[cfg(target_os = "linux")]
        Task::E2e(args) => e2e::main(&args),
        #[cfg(target_os = "linux")]
        Task::Bed(args) => bed::main(&args),
        Task::Providers => {
            Provider::all().for_each(|provider| println!("{provider}"));
            Ok(())
        }
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn test(release: bool, args: &[String]) -> Result<()> {
    let mut command = cargo("test --workspace --locked --no-fail-fast");
    if !cfg!(target_os = "linux") {
        eprintln!("The black-box tests are left out. They need {LINUX_ONLY}.");
        eprintln!("So is ccm-microshift, which needs Linux's netlink.");
        command.args(LINUX_MEMBERS);
    }
    run(command.envs(release.then_some(("CCM_TEST_RELEASE", "1"))).arg("--").args(args))
}

fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    reasons::check()?;
    let members = if cfg!(target_os = "linux") { &[][..] } else { &LINUX_MEMBERS };
    run(cargo("clippy --workspace --all-targets --locked").args(members).args(["--", "--deny", "warnings"]))?;
    run(cargo("doc --workspace --no-deps --document-private-items --locked")
        .args(members)
        .env("RUSTDOCFLAGS", "--deny warnings"))
}

#[cfg(target_os = "linux")]
fn demo(provider: Option<String>, keep: bool, list: bool) -> Result<()> {
    let flags = [keep.then_some("--keep"), list.then_some("--list")];
    tools::hand_over(tools::built("demo")?.args(provider).args(flags.into_iter().flatten()))
}

#[cfg(target_os = "linux")]
fn bench(args: &[String]) -> Result<()> {
    let mut driver = tools::built("bench")?;
    if !args.iter().any(|arg| arg.starts_with("--ours") || ["--help", "-h"].contains(&arg.as_str())) {
        driver.arg("--ours").arg(image::compile(&checkout::Checkout::own()?, &Provider::chosen(&[]))?);
    }
    tools::hand_over(driver.args(args))
}

fn cargo(args: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(args.split(' ')).current_dir(ROOT);
    // `cargo run` set these for us. Build scripts watch them, and would run again each time.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let verb = command.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
    let status = command.status().context("cannot run cargo")?;
    ensure!(status.success(), "cargo {verb} ended with {status}");
    Ok(())
}
