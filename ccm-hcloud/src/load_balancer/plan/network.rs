//! The load balancer's two interfaces.

use ccm_core::{Notice, Problem};

use super::planner::{Planner, invalid, joined};
use crate::{
    client::LoadBalancer,
    load_balancer::{Change, interface::Interface, step::Edit},
    reason,
};

impl Planner<'_> {
    /// Detaching drops the private targets; the next round adds them again.
    pub(super) fn plan_network(&mut self, found: &LoadBalancer) -> Result<(), Problem> {
        let want = self.want;
        if self.actual.interface == Interface::Public && !found.public_net.enabled {
            self.edit(found, [Edit::SetPublic(true)]);
        }
        let Some(network) = &self.actual.network else {
            // Detaching would give up an address, and the variable may just have been forgotten.
            self.plan.notices.extend(found.private_net.iter().map(|attachment| {
                let message = format!(
                    "the load balancer stays attached to network {}, although the controller has no HCLOUD_NETWORK: set \
                     that, or detach it by hand",
                    attachment.network
                );
                Notice::new(reason::NETWORK_NOT_CONFIGURED, message)
            }));
            return Ok(());
        };
        let (wanted, unwanted): (Vec<_>, Vec<_>) = found.private_net.iter().partition(|attachment| {
            attachment.network == network.id && want.private_ipv4.is_none_or(|ip| attachment.ip == Some(ip))
        });
        if wanted.is_empty() && !want.may_attach {
            return Ok(());
        }
        if wanted.is_empty()
            && let Err(mistake) = self.check_private_address()
        {
            return self.hold(mistake);
        }
        self.edit(found, unwanted.iter().map(|attachment| Edit::Detach(attachment.network)));
        self.edit(
            found,
            wanted.is_empty().then_some(Edit::Attach {
                network: network.id,
                ip: want.private_ipv4,
                range: want.subnet,
            }),
        );
        Ok(())
    }

    /// Turning the public interface off needs every target to be private, so it comes after them. A port that was
    /// opened before that would be public for a while, so those steps come after it.
    pub(super) fn plan_disable_public(&mut self, found: &LoadBalancer) {
        if self.actual.interface == Interface::Private && found.public_net.enabled {
            let opens = |step: &Change| matches!(step, Change::On(_, edit) if edit.leads_to_a_new_port());
            let (opening, others): (Vec<_>, _) =
                std::mem::take(&mut self.plan.steps).into_iter().partition(opens);
            self.plan.steps = others;
            self.edit(found, [Edit::SetPublic(false)]);
            self.plan.steps.extend(opening);
        }
    }

    /// Finds what would make attaching fail, while the old address has not yet been given up.
    pub(super) fn check_private_address(&self) -> Result<(), Problem> {
        let Some(network) = &self.actual.network else { return Ok(()) };
        let subnets: Vec<_> = network.subnets.iter().filter_map(|subnet| subnet.ip_range).collect();
        let choice = format!("subnets of network {:?}: {}", network.name, joined(&subnets));
        match (self.want.private_ipv4, self.want.subnet, &self.actual.private_ipv4_user) {
            (Some(ip), _, Some(owner)) => {
                Err(invalid("private-ipv4", ip, format!("{owner} has that address")))
            }
            (Some(ip), ..) if !subnets.iter().any(|subnet| subnet.contains(&ip)) => {
                Err(invalid("private-ipv4", ip, format!("must lie in one of the {choice}")))
            }
            (None, Some(range), _) if !subnets.contains(&range) => {
                Err(invalid("private-subnet-ip-range", range, format!("must be one of the {choice}")))
            }
            _ => Ok(()),
        }
    }
}
