//! The writes to the cloud, as values.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use ccm_core::{Effect, Event, Notice, Priority, Step, service::Price};
use ipnet::Ipv4Net;

use super::{
    annotations::PREFIX,
    observe::Backend,
    ownership::{Ownership, Proof},
    parse::Placement,
};
use crate::{
    client::{Algorithm, Labels, Listener, Target},
    reason,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Create(Box<NewLoadBalancer>),
    /// A change to the load balancer with this ID.
    On(u64, Edit),
    Certificate(CertificateChange),
}

/// All that the one create call can carry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NewLoadBalancer {
    pub(super) name: String,
    pub(super) type_: String,
    pub(super) type_was_chosen: bool,
    pub(super) placement: Placement,
    /// The ID and address of the Primary IP of IPv4, and of IPv6.
    pub(super) primary_ips: [Option<(u64, IpAddr)>; 2],
    pub(super) algorithm: Algorithm,
    pub(super) labels: Labels,
    pub(super) network: Option<u64>,
    pub(super) public: bool,
    pub(super) listeners: Vec<Listener>,
    pub(super) targets: Vec<Backend>,
    /// The Service has the address of a load balancer that is gone.
    pub(super) replaces_address: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edit {
    Delete(Proof),
    Relabel {
        labels: Labels,
        purpose: Relabel,
    },
    Rename(String),
    SetType(String),
    /// A larger type that `max-type` allows, with its monthly price.
    Grow {
        type_: String,
        price: Option<Price>,
    },
    SetAlgorithm(Algorithm),
    SetProtection(bool),
    SetPublic(bool),
    SetReverseDns(IpAddr, Option<String>),
    Attach {
        network: u64,
        ip: Option<Ipv4Addr>,
        range: Option<Ipv4Net>,
    },
    Detach(u64),
    AddListener(Listener),
    UpdateListener {
        old: Box<Listener>,
        new: Listener,
    },
    DeleteListener(u16),
    AddTarget(Backend),
    /// `replaced`: it goes only to come back, or no wanted target is in place yet. So it stays if adding one is refused.
    RemoveTarget {
        target: Target,
        replaced: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relabel {
    Adopt {
        name: String,
        ownership: Ownership,
    },
    /// Makes the Service a member of a group that has others.
    Join {
        group: String,
        is_public: bool,
        replaces_address: bool,
    },
    /// Makes the Service's load balancer that of this group, or its own.
    Regroup(Option<String>),
    Leave(String),
    Update,
    /// Puts today's cluster mark in the place of an earlier one.
    ReplaceMark,
    /// Changes only the labels that follow its listeners and targets.
    ListParts,
    /// Releases a load balancer that stays, and says why.
    Release(Notice),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CertificateChange {
    Order {
        name: String,
        domains: Vec<String>,
        labels: Labels,
    },
    /// Gives it the Service's labels. `ownership` is whose it is until then.
    Relabel {
        id: u64,
        labels: Labels,
        ownership: Ownership,
    },
    /// Releases a certificate that stays, and says why.
    Release {
        id: u64,
        labels: Labels,
        why: Notice,
    },
    Rename {
        id: u64,
        name: String,
    },
    Retry(u64),
    Delete {
        id: u64,
        proof: Proof,
    },
}

impl Step for Change {
    fn effect(&self) -> Effect {
        match self {
            Self::Create(new) if new.replaces_address => Effect::ChangesAddress,
            Self::Create(_) => Effect::Creates,
            Self::On(_, Edit::Relabel { purpose: Relabel::Join { replaces_address: true, .. }, .. }) => {
                Effect::ChangesAddress
            }
            Self::On(_, Edit::Delete(_) | Edit::Detach(_) | Edit::SetPublic(false)) => Effect::ChangesAddress,
            Self::On(
                _,
                Edit::DeleteListener(_) | Edit::RemoveTarget { .. } | Edit::SetType(_) | Edit::Grow { .. },
            ) => Effect::InterruptsTraffic,
            Self::On(_, Edit::UpdateListener { old, new }) => {
                let path = |one: &Listener| {
                    (one.protocol, one.destination_port, one.proxyprotocol, one.health_check.port)
                };
                if path(old) == path(new) { Effect::Change } else { Effect::InterruptsTraffic }
            }
            _ => Effect::Change,
        }
    }

    fn priority(&self) -> Priority {
        if matches!(self, Self::On(_, Edit::AddTarget(_))) { Priority::AddTarget } else { Priority::Normal }
    }

    /// A create that is refused over a target is sent again without any, so targets never decide whether it fails.
    fn repeats(&self, earlier: &Self) -> bool {
        let without_targets = |new: &NewLoadBalancer| NewLoadBalancer { targets: Vec::new(), ..new.clone() };
        match (self, earlier) {
            (Self::Create(new), Self::Create(earlier)) => without_targets(new) == without_targets(earlier),
            _ => self == earlier,
        }
    }

    /// Hetzner's Terraform provider has seen a detach show 20 s after its action. Nothing promises that others are prompt.
    fn shows_within(&self) -> Duration {
        match self {
            Self::On(_, Edit::Detach(_)) => Duration::from_secs(30),
            Self::On(..) => Duration::from_secs(5),
            Self::Create(_) | Self::Certificate(_) => Duration::ZERO,
        }
    }

    /// A refused setting holds up nothing but what builds on it, or would leave a gap without it.
    fn waits_for(&self, refused: &Self) -> bool {
        use Edit::*;
        match (self, refused) {
            (
                _,
                Self::On(
                    _,
                    Relabel { purpose: self::Relabel::Adopt { .. } | self::Relabel::Join { .. }, .. },
                ),
            ) => true,
            (Self::On(_, step), Self::On(_, refused)) => match (step, refused) {
                (Relabel { purpose: self::Relabel::Release(_) | self::Relabel::Leave(_), .. }, _) => true,
                (UpdateListener { .. }, Relabel { purpose: self::Relabel::ListParts, .. }) => true,
                (Attach { .. }, Detach(_)) => true,
                (AddListener(_), Relabel { .. } | Grow { .. }) => true,
                (step, SetPublic(false)) if step.leads_to_a_new_port() => true,
                (DeleteListener(_), AddListener(_)) => true,
                (AddTarget(added), RemoveTarget { target, .. }) => added.target == *target,
                (AddTarget(added), Attach { .. }) => added.private,
                (AddTarget(added), SetPublic(true)) => !added.private,
                (RemoveTarget { replaced, .. }, AddTarget(_) | Attach { .. } | SetPublic(true)) => *replaced,
                (SetPublic(false), Attach { .. } | RemoveTarget { .. }) => true,
                _ => false,
            },
            (Self::Certificate(CertificateChange::Rename { .. }), Self::Certificate(_)) => true,
            (
                Self::Certificate(CertificateChange::Delete { .. }),
                Self::On(_, Delete(_) | DeleteListener(_)),
            ) => true,
            _ => false,
        }
    }

    /// Names are unique, so Hetzner itself refuses a second create for a new Service.
    fn needs_fresh_read(&self) -> bool {
        self.effect() == Effect::ChangesAddress
    }

    fn exposes(&self) -> bool {
        match self {
            Self::Create(new) => new.public,
            Self::On(_, Edit::Relabel { purpose: Relabel::Join { is_public, .. }, .. }) => *is_public,
            Self::On(_, Edit::SetPublic(true) | Edit::AddListener(_)) => true,
            Self::On(_, Edit::UpdateListener { old, new }) => new.redirects() && !old.redirects(),
            _ => false,
        }
    }

    fn repairs(&self) -> bool {
        !matches!(
            self,
            Self::Certificate(CertificateChange::Retry(_))
                | Self::On(_, Edit::Relabel { purpose: Relabel::ListParts, .. })
        )
    }

    fn events(&self) -> Vec<Event> {
        match self {
            Self::On(_, Edit::Relabel { purpose: Relabel::Release(why), .. }) => {
                vec![Event::Warning(why.clone())]
            }
            Self::On(_, Edit::Grow { type_, price }) => {
                let price = price
                    .as_ref()
                    .map(|price| format!(", at {price} a month before VAT"))
                    .unwrap_or_default();
                let message = format!("the load balancer was full, and is now of type {type_}{price}");
                vec![Event::Normal(Notice::new(reason::LOAD_BALANCER_GROWN, message))]
            }
            Self::Certificate(CertificateChange::Release { why, .. }) => vec![Event::Normal(why.clone())],
            Self::Create(new) if !new.type_was_chosen => vec![Event::Warning(Notice::new(
                reason::LOAD_BALANCER_TYPE_UNCONFIGURED,
                format!(
                    "no type was given, so it is {}: set {PREFIX}type or HCLOUD_LOAD_BALANCERS_TYPE",
                    new.type_
                ),
            ))],
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(new) => {
                let NewLoadBalancer {
                    name,
                    type_,
                    placement: Placement::Location(place) | Placement::Zone(place),
                    ..
                } = &**new;
                write!(f, "create load balancer {name:?} ({type_} in {place}) ")?;
                new.primary_ips
                    .iter()
                    .flatten()
                    .try_for_each(|(_, address)| write!(f, "on Primary IP {address} "))?;
                f.write_str("with ")?;
                new.listeners.iter().try_for_each(|listener| write!(f, "{listener}, "))?;
                write!(f, "{} target{}", new.targets.len(), if new.targets.len() == 1 { "" } else { "s" })?;
                f.write_str(if new.public { "" } else { ", and no public interface" })
            }
            Self::On(id, edit) => edit.describe(&format!("load balancer {id}"), f),
            Self::Certificate(change) => match change {
                CertificateChange::Order { name, domains, .. } => {
                    write!(f, "order certificate {name:?} for {}", domains.join(", "))
                }
                CertificateChange::Relabel { id, ownership: Ownership::Ours(proof), .. } => {
                    write!(f, "update the labels of certificate {id}, since {proof}")
                }
                CertificateChange::Relabel { id, ownership, .. } => {
                    write!(f, "reuse certificate {id}, since {ownership}")
                }
                CertificateChange::Release { id, .. } => write!(f, "release certificate {id}, which stays"),
                CertificateChange::Rename { id, name } => write!(f, "rename certificate {id} to {name:?}"),
                CertificateChange::Retry(id) => write!(f, "try again to have certificate {id} issued"),
                CertificateChange::Delete { id, proof } => {
                    write!(f, "delete the unused certificate {id}, which is ours since {proof}")
                }
            },
        }
    }
}

impl Edit {
    /// Whether clients reach a port of the targets that they did not reach before.
    pub(super) fn leads_to_a_new_port(&self) -> bool {
        match self {
            Self::AddListener(_) => true,
            Self::UpdateListener { old, new } => old.destination_port != new.destination_port,
            _ => false,
        }
    }

    fn describe(&self, it: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switch = |on: &bool| if *on { "on" } else { "off" };
        match self {
            Self::Delete(proof) => write!(f, "delete {it}, which is ours since {proof}"),
            Self::Relabel { purpose: Relabel::Adopt { name, ownership }, .. } => match ownership {
                Ownership::Anothers(_) => {
                    write!(f, "adopt {it} ({name:?}) as the Service asks, although {ownership}")
                }
                _ => write!(f, "adopt {it} ({name:?}), since {ownership}"),
            },
            Self::Relabel { purpose: Relabel::ReplaceMark, .. } => {
                write!(f, "put this cluster's mark on {it}, since {}", Proof::EarlierMarkAndUid)
            }
            Self::Relabel { purpose: Relabel::ListParts, .. } => {
                write!(f, "note our listeners and targets in the labels of {it}")
            }
            Self::Relabel { purpose: Relabel::Join { group, .. }, .. } => write!(f, "join {group} on {it}"),
            Self::Relabel { purpose: Relabel::Leave(group), .. } => write!(f, "leave {group} on {it}"),
            Self::Relabel { purpose: Relabel::Regroup(Some(group)), .. } => {
                write!(f, "found {group} on {it}")
            }
            Self::Relabel { purpose: Relabel::Regroup(None), .. } => {
                write!(f, "make {it} this Service's own")
            }
            Self::Relabel { purpose: Relabel::Update, .. } => write!(f, "update the labels of {it}"),
            Self::Relabel { purpose: Relabel::Release(_), .. } => write!(f, "release {it}, which stays"),
            Self::Rename(name) => write!(f, "rename {it} to {name:?}"),
            Self::SetType(type_) => write!(f, "change the type of {it} to {type_}"),
            Self::Grow { type_, .. } => write!(f, "grow {it} to type {type_}, since it is full"),
            Self::SetAlgorithm(Algorithm::LeastConnections) => {
                write!(f, "set the algorithm of {it} to least_connections")
            }
            Self::SetAlgorithm(_) => write!(f, "set the algorithm of {it} to round_robin"),
            Self::SetProtection(on) => write!(f, "turn the delete protection of {it} {}", switch(on)),
            Self::SetPublic(on) => write!(f, "turn the public interface of {it} {}", switch(on)),
            Self::SetReverseDns(ip, name) => {
                write!(f, "set the reverse DNS of {ip} to {}", name.as_deref().unwrap_or("its default"))
            }
            Self::Attach { network, ip: Some(ip), .. } => {
                write!(f, "attach {it} to network {network} as {ip}")
            }
            Self::Attach { network, .. } => write!(f, "attach {it} to network {network}"),
            Self::Detach(network) => write!(f, "detach {it} from network {network}"),
            Self::AddListener(listener) => write!(f, "add listener {listener} to {it}"),
            Self::UpdateListener { old, new } if old.to_string() != new.to_string() => {
                write!(f, "change listener {old} of {it} into {new}")
            }
            Self::UpdateListener { old, new } => {
                let part =
                    if old.health_check == new.health_check { "HTTP settings" } else { "health check" };
                write!(f, "update the {part} of listener {} of {it}", new.listen_port)
            }
            Self::DeleteListener(port) => write!(f, "delete listener {port} of {it}"),
            Self::AddTarget(Backend { target, private, node }) => {
                write!(
                    f,
                    "add {target} ({node}) to {it} as a {}target",
                    if *private { "private " } else { "" }
                )
            }
            Self::RemoveTarget { target, .. } => write!(f, "remove target {target} from {it}"),
        }
    }
}
