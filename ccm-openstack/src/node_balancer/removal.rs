//! `bootstrap --delete`, which is the only way that a serving load balancer is ever deleted.

use std::{sync::Arc, time::Duration};

use ccm_core::{Cause, Notice, Plan, Problem, Read, Reconciler};

use super::{Key, address, ownership, record::Record};
use crate::{
    client::{FloatingIp, LoadBalancer},
    load_balancer::Step,
    reload::Setup,
};

/// Plans towards nothing.
pub(crate) struct Removal(pub(crate) Arc<Setup>);

/// What is left to remove.
pub(crate) struct Remains {
    load_balancers: Vec<LoadBalancer>,
    /// Those that we allocated. Any other is only detached, as the VIP's port goes.
    floating_ips: Vec<FloatingIp>,
}

impl Reconciler for Removal {
    type Key = Key;
    type Actual = Remains;
    type Step = Step;
    type Report = ();

    fn keys(&self) -> Vec<Key> {
        self.0.config.node_balancers.keys().cloned().map(Key).collect()
    }

    async fn observe(&self, Key(name): &Key, _: Read) -> Result<Remains, Problem> {
        let (client, section) = (&self.0.client, self.0.config.node_balancers.get(name));
        let mut all = client.load_balancers().await?;
        // Without a section, a name alone does not show that it is one of ours.
        all.retain(|one| match (section, Record::of(one).section) {
            (Some(section), _) if section.id.is_some() => section.id.as_ref() == Some(&one.id),
            (_, Some(recorded)) => recorded == *name,
            (section, None) => section.is_some() && one.name == *name,
        });
        ownership::choose(all.clone(), name, None)?;
        all.iter().try_for_each(ownership::refuse_services)?;

        let mut floating_ips = client.floating_ips().await?;
        floating_ips.retain(|one| {
            one.description.as_ref() == Some(&address::description(name))
                && (one.port_id.is_none() || all.iter().any(|root| root.vip_port_id == one.port_id))
                && section.is_none_or(|section| section.floating_ip != Some(one.address))
        });
        Ok(Remains { load_balancers: all, floating_ips })
    }

    fn plan(&self, remains: &Remains, _: Cause) -> Result<Plan<Step>, Problem> {
        let release = |one: &FloatingIp| Step::ReleaseAddress { id: one.id.clone(), address: one.address };
        let (pending, settled): (Vec<_>, Vec<_>) =
            remains.load_balancers.iter().partition(|one| one.provisioning_status.is_pending());
        let mut plan = Plan::of(settled.iter().map(|one| Step::Delete { id: one.id.clone() }).collect());
        match pending.first() {
            Some(LoadBalancer { id, provisioning_status, .. }) => {
                let notice =
                    Notice::new("Reconciling", format!("load balancer {id} is {provisioning_status}"));
                plan.blocked = Some(Problem::Wait(Duration::from_secs(1), notice));
            }
            None => plan.steps.extend(remains.floating_ips.iter().map(release)),
        }
        Ok(plan)
    }

    async fn apply(&self, _: &mut Remains, step: &Step) -> Result<(), Problem> {
        step.apply(&self.0.client).await?;
        Ok(())
    }
}
