//! Waiting by priority: the most urgent is first, and of equals the earliest.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering},
};

use ccm_core::Priority;
use tokio::sync::watch;

type Ticket = (Reverse<Priority>, u64);

#[derive(Default)]
pub(crate) struct Queue {
    tickets: watch::Sender<BTreeSet<Ticket>>,
    issued: AtomicU64,
}

/// A place in a [`Queue`], until it is dropped. The first one can still be overtaken.
pub(crate) struct Place<'a> {
    queue: &'a Queue,
    ticket: Ticket,
}

impl Queue {
    pub(crate) fn join(&self, priority: Priority) -> Place<'_> {
        let ticket = (Reverse(priority), self.issued.fetch_add(1, Ordering::Relaxed));
        // A newcomer makes nobody else the first, so nobody is woken.
        self.tickets.send_if_modified(|tickets| {
            tickets.insert(ticket);
            false
        });
        Place { queue: self, ticket }
    }
}

impl Place<'_> {
    pub(crate) fn is_first(&self) -> bool {
        self.queue.tickets.borrow().first() == Some(&self.ticket)
    }

    pub(crate) async fn wait_until_first(&self) {
        let _ = self.queue.tickets.subscribe().wait_for(|all| all.first() == Some(&self.ticket)).await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.queue.tickets.send_if_modified(|tickets| tickets.remove(&self.ticket));
    }
}
