//! What `/readyz` answers.

use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch::Receiver;

use crate::watch::Progress;

/// What the daemon is waiting for, if anything.
#[derive(Clone)]
pub(crate) struct Readiness(Arc<Mutex<State>>);

struct State {
    awaited: Option<&'static str>,
    watches: Vec<Receiver<Progress>>,
}

impl Readiness {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { awaited: Some("the start"), watches: Vec::new() })))
    }

    pub(crate) fn wait_for(&self, what: &'static str) {
        self.0.lock().awaited = Some(what);
    }

    pub(crate) fn ready(&self) {
        self.0.lock().awaited = None;
    }

    /// From now on, the daemon is not ready while one of these is interrupted.
    pub(crate) fn follow(&self, watches: Vec<Receiver<Progress>>) {
        self.0.lock().watches = watches;
    }

    pub(super) fn answer(&self) -> (StatusCode, String) {
        let state = self.0.lock();
        let is_interrupted = state.watches.iter().any(|watch| *watch.borrow() == Progress::Interrupted);
        match state.awaited.or(is_interrupted.then_some("a watch of Kubernetes to resume")) {
            None => (StatusCode::OK, "ok".into()),
            Some(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}")),
        }
    }
}
