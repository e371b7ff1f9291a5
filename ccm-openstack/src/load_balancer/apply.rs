//! Each step is one call.

use super::{Edit, Step};
use crate::client::{Client, Error, Id};

impl Step {
    /// Returns the ID of the load balancer that it created, if it did.
    pub(crate) async fn apply(&self, client: &Client) -> Result<Option<Id>, Error> {
        match self {
            Self::Create(new) => return Ok(Some(client.create_load_balancer(new).await?.id)),
            Self::Record { id, tags } => client.edit(id).set_tags(tags).await,
            Self::Discard { id, .. } | Self::Delete { id } => client.edit(id).delete().await,
            Self::Port { id, port, edit } => edit.apply(client, id, *port).await,
            Self::AllocateAddress { new, .. } => client.create_floating_ip(new).await,
            Self::AttachAddress { id, port, .. } => client.bind_floating_ip(id, Some(port)).await,
            Self::DetachAddress { id, .. } => client.bind_floating_ip(id, None).await,
            Self::ReleaseAddress { id, .. } => client.delete_floating_ip(id).await,
        }
        .map(|()| None)
    }
}

impl Edit {
    async fn apply(&self, client: &Client, load_balancer: &Id, port: u16) -> Result<(), Error> {
        let editor = client.edit(load_balancer);
        match self {
            Self::CreateListener { name } => editor.create_listener(name, port).await,
            Self::ConnectListener { listener, pool } => editor.connect_listener(listener, pool).await,
            Self::DeleteListener { listener } => editor.delete_listener(listener).await,
            Self::CreatePool { listener, name, method } => editor.create_pool(listener, name, *method).await,
            Self::UpdatePool { pool, method } => editor.update_pool(pool, *method).await,
            Self::DeletePool { pool } => editor.delete_pool(pool).await,
            Self::SetMembers { pool, members, .. } => {
                editor.set_members(pool, members, !self.removes_members()).await
            }
            Self::CreateMonitor { pool, name, probe, timing } => {
                editor.create_monitor(pool, name, probe, *timing).await
            }
            Self::UpdateMonitor { monitor, timing } => editor.update_monitor(monitor, *timing).await,
            Self::DeleteMonitor { monitor } => editor.delete_monitor(monitor).await,
        }
    }
}
