//! The settings, from the flags and the file. A flag overrides the file.

mod file;
mod flags;
mod reserved;
mod values;

use ccm_core::{Mistakes, Settings, controllers};
pub(crate) use flags::{Flags, IpMode, Mode};
use ipnet::IpNet;
use reserved::ReservedPorts;
pub(crate) use values::{DEFAULT_IMAGE, priority_class, range};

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
    /// That of a Service with no annotation.
    pub(crate) mode: Mode,
    pub(crate) reserved_ports: ReservedPorts,
    pub(crate) extra_address_ranges: Vec<IpNet>,
    pub(crate) serves_classless: bool,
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
            mode: Mode::Pods,
            reserved_ports: ReservedPorts::default(),
            extra_address_ranges: Vec::new(),
            serves_classless: true,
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
            mode: flags.svclb_mode,
            reserved_ports: flags.reserved_ports,
            extra_address_ranges: flags.svclb_extra_address_ranges.unwrap_or_default().into(),
            serves_classless: settings.serve_classless,
            ..file
        };
        if !config.load_balancers && !config.nodes {
            mistakes.add(
                "there is nothing to do: lbEnabled, nodeEnabled and --controllers leave on neither load \
                 balancers (service) nor Nodes (cloud-node)",
            );
        }
        if let Some(cause) = config.obstacle_to_direct_mode().filter(|_| config.mode == Mode::Direct) {
            mistakes.add(format!("--svclb-mode=direct cannot work: {cause}"));
        }
        Some(config)
    }

    pub(crate) fn obstacle_to_direct_mode(&self) -> Option<&'static str> {
        match (self.rootless, self.ip_mode) {
            (true, _) => Some("on rootless k3s kube-proxy sees no outside traffic"),
            (_, IpMode::Proxy) => Some("with --svclb-ip-mode=proxy kube-proxy forwards no published address"),
            (false, IpMode::Vip) => None,
        }
    }

    /// The image for a DaemonSet that now runs `live`.
    pub(crate) fn image<'a>(&'a self, live: Option<&'a str>) -> &'a str {
        self.image.as_deref().or(live).unwrap_or(DEFAULT_IMAGE)
    }
}
