//! One Octavia load balancer's listeners, pools, members and monitors, whoever wants them.

mod apply;
mod observe;
mod plan;
pub(crate) mod stalled;
mod step;

use std::{collections::HashSet, net::IpAddr};

use ccm_core::Subject;
pub(crate) use observe::{Branch, Tree};
pub(crate) use plan::{plan, removal};
pub(crate) use step::{Change, Edit, Step};

use crate::client::{
    Id, ListenerSettings, Member, Method, NewListener, NewMonitor, NewPool, Persistence, Probe, Protocol,
    Socket, Status, Timing,
};

/// What one port should lead to.
#[derive(Clone, Debug)]
pub(crate) struct Frontend {
    pub(crate) port: Socket,
    /// The names of the listener, the pool and the monitor. They are given at creation and never corrected.
    pub(crate) names: [String; 3],
    pub(crate) method: Method,
    /// `None` for no monitor.
    pub(crate) probe: Option<Probe>,
    pub(crate) timing: Timing,
    pub(crate) backends: Vec<Backend>,
    /// Whether members that are not among the backends stay.
    pub(crate) keep_others: bool,
    /// The addresses and ports of other members that stay for now, with weight 0.
    pub(crate) draining: Vec<(IpAddr, u16)>,
    /// The subnet of new members.
    pub(crate) subnet: Option<Id>,
    /// Without it, what is new is plain, and what exists stays as it is in these respects.
    pub(crate) shape: Option<Shape>,
}

/// The protocols and settings of a port.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) listener: Protocol,
    pub(crate) pool: Protocol,
    pub(crate) settings: ListenerSettings,
    /// The tags of a new listener.
    pub(crate) tags: Vec<String>,
    pub(crate) sticky: bool,
    /// Where members are checked, if not on their own port.
    pub(crate) monitor_port: Option<u16>,
    /// Whether the provider takes members only one at a time.
    pub(crate) serial: bool,
}

impl Frontend {
    /// The listener with all that hangs on it, for a load balancer that is created whole.
    pub(crate) fn populated(&self, with_monitor: bool) -> NewListener {
        let members = self.distinct_backends().map(|backend| self.new_member(backend)).collect();
        let healthmonitor = self.new_monitor().filter(|_| with_monitor);
        let pool = NewPool { members: Some(members), healthmonitor, ..self.new_pool() };
        NewListener { default_pool: Some(pool), ..self.new_listener() }
    }

    /// Two Nodes share an address while one replaces the other, and Octavia refuses a member sent twice.
    fn distinct_backends(&self) -> impl Iterator<Item = &Backend> {
        let mut seen = HashSet::new();
        self.backends.iter().filter(move |backend| seen.insert((backend.address, backend.port)))
    }

    fn new_listener(&self) -> NewListener {
        let shape = self.shape.as_ref();
        NewListener {
            name: self.names[0].clone(),
            protocol: shape.map_or(self.port.1.into(), |shape| shape.listener),
            protocol_port: self.port.0,
            tags: shape.map(|shape| shape.tags.clone()),
            settings: shape.map(|shape| shape.settings.clone()).unwrap_or_default(),
            default_pool: None,
        }
    }

    fn new_pool(&self) -> NewPool {
        let shape = self.shape.as_ref();
        NewPool {
            name: self.names[1].clone(),
            protocol: shape.map_or(self.port.1.into(), |shape| shape.pool),
            lb_algorithm: self.method,
            session_persistence: shape.is_some_and(|shape| shape.sticky).then_some(Persistence::SourceIp),
            members: None,
            healthmonitor: None,
        }
    }

    fn new_monitor(&self) -> Option<NewMonitor> {
        Some(NewMonitor { name: self.names[2].clone(), probe: self.probe.clone()?, timing: self.timing })
    }

    fn new_member(&self, backend: &Backend) -> Member {
        Member {
            id: None,
            name: backend.name.clone(),
            address: backend.address,
            protocol_port: backend.port,
            weight: 1,
            admin_state_up: true,
            backup: false,
            subnet_id: self.subnet.clone(),
            monitor_address: None,
            monitor_port: self.shape.as_ref().and_then(|shape| shape.monitor_port),
            provisioning_status: Status::Active,
            operating_status: None,
            created_at: None,
        }
    }
}

/// A machine that should get traffic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
}

/// Finds the Node that a member stands for, by the member's name and address.
pub(crate) type NodeOf<'a> = &'a dyn Fn(&str, IpAddr) -> Option<Subject>;
