//! What a provider's command needs to run on every Node: one watch, the probes and the signal to stop.

use std::{path::PathBuf, sync::Arc};

use kube::Api;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{Notify, watch::Receiver},
    task::JoinSet,
};

use crate::{
    Fence, ListenAddress, Store, Watched,
    api::{Clients, Source},
    serve::{Readiness, serve_plain},
    watch::Progress,
};

/// Watches one kind in every namespace, and serves `/healthz` and `/readyz`. It can write nothing to Kubernetes.
pub struct NodeAgent<K> {
    store: Store<K>,
    progress: Receiver<Progress>,
    changed: Arc<Notify>,
    readiness: Readiness,
    tasks: JoinSet<()>,
    terminate: Signal,
    interrupt: Signal,
}

/// Why [`NodeAgent::next_wake`] has returned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wake {
    /// An object has changed, or the watch has failed or resumed.
    Changed,
    /// The process was asked to stop.
    Stop,
}

impl<K: Watched> NodeAgent<K> {
    /// Uses the pod's service account if there is no `kubeconfig`. Only objects that pass `keep` are cached.
    pub async fn start(
        kubeconfig: Option<PathBuf>,
        probes: ListenAddress,
        keep: fn(&K) -> bool,
    ) -> Result<Self, String> {
        let listen = |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
        let (terminate, interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let source = Source { kubeconfigs: Vec::from_iter(kubeconfig), ..Default::default() };
        let client = Clients::new(source, None, Fence::new()).await?.fenced;
        let (store, watch) = Store::keeping(Api::all(client), None, |_| (), keep);
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        store.on_change(move |_, _| notify.notify_one());

        let readiness = Readiness::new();
        readiness.wait_for("the first list from Kubernetes");
        readiness.follow(vec![watch.progress.clone()]);
        let mut tasks = JoinSet::new();
        tasks.spawn(watch.task);
        tasks.spawn(serve_plain(probes, readiness.clone()));
        Ok(Self { store, progress: watch.progress, changed, readiness, tasks, terminate, interrupt })
    }

    /// The cached objects, or `None` until the first list is complete.
    pub fn objects(&self) -> Option<Vec<Arc<K>>> {
        self.progress.borrow().has_listed().then(|| self.store.all())
    }

    /// Whether the watch works. Otherwise the objects may be old, and `/readyz` fails.
    pub fn is_watching(&self) -> bool {
        *self.progress.borrow() == Progress::Synced
    }

    /// Lets `/readyz` succeed for as long as the watch works.
    pub fn ready(&self) {
        self.readiness.ready();
    }

    /// Makes `/readyz` fail, and say that it is waiting for `what`.
    pub fn wait_for(&self, what: &'static str) {
        self.readiness.wait_for(what);
    }

    /// Waits for a reason to act. It fails if the watch or the probes have ended, and is safe to cancel.
    pub async fn next_wake(&mut self) -> Result<Wake, String> {
        tokio::select! {
            _ = self.terminate.recv() => Ok(Wake::Stop),
            _ = self.interrupt.recv() => Ok(Wake::Stop),
            () = self.changed.notified() => Ok(Wake::Changed),
            Ok(()) = self.progress.changed() => Ok(Wake::Changed),
            ended = self.tasks.join_next() => Err(match ended {
                Some(Err(error)) => format!("a task has failed: {error}"),
                _ => "a task has ended".into(),
            }),
        }
    }
}
