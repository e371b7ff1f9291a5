//! `bootstrap --delete`, which is the only way that a serving load balancer is ever deleted.

use std::{sync::Arc, time::Duration};

use ccm_core::{Cause, Plan, Problem, Read, Reconciler};

use super::{Key, address, ownership, record::Record};
use crate::{
    client::{FloatingIp, LoadBalancer},
    reason,
    reload::Setup,
    tree::Step,
};

/// The reconciler that deletes a section's load balancer and floating IP.
pub(crate) struct Removal(pub(crate) Arc<Setup>);

/// What is left to remove.
pub(crate) struct Remains {
    load_balancers: Vec<LoadBalancer>,
    /// Those that we allocated. Any other is only detached, as the VIP's port goes.
    floating_ips: Vec<FloatingIp>,
}

impl Remains {
    /// A line for each load balancer, by which a person can tell whose it is.
    pub(crate) fn whose(&self) -> String {
        let line = |one: &LoadBalancer| {
            let vip = one.vip_address.map_or_else(|| "none".into(), |vip| vip.to_string());
            let cluster = Record::of(one).cluster.unwrap_or_else(|| "none".into());
            format!("  load balancer {}: VIP {vip}, cluster {cluster}\n", one.id)
        };
        self.load_balancers.iter().map(line).collect()
    }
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
        match section.and_then(|section| section.id.as_ref()) {
            Some(id) => all.retain(|one| one.id == *id),
            None => {
                all.retain(|one| Record::of(one).section.as_ref().unwrap_or(&one.name) == name);
                // Clusters that share a project often share the default name too.
                let subnet = section.and_then(|section| section.subnet.as_ref());
                let is_elsewhere =
                    |one: &LoadBalancer| subnet.is_some_and(|it| Some(it) != one.vip_subnet_id.as_ref());
                if let Some(LoadBalancer { id, .. }) =
                    all.iter().find(|one| Record::of(one).section.is_none() || is_elsewhere(one))
                {
                    let message = format!(
                        "load balancer {id} has this name, but may be another cluster's: it lacks our tags, or is \
                         not on subnet-id. To delete it, set id = {id} in the section"
                    );
                    return Err(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message));
                }
            }
        }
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
        let (pending, idle): (Vec<_>, Vec<_>) =
            remains.load_balancers.iter().partition(|one| one.provisioning_status.is_pending());
        let mut plan = Plan::of(idle.iter().map(|one| Step::Delete { id: one.id.clone() }).collect());
        match pending.first() {
            Some(LoadBalancer { id, provisioning_status, .. }) => {
                let message = format!("load balancer {id} is {provisioning_status}");
                plan.block(Problem::wait(message));
                plan.requeue(Duration::from_secs(1));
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
