//! The writes for a Service, as values.

use std::{fmt, net::IpAddr};

use ccm_core::{Effect, Event, Notice, Priority};

use super::ownership::Proof;
use crate::{
    client::{Id, NewLoadBalancer, Part, Rule},
    reason,
    tree::{Edit, Step},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Create(Box<NewLoadBalancer>),
    /// Deletes one that went to `ERROR` before it served. `name` is that of its successor.
    DeleteFailed {
        id: Id,
        name: String,
    },
    /// A write to a load balancer or to its floating IP.
    On {
        /// `None` for a floating IP that is on no load balancer.
        balancer: Option<Id>,
        step: Step,
        /// Why the load balancer is ours. It is shown with the steps that take, release or delete one.
        proof: Option<Proof>,
    },
    /// Puts the cluster mark on a floating IP that stays allocated. No other step waits for it.
    RetainAddress {
        id: Id,
        address: IpAddr,
        tags: Vec<String>,
    },
    /// Puts one floating IP in another's place. It is one step so that a refusal holds back the detaching too.
    Swap {
        id: Id,
        port: Id,
        old: (Id, IpAddr),
        new: (Id, IpAddr),
    },
    /// Takes the last guest's tag off a load balancer that has to stay. Without the tag no later plan finds the
    /// load balancer, so this step carries the Warning.
    UntagLastGuest {
        id: Id,
        tags: Vec<String>,
        why: Notice,
    },
    /// A write to the security group of this name.
    Group(String, GroupEdit),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GroupEdit {
    Create { description: String },
    AddRule { group: Id, rule: Rule },
    DeleteRule { id: Id, rule: Rule },
    Attach { group: Id, port: Id, node: String },
    Detach { group: Id, port: Id },
    Delete { group: Id },
}

impl Change {
    /// Whether it only makes the members or the security group follow the Nodes.
    pub(super) fn follows_nodes(&self) -> bool {
        matches!(
            self,
            Self::On { step: Step::Port { edit: Edit::SetMembers { .. } | Edit::SetMember { .. }, .. }, .. }
                | Self::Group(_, GroupEdit::Attach { .. })
        )
    }

    /// The addresses of the members that it creates.
    pub(super) fn added_members(&self) -> Vec<IpAddr> {
        let members: Vec<_> = match self {
            Self::Create(new) => {
                let pools = new.listeners.iter().flatten().flat_map(|listener| &listener.default_pool);
                pools.flat_map(|pool| pool.members.iter().flatten()).collect()
            }
            Self::On { step: Step::Port { edit: Edit::SetMembers { members, .. }, .. }, .. } => {
                members.iter().collect()
            }
            Self::On { step: Step::Port { edit: Edit::SetMember { member, .. }, .. }, .. } => vec![member],
            _ => Vec::new(),
        };
        members.into_iter().filter(|member| member.id.is_none()).map(|member| member.address).collect()
    }
}

/// Whether `step` must be left out after `refused`, when both are on one load balancer.
fn waits_for(step: &Step, refused: &Step) -> bool {
    match (step, refused) {
        // Clean-up finds a load balancer by its tag, and a floating IP by the VIP that it is on. So the tag and
        // the load balancer go only after every earlier step has succeeded.
        (Step::Record { .. } | Step::Delete { .. } | Step::DeleteEmpty { .. }, _)
        | (Step::ReleaseAddress { .. }, Step::AttachAddress { .. }) => true,
        // The listener still admits sources that the Service keeps out, and a floating IP would let them reach it.
        (
            Step::AllocateAddress { .. } | Step::AttachAddress { .. },
            Step::Port { edit: Edit::UpdateListener { settings, .. }, .. },
        ) => settings.allowed_cidrs.is_some(),
        _ => ccm_core::Step::waits_for(step, refused),
    }
}

impl ccm_core::Step for Change {
    fn effect(&self) -> Effect {
        match self {
            // The Go controller reads these tags, so writing them is a change and not mere bookkeeping.
            Self::On { step: Step::Record { .. }, .. } => Effect::Change,
            Self::On { step, .. } => step.effect(),
            Self::Create(_) => Effect::Creates,
            Self::Swap { .. } => Effect::ChangesAddress,
            Self::Group(_, GroupEdit::Detach { .. }) => Effect::InterruptsTraffic,
            Self::Group(_, GroupEdit::DeleteRule { rule, .. }) if rule.is_ingress() => {
                Effect::InterruptsTraffic
            }
            _ => Effect::Change,
        }
    }

    fn priority(&self) -> Priority {
        match self {
            Self::On { step, .. } => step.priority(),
            // Without the group, a new member gets no traffic.
            Self::Group(_, GroupEdit::Attach { .. }) => Priority::AddTarget,
            _ => Priority::Normal,
        }
    }

    /// A Node that joins or leaves ends no quota.
    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Create(new), Self::Create(earlier)) => new.without_members() == earlier.without_members(),
            _ => self == earlier,
        }
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (Self::On { balancer, step, .. }, Self::On { balancer: other, step: refused, .. }) => {
                balancer == other && waits_for(step, refused)
            }
            (Self::UntagLastGuest { id, .. }, Self::On { balancer, .. }) => Some(id) == balancer.as_ref(),
            (Self::Group(_, GroupEdit::Attach { .. }), Self::Group(_, GroupEdit::Attach { .. })) => false,
            (Self::Group(..), Self::Group(..)) => true,
            _ => false,
        }
    }

    /// Whether it makes what costs money, or takes away more than a member.
    fn needs_fresh_read(&self) -> bool {
        match self {
            _ if self.follows_nodes() => false,
            Self::On { step, .. } => {
                step.needs_fresh_read()
                    || matches!(step, Step::Record { .. } | Step::Rename { .. } | Step::Tag { .. })
            }
            Self::Group(_, edit) => matches!(edit, GroupEdit::Create { .. } | GroupEdit::Delete { .. }),
            Self::Create(_)
            | Self::DeleteFailed { .. }
            | Self::Swap { .. }
            | Self::UntagLastGuest { .. }
            | Self::RetainAddress { .. } => true,
        }
    }

    fn exposes(&self) -> bool {
        match self {
            Self::Create(_) | Self::On { step: Step::AttachAddress { .. }, .. } => true,
            Self::On { step: Step::AllocateAddress { new, .. }, .. } => new.port_id.is_some(),
            Self::On { step: Step::Port { edit, .. }, .. } => matches!(edit, Edit::CreateListener(_)),
            _ => false,
        }
    }

    fn repairs(&self) -> bool {
        match self {
            Self::On { step, .. } => step.repairs(),
            Self::DeleteFailed { .. } | Self::UntagLastGuest { .. } | Self::RetainAddress { .. } => false,
            Self::Create(_) | Self::Swap { .. } | Self::Group(..) => true,
        }
    }

    fn events(&self) -> Vec<Event> {
        match self {
            Self::On { step: Step::Rename { id, part: Part::Root, name, .. }, .. } => {
                let message =
                    format!("load balancer {id} was named for another --cluster-name, and is now {name}");
                vec![Event::Warning(Notice::new(reason::LOAD_BALANCER_RENAME, message))]
            }
            Self::UntagLastGuest { why, .. } => vec![Event::Warning(why.clone())],
            Self::RetainAddress { address, .. } => {
                let message = format!("floating IP {address} stays allocated, because of keep-floatingip");
                vec![Event::Normal(Notice::new(reason::FLOATING_IP_RETAINED, message))]
            }
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(new) => Step::Create(new.clone()).fmt(f),
            Self::DeleteFailed { id, .. } => {
                Step::Discard { id: id.clone(), why: "went to state ERROR" }.fmt(f)
            }
            Self::On { step, proof: None, .. } => step.fmt(f),
            Self::On { step, proof: Some(proof), .. } => write!(f, "{step} (ours: {proof})"),
            Self::RetainAddress { address, .. } => {
                write!(f, "put the cluster mark on floating IP {address}, which stays allocated")
            }
            Self::Swap { old: (_, old), new: (_, new), .. } => {
                write!(f, "attach floating IP {new} in place of {old}")
            }
            Self::UntagLastGuest { id, tags, .. } => {
                Step::Record { id: id.clone(), tags: tags.clone() }.fmt(f)
            }
            Self::Group(name, edit) => match edit {
                GroupEdit::Create { .. } => write!(f, "create security group {name}"),
                GroupEdit::AddRule { rule, .. } => write!(f, "add security group rule {rule}"),
                GroupEdit::DeleteRule { rule, .. } => write!(f, "delete security group rule {rule}"),
                GroupEdit::Attach { node, .. } => {
                    write!(f, "put the port of Node {node} into the security group")
                }
                GroupEdit::Detach { port, .. } => write!(f, "take port {port} out of the security group"),
                GroupEdit::Delete { .. } => write!(f, "delete security group {name}"),
            },
        }
    }
}
