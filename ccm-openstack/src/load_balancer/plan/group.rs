//! The security group that lets a load balancer's traffic in at the node ports.

use super::{Draft, Planned, frontends::Provider};
use crate::{
    client::{Rule, Socket},
    load_balancer::{Actual, Change, Identity, step::GroupEdit},
    reason,
};

/// Takes away the groups that should go.
pub(super) fn remove_surplus(id: &Identity, actual: &Actual, plan: &mut Planned) {
    for (group, ports) in &actual.groups.surplus {
        let detach = ports.iter().map(|port| GroupEdit::Detach { group: group.clone(), port: port.clone() });
        let edits = detach.chain([GroupEdit::Delete { group: group.clone() }]);
        plan.steps.extend(edits.map(|edit| Change::Group(id.group_name(), edit)));
    }
}

impl Draft<'_> {
    pub(super) fn groups(&mut self, provider: Provider, families: &[bool]) {
        if let Some(fault) = &self.actual.groups.fault {
            self.plan.block(fault.clone());
        } else if self.want.settings.manage_security_groups {
            let edits = self.group_edits(provider, families);
            self.plan.steps.extend(edits.into_iter().map(|edit| Change::Group(self.id.group_name(), edit)));
        }
        remove_surplus(self.id, self.actual, &mut self.plan);
    }

    fn group_edits(&mut self, provider: Provider, families: &[bool]) -> Vec<GroupEdit> {
        let (want, groups) = (self.want, &self.actual.groups);
        let Some(members) = groups.member_range else {
            self.refuse(
                reason::CLOUD_REFUSED,
                "the security group is left as it is: the members' subnet was not found",
            );
            return Vec::new();
        };
        let Some(kept) = &groups.kept else {
            return vec![GroupEdit::Create { description: self.id.group_description() }];
        };
        // With ovn, members see the client's own address.
        let sources = if provider.ovn { self.ranges(families) } else { vec![members] };
        let node_ports = want.ports.iter().filter_map(|port| Some(Socket(port.node_port?, port.socket.1)));
        let wanted: Vec<_> = node_ports
            .flat_map(|port| sources.iter().map(move |source| Rule::admitting(*source, port)))
            .chain(want.health_port.map(|port| Rule::admitting(members, port.into())))
            .collect();

        let missing = wanted.iter().filter(|rule| !kept.rules.iter().any(|it| it.rule.equals(rule)));
        let additions = missing.map(|rule| GroupEdit::AddRule { group: kept.id.clone(), rule: rule.clone() });
        // A new group's egress rules would open the Nodes' ports further than they were. Those of a group that we
        // took over may be all that lets the Nodes out.
        let keeps_egress = self.record.inherited.egress && groups.lets_out;
        let extra = kept.rules.iter().filter(|it| !wanted.iter().any(|rule| rule.equals(&it.rule)));
        let extra = extra.filter(|it| it.rule.is_ingress() || !keeps_egress);
        let removals = extra.map(|it| GroupEdit::DeleteRule { id: it.id.clone(), rule: it.rule.clone() });
        let attach = |(port, node): &(_, String)| GroupEdit::Attach {
            group: kept.id.clone(),
            port: Clone::clone(port),
            node: node.clone(),
        };
        additions.chain(removals).chain(groups.outside.iter().map(attach)).collect()
    }
}
