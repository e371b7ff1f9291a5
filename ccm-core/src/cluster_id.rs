//! Which cluster this is. A kubeconfig can be rewritten, or an API server come back with an empty etcd; to a
//! process that carried on, every Service and Node that it knew would then look deleted.
//!
//! The UID of Service `default/kubernetes` tells. But that Service can also be deleted, and the API server then makes
//! it again with a new UID. So when the UID changes, it is still our cluster if a Node that we knew is still there.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, Service};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{Fence, Problem, Store, Subject, engine::Wakers, reason};

const NAMESPACE: Option<&str> = Some("default");
const NAME: &str = "kubernetes";
const KNOWN_NODES: usize = 3;
const DEBOUNCE: Duration = Duration::from_millis(500);

pub(crate) struct ClusterId {
    services: Store<Service>,
    nodes: Store<Node>,
    fence: Fence,
    wakers: Wakers,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    uid: Option<String>,
    /// The oldest Nodes, as they were cached just before a live read showed `uid`.
    known_nodes: Vec<Subject>,
    /// Another UID has been seen, and nothing is written until that is explained.
    suspended: bool,
    is_another_cluster: bool,
}

/// Whether this is Service `default/kubernetes`.
pub(crate) fn is_api_service(service: &Service) -> bool {
    service.metadata.namespace.as_deref() == NAMESPACE && service.metadata.name.as_deref() == Some(NAME)
}

pub(crate) fn api_service(services: &Store<Service>) -> Option<Arc<Service>> {
    services.get(NAMESPACE, NAME)
}

impl ClusterId {
    pub(crate) fn new(
        services: Store<Service>,
        nodes: Store<Node>,
        fence: Fence,
        wakers: Wakers,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            services,
            nodes,
            fence,
            wakers,
            state: Mutex::default(),
            changed: Notify::new(),
        });
        let follower = this.clone();
        this.services.on_change(move |_, new| {
            if let Some(service) = new.filter(|service| is_api_service(service)) {
                follower.compare(service);
            }
        });
        let follower = this.clone();
        this.nodes.on_change(move |old, new| {
            if old.is_none() || new.is_none() {
                follower.changed.notify_one();
            }
        });
        this
    }

    pub(crate) fn uid(&self) -> Result<String, Problem> {
        self.state.lock().uid.clone().ok_or_else(missing)
    }

    /// Asks the API server, after a live read on which something is about to be destroyed.
    pub(crate) async fn verify(&self) -> Result<(), Problem> {
        let oldest = self.oldest_nodes();
        let Some(service) = self.services.reload(NAMESPACE, NAME).await? else {
            // If it was deleted just after our start, no Node is known yet by which its successor could be explained.
            let mut state = self.state.lock();
            if state.known_nodes.is_empty() && !state.suspended {
                state.known_nodes = oldest;
            }
            return Err(missing());
        };
        if self.compare(&service) {
            self.state.lock().known_nodes = oldest;
        } else if self.is_any_known_node_left().await? {
            tracing::info!("Service default/kubernetes was made again, in the same cluster");
            self.state.lock().uid.clone_from(&service.metadata.uid);
        } else {
            self.fence.close();
            self.state.lock().is_another_cluster = true;
            self.changed.notify_one();
            return Err(Problem::retry(reason::KUBERNETES_UNAVAILABLE, "this is another cluster"));
        }
        if std::mem::take(&mut self.state.lock().suspended) {
            self.fence.set_suspended(false);
            self.wakers.wake_all();
        }
        Ok(())
    }

    /// Keeps the known Nodes current, and explains each new UID. Returns once this is another cluster.
    pub(crate) async fn follow(self: Arc<Self>) {
        while !self.state.lock().is_another_cluster {
            self.changed.notified().await;
            sleep(DEBOUNCE).await;
            let oldest = self.oldest_nodes();
            let is_due = |state: &State| state.suspended || state.known_nodes != oldest;
            if is_due(&self.state.lock()) && self.verify().await.is_err() {
                sleep(DEBOUNCE * 4).await;
                self.changed.notify_one();
            }
        }
        tracing::error!(
            "this is no longer the cluster that we started on: Service default/kubernetes has another UID, and none \
             of the Nodes that we knew is there"
        );
    }

    /// Says whether the Service has the UID that we know. If not, writes are suspended.
    fn compare(&self, service: &Service) -> bool {
        let (mut state, uid) = (self.state.lock(), service.metadata.uid.clone().unwrap_or_default());
        let is_same = *state.uid.get_or_insert_with(|| uid.clone()) == uid;
        if !is_same {
            state.suspended = true;
            self.fence.set_suspended(true);
            self.changed.notify_one();
        }
        is_same
    }

    async fn is_any_known_node_left(&self) -> Result<bool, Problem> {
        let known = self.state.lock().known_nodes.clone();
        for node in known {
            if self.nodes.reload(None, &node.name).await?.is_some_and(|live| Subject::of(&*live) == node) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn oldest_nodes(&self) -> Vec<Subject> {
        let mut nodes = self.nodes.all();
        nodes.sort_by_key(|node| node.metadata.creation_timestamp.clone());
        nodes.iter().take(KNOWN_NODES).map(|node| Subject::of(&**node)).collect()
    }
}

fn missing() -> Problem {
    Problem::retry(
        reason::KUBERNETES_UNAVAILABLE,
        "Service default/kubernetes, which identifies the cluster, is missing. The API server makes it again",
    )
}
