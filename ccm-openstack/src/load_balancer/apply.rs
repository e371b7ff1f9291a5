//! Making a Service's writes.

use ccm_core::Problem;

use super::{
    Balancers,
    step::{Change, GroupEdit},
};
use crate::{
    client::{Client, Error, Id, Part, SecurityGroup, Written},
    reload::Setup,
};

impl Balancers {
    pub(super) async fn write(&self, change: &Change) -> Result<(), Problem> {
        let setup = self.current.get();
        let (client, inventory) = (&*setup.client, &setup.balancers);
        match change {
            Change::Create(new) => {
                let created = client.create_load_balancer(new).await?;
                self.members.add(&created.root.id, change.added_members());
                inventory.created(created);
            }
            Change::DeleteFailed { id, name } => {
                inventory.wrote(id, client.edit(id).delete(true).await)?;
                self.histories.failed(name);
            }
            Change::On { balancer: None, step, .. } => drop(step.apply(client).await?),
            Change::On { balancer: Some(id), step, .. } => {
                let outcome = step.apply(client).await;
                self.members.add(id, change.added_members());
                inventory.wrote(id, outcome)?;
            }
            Change::RetainAddress { id, tags, .. } => client.tag_floating_ip(id, tags).await?,
            Change::Swap { id, port, old: (old, _), new: (new, _) } => {
                let outcome = swap(client, port, old, new).await;
                inventory.wrote(id, outcome.map(|()| Written::Unknown).map_err(Error::from))?;
            }
            Change::UntagLastGuest { id, tags, .. } => {
                inventory.wrote(id, client.edit(id).set_tags(&Part::Root, tags).await)?
            }
            Change::Group(name, edit) => {
                write_group(&setup, name, edit)
                    .await
                    .inspect_err(|_| setup.inventory.groups.mark_stale(name))?;
            }
        }
        Ok(())
    }
}

/// A list may have shown a write before its reply comes, so what is added is first taken out.
async fn write_group(setup: &Setup, name: &str, edit: &GroupEdit) -> Result<(), Error> {
    let (client, ports, known) = (&setup.client, &setup.inventory.ports, &setup.inventory.groups);
    let remove_rule = |groups: &mut Vec<SecurityGroup>, id: &Id| {
        groups.iter_mut().for_each(|group| group.rules.retain(|rule| rule.id != *id));
    };
    match edit {
        GroupEdit::Create { description } => {
            let new = client.create_security_group(name, description).await?;
            known.wrote(name, |groups| {
                groups.retain(|old| old.id != new.id);
                groups.push(new);
            });
        }
        GroupEdit::AddRule { group, rule } => {
            let new = client.create_rule(group, rule).await?;
            known.wrote(name, |groups| {
                remove_rule(groups, &new.id);
                groups.iter_mut().filter(|it| it.id == *group).for_each(|it| it.rules.push(new.clone()));
            });
        }
        GroupEdit::DeleteRule { id, .. } => {
            client.delete_rule(id).await?;
            known.wrote(name, |groups| remove_rule(groups, id));
        }
        GroupEdit::Attach { group, port, .. } => ports.set_membership(port, group, true).await?,
        GroupEdit::Detach { group, port } => ports.set_membership(port, group, false).await?,
        GroupEdit::Delete { group } => {
            client.delete_security_group(group).await?;
            known.mark_stale(name);
        }
    }
    Ok(())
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
