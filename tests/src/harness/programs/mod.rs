//! The programs that tests run: the workspace's own, and Kubernetes'.

mod build;
pub mod envtest;
mod kubernetes;

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};

pub use build::built;
pub use kubernetes::Sources;

use super::LeftOut;

/// Builds and installs what tests need, showing progress. Otherwise their first use does.
pub fn prepare() -> Result<()> {
    installed("kube-apiserver")?;
    build::prepare()
}

/// The path of a program that lies beside kube-apiserver, or else on `PATH`; [`LeftOut`] if it is missing.
pub fn installed(name: &str) -> Result<PathBuf> {
    static DIR: LazyLock<Result<PathBuf>> = LazyLock::new(|| Sources::from_env()?.find());

    if !cfg!(target_os = "linux") {
        bail!(LeftOut("the local control plane runs on Linux only; use a Linux container or VM".into()));
    }
    let dir = DIR.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    which::which(dir.join(name))
        .or_else(|_| which::which(name))
        .map_err(|_| LeftOut(format!("{name} is neither in {} nor on PATH", dir.display())).into())
}
