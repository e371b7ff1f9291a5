//! What the Service says of its load balancer.

use std::net::IpAddr;

use ccm_core::{Notice, Problem};
use k8s_openapi::api::core::v1::LoadBalancerIngress;

use super::planner::Planner;
use crate::{client::LoadBalancer, load_balancer::interface::Interface, reason};

impl Planner<'_> {
    pub(super) fn report(&mut self, found: &LoadBalancer) {
        let (want, public) = (self.want, &found.public_net);
        let ingress = match &want.status.hostname {
            Some(hostname) => {
                vec![LoadBalancerIngress { hostname: Some(hostname.clone()), ..Default::default() }]
            }
            None => {
                // An adopted load balancer is public until its targets are private; that address is never announced.
                let is_public =
                    public.enabled && (self.actual.interface == Interface::Public || self.id.has_address);
                let public = [public.ipv4.ip, public.ipv6.ip.filter(|_| want.status.ipv6)]
                    .into_iter()
                    .flatten()
                    .filter(|_| is_public);
                let private = found
                    .private_net
                    .iter()
                    .filter_map(|attachment| attachment.ip)
                    .filter(|_| want.status.private);
                // Under `VIP`, kube-proxy would take traffic past the load balancer, and so past its PROXY header.
                let proxied = want.listeners.values().any(|spec| spec.proxy_protocol == Some(true));
                let entry = |ip: IpAddr| LoadBalancerIngress {
                    ip: Some(ip.to_string()),
                    ip_mode: Some(if proxied { "Proxy" } else { "VIP" }.into()),
                    ..Default::default()
                };
                public.chain(private.map(IpAddr::V4)).map(entry).collect()
            }
        };
        self.plan.report.ingress = Some(ingress);
        if found.machines().next().is_none() {
            let message =
                "the load balancer has no target: see the Warnings of this Service and of the Nodes";
            self.plan.block(Problem::Wait(Notice::new(reason::NO_TARGETS, message)));
        }
    }
}
