//! The agent's nftables rules, which only IPv6 needs.

use std::{collections::BTreeSet, net::Ipv6Addr};

use super::{host::Link, item::LinkId};

/// The name of both tables: one in the family `netdev`, and one in `ip6`.
pub(super) const NAME: &str = "ccm-floating-ips";

/// The rules' comments. Each says all that its rule does, so the rules need not be read back.
pub(super) type Fingerprint = BTreeSet<String>;

/// Without chains there are no tables.
#[derive(Debug, Default)]
pub(super) struct Tables {
    pub(super) chains: Vec<Chain>,
}

#[derive(Debug)]
pub(super) struct Chain {
    pub(super) name: &'static str,
    pub(super) hook: Hook,
    pub(super) rules: Vec<Rule>,
}

#[derive(Debug)]
pub(super) enum Hook {
    /// What arrives on the interface of this name.
    Ingress(String),
    /// IPv6 packets that are routed to the host itself.
    Input,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    ForwardSolicitations { target: Ipv6Addr, to: LinkId },
    ForwardAdvertisements { to: LinkId },
    AcceptSolicitations,
    DropTo(Ipv6Addr),
}

pub(super) fn for_addresses(addresses: &[Ipv6Addr], uplink: &Link, sink: &Link) -> Tables {
    if addresses.is_empty() {
        return Tables::default();
    }
    // What is sent out of the sink arrives on the responder, and the other way round.
    let ask = addresses.iter().map(|&target| Rule::ForwardSolicitations { target, to: sink.id }).collect();
    let answer = vec![Rule::ForwardAdvertisements { to: uplink.id }];
    // An address is local from the moment when it is added until its local route is removed.
    let guard =
        [Rule::AcceptSolicitations].into_iter().chain(addresses.iter().copied().map(Rule::DropTo)).collect();
    let chains = vec![
        Chain { name: "solicitations", hook: Hook::Ingress(uplink.name.clone()), rules: ask },
        Chain { name: "advertisements", hook: Hook::Ingress(sink.name.clone()), rules: answer },
        Chain { name: "input", hook: Hook::Input, rules: guard },
    ];
    Tables { chains }
}

impl Tables {
    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.chains.iter().flat_map(|chain| &chain.rules).map(|rule| rule.comment()).collect()
    }
}

impl Rule {
    pub(super) fn comment(self) -> String {
        match self {
            Self::ForwardSolicitations { target, to } => format!("solicitations for {target} to link {to}"),
            Self::ForwardAdvertisements { to } => format!("advertisements to link {to}"),
            Self::AcceptSolicitations => "solicitations are answered".into(),
            Self::DropTo(ip) => format!("{ip} is not the host's"),
        }
    }
}
