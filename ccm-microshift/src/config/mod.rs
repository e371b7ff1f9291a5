//! The part of MicroShift's configuration that concerns load balancers.

mod flags;
mod layer;
#[cfg(test)]
mod tests;

use std::{
    fs, io,
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use ccm_core::{
    Mistakes, limits,
    ports::{Port, Protocol},
    service::Family,
    text,
};
use flags::DEFAULT_PATH;
pub(crate) use flags::{Flags, Mode};
pub(crate) use layer::Listen;
use layer::{Fields, File, Key, List, Section, Status, Text};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) node_ip: Option<IpAddr>,
    pub(crate) node_ipv6: Option<Ipv6Addr>,
    /// `node.hostnameOverride`, in lower case.
    pub(crate) node_name: Option<String>,
    /// Those of `network.clusterNetwork`; empty if it is not set.
    pub(crate) families: Vec<Family>,
    pub(crate) without_ovn: bool,
    /// The router's ports, unless `ingress.status` is `Removed`.
    pub(crate) reserved: Vec<Port>,
    pub(crate) listen: Vec<Listen>,
}

impl Default for Config {
    fn default() -> Self {
        File::default().into()
    }
}

impl Config {
    /// Reads `path`, and then the drop-ins beside it.
    pub(crate) fn load(path: &Path, mistakes: &mut Mistakes) -> Self {
        let drop_ins = path.with_file_name("config.d");
        let present = |path: &Path| !matches!(path.try_exists(), Ok(false));
        let mut files = Vec::from_iter(present(path).then(|| path.to_owned()));
        if present(&drop_ins) {
            collect(&drop_ins, &mut files, mistakes);
        } else if files.is_empty() && path != Path::new(DEFAULT_PATH) {
            // MicroShift needs no file, but a path that somebody typed was meant to lead to one.
            mistakes.add(format!("--config {}: no such file, and no config.d beside it", path.display()));
        }
        let mut merged = File::default();
        for file in files {
            let content = limits::read_file(&file).map_err(|error| error.to_string());
            match content.and_then(|content| text::yaml::parse_first::<Option<Section<File>>>(&content)) {
                Ok(layer) => layer.into_iter().for_each(|Section(layer)| merged.overlay(layer)),
                Err(error) => mistakes.add(format!("{}: {error}", file.display())),
            }
        }
        merged.into()
    }
}

/// Adds the `*.yaml` files below `directory`, in the order in which MicroShift applies them.
fn collect(directory: &Path, files: &mut Vec<PathBuf>, mistakes: &mut Mistakes) {
    let mut entries = match fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(error) => return mistakes.add(format!("{}: {error}", directory.display())),
    };
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            collect(&entry.path(), files, mistakes);
        } else if entry.file_name().as_encoded_bytes().ends_with(b".yaml") {
            files.push(entry.path());
        }
    }
}

impl From<File> for Config {
    fn from(file: File) -> Self {
        let (node, network, ingress) = (section(file.node), section(file.network), section(file.ingress));
        let ports = section(ingress.ports);
        let port = |given, default| Port {
            number: value(given).map_or(default, NonZeroU16::get),
            protocol: Protocol::Tcp,
        };
        Self {
            node_ip: value(node.ip),
            node_ipv6: value(node.ipv6),
            node_name: value(node.name),
            families: values(network.cluster).map(|range| Family::of(range.addr())).collect(),
            without_ovn: value(network.plugin).as_deref() == Some("none"),
            reserved: match value(ingress.status) {
                Some(Status::Removed) => Vec::new(),
                Some(Status::Managed) | None => vec![port(ports.http, 80), port(ports.https, 443)],
            },
            listen: values(ingress.listen).collect(),
        }
    }
}

fn section<T: Default>(key: Key<Section<T>>) -> T {
    key.flatten().map(|section| section.0).unwrap_or_default()
}

fn value<T>(key: Key<Text<T>>) -> Option<T> {
    key??.0
}

fn values<T>(key: Key<List<T>>) -> impl Iterator<Item = T> {
    key.flatten().into_iter().flatten().filter_map(|item| item?.0)
}
