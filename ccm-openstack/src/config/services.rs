//! `[LoadBalancer]` and `[LoadBalancerClass "name"]`: how Services are served.

use std::{collections::BTreeMap, str::FromStr};

use ccm_core::text::{self, LabelSelector};

use super::{
    Remarks, SubnetChoice, Tuning,
    document::{CLASS, Document, LOAD_BALANCER, Section},
};
use crate::client::Id;

const KNOWN_PROVIDERS: [&str; 5] = ["amphora", "amphorav2", "octavia", "ovn", "f5"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Services {
    /// `None` leaves the choice to the cloud.
    pub(crate) provider: Option<String>,
    pub(crate) placement: Placement,
    pub(crate) classes: BTreeMap<String, Placement>,
    pub(crate) internal: bool,
    pub(crate) create_monitor: bool,
    pub(crate) tuning: Tuning,
    pub(crate) manage_security_groups: bool,
    pub(crate) node_selector: NodeSelector,
    pub(crate) flavor: Option<Id>,
    pub(crate) zone: Option<String>,
    pub(crate) cascade_delete: bool,
    pub(crate) max_shared: usize,
    /// `ingress-hostname-suffix`, if `enable-ingress-hostname`.
    pub(crate) hostname_suffix: Option<String>,
    pub(crate) certificate: Option<String>,
    /// Whether certificates are in Barbican, where they can be looked for.
    pub(crate) barbican: bool,
    pub(crate) serial: bool,
}

/// Where a load balancer's addresses and members are.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    pub(crate) subnet: Option<Id>,
    pub(crate) network: Option<Id>,
    pub(crate) member_subnet: Option<Id>,
    pub(crate) floating_network: Option<Id>,
    pub(crate) floating_subnet: SubnetChoice,
}

impl Services {
    /// `None` with `enabled = false`.
    pub(super) fn read(document: &Document, remarks: &mut Remarks) -> Option<Self> {
        let section = document.section(LOAD_BALANCER);
        if section.boolean("enabled") == Some(false) {
            return None;
        }
        let provider = section.written("lb-provider").unwrap_or("amphora");
        if !provider.is_empty() && !KNOWN_PROVIDERS.contains(&provider) {
            section.warn("lb-provider", "is not one that we know, and is treated as amphora is", remarks);
        }
        let is_on = |key| section.boolean(key) == Some(true);
        let suffix = section.text("ingress-hostname-suffix").unwrap_or("nip.io");
        let classes = document.titled(CLASS);
        Some(Self {
            provider: (!provider.is_empty()).then(|| provider.to_owned()),
            placement: Placement::read(&section, remarks),
            classes: classes
                .map(|(name, class)| (name.to_owned(), Placement::read(class, remarks)))
                .collect(),
            internal: is_on("internal-lb"),
            create_monitor: is_on("create-monitor"),
            tuning: Tuning::read(&section, remarks),
            manage_security_groups: is_on("manage-security-groups"),
            node_selector: section.parsed("node-selector", str::parse, remarks).unwrap_or_default(),
            flavor: section.parsed("flavor-id", str::parse, remarks),
            zone: section.text("availability-zone").map(String::from),
            cascade_delete: section.boolean("cascade-delete").unwrap_or(true),
            max_shared: section.integer("max-shared-lb").map_or(2, |most| most.try_into().unwrap_or(0)),
            hostname_suffix: is_on("enable-ingress-hostname").then(|| suffix.to_owned()),
            certificate: section.text("default-tls-container-ref").map(String::from),
            barbican: section.written("container-store").is_none_or(|store| store == "barbican"),
            serial: is_on("provider-requires-serial-api-calls"),
        })
    }
}

impl Placement {
    fn read(section: &Section, remarks: &mut Remarks) -> Self {
        Self {
            subnet: section.parsed("subnet-id", str::parse, remarks),
            network: section.parsed("network-id", str::parse, remarks),
            member_subnet: section.parsed("member-subnet-id", str::parse, remarks),
            floating_network: section.parsed("floating-network-id", str::parse, remarks),
            floating_subnet: SubnetChoice {
                id: section.parsed("floating-subnet-id", str::parse, remarks),
                name: section.parsed("floating-subnet", str::parse, remarks),
                tags: section.parsed("floating-subnet-tags", str::parse, remarks),
            },
        }
    }
}

/// `k=v,k2`. Unlike in a label selector, `k=` asks only that the label be there.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeSelector(pub(crate) LabelSelector);

impl FromStr for NodeSelector {
    type Err = String;

    fn from_str(terms: &str) -> Result<Self, String> {
        let mut by_key = BTreeMap::new();
        for term in text::list(terms) {
            let (key, value) = term.split_once('=').unwrap_or((term, ""));
            let (key, value) = (key.trim(), text::clean(value));
            if !text::is_label_key(key) || !text::is_label_value(value) {
                return Err("must be a list of key=value or key".into());
            }
            by_key.insert(key, if value.is_empty() { key.to_owned() } else { format!("{key}={value}") });
        }
        Vec::from_iter(by_key.into_values()).join(",").parse().map(Self)
    }
}
