//! `cargo xtask bench`: measures daemons from outside, on a real API server and a simulated cloud.

mod hetzner;
mod openstack;
mod realistic;
mod scale;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, programs};
use clap::{Parser, ValueEnum};

use table::{Column, Table};

/// Measure ccm-hcloud, and any other controller for Hetzner, with quick actions and with realistic ones
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// Measure this program too, such as hcloud-cloud-controller-manager; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "scale")]
    daemon: Vec<PathBuf>,
    /// A further argument for those programs; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "daemon")]
    daemon_arg: Vec<String>,
    /// Measure only with realistic actions, in a private network
    #[arg(long, conflicts_with_all = ["scale", "openstack"])]
    realistic: bool,
    /// Take our daemons from this directory [default: build them as for the images]
    #[arg(long, value_name = "DIR", required = false)]
    ours: PathBuf,
    /// Instead, measure how these daemons of ours grow with the cluster [default: all]
    #[arg(long, value_name = "DAEMON", num_args = 0.., value_delimiter = ',')]
    scale: Option<Vec<scale::Subject>>,
    /// Instead, measure ccm-openstack and each --daemon: on a simulator, or on the cloud in OPENSTACK_TESTBED
    #[arg(long, conflicts_with_all = ["scale", "daemon_arg"])]
    openstack: bool,
    /// The sizes for --scale. There is a Service for every five Nodes
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "500,5000", requires = "scale")]
    #[arg(value_parser = clap::value_parser!(u16).range(25..=50_000))]
    nodes: Vec<u16>,
    #[arg(long, value_enum, default_value = "table")]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Table,
    Json,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("\nThe benchmark failed: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> Result<()> {
    // A daemon runs in a directory of its own.
    let found =
        |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
    let others = args.daemon.iter().map(found).collect::<Result<Vec<_>>>()?;
    programs::prepare()?;
    let ours = |name: &str| found(&args.ours.join(name));

    let mut table = Table::default();
    let mut measure = |title: String, play: &dyn Fn(&mut Column) -> Result<()>| {
        eprintln!("Measuring {title}");
        play(table.column(title))
    };
    if let Some(subjects) = &args.scale {
        for subject in if subjects.is_empty() { scale::Subject::value_variants() } else { subjects } {
            let program = ours(subject.program())?;
            for nodes in &args.nodes {
                measure(format!("{}, {nodes}", subject.title()), &|column| {
                    Sandbox::run(async |sandbox| {
                        scale::measure(&sandbox, *subject, &program, *nodes, column).await
                    })
                })?;
            }
        }
    } else if args.openstack {
        for program in [ours("ccm-openstack")?].into_iter().chain(others) {
            measure(program.display().to_string(), &|column| openstack::measure(&program, column))?;
        }
    } else {
        let others = others.into_iter().map(|program| (program, &args.daemon_arg[..]));
        for (program, flags) in [(ours("ccm-hcloud")?, &[][..])].into_iter().chain(others) {
            measure(program.file_name().unwrap_or_default().to_string_lossy().into(), &|column| {
                if !args.realistic {
                    Sandbox::run(async |sandbox| hetzner::measure(&sandbox, &program, flags, column).await)?;
                }
                Sandbox::run(async |sandbox| realistic::measure(&sandbox, &program, flags, column).await)
            })?;
        }
    }
    match args.output {
        Output::Table => print!("{table}"),
        Output::Json => println!("{}", serde_json::to_string_pretty(&table)?),
    }
    Ok(())
}
