//! What the commands that need a cluster start from.

use std::sync::Arc;

use crate::{Fence, Profile, Runtime, Settings, api::Clients, config::Purpose};

/// A provider with its configuration checked.
pub(super) struct Daemon<P> {
    pub(super) provider: P,
    pub(super) profile: Profile,
    pub(super) settings: Arc<Settings>,
    pub(super) fence: Fence,
}

impl<P> Daemon<P> {
    pub(super) async fn connect(&self) -> Result<Clients, String> {
        Clients::new(self.settings.source(Some(&self.profile)), self.settings.pace, self.fence.clone()).await
    }

    pub(super) fn runtime(&self, clients: &Clients, purpose: Purpose) -> Runtime {
        Runtime::new(self.settings.clone(), &self.profile, purpose, clients.clone(), self.fence.clone())
    }
}
