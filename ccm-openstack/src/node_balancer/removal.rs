//! `bootstrap --delete`, which is the only way that a serving load balancer is ever deleted.

use std::{sync::Arc, time::Duration};

use ccm_core::{Cause, Plan, Problem, Read, Reconciler};

use super::{
    Caller, Key, Machine, address,
    evidence::Reader,
    observe,
    ownership::{Intent, Ownership, Question},
    record::Record,
};
use crate::{
    client::{FloatingIp, LoadBalancer},
    config::NodeBalancer,
    reload::Setup,
    tree::{Step, Tree},
};

/// The reconciler that deletes a section's load balancer and floating IP.
pub(crate) struct Removal {
    pub(crate) setup: Arc<Setup>,
    /// `--cluster-id`.
    pub(crate) mark: Option<String>,
    /// `--master` and `--edge`.
    pub(crate) machines: Vec<Machine>,
}

/// What is left to remove.
pub(crate) struct Remains {
    /// Each with why it may be deleted, unless Octavia is deleting it already.
    load_balancers: Vec<(LoadBalancer, Option<Ownership>)>,
    /// Those that we allocated. Any other is only detached, as the VIP's port goes.
    floating_ips: Vec<FloatingIp>,
}

impl Remains {
    /// A line for each load balancer, by which a person can tell whose it is.
    pub(crate) fn whose(&self) -> String {
        let line = |(one, ownership): &(LoadBalancer, Option<Ownership>)| {
            let vip = one.vip_address.map_or_else(|| "none".into(), |vip| vip.to_string());
            let cluster = Record::of(one).cluster.unwrap_or_else(|| "none".into());
            let why = ownership.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
            format!("  load balancer {}: VIP {vip}, cluster {cluster}{why}\n", one.id)
        };
        self.load_balancers.iter().map(line).collect()
    }
}

impl Removal {
    /// Why the load balancer may be deleted, or the refusal.
    async fn ownership(
        &self,
        section: Option<&NodeBalancer>,
        root: &LoadBalancer,
    ) -> Result<Ownership, Problem> {
        let (client, caller) = (&*self.setup.client, &Caller::Bootstrap { mark: self.mark.clone() });
        let reader = Reader {
            client,
            caller,
            cluster: None,
            machines: &self.machines,
            added: &Default::default(),
            section,
        };
        let mut evidence = reader.read(&Tree::read(client, root.clone()).await?).await?;
        let named_by_id = section.is_some_and(|section| section.id.is_some());
        evidence.expected_subnet = section.and_then(|it| it.subnet.clone()).filter(|_| !named_by_id).map(Ok);
        let question = Question { caller, intent: Intent::Delete, root, named_by_id, evidence: &evidence };
        match question.ownership()? {
            Ownership::Anothers(objection) => Err(question.refusal(&objection)),
            ownership => Ok(ownership),
        }
    }
}

impl Reconciler for Removal {
    type Key = Key;
    type Actual = Remains;
    type Step = Step;
    type Report = ();

    fn keys(&self) -> Vec<Key> {
        self.setup.config.node_balancers.keys().cloned().map(Key).collect()
    }

    async fn observe(&self, Key(name): &Key, _: Read) -> Result<Remains, Problem> {
        let (client, section) = (&self.setup.client, self.setup.config.node_balancers.get(name));
        let mut all = client.load_balancers().await?;
        match section.and_then(|section| section.id.as_ref()) {
            Some(id) => all.retain(|one| one.id == *id),
            None => all.retain(|one| Record::of(one).section.as_ref().unwrap_or(&one.name) == name),
        }
        // Refuses a name that several serving load balancers have.
        observe::choose(all.clone(), name, &Caller::Bootstrap { mark: None })?;

        let mut floating_ips = client.floating_ips().await?;
        floating_ips.retain(|one| {
            one.description.as_ref() == Some(&address::description(name))
                && (one.port_id.is_none() || all.iter().any(|root| root.vip_port_id == one.port_id))
                && section.is_none_or(|section| section.floating_ip != Some(one.address))
        });
        let mut load_balancers = Vec::new();
        for root in all {
            let ownership = match root.provisioning_status.is_going() {
                true => None,
                false => Some(self.ownership(section.map(Arc::as_ref), &root).await?),
            };
            load_balancers.push((root, ownership));
        }
        Ok(Remains { load_balancers, floating_ips })
    }

    fn plan(&self, remains: &Remains, _: Cause) -> Result<Plan<Step>, Problem> {
        let release = |one: &FloatingIp| Step::ReleaseAddress { id: one.id.clone(), address: one.address };
        let (pending, idle): (Vec<_>, Vec<_>) = remains
            .load_balancers
            .iter()
            .map(|(root, _)| root)
            .partition(|one| one.provisioning_status.is_pending());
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
        step.apply(&self.setup.client).await?;
        Ok(())
    }
}
