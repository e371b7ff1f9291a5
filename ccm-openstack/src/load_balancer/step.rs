//! The writes for a Service, as values.

use std::{fmt, net::IpAddr};

use ccm_core::{Effect, Event, Notice};

use crate::{
    client::{Id, NewLoadBalancer, Part, Rule},
    reason,
    tree::Step,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Create(Box<NewLoadBalancer>),
    /// Deletes one that went to `ERROR` before it served. `name` is that of its successor.
    DeleteFailed {
        id: Id,
        name: String,
    },
    /// A write to this load balancer or to its floating IP. One that is on no load balancer has no ID.
    On(Option<Id>, Step),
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

impl ccm_core::Step for Change {
    fn effect(&self) -> Effect {
        match self {
            // The Go controller reads these tags, so writing them is a change and not mere bookkeeping.
            Self::On(_, Step::Record { .. }) => Effect::Change,
            Self::On(_, step) => step.effect(),
            Self::Create(_) => Effect::Creates,
            Self::Swap { .. } => Effect::ChangesAddress,
            Self::Group(_, GroupEdit::Detach { .. }) => Effect::InterruptsTraffic,
            Self::Group(_, GroupEdit::DeleteRule { rule, .. }) if rule.is_ingress() => {
                Effect::InterruptsTraffic
            }
            _ => Effect::Change,
        }
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            // Clean-up finds a load balancer by its tag, and a floating IP by the VIP that it is on. So the tag and
            // the load balancer go only after every earlier step has succeeded.
            (
                Self::On(a, Step::Record { .. } | Step::Delete { .. } | Step::DeleteEmpty { .. }),
                Self::On(b, _),
            ) => a == b,
            (Self::UntagLastGuest { id, .. }, Self::On(other, _)) => Some(id) == other.as_ref(),
            (Self::On(_, Step::ReleaseAddress { .. }), Self::On(_, Step::AttachAddress { .. })) => true,
            (Self::On(a, step), Self::On(b, refused)) => a == b && step.waits_for(refused),
            (Self::Group(_, GroupEdit::Attach { .. }), Self::Group(_, GroupEdit::Attach { .. })) => false,
            (Self::Group(..), Self::Group(..)) => true,
            _ => false,
        }
    }

    /// Whether it makes what costs money, or takes away more than a member.
    fn needs_fresh_read(&self) -> bool {
        use crate::tree::Edit::{SetMember, SetMembers};
        match self {
            Self::On(_, Step::Port { edit: SetMembers { .. } | SetMember { .. }, .. }) => false,
            Self::On(_, step) => {
                step.needs_fresh_read() || matches!(step, Step::Record { .. } | Step::Rename { .. })
            }
            Self::Group(_, edit) => matches!(edit, GroupEdit::Create { .. } | GroupEdit::Delete { .. }),
            Self::Create(_) | Self::DeleteFailed { .. } | Self::Swap { .. } | Self::UntagLastGuest { .. } => {
                true
            }
        }
    }

    fn repairs(&self) -> bool {
        match self {
            Self::On(_, step) => step.repairs(),
            Self::DeleteFailed { .. } | Self::UntagLastGuest { .. } => false,
            Self::Create(_) | Self::Swap { .. } | Self::Group(..) => true,
        }
    }

    fn events(&self) -> Vec<Event> {
        match self {
            Self::On(_, Step::Rename { id, part: Part::Root, name, .. }) => {
                let message =
                    format!("load balancer {id} was named for another --cluster-name, and is now {name}");
                vec![Event::Warning(Notice::new(reason::LOAD_BALANCER_RENAME, message))]
            }
            Self::UntagLastGuest { why, .. } => vec![Event::Warning(why.clone())],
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
            Self::On(_, step) => step.fmt(f),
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
