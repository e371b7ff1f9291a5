//! The archive of etcd, kube-apiserver and kubectl that kubernetes-sigs/controller-tools publishes.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;
use sha2::{Digest, Sha512};

use crate::harness::install_tls_provider;

/// The release that is downloaded.
pub const VERSION: &str = "v1.34.1";
pub(super) const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

#[derive(Deserialize)]
struct Index {
    releases: HashMap<String, HashMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    hash: String,
    self_link: String,
}

/// The name of the archive for this machine.
pub fn archive_name() -> String {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("envtest-{VERSION}-linux-{arch}.tar.gz")
}

/// The digest by which the index names an archive's content: SHA-512, in hexadecimal.
pub fn digest(archive: &[u8]) -> String {
    Sha512::digest(archive).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Puts the archive's programs in `dir`, once the archive has proved to be the one in the index.
pub(super) fn download(index: &str, dir: &Path) -> Result<()> {
    // On a thread of its own, since the caller may or may not be inside a runtime.
    let fetch = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(fetch(index));
    let archive = std::thread::scope(|scope| scope.spawn(fetch).join())
        .map_err(|_| anyhow!("the download panicked"))??;
    unpack(archive.as_slice(), dir).context("cannot unpack the archive")
}

async fn fetch(index_url: &str) -> Result<Vec<u8>> {
    install_tls_provider();
    let patience = Duration::from_secs(30);
    let http = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
    let index = http.get(index_url).send().await?.error_for_status()?.bytes().await?;
    let index: Index = serde_yaml::from_slice(&index).with_context(|| format!("cannot read {index_url}"))?;
    let name = archive_name();
    let listed = index.releases.get(VERSION).and_then(|archives| archives.get(&name));
    let listed = listed.with_context(|| format!("{index_url} does not list {name}"))?;

    let mut response = http.get(&listed.self_link).send().await?.error_for_status()?;
    let progress = response.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    progress.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?);
    let mut archive = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        archive.extend_from_slice(&chunk);
        progress.inc(chunk.len() as u64);
    }
    progress.finish_and_clear();

    let found = digest(&archive);
    ensure!(found == listed.hash, "{name} has the SHA-512 {found}, but {} is published", listed.hash);
    Ok(archive)
}

fn unpack(archive: impl Read, dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file()
            && let Some(name) = entry.path()?.file_name().map(ToOwned::to_owned)
        {
            entry.unpack(dir.join(name))?;
        }
    }
    Ok(())
}
