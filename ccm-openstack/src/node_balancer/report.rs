//! The address and the state, for the log, the metrics, `plan` and `bootstrap`.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use serde::Serialize;

use super::{Situation, ownership::Ownership};
use crate::{
    client::{Id, Status},
    metrics::{INFO, MEMBERS, PAUSED, PORT_DOWN, READY},
    tree::Tree,
};

/// A load balancer as it was observed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Summary {
    pub(crate) name: String,
    id: Id,
    provider: String,
    state: Status,
    vip: Option<IpAddr>,
    pub(super) floating_ip: Option<IpAddr>,
    /// The one that clients use.
    address: Option<IpAddr>,
    /// By port. They are read only while it is `ACTIVE`.
    members: BTreeMap<u16, Vec<IpAddr>>,
    /// The ports whose members all fail their health monitor.
    #[serde(skip)]
    down: Vec<u16>,
    #[serde(skip)]
    pub(super) ownership: Ownership,
}

impl Summary {
    pub(super) fn of(situation: &Situation, tree: &Tree, ownership: Ownership) -> Self {
        let (root, floating_ip) = (&tree.root, situation.addresses.attached.as_ref().map(|one| one.address));
        let members = |port| {
            let mut addresses: Vec<_> = tree.members(port).iter().map(|member| member.address).collect();
            addresses.sort();
            (port, addresses)
        };
        let ports = situation.section.ports().filter(|_| root.provisioning_status == Status::Active);
        Self {
            name: situation.section.name.clone(),
            id: root.id.clone(),
            provider: root.provider.clone(),
            state: root.provisioning_status,
            vip: root.vip_address,
            floating_ip,
            address: floating_ip.or(root.vip_address),
            members: ports.map(members).collect(),
            down: situation.section.ports().filter(|port| tree.is_down(*port)).collect(),
            ownership,
        }
    }

    fn labels(&self) -> [String; 6] {
        let text = |address: Option<IpAddr>| address.map(|address| address.to_string()).unwrap_or_default();
        let (id, state) = (self.id.to_string(), self.state.to_string());
        [self.name.clone(), id, self.provider.clone(), state, text(self.vip), text(self.floating_ip)]
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        self.floating_ip.iter().try_for_each(|address| write!(f, ", floating IP {address}"))?;
        self.vip.iter().try_for_each(|address| write!(f, ", VIP {address}"))?;
        write!(f, ", ID {}", self.id)
    }
}

/// Replaces the series of `old` by those of `new`, and logs a change.
pub(super) fn show(old: Option<&Summary>, new: Option<&Summary>) {
    // Removing fails only for a series that is not there.
    if let Some(old) = old {
        let _ = INFO.remove_label_values(&old.labels());
        for port in old.members.keys() {
            let _ = MEMBERS.remove_label_values(&[&old.name, &port.to_string()]);
            let _ = PORT_DOWN.remove_label_values(&[&old.name, &port.to_string()]);
        }
    }
    let Some(new) = new else { return };
    INFO.with_label_values(&new.labels()).set(1);
    for (port, members) in &new.members {
        MEMBERS.with_label_values(&[&new.name, &port.to_string()]).set(members.len() as i64);
        PORT_DOWN.with_label_values(&[&new.name, &port.to_string()]).set(new.down.contains(port).into());
    }
    if old.is_none_or(|old| old.labels() != new.labels()) {
        tracing::info!("the load balancer is {new}");
    }
}

/// Sets whether a section is ready and whether it is paused; `None` once it is gone.
pub(super) fn show_health(name: &str, ready_and_paused: Option<[bool; 2]>) {
    for (index, gauge) in [&READY, &PAUSED].into_iter().enumerate() {
        match ready_and_paused {
            Some(values) => gauge.with_label_values(&[name]).set(values[index].into()),
            None => drop(gauge.remove_label_values(&[name])),
        }
    }
}
