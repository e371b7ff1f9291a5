//! A load balancer on existing Primary IPs. Only the call that creates it can name them.

use std::{net::IpAddr, sync::Arc};

use ccm_core::{Problem, service};
use ipnet::IpNet;

use super::planner::Planner;
use crate::{
    client::{LoadBalancer, PrimaryIp},
    load_balancer::{
        annotations::PREFIX, interface::Interface, labels::CLAIMABLE, parse::Placement,
        primary_ip::PrimaryIpRequest, reference::Reference,
    },
    reason,
};

impl Planner<'_> {
    /// Those to create the load balancer on, of IPv4 and of IPv6.
    pub(super) fn claim_primary_ips(&self) -> Result<[Option<Arc<PrimaryIp>>; 2], Problem> {
        if let Some(text) = self.unreadable_field().filter(|_| !self.id.has_address) {
            let message =
                format!("spec.loadBalancerIP is {text:?}: must be the address of a Primary IP, or unset");
            return Err(Problem::fix(reason::INVALID_SERVICE, message));
        }
        let mut claimed: [Option<Arc<PrimaryIp>>; 2] = [None, None];
        for (family, request) in self.want.primary_ips.iter().enumerate() {
            let (Some(request), found) = (request, &self.actual.primary_ips[family]) else { continue };
            let is_private = self.actual.interface != Interface::Public;
            // The Service has lost a load balancer that never had this address, and must not stay down for it.
            if request.is_by_field() && self.id.has_address && (found.is_none() || is_private) {
                continue;
            }
            if is_private {
                let why =
                    format!("the load balancer is to be private. {PREFIX}private-ipv4 chooses its address");
                return Err(request.unavailable(why));
            }
            let found = found.as_ref().ok_or_else(|| {
                request.unavailable("the project has none such: create it, or remove the setting")
            })?;
            let other = claimed.iter().flatten().next();
            if let Some(why) = self.obstacle(found, family == 1, other.map(Arc::as_ref)) {
                return Err(request.unavailable(why));
            }
            claimed[family] = Some(found.clone());
        }
        Ok(claimed)
    }

    fn obstacle(&self, found: &PrimaryIp, wants_ipv6: bool, other: Option<&PrimaryIp>) -> Option<String> {
        let (id, place) = (found.id, &found.location);
        let elsewhere = match self.want.placement.as_ref().filter(|_| self.want.stated.contains("location")) {
            Some(Placement::Location(asked)) if *asked != place.name => Some(asked),
            Some(Placement::Zone(asked)) if *asked != place.network_zone => Some(asked),
            _ => other.map(|other| &other.location.name).filter(|name| **name != place.name),
        };
        Some(if found.labels.get(CLAIMABLE).is_none_or(|value| value != "true") {
            format!("it is not claimable: run `hcloud primary-ip add-label {id} {CLAIMABLE}=true`")
        } else if found.ip.addr().is_ipv6() != wants_ipv6 {
            format!("it is {}, of the other IP family", found.ip)
        } else if let Some(assignee) = found.assignee_id {
            format!("it is assigned to server or load balancer {assignee}: unassign it, or delete that")
        } else if found.blocked {
            "Hetzner has blocked it: ask their support".into()
        } else if found.auto_delete {
            format!(
                "it would be deleted with the load balancer: run `hcloud primary-ip update {id} --auto-delete=false`"
            )
        } else {
            format!("it is in {}, and the load balancer is to be in {}", place.name, elsewhere?)
        })
    }

    /// A load balancer that lacks an asked address goes on serving its Service, and is given to no other.
    pub(super) fn check_primary_ips(&mut self, found: &LoadBalancer) -> Result<(), Problem> {
        let shown = [found.public_net.ipv4.ip, found.public_net.ipv6.ip];
        for (family, request) in self.want.primary_ips.iter().enumerate() {
            let Some(request) = request.as_ref().filter(|it| !self.has(it, family, found)) else { continue };
            let why = format!(
                "load balancer {:?} has {}, and an address cannot be changed",
                found.name,
                shown[family].map_or("none".into(), |ip| ip.to_string())
            );
            if !self.id.owns(&found.labels) {
                return Err(request.unavailable(why));
            }
            let why = format!("{why}. To get that one, delete the Service and create it again");
            self.plan.notices.push(service::ignored(request.setting(), why));
        }
        if self.unreadable_field().is_some() {
            self.plan.notices.push(service::ignored("spec.loadBalancerIP", "it is no IP address"));
        }
        Ok(())
    }

    fn has(&self, request: &PrimaryIpRequest, family: usize, found: &LoadBalancer) -> bool {
        let range = match (&request.reference, &self.actual.primary_ips[family]) {
            (Reference::Address(IpAddr::V6(address)), _) => IpNet::new_assert((*address).into(), 64),
            (Reference::Address(address), _) => (*address).into(),
            (_, Some(primary_ip)) => primary_ip.ip,
            (_, None) => return false,
        };
        let private = found.private_net.iter().filter_map(|attachment| attachment.ip.map(IpAddr::V4));
        [found.public_net.ipv4.ip, found.public_net.ipv6.ip]
            .into_iter()
            .flatten()
            .chain(private)
            .any(|ip| range.contains(&ip))
    }

    fn unreadable_field(&self) -> Option<&String> {
        self.want
            .load_balancer_ip
            .as_ref()
            .filter(|text| text.trim_end_matches("/64").parse::<IpAddr>().is_err())
    }
}
