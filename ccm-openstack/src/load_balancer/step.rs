//! The writes, as values.

use std::{fmt, net::IpAddr};

use ccm_core::{Effect, Event, Notice, Subject};

use crate::client::{Id, Member, Method, NewFloatingIp, NewLoadBalancer, Probe, Timing};

/// One write to Octavia or Neutron.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Create(NewLoadBalancer),
    /// Replaces the tags, of which only ours differ.
    Record {
        id: Id,
        tags: Vec<String>,
    },
    /// Deletes one that has never served.
    Discard {
        id: Id,
        why: &'static str,
    },
    Delete {
        id: Id,
    },
    Port {
        id: Id,
        port: u16,
        edit: Edit,
    },
    AllocateAddress {
        new: NewFloatingIp,
        replaces: Option<IpAddr>,
    },
    AttachAddress {
        id: Id,
        address: IpAddr,
        port: Id,
    },
    DetachAddress {
        id: Id,
        address: IpAddr,
    },
    ReleaseAddress {
        id: Id,
        address: IpAddr,
    },
}

/// A write to what lies behind one port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edit {
    CreateListener { name: String },
    ConnectListener { listener: Id, pool: Id },
    DeleteListener { listener: Id },
    CreatePool { listener: Id, name: String, method: Method },
    UpdatePool { pool: Id, method: Method },
    DeletePool { pool: Id },
    SetMembers { pool: Id, members: Vec<Member>, changes: Vec<Move> },
    CreateMonitor { pool: Id, name: String, probe: Probe, timing: Timing },
    UpdateMonitor { monitor: Id, timing: Timing },
    DeleteMonitor { monitor: Id },
}

/// What a batch does to one member.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Move {
    pub(crate) change: Change,
    /// Its name and address.
    pub(crate) member: String,
    pub(crate) node: Option<Subject>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Add,
    Enable,
    Remove,
}

impl Step {
    /// Whether it rests on something being absent, or takes something away.
    pub(crate) fn needs_confirming(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Discard { .. })
            || matches!(ccm_core::Step::effect(self), Effect::InterruptsTraffic | Effect::ChangesAddress)
    }
}

impl Edit {
    pub(super) fn removes_members(&self) -> bool {
        matches!(self, Self::SetMembers { changes, .. } if changes.iter().any(|one| one.change == Change::Remove))
    }
}

impl ccm_core::Step for Step {
    fn effect(&self) -> Effect {
        match self {
            Self::Record { .. } => Effect::Bookkeeping,
            Self::Delete { .. }
            | Self::DetachAddress { .. }
            | Self::ReleaseAddress { .. }
            | Self::AllocateAddress { replaces: Some(_), .. } => Effect::ChangesAddress,
            Self::Port { edit: Edit::DeleteListener { .. } | Edit::DeletePool { .. }, .. } => {
                Effect::InterruptsTraffic
            }
            Self::Port { edit, .. } if edit.removes_members() => Effect::InterruptsTraffic,
            _ => Effect::Change,
        }
    }

    /// A refusal on one port, or of the address, holds up no other port.
    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (Self::Port { port, .. }, Self::Port { port: other, .. }) => port == other,
            (Self::Port { edit: Edit::CreateListener { .. }, .. }, Self::Record { .. })
            | (Self::AttachAddress { .. }, Self::DetachAddress { .. })
            | (Self::ReleaseAddress { .. }, Self::Delete { .. }) => true,
            _ => false,
        }
    }

    fn repairs(&self) -> bool {
        !matches!(self, Self::Record { .. } | Self::Discard { .. })
    }

    fn events(&self) -> Vec<Event> {
        let Self::Port { id, port, edit: Edit::SetMembers { changes, .. } } = self else { return Vec::new() };
        let event = |Move { change, member, node }: &Move| {
            let (reason, verb) = match change {
                Change::Add => ("AddedToLoadBalancer", "joined"),
                Change::Enable => ("AddedToLoadBalancer", "was switched back on at"),
                Change::Remove => ("RemovedFromLoadBalancer", "left"),
            };
            let notice = Notice::new(reason, format!("{member} {verb} port {port} of load balancer {id}"));
            Event::Normal(node.iter().cloned().fold(notice, Notice::about))
        };
        changes.iter().map(event).collect()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(new) => {
                let provider = new.provider.as_deref().unwrap_or("the cloud's default");
                write!(
                    f,
                    "create load balancer {} on subnet {}, provider {provider}",
                    new.name, new.vip_subnet_id
                )
            }
            Self::Record { id, tags } => write!(f, "tag load balancer {id} with {}", tags.join(" ")),
            Self::Discard { id, why } => {
                write!(f, "delete load balancer {id}, which {why} and has never served")
            }
            Self::Delete { id } => write!(f, "delete load balancer {id} with its listeners and pools"),
            Self::Port { port, edit, .. } => describe(*port, edit, f),
            Self::AllocateAddress { new, replaces } => {
                match new.floating_ip_address {
                    Some(address) => write!(f, "allocate floating IP {address}")?,
                    None => write!(f, "allocate a floating IP")?,
                }
                write!(f, " from network {}", new.floating_network_id)?;
                replaces.iter().try_for_each(|old| write!(f, ", since {old} is no longer in the project"))
            }
            Self::AttachAddress { address, .. } => write!(f, "attach floating IP {address}"),
            Self::DetachAddress { address, .. } => {
                write!(f, "detach floating IP {address}, which stays allocated")
            }
            Self::ReleaseAddress { address, .. } => write!(f, "release floating IP {address}"),
        }
    }
}

fn describe(port: u16, edit: &Edit, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match edit {
        Edit::CreateListener { .. } => write!(f, "listen on port {port}"),
        Edit::ConnectListener { pool, .. } => write!(f, "send port {port} to pool {pool}"),
        Edit::DeleteListener { .. } => write!(f, "stop listening on port {port}"),
        Edit::CreatePool { method, .. } => write!(f, "create the pool of port {port}, {method}"),
        Edit::UpdatePool { method, .. } => write!(f, "set the pool of port {port} to enabled, {method}"),
        Edit::DeletePool { .. } => write!(f, "delete the pool of port {port}"),
        Edit::SetMembers { changes, .. } => {
            let words = changes.iter().map(|Move { change, member, .. }| match change {
                Change::Add => format!("add {member}"),
                Change::Enable => format!("enable {member}"),
                Change::Remove => format!("remove {member}"),
            });
            write!(f, "change the members of port {port}: {}", words.collect::<Vec<_>>().join(", "))
        }
        Edit::CreateMonitor { probe, timing, .. } => {
            let path = probe.url_path.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
            write!(f, "monitor port {port} by {}{path}, {}", probe.kind, pace(timing))
        }
        Edit::UpdateMonitor { timing, .. } => {
            write!(f, "set the monitor of port {port} to enabled, {}", pace(timing))
        }
        Edit::DeleteMonitor { .. } => write!(f, "delete the monitor of port {port}, to replace it"),
    }
}

fn pace(Timing { delay, timeout, max_retries, max_retries_down }: &Timing) -> String {
    format!("every {delay}s, timeout {timeout}s, up after {max_retries}, down after {max_retries_down}")
}
