//! A new load balancer, with its children where the provider takes them in one request.

use ccm_core::Problem;

use super::Draft;
use crate::{
    client::{NewLoadBalancer, Transport, since},
    load_balancer::{
        Change,
        tags::{self, MARK, SERVICE_UID},
    },
    reason,
    tree::stalled,
};

impl Draft<'_> {
    pub(super) fn create(&mut self) -> Result<(), Problem> {
        let (id, want, actual, settings) = (self.id, self.want, self.actual, &self.want.settings);
        if want.nodes.is_empty() {
            let family = if want.ipv6 { "IPv6" } else { "IPv4" };
            let message = format!("no load balancer is made, since no selected Node has an {family} address");
            return Err(Problem::fix(reason::NO_NODE_SELECTED, message));
        }
        let Some(site) = actual.site.clone().transpose()? else { return Ok(()) };
        let provider = self.provider(None);
        // Members are of the first family, and only a proxy of TCP can lead the second to them.
        let is_proxied = !provider.ovn && want.ports.iter().all(|port| port.socket.1 == Transport::Tcp);
        let needed = if self.admits_all() { since::ADDITIONAL_VIPS } else { since::CIDRS_OF_ANY_VIP };
        let second_subnet = site.second_subnet.filter(|_| is_proxied && actual.version >= needed);
        let families: Vec<_> =
            [want.ipv6].into_iter().chain(second_subnet.iter().map(|_| !want.ipv6)).collect();
        let frontends = self.frontends(provider, &families, None, site.member_subnet.clone())?;
        if let Some(problem) = self.plan.blocked.take() {
            return Err(problem);
        }
        if let Some(delay) = actual.history.rebuild_in
            && !stalled::may_rebuild(&mut self.plan, delay)
        {
            return Ok(());
        }
        // What a provider takes is not known until the cloud has chosen one, and ovn needs each member's subnet.
        let is_whole = !settings.serial
            && settings.provider.is_some()
            && !(provider.ovn && site.member_subnet.is_none());
        // Some releases of ovn leave a monitor that is created with its load balancer pending for good.
        let listeners = frontends.iter().map(|frontend| frontend.populated(!provider.is_fragile()));
        let mut tags = vec![id.name.clone(), MARK.tag(&actual.mark), SERVICE_UID.tag(&id.uid)];
        tags.extend(self.exposure.is_internal().then(|| tags::INTERNAL.into()));
        tags.extend(id.keeps_floating_ip.then(|| tags::KEEP_FLOATING_IP.into()));
        tags.extend(want.tags.load_balancer.iter().cloned());
        let new = NewLoadBalancer {
            name: id.name.clone(),
            description: id.description(),
            tags,
            vip_port_id: want.vip_port.clone(),
            vip_subnet_id: site.subnet,
            vip_network_id: want.placement.network.clone().filter(|_| want.vip_port.is_none()),
            vip_address: want.load_balancer_ip.filter(|it| self.exposure.is_internal() || it.is_ipv6()),
            second_subnet,
            provider: settings.provider.clone(),
            flavor_id: want.flavor.clone().filter(|_| provider.lacks(since::FLAVORS).is_none()),
            availability_zone: want.zone.clone().filter(|_| provider.lacks(since::ZONES).is_none()),
            listeners: is_whole.then(|| listeners.collect()),
        };
        self.plan.steps.push(Change::Create(Box::new(new)));
        Ok(())
    }

    pub(super) fn note_dual_stack(&mut self, vips: usize) {
        if self.want.dual_stack && vips < 2 {
            let message = "only the first IP family is served. A load balancer gets the second when it is made, and only \
                           with Octavia's API 2.26 (2.27 for source ranges), a subnet of each family, TCP ports and a \
                           provider other than ovn";
            self.notice(reason::LOAD_BALANCER_SINGLE_STACK, message);
        }
    }
}
