//! Finding etcd and kube-apiserver, and installing them when the machine has none.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};

use super::envtest;

const REQUIRED: [&str; 2] = ["etcd", "kube-apiserver"];
const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];
/// Names the cache's directories, so it changes with the packages above.
const CONDA_DIR: &str = "conda-1.34.3";
/// Written last, so that an interrupted installation is not mistaken for a whole one.
const COMPLETE: &str = ".complete";

/// The places where a control plane can come from, in the order in which they are tried.
#[derive(Clone, Debug)]
pub struct Sources {
    /// A directory that holds the programs: `KUBEBUILDER_ASSETS`.
    pub assets: Option<PathBuf>,
    /// Where installed programs are kept.
    pub cache: PathBuf,
    /// micromamba, mamba and conda, as far as they are present.
    pub installers: Vec<PathBuf>,
    /// The address of the envtest release index.
    pub envtest_index: String,
    /// Told what is going on.
    pub report: fn(&str),
}

impl Sources {
    pub(super) fn from_env() -> Result<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Ok(Self {
            assets: path("KUBEBUILDER_ASSETS").map(std::path::absolute).transpose()?,
            cache: cache.context("neither XDG_CACHE_HOME nor HOME is set")?.join("ccm-tests"),
            installers: ["micromamba", "mamba", "conda"].iter().flat_map(which::which).collect(),
            envtest_index: envtest::INDEX.into(),
            report: |news| eprintln!("{news}"),
        })
    }

    /// The directory that holds etcd and kube-apiserver.
    pub fn find(&self) -> Result<PathBuf> {
        if let Some(dir) = &self.assets {
            ensure_programs(dir).context("KUBEBUILDER_ASSETS is set")?;
            return Ok(dir.clone());
        }

        fs::create_dir_all(&self.cache).with_context(|| format!("cannot create {}", self.cache.display()))?;
        let lock = File::create(self.cache.join("lock"))?;
        if lock.try_lock().is_err() {
            (self.report)(&format!("Waiting for another process that uses {}", self.cache.display()));
            lock.lock()?;
        }

        let conda = self.cache.join(CONDA_DIR);
        let envtest = self.cache.join(format!("envtest-{}", envtest::VERSION));
        if let Some(prefix) = [&conda, &envtest].into_iter().find(|prefix| prefix.join(COMPLETE).exists()) {
            return Ok(prefix.join("bin"));
        }
        (self.report)(&format!("Installing etcd and kube-apiserver in {}, once", self.cache.display()));
        for installer in &self.installers {
            match install(&conda, || conda_create(installer, &conda)) {
                Ok(dir) => return Ok(dir),
                Err(error) => (self.report)(&format!("{} did not work: {error:#}", installer.display())),
            }
        }
        (self.report)(&format!("Downloading {}", envtest::archive_name()));
        install(&envtest, || envtest::download(&self.envtest_index, &envtest.join("bin"))).context(
            "cannot get etcd and kube-apiserver; put them in a directory and name it in KUBEBUILDER_ASSETS",
        )
    }
}

fn install(prefix: &Path, fill: impl FnOnce() -> Result<()>) -> Result<PathBuf> {
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    fill()?;
    let dir = prefix.join("bin");
    ensure_programs(&dir)?;
    File::create(prefix.join(COMPLETE))?;
    Ok(dir)
}

fn conda_create(installer: &Path, prefix: &Path) -> Result<()> {
    let status = Command::new(installer)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(CONDA_PACKAGES)
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()?;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}

fn ensure_programs(dir: &Path) -> Result<()> {
    let missing: Vec<_> = REQUIRED.into_iter().filter(|name| !dir.join(name).is_file()).collect();
    ensure!(missing.is_empty(), "{} holds no {}", dir.display(), missing.join(" and no "));
    Ok(())
}
