//! The writes, as values.

use std::{fmt, net::IpAddr};

use ccm_core::{Effect, Event, Notice, Priority, Subject};

use crate::{
    client::{
        Id, ListenerSettings, Member, Method, NewFloatingIp, NewListener, NewLoadBalancer, NewMonitor,
        NewPool, Part, Protocol, Socket, Timing,
    },
    reason,
};

/// One write to Octavia or Neutron.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Create(Box<NewLoadBalancer>),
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
    /// Deletes one whose children are gone, for a provider that cannot take them with it.
    DeleteEmpty {
        id: Id,
    },
    /// Deletes a pool that no listener leads to.
    DeleteIdlePool {
        id: Id,
        pool: Id,
    },
    /// `tags` replace those of the part.
    Rename {
        id: Id,
        part: Part,
        name: String,
        tags: Option<Vec<String>>,
    },
    /// Replaces the tags of a listener or a pool.
    Tag {
        id: Id,
        part: Part,
        tags: Vec<String>,
    },
    Port {
        id: Id,
        port: Socket,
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
    CreateListener(Box<NewListener>),
    ConnectListener { listener: Id, pool: Id },
    UpdateListener { listener: Id, settings: Box<ListenerSettings> },
    DeleteListener { listener: Id },
    CreatePool { listener: Id, new: NewPool },
    UpdatePool { pool: Id, method: Method, sticky: Option<bool> },
    DeletePool { pool: Id },
    SetMembers { pool: Id, members: Vec<Member>, changes: Vec<Move> },
    SetMember { pool: Id, member: Member, change: Change },
    CreateMonitor { pool: Id, new: NewMonitor },
    UpdateMonitor { monitor: Id, timing: Timing },
    DeleteMonitor { monitor: Id, replaced: bool },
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
    /// It is checked on another port.
    Recheck,
    /// It gets weight 0, and so no new connection.
    Drain,
    Remove,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "add",
            Self::Enable => "enable",
            Self::Recheck => "move the check of",
            Self::Drain => "drain",
            Self::Remove => "remove",
        })
    }
}

impl Edit {
    fn adds_members(&self) -> bool {
        match self {
            Self::SetMembers { changes, .. } => changes.iter().any(|one| one.change == Change::Add),
            Self::SetMember { change, .. } => *change == Change::Add,
            _ => false,
        }
    }

    pub(super) fn removes_members(&self) -> bool {
        match self {
            Self::SetMembers { changes, .. } => changes.iter().any(|one| one.change == Change::Remove),
            Self::SetMember { change, .. } => *change == Change::Remove,
            _ => false,
        }
    }
}

impl ccm_core::Step for Step {
    fn effect(&self) -> Effect {
        match self {
            Self::Record { .. } => Effect::Bookkeeping,
            Self::Delete { .. }
            | Self::DeleteEmpty { .. }
            | Self::DetachAddress { .. }
            | Self::ReleaseAddress { .. }
            | Self::AllocateAddress { replaces: Some(_), .. } => Effect::ChangesAddress,
            Self::Create(_) | Self::AllocateAddress { .. } => Effect::Creates,
            Self::Port { edit: Edit::DeleteListener { .. } | Edit::DeletePool { .. }, .. } => {
                Effect::InterruptsTraffic
            }
            Self::Port { edit: Edit::UpdateListener { settings, .. }, .. }
                if settings.allowed_cidrs.is_some() =>
            {
                Effect::InterruptsTraffic
            }
            Self::Port { edit, .. } if edit.removes_members() => Effect::InterruptsTraffic,
            _ => Effect::Change,
        }
    }

    fn priority(&self) -> Priority {
        match self {
            Self::Port { edit, .. } if edit.adds_members() => Priority::AddTarget,
            _ => Priority::Normal,
        }
    }

    /// A refusal on one port, or of the address, delays no other port.
    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            // A refused setting must not keep the members from following the Nodes.
            (_, Self::Port { edit: Edit::UpdateListener { .. }, .. }) => false,
            (Self::Port { port, .. }, Self::Port { port: other, .. }) => port == other,
            (Self::Port { edit: Edit::CreateListener { .. }, .. }, Self::Record { .. })
            | (Self::AttachAddress { .. }, Self::DetachAddress { .. })
            | (Self::Rename { .. }, Self::Rename { .. })
            | (Self::ReleaseAddress { .. }, Self::Delete { .. }) => true,
            _ => false,
        }
    }

    /// Whether it rests on something being absent, or takes something away.
    fn needs_fresh_read(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Discard { .. })
            || matches!(ccm_core::Step::effect(self), Effect::InterruptsTraffic | Effect::ChangesAddress)
    }

    fn repairs(&self) -> bool {
        !matches!(self, Self::Record { .. } | Self::Discard { .. })
    }

    fn events(&self) -> Vec<Event> {
        let Self::Port { id, port, edit: Edit::SetMembers { changes, .. } } = self else { return Vec::new() };
        let event = |Move { change, member, node }: &Move| {
            let (reason, verb) = match change {
                Change::Add => (reason::ADDED_TO_LOAD_BALANCER, "joined"),
                Change::Enable | Change::Recheck => {
                    (reason::ADDED_TO_LOAD_BALANCER, "was switched back on at")
                }
                Change::Drain => (reason::REMOVED_FROM_LOAD_BALANCER, "gets no new connection from"),
                Change::Remove => (reason::REMOVED_FROM_LOAD_BALANCER, "left"),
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
                write!(f, "create load balancer {}", new.name)?;
                let places = [
                    ("port", &new.vip_port_id),
                    ("subnet", &new.vip_subnet_id),
                    ("network", &new.vip_network_id),
                ];
                if let Some((kind, Some(id))) = places.iter().find(|(_, id)| id.is_some()) {
                    write!(f, " on {kind} {id}")?;
                }
                write!(f, ", provider {provider}")?;
                let mut listeners = new.listeners.iter().flatten();
                listeners.try_for_each(|one| write!(f, ", {} port {}", one.protocol, one.protocol_port))
            }
            Self::Record { id, tags } if tags.is_empty() => write!(f, "take our tags off load balancer {id}"),
            Self::Record { id, tags } => write!(f, "tag load balancer {id} with {}", tags.join(" ")),
            Self::Discard { id, why } => {
                write!(f, "delete load balancer {id}, which {why} and has never served")
            }
            Self::Delete { id } => write!(f, "delete load balancer {id} with its listeners and pools"),
            Self::DeleteEmpty { id } => write!(f, "delete load balancer {id}"),
            Self::DeleteIdlePool { pool, .. } => write!(f, "delete pool {pool}, which no listener leads to"),
            Self::Rename { part, name, .. } => write!(f, "rename {part} to {name}"),
            Self::Tag { part, tags, .. } => write!(f, "tag {part} with {}", tags.join(" ")),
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

fn describe(port: Socket, edit: &Edit, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let unless_plain = |protocol: Protocol| {
        if protocol == port.1.into() { String::new() } else { format!(", {protocol}") }
    };
    match edit {
        Edit::CreateListener(new) => write!(f, "listen on port {port}{}", unless_plain(new.protocol)),
        Edit::ConnectListener { pool, .. } => write!(f, "send port {port} to pool {pool}"),
        Edit::UpdateListener { settings, .. } => write!(f, "set the listener of port {port} to {settings}"),
        Edit::DeleteListener { .. } => write!(f, "stop listening on port {port}"),
        Edit::CreatePool { new, .. } => {
            write!(f, "create the pool of port {port}, {}{}", new.lb_algorithm, unless_plain(new.protocol))
        }
        Edit::UpdatePool { method, sticky, .. } => {
            let affinity = match sticky {
                Some(true) => ", with session affinity",
                Some(false) => ", without session affinity",
                None => "",
            };
            write!(f, "set the pool of port {port} to enabled, {method}{affinity}")
        }
        Edit::DeletePool { .. } => write!(f, "delete the pool of port {port}"),
        Edit::SetMembers { changes, .. } => {
            let words = changes.iter().map(|Move { change, member, .. }| format!("{change} {member}"));
            write!(f, "change the members of port {port}: {}", words.collect::<Vec<_>>().join(", "))
        }
        Edit::SetMember { member, change, .. } => {
            write!(f, "change a member of port {port}: {change} {}:{}", member.address, member.protocol_port)
        }
        Edit::CreateMonitor { new: NewMonitor { probe, timing, .. }, .. } => {
            let path = probe.url_path.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
            write!(f, "monitor port {port} by {}{path}, {}", probe.kind, pace(timing))
        }
        Edit::UpdateMonitor { timing, .. } => {
            write!(f, "set the monitor of port {port} to enabled, {}", pace(timing))
        }
        Edit::DeleteMonitor { replaced, .. } => {
            write!(f, "delete the monitor of port {port}{}", if *replaced { ", to replace it" } else { "" })
        }
    }
}

fn pace(Timing { delay, timeout, max_retries, max_retries_down }: &Timing) -> String {
    format!("every {delay}s, timeout {timeout}s, up after {max_retries}, down after {max_retries_down}")
}
