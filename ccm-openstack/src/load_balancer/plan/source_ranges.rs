//! Which sources the listeners admit, and whether anything enforces that.

use ccm_core::{
    Notice, Problem,
    service::{IGNORE_SOURCE_RANGES, SOURCE_RANGES, SourceFilter},
};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Draft, frontends::Provider};
use crate::{
    client::since,
    load_balancer::{exposure::SourceRanges, ownership::Claim},
    reason,
};

impl Draft<'_> {
    /// Reports whether the source ranges are enforced, and refuses a new Service that would be open despite them.
    pub(super) fn check_source_filter(&mut self, current: Option<&Claim>) -> Result<(), Problem> {
        let is_new = !self.id.has_ingress;
        let Some(why) = self.why_unenforced(self.provider(current)) else {
            self.plan.report.source_filter = SourceFilter::Enforced;
            return Ok(());
        };
        // The runtime takes a load balancer that exists for one that serves. But this one may have been left by an
        // earlier Service, with open listeners that new members would expose.
        if is_new && self.want.restricts_sources && current.is_some_and(Claim::is_used) {
            let message = format!(
                "{why}. The Service has source ranges, so it is not exposed. To accept every client, annotate it with \
                 {IGNORE_SOURCE_RANGES}=true"
            );
            return Err(Problem::fix(reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED, message));
        }
        self.plan.report.source_filter =
            SourceFilter::NotEnforced(Notice::new(reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED, why));
        Ok(())
    }

    fn why_unenforced(&self, provider: Provider) -> Option<String> {
        match (provider.ovn, self.want.settings.manage_security_groups) {
            (true, true) => {
                let opening = self.actual.open_node_port.as_ref()?;
                Some(format!("on ovn only a security group can filter by source, but {opening}"))
            }
            (true, false) => Some(
                "on ovn only a security group can filter by source: set manage-security-groups = true".into(),
            ),
            (false, _) => provider
                .lacks(since::ALLOWED_CIDRS)
                .map(|lack| format!("no filter by source can be set: {lack}")),
        }
    }

    /// The source ranges of the VIPs' families.
    pub(super) fn ranges(&self, families: &[bool]) -> Vec<IpNet> {
        let everybody = [Ipv4Net::default().into(), Ipv6Net::default().into()];
        let asked = self.source_ranges.list();
        let ranges = if asked.is_empty() { &everybody } else { asked };
        ranges.iter().filter(|range| families.contains(&range.addr().is_ipv6())).copied().collect()
    }

    /// Whether everybody may connect, to a VIP of either family.
    pub(super) fn admits_all(&self) -> bool {
        self.ranges(&[false, true]).iter().filter(|range| range.prefix_len() == 0).count() == 2
    }

    /// A listener's `allowed_cidrs`, if it can have any.
    pub(super) fn allowed(
        &mut self,
        provider: Provider,
        families: &[bool],
    ) -> Result<Option<Vec<IpNet>>, Problem> {
        let is_dual = families.contains(&true) && families.contains(&false);
        let is_narrowed = is_dual && provider.version < since::CIDRS_OF_ANY_VIP;
        let (asked, ranges) = (
            self.source_ranges.list().len(),
            self.ranges(if is_narrowed { &families[..1] } else { families }),
        );
        let by_group = provider.ovn && self.want.settings.manage_security_groups;
        if provider.lacks(since::ALLOWED_CIDRS).is_some() && !by_group {
            return Ok(None);
        }
        if let SourceRanges::Kept(kept) = &self.source_ranges {
            let kept: Vec<_> = kept.iter().map(IpNet::to_string).collect();
            let message = format!(
                "the Service no longer has source ranges, and still admits only {}. To admit everybody, set \
                 {SOURCE_RANGES} or spec.loadBalancerSourceRanges to {}",
                kept.join(", "),
                if self.want.ipv6 { "::/0" } else { "0.0.0.0/0" }
            );
            self.notice(reason::SOURCE_RANGES_KEPT, message);
        }
        if is_dual && self.admits_all() {
            return Ok((!by_group).then(Vec::new));
        }
        if ranges.is_empty() {
            let message = "none of the source ranges is of the load balancer's IP family";
            return Err(Problem::fix(reason::INVALID_SERVICE, message));
        }
        if is_narrowed {
            let message = format!(
                "before its API 2.{}, Octavia takes source ranges only of the first IP family, so the second \
                 address admits nobody",
                since::CIDRS_OF_ANY_VIP
            );
            self.notice(reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED, message);
        } else if ranges.len() < asked {
            self.notice(
                reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED,
                "the source ranges of the other IP family than the load balancer's are ignored",
            );
        }
        Ok((!by_group).then_some(ranges))
    }
}
