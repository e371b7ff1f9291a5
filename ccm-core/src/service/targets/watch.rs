//! The watch of EndpointSlices. The Go controllers' roles do not allow it, so it runs only while RBAC does.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use tokio::{
    sync::watch::{self, Sender},
    time::{Instant, sleep},
};

use super::{
    Targets,
    pods::{self, Access, SERVICE_NAME},
};
use crate::{
    Backoff, Cause, Problem, Store,
    api::{Clients, Permission},
    service::Cluster,
    watch::{Progress, Watch},
};

/// How often a missing permission is asked for again, while some Service needs it.
const ASK_AGAIN: Duration = Duration::from_secs(5);

/// A watch that counts as synced while the permission is missing.
pub(crate) fn watch_pods(cluster: Cluster, clients: Clients, is_daemon: bool) -> Watch {
    let (progress, receiver) = watch::channel(Progress::Listing);
    cluster.pods.deny();
    Watch { task: Box::pin(Watcher { cluster, clients, is_daemon, progress }.run()), progress: receiver }
}

struct Watcher {
    cluster: Cluster,
    clients: Clients,
    is_daemon: bool,
    progress: Sender<Progress>,
}

impl Watcher {
    async fn run(self) {
        let mut backoff = Backoff::new(Duration::from_millis(500), ASK_AGAIN);
        loop {
            match self.is_allowed().await {
                Ok(true) => self.follow().await,
                Ok(false) | Err(Problem::Fix(_)) => {}
                Err(problem) => {
                    let message = format!("cannot ask whether EndpointSlices may be watched: {problem}");
                    tracing::warn!("{message}");
                    if !self.progress.borrow().has_listed() {
                        self.progress.send_replace(Progress::Failing(message));
                    }
                    sleep(backoff.next_delay()).await;
                    continue;
                }
            }
            self.progress.send_replace(Progress::Synced);
            self.until_needed().await;
        }
    }

    /// Asking first keeps refusals out of the audit log.
    async fn is_allowed(&self) -> Result<bool, Problem> {
        Permission::are_granted::<EndpointSlice>(&["list", "watch"], None, &self.clients.direct).await
    }

    async fn until_needed(&self) {
        let asks = |it: &_| self.cluster.serves(it) && Targets::asked_by(it) == Ok(Targets::Endpoints);
        sleep(ASK_AGAIN).await;
        while !self.cluster.pods.is_asked_for.load(Relaxed) && self.cluster.services().filter(asks).is_empty()
        {
            sleep(ASK_AGAIN).await;
        }
    }

    /// Returns once the permission has been taken away. During any other failure the last known pods count.
    async fn follow(&self) {
        let labels = format!("{SERVICE_NAME},!service.kubernetes.io/headless");
        let (store, Watch { task, mut progress }) =
            Store::new(Api::all(self.clients.fenced.clone()), Some(labels), pods::trim);
        let cluster = self.cluster.clone();
        store.on_change(move |old, new| {
            let successor = new.and_then(|new| pods::service_of(new));
            let gone = old.filter(|old| pods::service_of(old) != successor);
            let gone = gone.and_then(|old| cluster.pods.update(old, false));
            let changed = new.and_then(|new| cluster.pods.update(new, true));
            for (namespace, name) in gone.into_iter().chain(changed) {
                cluster.pods_moved(&namespace, &name);
            }
        });
        let until_denied = async {
            while progress.changed().await.is_ok() {
                let now = progress.borrow_and_update().clone();
                if now == Progress::Synced && self.cluster.pods.access() != Access::Granted {
                    self.cluster.pods.grant(self.is_daemon.then(Instant::now));
                    self.cluster.wake_all(Cause::Related);
                } else if now != Progress::Synced && self.is_allowed().await == Ok(false) {
                    return;
                }
                self.progress.send_replace(now);
            }
        };
        tokio::select! { () = task => {}, () = until_denied => {} }
        tracing::warn!("EndpointSlices may no longer be watched, so targets do not follow pods");
        self.cluster.pods.deny();
        self.cluster.wake_all(Cause::Related);
    }
}
