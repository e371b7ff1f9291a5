//! Builds the images, and hands over to the driver in `tests/examples/e2e`.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::image::{self, Provider};
use crate::{cargo, tools};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whose scenarios to run, each on a new cluster [default: all]
    #[arg(value_name = "PROVIDER", ignore_case = true)]
    providers: Vec<Provider>,
    /// Leave each cluster and its simulated cloud running, and say how to use and delete them
    #[arg(long)]
    keep: bool,
    /// Test the images ccm-PROVIDER:TAG that Docker has, and build none
    #[arg(long)]
    tag: Option<String>,
    /// The image of the cluster's nodes [default: kind's own]
    #[arg(long, value_name = "IMAGE")]
    node_image: Option<String>,
    /// The image of the pods that answer requests
    #[arg(long, value_name = "IMAGE", default_value = "busybox:1.37")]
    busybox_image: String,
    /// The image of ServiceLB's pods [default: the daemon's own, klipper-lb]
    #[arg(long, value_name = "IMAGE")]
    svclb_image: Option<String>,
}

pub(crate) fn main(args: &Args) -> Result<()> {
    tools::require(&[tools::DOCKER, tools::KIND, tools::KUBECTL, tools::HELM, tools::PROMETHEUS])?;
    image::check_engine()?;
    let (providers, tag) = (Provider::chosen(&args.providers), args.tag.as_deref().unwrap_or("e2e"));
    if args.tag.is_none() {
        image::build(&providers, tag)?;
    }

    let mut driver = cargo("run --locked --example e2e -- run");
    driver.args(providers.iter().map(ToString::to_string));
    driver.args(["--tag", tag, "--busybox-image", &args.busybox_image]);
    driver.arg("--output").arg(tools::target_dir()?.join("e2e"));
    driver.args(args.keep.then_some("--keep"));
    driver.args(args.node_image.iter().flat_map(|image| ["--node-image", image]));
    driver.args(args.svclb_image.iter().flat_map(|image| ["--svclb-image", image]));
    // In our place, so that after Ctrl-C the prompt returns only when it has cleaned up.
    Err(driver.exec()).context("cannot run cargo")
}
