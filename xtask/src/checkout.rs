//! The sources that are built: ours, or those of an earlier commit.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{ROOT, cargo, image, run, tools};

pub(crate) struct Checkout {
    pub(crate) root: PathBuf,
    /// Cargo's target directory.
    pub(crate) target: PathBuf,
    pub(crate) version: String,
}

impl Checkout {
    pub(crate) fn own() -> Result<Self> {
        let program = env::current_exe()?;
        let target = program.ancestors().nth(2).context("xtask is not in a target directory")?;
        Ok(Self { root: ROOT.into(), target: target.into(), version: image::VERSION.into() })
    }

    /// Unpacks a commit. Returns its short hash too.
    pub(crate) fn of_commit(commit: &str) -> Result<(Self, String)> {
        let git = |args: &[&str]| tools::output(Command::new("git").args(args).current_dir(ROOT));
        let hash =
            git(&["rev-parse", "--short", "--verify", "--end-of-options", &format!("{commit}^{{commit}}")])?;
        let root = Self::own()?.target.join("commits").join(&hash);
        fs::create_dir_all(&root)?;
        // Several runs may want the commit at once, and one may be building it.
        let turn = File::create(root.with_extension("lock"))?;
        turn.lock()?;
        let archive = root.with_extension("tar");
        git(&["archive", &format!("--output={}", archive.display()), &hash])?;
        let extract = ["--extract", "--skip-old-files", "--file"];
        tools::output(Command::new("tar").args(extract).arg(&archive).current_dir(&root))?;
        let id = tools::output(cargo("pkgid --package=ccm-core").current_dir(&root))?;
        let version = id.rsplit(['#', '@']).next().context("cargo names no version")?.into();
        // In our target directory, Cargo would take the two versions' crates for each other.
        Ok((Self { target: root.join("target"), root, version }, hash))
    }

    pub(crate) fn cargo(&self, args: &str) -> Command {
        let mut command = cargo(args);
        command.arg("--target-dir").arg(&self.target).current_dir(&self.root);
        command
    }

    /// Builds the workspace's programs as the tests do, and returns their directory.
    pub(crate) fn build(&self) -> Result<PathBuf> {
        // With the examples, dependencies get the features that the tests build them with.
        run(&mut self.cargo("build --workspace --bins --examples --locked"))?;
        Ok(self.target.join("debug"))
    }
}
