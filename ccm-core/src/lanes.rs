//! Taking turns by name.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// A lock for each key, which exists only while somebody holds it or waits for it.
#[derive(Debug)]
pub struct Lanes<K>(parking_lot::Mutex<HashMap<K, Weak<Mutex<()>>>>);

impl<K> Default for Lanes<K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Eq + Hash> Lanes<K> {
    /// Waits for the key's turn, which lasts until the guard is dropped.
    pub async fn enter(&self, key: K) -> OwnedMutexGuard<()> {
        let lane = {
            let mut lanes = self.0.lock();
            lanes.retain(|_, lane| lane.strong_count() > 0);
            let slot = lanes.entry(key).or_default();
            let lane = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&lane);
            lane
        };
        lane.lock_owned().await
    }
}
