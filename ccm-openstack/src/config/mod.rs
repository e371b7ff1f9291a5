//! `cloud.conf`, as openstack-cloud-controller-manager reads it, and the files that it names.

mod cloud;
mod clouds_entry;
mod clouds_yaml;
mod document;
mod flags;
mod networking;
mod node_balancer;
#[cfg(test)]
mod properties;
mod services;
mod subnet_choice;
mod syntax;
#[cfg(test)]
pub(crate) mod tests;
mod unknown;

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use document::Document;
pub(crate) use flags::{Flags, regional};
pub(crate) use networking::Networking;
pub(crate) use node_balancer::{ApiMonitor, NodeBalancer, Tuning};
pub(crate) use services::{NodeSelector, Placement, Services};
pub(crate) use subnet_choice::SubnetChoice;

use crate::client::{Cloud, Id};

/// Everything that the files say.
#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) cloud: Cloud,
    /// The `[NodeLoadBalancer]` sections, by name.
    pub(crate) node_balancers: BTreeMap<String, Arc<NodeBalancer>>,
    /// `None` with `enabled = false`.
    pub(crate) services: Option<Arc<Services>>,
    pub(crate) networking: Networking,
    /// `router-id`, without which there are no routes.
    pub(crate) router: Option<Id>,
    /// What was read, but probably not as it was meant.
    pub(crate) warnings: Vec<String>,
}

/// Where the files are. The variables of an openrc file are left out on purpose: they never override a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    path: PathBuf,
    /// `OS_CLOUD`.
    cloud: Option<String>,
    /// `OS_CLIENT_CONFIG_FILE`.
    clouds_file: Option<PathBuf>,
    /// Where `clouds.yaml` and its companions are looked for.
    directories: Vec<PathBuf>,
}

impl Source {
    pub(crate) fn new(path: PathBuf) -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let home = env::home_dir().map(|home| home.join(".config/openstack"));
        Self {
            path,
            cloud: variable("OS_CLOUD"),
            clouds_file: variable("OS_CLIENT_CONFIG_FILE").map(PathBuf::from),
            directories: [Some(".".into()), home, Some("/etc/openstack".into())]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    /// Reads all the files, or says everything that is wrong with them.
    pub(crate) fn load(&self) -> Result<Config, Vec<String>> {
        self.parse(&read(&self.path).map_err(|error| vec![error])?)
    }

    /// The error for a file that gives us nothing to do.
    pub(crate) fn lacks_section(&self) -> String {
        format!("{} has no section such as [NodeLoadBalancer \"rke-loadbalancer\"]", self.path.display())
    }

    fn parse(&self, text: &str) -> Result<Config, Vec<String>> {
        let mut remarks = Remarks { file: self.path.display().to_string(), ..Remarks::default() };
        let document = Document::parse(text, &mut remarks);
        // A line that was not read would also be reported as a missing key.
        if !remarks.errors.is_empty() {
            return Err(remarks.errors);
        }
        let cloud = Cloud::read(&document, self, &mut remarks);
        let node_balancers = node_balancer::read_all(&document, &mut remarks);
        let services = Services::read(&document, &mut remarks).map(Arc::new);
        let networking = Networking::read(&document, &mut remarks);
        let router = document.section(document::ROUTE).parsed("router-id", str::parse, &mut remarks);
        match cloud {
            Some(cloud) if remarks.errors.is_empty() => {
                Ok(Config { cloud, node_balancers, services, networking, router, warnings: remarks.warnings })
            }
            // A key that was dropped is often why another is missing.
            _ => Err([remarks.errors, remarks.warnings].concat()),
        }
    }
}

fn read(path: &Path) -> Result<String, String> {
    ccm_core::limits::read_file(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// What there is to say about a file. It names lines and keys, and never a value from `[Global]`.
#[derive(Default)]
struct Remarks {
    file: String,
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Remarks {
    fn error(&mut self, line: Option<usize>, message: impl AsRef<str>) {
        let error = self.place(line, message.as_ref());
        if !self.errors.contains(&error) {
            self.errors.push(error);
        }
    }

    fn warn(&mut self, line: Option<usize>, message: impl AsRef<str>) {
        self.warnings.push(self.place(line, message.as_ref()));
    }

    fn place(&self, line: Option<usize>, message: &str) -> String {
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        format!("{}{line}: {message}", self.file)
    }
}
