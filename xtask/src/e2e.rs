//! Builds the images, and hands over to the driver in `tools/e2e`.

use anyhow::Result;
use xtask::Provider;

use crate::checkout::Checkout;
use crate::{image, tools};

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
    /// Build the images as `image --debug` does
    #[arg(long)]
    debug: bool,
    /// The image of the cluster's nodes [default: kind's own]
    #[arg(long, value_name = "IMAGE")]
    node_image: Option<String>,
    /// The image of the pods that answer requests
    #[arg(long, value_name = "IMAGE", default_value = "busybox:1.37")]
    busybox_image: String,
    /// The image of ServiceLB's pods [default: the daemon's own, klipper-lb]
    #[arg(long, value_name = "IMAGE")]
    svclb_image: Option<String>,
    /// Build a stand-in for klipper-lb from the image of the nodes, and use that
    #[arg(long, conflicts_with = "svclb_image")]
    klipper_stand_in: bool,
    /// In place of the scenarios: install this commit's image and chart, and upgrade under steady requests
    #[arg(long, value_name = "COMMIT")]
    upgrade_from: Option<String>,
}

pub(crate) fn main(args: &Args) -> Result<()> {
    tools::require(&[tools::DOCKER, tools::KIND, tools::KUBECTL, tools::HELM, tools::PROMETHEUS])?;
    image::check_engine()?;
    let (providers, tag) = (Provider::chosen(&args.providers), args.tag.as_deref().unwrap_or("e2e"));
    let own = Checkout::own()?;
    if args.tag.is_none() {
        image::build(&own, &providers, tag, args.debug)?;
    }

    let mut driver = tools::built("e2e")?;
    driver.arg("run").args(providers.iter().map(ToString::to_string));
    driver.args(["--tag", tag, "--busybox-image", &args.busybox_image]);
    driver.arg("--output").arg(own.target.join("e2e"));
    driver.args(args.keep.then_some("--keep"));
    driver.args(args.klipper_stand_in.then_some("--klipper-stand-in"));
    driver.args(args.node_image.iter().flat_map(|image| ["--node-image", image]));
    driver.args(args.svclb_image.iter().flat_map(|image| ["--svclb-image", image]));
    if let Some(commit) = &args.upgrade_from {
        let (earlier, hash) = Checkout::of_commit(commit)?;
        image::build(&earlier, &providers, &hash, args.debug)?;
        driver.args(["--earlier-tag", &hash, "--earlier-chart"]).arg(earlier.root.join("deploy/chart"));
    }
    tools::hand_over(&mut driver)
}
