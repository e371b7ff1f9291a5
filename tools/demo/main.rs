//! `cargo xtask demo`: a real daemon and a real API server play one job against a simulated cloud.

mod floating_ip;
mod hcloud;
mod microshift;
mod openstack;
mod servicelb;
mod stage;

use std::process::ExitCode;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, programs};
use clap::Parser;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use stage::Stage;

type Demo = fn(Stage) -> LocalBoxFuture<'static, Result<()>>;

/// The first is the default.
const DEMOS: &[(&str, Demo)] = &[
    ("hcloud", |stage| hcloud::play(stage).boxed_local()),
    ("floating-ip", |stage| floating_ip::play(stage).boxed_local()),
    ("microshift", |stage| microshift::play(stage).boxed_local()),
    ("servicelb", |stage| servicelb::play(stage).boxed_local()),
    ("openstack", |stage| openstack::play(stage).boxed_local()),
];

#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Args {
    #[arg(default_value = DEMOS[0].0, value_parser = DEMOS.iter().map(|(name, _)| *name).collect::<Vec<_>>())]
    provider: String,
    #[arg(long)]
    keep: bool,
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("\nThe demo failed: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> Result<()> {
    for (name, play) in DEMOS {
        if args.list {
            println!("{name}");
        } else if *name == args.provider {
            programs::prepare()?;
            Sandbox::run(async |sandbox| play(Stage::new(sandbox, args.keep)).await)?;
        }
    }
    Ok(())
}
