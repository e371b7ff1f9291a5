//! What a cluster has left in the cloud. The daemon counts and logs it, and never deletes it.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::Serialize;

use super::Price;
use crate::metrics::LEFTOVERS;

/// Something in the cloud that has this cluster's mark and no Service.
#[derive(Clone, Debug, Serialize)]
pub struct Leftover {
    /// Such as `load balancer`.
    pub kind: &'static str,
    /// The cloud's ID for it.
    pub id: String,
    /// Its name, or the address that it is.
    pub name: String,
    /// Whether it stays on purpose, and not because a deletion was missed.
    pub kept: bool,
    /// Why it is there.
    pub why: String,
    /// Its price, where the cloud tells.
    pub monthly_price: Option<Price>,
}

/// The IDs of those that have been logged, so that each is logged once.
#[derive(Default)]
pub(super) struct Leftovers(Mutex<HashSet<String>>);

impl Leftovers {
    pub(super) fn report(&self, leftovers: &[Leftover]) {
        let (kept, missed): (Vec<_>, Vec<_>) = leftovers.iter().partition(|leftover| leftover.kept);
        LEFTOVERS.with_label_values(&["true"]).set(kept.len() as i64);
        LEFTOVERS.with_label_values(&["false"]).set(missed.len() as i64);
        let mut logged = self.0.lock();
        for Leftover { kind, id, name, why, .. } in missed.iter().filter(|it| !logged.contains(&it.id)) {
            tracing::warn!(
                "{kind} {id} has this cluster's mark, but {why}. If nothing needs {name:?}, delete it by hand"
            );
        }
        *logged = missed.iter().map(|leftover| leftover.id.clone()).collect();
    }
}
