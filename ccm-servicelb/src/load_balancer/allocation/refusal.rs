//! Telling a Service who has the port that it asks for.

use std::collections::BTreeSet;

use ccm_core::{
    Notice, Problem,
    ports::{Holder, Name, Port},
    service::DEGRADED,
    text::some_of,
};

use super::Allocation;
use crate::{
    config::{Config, Mode},
    load_balancer::{annotations::ADDRESSES, parse::Wanted, plan::ServicePlan},
    reason,
};

/// A conflict that leaves the Service some Nodes only degrades it, unless it `is_blocked` by it.
pub(crate) fn report(
    config: &Config,
    want: &Wanted,
    allocation: &Allocation,
    is_blocked: bool,
    plan: &mut ServicePlan,
) {
    let Allocation { reserved, conflicts, contested, queued_behind, .. } = allocation;
    let mut warn = |notice: Notice, blocks: bool| {
        plan.notices.push(notice.clone());
        plan.report.conditions.push((DEGRADED, notice.clone()));
        if blocks {
            plan.block(Problem::Wait(notice));
        }
    };
    if !reserved.is_empty() {
        let ports = reserved.iter().map(|(port, holder)| match holder {
            Holder::NodePort(service) => format!("{port} is a node port of Service {service}"),
            _ => format!("{port} is reserved for the Nodes' own use"),
        });
        let message = format!(
            "{}, so the Service gets no address. Use another port, or change the daemon's --reserved-ports",
            some_of(ports)
        );
        warn(Notice::new(reason::PORT_RESERVED, message), true);
    }
    if !conflicts.is_empty() {
        let or_addresses = match want.serving.mode() {
            Mode::Direct => format!(", or other addresses with {ADDRESSES}"),
            Mode::Pods => String::new(),
        };
        let message = format!(
            "a host port is taken on {}: {}. Use another port, or other Nodes with the label {}{or_addresses}",
            some_of(conflicts.keys()),
            holders(&conflicts.values().flatten().cloned().collect()),
            config.program.key("lbpool"),
        );
        warn(Notice::new(reason::HOST_PORT_TAKEN, message), is_blocked);
    }
    if !contested.is_empty() {
        let message = format!(
            "a port is also used on the same address, so clients may reach either Service: {}. That one is another \
             controller's or paused, or has it as a node port or through externalIPs. Give one of the two another port",
            holders(contested)
        );
        warn(Notice::new(reason::PORT_SHARED, message), true);
    }
    if let Some(previous) = queued_behind {
        plan.block(Problem::wait(format!("waiting for Service {previous} to give up its address")));
    }
}

fn holders(held: &BTreeSet<(Port, Name)>) -> String {
    some_of(held.iter().map(|(port, service)| format!("{port} by Service {service}")))
}
