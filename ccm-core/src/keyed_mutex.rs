//! A mutex for each key.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// A lock for each key, which exists only while somebody holds it or waits for it.
#[derive(Debug)]
pub struct KeyedMutex<K>(parking_lot::Mutex<HashMap<K, Weak<Mutex<()>>>>);

impl<K> Default for KeyedMutex<K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Eq + Hash> KeyedMutex<K> {
    /// Locks the key until the guard is dropped.
    pub async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut mutexes = self.0.lock();
            mutexes.retain(|_, mutex| mutex.strong_count() > 0);
            let slot = mutexes.entry(key).or_default();
            let mutex = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&mutex);
            mutex
        };
        mutex.lock_owned().await
    }
}
