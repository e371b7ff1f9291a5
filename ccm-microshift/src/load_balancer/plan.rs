//! Turns a Service's decision into its status, conditions and Warnings.

use std::{convert::Infallible, fmt, net::IpAddr, time::Duration};

use ccm_core::{
    Notice, Plan, Problem,
    ports::{Conflict, Holder},
    service::{Record, Report, SourceFilter},
};
use k8s_openapi::api::core::v1::LoadBalancerIngress;

use super::{
    addresses,
    allocate::{Conflicts, Outcome},
    identify::{Role, router},
    observe::Actual,
    parse::{PORTS_ERROR, Wanted},
};
use crate::{ovn::Forwarding, reason};

/// Nothing announces that a process has closed its socket.
const PROCESS_RECHECK: Duration = Duration::from_secs(2);

pub(super) fn plan(role: Role, want: &Wanted, actual: &Actual) -> Plan<Infallible, Report> {
    let decision = &actual.decision;
    let entry =
        |address: &IpAddr| LoadBalancerIngress { ip: Some(address.to_string()), ..Default::default() };
    let mut plan = Plan::<_, Report> { notices: decision.warnings.clone(), ..Plan::default() };
    plan.report.ingress = decision.publish.as_ref().map(|addresses| addresses.iter().map(entry).collect());
    plan.report.record = decision.grant.as_ref().map(|grant| Record::new(&want.uid, grant));

    let not_served = match &decision.outcome {
        Outcome::Served => None,
        Outcome::Queued(previous) => {
            Some(Notice::new(reason::RECONCILING, format!("waiting for {previous} to give up its address")))
        }
        Outcome::NoAddress(why) => {
            // The runtime words the Warning about source ranges.
            plan.notices
                .extend(Some(why.clone()).filter(|why| why.reason != reason::SOURCE_RANGES_NOT_ENFORCED));
            Some(why.clone())
        }
        Outcome::Refused(conflicts) | Outcome::Contested(conflicts) => {
            let holders = || conflicts.0.iter().map(|conflict| &conflict.holder);
            // Until the next holder is published, a write would make MicroShift's own controller look at this
            // Service and find the port free. So the message stays as it is.
            let in_handover = holders().any(|holder| matches!(holder, Holder::Successor(_)));
            let message =
                want.conflict.clone().filter(|_| in_handover).unwrap_or_else(|| conflicts.to_string());
            let conflict = Notice::new(reason::PORT_CONFLICT, message);
            plan.notices.push(conflict.clone());
            plan.report.conditions.push((PORTS_ERROR, conflict.clone()));
            let refused = matches!(decision.outcome, Outcome::Refused(_));
            let is_process = |holder: &Holder| *holder == Holder::Process;
            if holders().any(is_process) {
                plan.requeue(PROCESS_RECHECK);
            }
            // Against a process, a published Service wins: it is the process whose traffic is diverted.
            let serves = !refused && holders().all(is_process);
            (!serves).then_some(conflict)
        }
    };
    let absent = actual.absent.map(|address| {
        Notice::new(
            reason::ADDRESS_MISSING,
            format!("{address} stays published, but no link of this host has it"),
        )
    });
    plan.notices.extend(absent.clone());
    if let Some(notice) = not_served.or(absent).or_else(|| unforwarded(actual)) {
        plan.block(Problem::Wait(notice));
    }
    plan.report.source_filter = SourceFilter::NotEnforced(addresses::unenforced_ranges(role));
    plan
}

fn unforwarded(actual: &Actual) -> Option<Notice> {
    if !actual.has_address {
        return Some(Notice::new(
            reason::ADDRESS_MISSING,
            "the router has no address; see ingress.listenAddress",
        ));
    }
    match actual.forwarding.as_ref()? {
        Forwarding::Unknown => Some(Notice::new(
            reason::OVN_UNCONFIRMED,
            "the address is published, but forwarding is unconfirmed: OVN's northbound database is out of reach",
        )),
        Forwarding::Lacks(endpoints) if endpoints.is_empty() => None,
        Forwarding::Lacks(endpoints) => {
            let list: Vec<_> = endpoints.iter().map(ToString::to_string).collect();
            Some(Notice::new(
                reason::OVN_PENDING,
                format!("OVN has no load balancer for {}", list.join(", ")),
            ))
        }
    }
}

impl fmt::Display for Conflicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(describe).collect::<Vec<_>>().join("; "))
    }
}

fn describe(Conflict { endpoint, holder }: &Conflict) -> String {
    match holder {
        Holder::Service(name) | Holder::Successor(name) | Holder::NodePort(name) => {
            format!("{endpoint} is held by {name}")
        }
        Holder::Reservation => format!("{endpoint} is reserved for {}", router()),
        Holder::Process => format!("{endpoint} is held by a process on the host"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{host::tests::endpoint, load_balancer::allocate::Decision};
    use ccm_core::ports::Name;
    use k8s_openapi::api::core::v1::Service;

    #[test]
    fn a_waiters_message_stands_until_the_next_holder_is_published() {
        let next = Name { namespace: "ns".into(), name: "next".into() };
        let (earlier, now) = ("held by ns/gone", "port 80/TCP on 192.0.2.10 is held by ns/next");
        for (holder, message, expected) in [
            (Holder::Successor(next.clone()), Some(earlier), earlier),
            (Holder::Successor(next.clone()), None, now),
            (Holder::Service(next), Some(earlier), now),
        ] {
            let conflict = Conflict { endpoint: endpoint("192.0.2.10", "80/TCP"), holder };
            let outcome = Outcome::Refused(Conflicts(vec![conflict]));
            let decision = Decision { outcome, publish: Some(Vec::new()), grant: None, warnings: Vec::new() };
            let actual =
                Actual { decision, is_published: false, has_address: false, absent: None, forwarding: None };
            let want = Wanted { conflict: message.map(String::from), ..Wanted::of(&Service::default()) };
            assert_eq!(plan(Role::Ours, &want, &actual).blocked.unwrap().to_string(), expected);
        }
    }
}
