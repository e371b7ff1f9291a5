//! Each step is one call.

use super::{Edit, Step, step::Change};
use crate::client::{Client, Error, Id, Part, Written};

impl Step {
    pub(crate) async fn apply(&self, client: &Client) -> Result<Written, Error> {
        let unknown = |()| Written::Unknown;
        match self {
            Self::Create(new) => Ok(Written::Created(Box::new(client.create_load_balancer(new).await?))),
            Self::Record { id, tags } => client.edit(id).set_tags(&Part::Root, tags).await,
            Self::Tag { id, part, tags } => client.edit(id).set_tags(part, tags).await,
            Self::Discard { id, .. } | Self::Delete { id } => client.edit(id).delete(true).await,
            Self::DeleteEmpty { id } => client.edit(id).delete(false).await,
            Self::DeleteIdlePool { id, pool } => client.edit(id).delete_pool(pool).await,
            Self::Rename { id, part, name, tags } => {
                client.edit(id).rename(part, name, tags.as_deref()).await
            }
            Self::Port { id, edit, .. } => edit.apply(client, id).await,
            Self::AllocateAddress { new, .. } => client.create_floating_ip(new).await.map(Written::Allocated),
            Self::AttachAddress { id, port, .. } => {
                client.bind_floating_ip(id, Some(port)).await.map(unknown)
            }
            Self::DetachAddress { id, .. } => client.bind_floating_ip(id, None).await.map(unknown),
            Self::ReleaseAddress { id, .. } => client.delete_floating_ip(id).await.map(unknown),
        }
    }
}

impl Edit {
    async fn apply(&self, client: &Client, load_balancer: &Id) -> Result<Written, Error> {
        let editor = client.edit(load_balancer);
        match self {
            Self::CreateListener(new) => editor.create_listener(new).await,
            Self::ConnectListener { listener, pool } => editor.connect_listener(listener, pool).await,
            Self::UpdateListener { listener, settings } => editor.update_listener(listener, settings).await,
            Self::DeleteListener { listener } => editor.delete_listener(listener).await,
            Self::CreatePool { listener, new } => editor.create_pool(listener, new).await,
            Self::UpdatePool { pool, method, sticky } => editor.update_pool(pool, *method, *sticky).await,
            Self::DeletePool { pool } => editor.delete_pool(pool).await,
            Self::SetMembers { pool, members, .. } => {
                editor.set_members(pool, members, !self.removes_members()).await
            }
            Self::SetMember { pool, member, change } => match (&member.id, change) {
                (None, _) => editor.create_member(pool, member).await,
                (Some(id), Change::Remove) => editor.delete_member(pool, id).await,
                (Some(id), _) => editor.update_member(pool, id, member).await,
            },
            Self::CreateMonitor { pool, new } => editor.create_monitor(pool, new).await,
            Self::UpdateMonitor { monitor, timing } => editor.update_monitor(monitor, *timing).await,
            Self::DeleteMonitor { monitor, .. } => editor.delete_monitor(monitor).await,
        }
    }
}
