//! The flags. Their doc comments are the text of `--help`.

use std::path::PathBuf;

use crate::ovn;

pub(super) const DEFAULT_PATH: &str = "/etc/microshift/config.yaml";

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// MicroShift's configuration; the directory config.d beside it is read too
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH, help_heading = "MicroShift")]
    pub(crate) config: PathBuf,
    /// Whether MicroShift's own load balancer controller runs too
    #[arg(long, value_enum, default_value = "alongside", ignore_case = true, help_heading = "MicroShift")]
    pub(crate) mode: Mode,
    /// Call a Service ready only once OVN's northbound database forwards it: unix:PATH or tcp:HOST:PORT
    #[arg(long, value_name = "ADDRESS", help_heading = "MicroShift")]
    pub(crate) ovn_nb: Option<ovn::Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Mode {
    /// It does, as on stock MicroShift: write nothing that it would undo
    Alongside,
    /// It does not: also own the addresses of the router and of Services with no class
    Replace,
}
