//! Who can reach the load balancer: its public interface, and the source ranges that Hetzner cannot enforce.

use ccm_core::{Notice, Problem, service::SourceFilter};

use super::planner::{Planner, joined};
use crate::{
    client::LoadBalancer,
    load_balancer::{
        annotations::PREFIX,
        floating_ip::FLOATING_IP,
        interface::{DISABLE_PUBLIC, Interface, PublicSetting},
    },
    reason,
};

impl Planner<'_> {
    /// `ours` is the load balancer that the Service already has.
    pub(super) fn plan_exposure(&mut self, ours: Option<&LoadBalancer>) -> Result<(), Problem> {
        let interface = self.actual.interface;
        self.record.private = interface != Interface::Public;
        match (&self.want.public, interface) {
            (PublicSetting::Misspelt(name), Interface::Public) if ours.is_none() => {
                let message = format!(
                    "{name} is not known, and may be meant to keep the load balancer private, so the Service gets no \
                     public one. Correct or remove it, or set {PREFIX}{DISABLE_PUBLIC} to \"true\" or \"false\""
                );
                return Err(Problem::fix(reason::INVALID_ANNOTATION, message));
            }
            (PublicSetting::Unset | PublicSetting::OnByVariable, Interface::Public)
                if self.actual.current().is_none()
                    && self.id.may_have_been_private
                    && self.actual.network.is_some() =>
            {
                let message = format!(
                    "the load balancer is gone, and nothing shows whether it was private, so no public one is made. Set \
                     {PREFIX}{DISABLE_PUBLIC} to \"true\" or \"false\""
                );
                return Err(Problem::fix(reason::INVALID_ANNOTATION, message));
            }
            (_, Interface::KeptPrivate) => self.keep_private(),
            _ => {}
        }
        let is_public = interface == Interface::Public || ours.is_some_and(|ours| ours.public_net.enabled);
        let cause = "Hetzner's load balancers cannot filter by source";
        if is_public {
            let mut message = format!(
                "{cause}. A Floating IP can: set {PREFIX}{FLOATING_IP} to auto. A load balancer that only the private network reaches needs {PREFIX}{DISABLE_PUBLIC}=true, \
                 {PREFIX}use-private-ip=true and the controller's HCLOUD_NETWORK"
            );
            let unadopted = self
                .actual
                .current()
                .map(|found| &found.item)
                .filter(|_| ours.is_none() && self.actual.seat.is_none());
            if let Some(found) =
                unadopted.filter(|found| found.public_net.enabled && !found.listeners.is_empty())
            {
                message += &format!(
                    ". Load balancer {:?} is not adopted, and its public listeners {} stay open: delete any that lead \
                     to this Service's node ports",
                    found.name,
                    joined(found.listeners.keys())
                );
            }
            self.plan.report.source_filter =
                SourceFilter::NotEnforced(Notice::new(reason::SOURCE_RANGES_IGNORED, message));
            return Ok(());
        }
        self.plan.report.source_filter = SourceFilter::Enforced;
        if self.id.restricts_sources {
            let message =
                format!("{cause}. This one is not public, but every client in its network can connect");
            self.plan.notices.push(Notice::new(reason::SOURCE_RANGES_IGNORED, message));
        }
        Ok(())
    }

    fn keep_private(&mut self) {
        // A removed annotation stays on record, or the controller's variable would open it at the next pass.
        if self.id.may_have_had(DISABLE_PUBLIC) {
            self.record.settings.insert(DISABLE_PUBLIC.into());
        }
        if self.want.public == PublicSetting::Held {
            return;
        }
        let message = format!(
            "the load balancer and its targets stay private, although nothing asks for that. Set \
             {PREFIX}{DISABLE_PUBLIC} to \"false\" to make it public, or to \"true\" to keep it so"
        );
        self.plan.notices.push(Notice::new(reason::LOAD_BALANCER_STAYS_PRIVATE, message));
    }
}
