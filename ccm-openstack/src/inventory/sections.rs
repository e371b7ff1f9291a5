//! The load balancer that each `[NodeLoadBalancer]` section was last seen with. It outlives a change of credential.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::client::Id;

#[derive(Default)]
pub(crate) struct LastSeen(Mutex<HashMap<String, Id>>);

impl LastSeen {
    pub(crate) fn of(&self, section: &str) -> Option<Id> {
        self.0.lock().get(section).cloned()
    }

    pub(crate) fn set(&self, section: &str, load_balancer: Option<Id>) {
        match load_balancer {
            Some(id) => self.0.lock().insert(section.into(), id),
            None => self.0.lock().remove(section),
        };
    }

    /// Any of them. A reloaded credential is accepted only if it finds this one too.
    pub(crate) fn any(&self) -> Option<Id> {
        self.0.lock().values().min().cloned()
    }
}
