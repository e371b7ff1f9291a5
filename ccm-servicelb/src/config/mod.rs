//! The settings, from the flags and the file. A flag overrides the file.

mod file;
mod flags;
mod values;

use ccm_core::{Mistakes, Settings, controllers};
pub(crate) use flags::{Flags, IpMode};
pub(crate) use values::{DEFAULT_IMAGE, priority_class};

use crate::names::Program;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) program: Program,
    pub(crate) load_balancers: bool,
    pub(crate) nodes: bool,
    pub(crate) namespace: String,
    /// `None` if the operator named none.
    pub(crate) image: Option<String>,
    pub(crate) priority_class: Option<String>,
    pub(crate) rootless: bool,
    pub(crate) ip_mode: IpMode,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            program: Program::K3s,
            load_balancers: true,
            nodes: true,
            namespace: "kube-system".into(),
            image: None,
            priority_class: Some("system-node-critical".into()),
            rootless: false,
            ip_mode: IpMode::Vip,
        }
    }
}

impl Config {
    pub(crate) fn new(flags: Flags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        let file = settings.cloud_config.as_deref().map_or_else(|| Ok(Self::default()), file::read);
        let file = file.map_err(|mistake| mistakes.add(mistake)).ok()?;
        let config = Self {
            program: flags.program,
            load_balancers: file.load_balancers && settings.runs(controllers::SERVICE),
            nodes: file.nodes && settings.runs(controllers::NODE),
            namespace: flags.svclb_namespace.and_then(values::given).unwrap_or(file.namespace),
            image: flags.svclb_image.and_then(values::given).or(file.image),
            ip_mode: flags.svclb_ip_mode,
            ..file
        };
        if !config.load_balancers && !config.nodes {
            mistakes.add(
                "there is nothing to do: lbEnabled, nodeEnabled and --controllers leave on neither load \
                 balancers (service) nor Nodes (cloud-node)",
            );
        }
        Some(config)
    }

    /// The image for a DaemonSet that now runs `live`.
    pub(crate) fn image<'a>(&'a self, live: Option<&'a str>) -> &'a str {
        self.image.as_deref().or(live).unwrap_or(DEFAULT_IMAGE)
    }
}
