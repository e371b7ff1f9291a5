//! What the Service says of its load balancer.

use std::net::IpAddr;

use ccm_core::{Notice, Problem};
use k8s_openapi::api::core::v1::LoadBalancerIngress;

use super::planner::Planner;
use crate::{
    client::{LoadBalancer, Protocol},
    load_balancer::{interface::Interface, labels::CLUSTER_MARK},
    reason,
};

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
                // Under `VIP`, kube-proxy takes traffic past the load balancer, and so past its PROXY header or its TLS.
                let mut listeners =
                    found.listeners.values().filter(|it| want.listeners.contains_key(&it.listen_port));
                // It would also take every port of a member, even one that another member holds.
                let proxied = self.actual.seat.is_some()
                    || listeners.any(|it| it.proxyprotocol || it.protocol == Protocol::Https);
                let entry = |ip: IpAddr, proxied| LoadBalancerIngress {
                    ip: Some(ip.to_string()),
                    ip_mode: Some(if proxied { "Proxy" } else { "VIP" }.into()),
                    ..Default::default()
                };
                // Health checks come from the private address. In IPVS mode a Node takes a `VIP` for its own address,
                // and never answers them. What the Go controller made is left as it has been working.
                let we_created = found.labels.contains_key(CLUSTER_MARK);
                let private = private.map(|ip| entry(ip.into(), proxied || we_created));
                public.map(|ip| entry(ip, proxied)).chain(private).collect()
            }
        };
        self.plan.report.ingress = Some(ingress);
        if found.machines().next().is_none() && !want.backends.awaits_pods() {
            let message =
                "the load balancer has no target: see the Warnings of this Service and of the Nodes";
            self.plan.block(Problem::Wait(Notice::new(reason::NO_TARGETS, message)));
        }
    }
}
