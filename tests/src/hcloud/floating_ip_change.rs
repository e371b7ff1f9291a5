//! What the action on a Floating IP does when it ends.

use std::net::IpAddr;

use super::floating_ip::FloatingIp;
use super::id::Id;
use super::model::Project;
use super::reply::{Outcome, Refusal};

#[derive(Clone)]
pub(super) enum FloatingIpChange {
    Assign { from: Option<Id>, to: Id, locks_server: bool },
    Unassign,
    DnsPtr { ip: IpAddr, name: Option<String> },
    Protection { delete: bool },
}

impl FloatingIpChange {
    /// The server that is busy while this change runs.
    pub(super) fn locked_server(&self) -> Option<Id> {
        match self {
            Self::Assign { to, locks_server: true, .. } => Some(*to),
            _ => None,
        }
    }

    pub(super) fn succeed(self, id: Id, project: &mut Project) -> Outcome<()> {
        let floating_ip: &mut FloatingIp =
            project.floating_ips.get_mut(&id).ok_or_else(|| Refusal::not_found("floating_ip"))?;
        match self {
            // The object has named its server since the request, unless that was deleted meanwhile.
            Self::Assign { .. } => floating_ip.routed_to = floating_ip.server,
            Self::Unassign => (floating_ip.server, floating_ip.routed_to) = (None, None),
            Self::DnsPtr { ip, name } => {
                floating_ip.dns_ptr.remove(&ip);
                floating_ip.dns_ptr.extend(name.map(|name| (ip, name)));
            }
            Self::Protection { delete } => floating_ip.protected = delete,
        }
        Ok(())
    }

    pub(super) fn fail(self, id: Id, project: &mut Project) {
        if let Self::Assign { from, .. } = self {
            let from = from.filter(|server| project.servers.contains_key(server));
            project.floating_ips.entry(id).and_modify(|it| it.server = from);
        }
    }
}
