//! Making a Service's writes.

use ccm_core::Problem;

use super::{
    Balancers,
    step::{Change, GroupEdit},
};
use crate::{
    client::{Client, Error, Id},
    reload::Setup,
};

impl Balancers {
    pub(super) async fn write(&self, change: &Change) -> Result<(), Problem> {
        let setup = self.current.get();
        let (client, inventory) = (&*setup.client, &setup.balancers);
        match change {
            Change::Create(new) => {
                let root = client.create_load_balancer(new).await?;
                self.members.add(&root.id, change.added_members());
                inventory.created(root);
            }
            Change::DeleteFailed { id, name } => {
                let outcome = client.edit(id).delete(true).await;
                inventory.mark_stale(id);
                outcome?;
                self.histories.failed(name);
            }
            Change::On { balancer, step, .. } => {
                let outcome = step.apply(client).await;
                if let Some(id) = balancer {
                    self.members.add(id, change.added_members());
                    inventory.mark_stale(id);
                }
                outcome?;
            }
            Change::RetainAddress { id, tags, .. } => client.tag_floating_ip(id, tags).await?,
            Change::Swap { id, port, old: (old, _), new: (new, _) } => {
                let outcome = swap(client, port, old, new).await;
                inventory.mark_stale(id);
                outcome?;
            }
            Change::UntagLastGuest { id, tags, .. } => {
                let outcome = client.edit(id).set_tags(tags).await;
                inventory.mark_stale(id);
                outcome?;
            }
            Change::Group(name, edit) => {
                let outcome = self.write_group(&setup, name, edit).await;
                if outcome.is_err() || !matches!(edit, GroupEdit::Attach { .. }) {
                    inventory.mark_groups_stale(name);
                }
                outcome?;
            }
        }
        Ok(())
    }

    async fn write_group(&self, setup: &Setup, name: &str, edit: &GroupEdit) -> Result<(), Error> {
        let client = &setup.client;
        match edit {
            GroupEdit::Create { description } => client.create_security_group(name, description).await,
            GroupEdit::AddRule { group, rule } => client.create_rule(group, rule).await,
            GroupEdit::DeleteRule { id, .. } => client.delete_rule(id).await,
            GroupEdit::Attach { group, port, .. } => {
                let _turn = self.port_turns.lock(port.clone()).await;
                client.set_membership(port, group, true).await?;
                setup.balancers.attached(port, group);
                Ok(())
            }
            GroupEdit::Detach { group, port } => {
                let _turn = self.port_turns.lock(port.clone()).await;
                client.set_membership(port, group, false).await
            }
            GroupEdit::Delete { group } => client.delete_security_group(group).await,
        }
    }
}

/// A port takes one floating IP, so the old one has to come off first. It goes back if the new one is refused.
async fn swap(client: &Client, port: &Id, old: &Id, new: &Id) -> Result<(), Problem> {
    client.bind_floating_ip(old, None).await?;
    let Err(refusal) = client.bind_floating_ip(new, Some(port)).await else { return Ok(()) };
    client.bind_floating_ip(old, Some(port)).await?;
    // Each try interrupts traffic, so it is not repeated at once.
    Err(match refusal.into() {
        Problem::Stale(notice) => Problem::Fix(notice),
        other => other,
    })
}
