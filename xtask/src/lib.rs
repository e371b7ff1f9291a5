//! The list of providers. Scripts and workflows read it from `cargo xtask providers`.

use std::fmt;

use clap::ValueEnum;

/// Each has a daemon, an image and a set of end-to-end scenarios.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[expect(missing_docs, reason = "clap would show them in the help")]
pub enum Provider {
    Hcloud,
    Openstack,
    Servicelb,
    Microshift,
}

impl Provider {
    /// In the order in which they are built and tested.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// The chosen ones, each once, or all if none is.
    pub fn chosen(named: &[Self]) -> Vec<Self> {
        Self::all().filter(|it| named.is_empty() || named.contains(it)).collect()
    }

    /// The name of its crate, program and image.
    pub fn daemon(self) -> String {
        format!("ccm-{self}")
    }

    /// The program that the Go controller's manifests may name as their `command`.
    pub fn go_program(self) -> Option<&'static str> {
        match self {
            Self::Hcloud => Some("hcloud-cloud-controller-manager"),
            Self::Openstack => Some("openstack-cloud-controller-manager"),
            Self::Servicelb | Self::Microshift => None,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
