//! The writes that a Service's pass makes to Floating IPs.

use std::{fmt, net::IpAddr};

use ccm_core::{Effect, Event, KeyedMutex, Notice, Problem, Step, service::Family};
use reqwest::Method;
use serde_json::json;

use crate::{
    client::{FloatingIp, Labels, Listed},
    cloud::Cloud,
    reason,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// It is assigned from the start, since an unassigned address looks as if its cluster were gone.
    Create { family: Family, name: String, labels: Labels, holder: (String, u64), replaces_address: bool },
    On {
        id: u64,
        address: IpAddr,
        /// The labels that it was planned from.
        seen: Labels,
        edit: Edit,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edit {
    Relabel { name: String, labels: Labels, purpose: Relabel },
    SetReverseDns(Option<String>),
    SetProtection(bool),
    Unassign,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relabel {
    Claim {
        replaces_address: bool,
    },
    Update,
    /// Other members stay.
    Leave,
    /// With the Warning that it stays, if a cluster created it.
    Release(Option<Notice>),
}

impl Change {
    pub(super) fn on(floating_ip: &FloatingIp, address: IpAddr, edit: Edit) -> Self {
        Self::On { id: floating_ip.id, address, seen: floating_ip.labels.clone(), edit }
    }

    /// Services of different lanes can want one address. So writes to it take `turns`, and one that rests on who uses the
    /// address is planned again if that has changed.
    pub(super) async fn apply(&self, cloud: &Cloud, turns: &KeyedMutex<u64>) -> Result<(), Problem> {
        let (client, inventory) = (&cloud.client, &cloud.floating_ips);
        let (id, address, seen, edit) = match self {
            Self::On { id, address, seen, edit } => (*id, address, seen, edit),
            Self::Create { family, name, labels, holder: (_, server), .. } => {
                let body = json!({ "type": FloatingIp::type_of(*family), "name": name, "labels": labels, "server": server });
                let mut accepted = client.begin(Method::POST, FloatingIp::PATH, Some(&body)).await?;
                let created = accepted.floating_ip.take();
                let completed = client.complete(accepted).await;
                created.into_iter().for_each(|created| inventory.created(created));
                return Ok(completed?);
            }
        };
        let _turn = turns.lock(id).await;
        if matches!(edit, Edit::Relabel { .. } | Edit::Unassign | Edit::Delete)
            && inventory.get(id, None).await?.is_none_or(|now| now.labels != *seen)
        {
            return Err(Problem::Stale(Notice::new(
                reason::RECONCILING,
                "its labels have just been changed",
            )));
        }
        let (method, suffix, body) = match edit {
            Edit::Relabel { name, labels, .. } => {
                (Method::PUT, "", Some(json!({ "name": name, "labels": labels })))
            }
            Edit::SetReverseDns(name) => {
                (Method::POST, "/actions/change_dns_ptr", Some(json!({ "ip": address, "dns_ptr": name })))
            }
            Edit::SetProtection(on) => {
                (Method::POST, "/actions/change_protection", Some(json!({ "delete": on })))
            }
            Edit::Unassign => (Method::POST, "/actions/unassign", None),
            Edit::Delete => (Method::DELETE, "", None),
        };
        let written =
            client.write(method, &format!("{}/{id}{suffix}", FloatingIp::PATH), body.as_ref()).await;
        inventory.mark_stale(id);
        match written {
            // A move was under way when the address was unassigned.
            Err(error) if error.is("must_be_unassigned") => {
                Err(Problem::Stale(Notice::new(reason::CLOUD_REFUSED, error.to_string())))
            }
            written => Ok(written?),
        }
    }
}

impl Step for Change {
    fn effect(&self) -> Effect {
        match self {
            Self::Create { replaces_address: true, .. }
            | Self::On {
                edit: Edit::Delete | Edit::Relabel { purpose: Relabel::Claim { replaces_address: true }, .. },
                ..
            } => Effect::ChangesAddress,
            Self::Create { .. } => Effect::Creates,
            Self::On { edit: Edit::Unassign, .. } => Effect::InterruptsTraffic,
            Self::On { .. } => Effect::Change,
        }
    }

    /// A write replaces all labels, and the address may since have gone to somebody else.
    fn needs_fresh_read(&self) -> bool {
        true
    }

    fn exposes(&self) -> bool {
        matches!(
            self,
            Self::Create { .. } | Self::On { edit: Edit::Relabel { purpose: Relabel::Claim { .. }, .. }, .. }
        )
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (_, Self::On { edit: Edit::SetReverseDns(_), .. }) => false,
            (Self::On { id, .. }, Self::On { id: refused, .. }) => id == refused,
            _ => false,
        }
    }

    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Create { name, .. }, Self::Create { name: earlier, .. }) => name == earlier,
            _ => self == earlier,
        }
    }

    fn events(&self) -> Vec<Event> {
        match self {
            Self::On { edit: Edit::Relabel { purpose: Relabel::Release(Some(kept)), .. }, .. } => {
                vec![Event::Warning(kept.clone())]
            }
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, edit) = match self {
            Self::Create { name, holder: (node, _), .. } => {
                return write!(f, "create Floating IP {name:?} on Node {node}");
            }
            Self::On { address, edit, .. } => (address, edit),
        };
        let verb = match edit {
            Edit::Relabel { purpose: Relabel::Claim { .. }, .. } => "claim",
            Edit::Relabel { purpose: Relabel::Update, .. } => "update the labels of",
            Edit::Relabel { purpose: Relabel::Leave, .. } => {
                return write!(
                    f,
                    "leave Floating IP {address}, which is released or deleted with its last member"
                );
            }
            Edit::Relabel { purpose: Relabel::Release(_), .. } => "release",
            Edit::SetReverseDns(Some(name)) => {
                return write!(f, "set the reverse DNS of {address} to {name}");
            }
            Edit::SetReverseDns(None) => "reset the reverse DNS of",
            Edit::SetProtection(true) => "turn on the delete protection of",
            Edit::SetProtection(false) => "turn off the delete protection of",
            Edit::Unassign => "unassign",
            Edit::Delete => "delete",
        };
        write!(f, "{verb} Floating IP {address}")
    }
}
