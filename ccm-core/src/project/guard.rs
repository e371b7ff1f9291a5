//! Deciding whether a project is confirmed.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use kube::ResourceExt;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{Evidence, Project, evidence};
use crate::{KeyedMutex, Notice, Priority, Problem, Read, cluster_id, node, reason, service::Cluster, text};

/// On Service `default/kubernetes`, the time at which the operator vouched for the project. It expires, since one that
/// was forgotten would let a later wrong credential delete every Node.
pub(crate) const OVERRIDE: &str = "ccm.internal/project-confirmed";
const OVERRIDE_SECONDS: u64 = 3600;
/// How long a project that showed nothing is taken to be empty without asking again.
const EMPTY_FOR: Duration = Duration::from_secs(5);

/// A [`Project`] with its type erased.
trait AnyProject: Send + Sync {
    fn is_own_provider_id(&self, provider_id: &str) -> bool;
    fn holds_any<'a>(&'a self, evidence: &'a Evidence) -> BoxFuture<'a, Result<bool, Problem>>;
    fn is_empty(&self) -> BoxFuture<'_, Result<bool, Problem>>;
}

impl<P: Project> AnyProject for P {
    fn is_own_provider_id(&self, provider_id: &str) -> bool {
        Project::is_own_provider_id(self, provider_id)
    }

    fn holds_any<'a>(&'a self, evidence: &'a Evidence) -> BoxFuture<'a, Result<bool, Problem>> {
        Project::holds_any(self, evidence).boxed()
    }

    fn is_empty(&self) -> BoxFuture<'_, Result<bool, Problem>> {
        Project::is_empty(self).boxed()
    }
}

/// A guard for each of the provider's projects. The first is for the one with the load balancers and routes.
pub(crate) struct Guards(RwLock<Vec<Arc<Guard>>>);

impl Default for Guards {
    fn default() -> Self {
        Self(RwLock::new(vec![Guard::new("the cloud project", true, None)]))
    }
}

impl Guards {
    pub(crate) fn register<P: Project>(&self, project: Arc<P>) {
        let (guard, mut guards) =
            (Guard::new(P::NAME, P::HOLDS_LOAD_BALANCERS, Some(project)), self.0.write());
        if P::HOLDS_LOAD_BALANCERS { guards[0] = guard } else { guards.push(guard) }
    }

    pub(crate) fn main(&self) -> Arc<Guard> {
        self.0.read()[0].clone()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Guard>> {
        self.0.read().clone()
    }

    pub(crate) fn of_server(&self, provider_id: &str) -> Arc<Guard> {
        self.all().into_iter().find(|guard| guard.has_server(provider_id)).unwrap_or_else(|| self.main())
    }

    /// See [`Cluster::accept_credential`].
    pub(crate) async fn accept<P: Project>(&self, cluster: &Cluster, candidate: &P) -> Result<bool, Problem> {
        let Some(guard) = self.all().into_iter().find(|guard| guard.name == P::NAME) else {
            return Ok(false);
        };
        let expects_something = guard.expects_something(cluster);
        let holds_any = Project::holds_any(candidate, &Evidence::of(cluster, expects_something)).await?;
        if expects_something && !holds_any && !is_overridden(cluster) {
            let message = "none of this cluster's servers or load balancers is found with it";
            return Err(Problem::fix(reason::PROJECT_UNCONFIRMED, message));
        }
        let earlier = std::mem::replace(&mut guard.state.lock().confirmation, Confirmation::Unconfirmed);
        if holds_any {
            guard.confirm(cluster);
        }
        let is_same_project = holds_any && earlier == Confirmation::Confirmed;
        if !is_same_project {
            guard.state.lock().switched_at = Some(Instant::now());
        }
        Ok(is_same_project)
    }
}

pub(crate) struct Guard {
    name: &'static str,
    holds_load_balancers: bool,
    project: Option<Arc<dyn AnyProject>>,
    state: Mutex<State>,
    /// Passes that ask at the same time whether the project is empty share one answer. Each priority queues apart,
    /// since a rate limit may hold back the one who asks.
    probes: KeyedMutex<Priority>,
}

#[derive(Default)]
struct State {
    confirmation: Confirmation,
    /// When the project was last asked whether it is empty.
    probed_at: Option<Instant>,
    /// Some pass has been refused, and is to run again when the project is confirmed.
    has_refused: bool,
    /// When a credential was last accepted that may be for another project, so that the provider emptied its caches.
    switched_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Confirmation {
    #[default]
    Unconfirmed,
    Confirmed,
    /// The project shows nothing at all. Until it shows something again, what the caches hold confirms nothing.
    Lapsed,
}

impl Guard {
    fn new(
        name: &'static str,
        holds_load_balancers: bool,
        project: Option<Arc<dyn AnyProject>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            holds_load_balancers,
            project,
            state: Mutex::default(),
            probes: KeyedMutex::default(),
        })
    }

    /// Something of the cluster has been found by its ID.
    pub(crate) fn confirm(&self, cluster: &Cluster) {
        let mut state = self.state.lock();
        if state.confirmation == Confirmation::Unconfirmed {
            state.confirmation = Confirmation::Confirmed;
            if std::mem::take(&mut state.has_refused) {
                drop(state);
                cluster.wakers.wake_all();
            }
        }
    }

    /// Takes note that the provider has found this Service's load balancer, and says whether the project is confirmed.
    pub(crate) async fn found_load_balancer(&self, cluster: &Cluster, service: &Service) -> bool {
        // A registered project has the last word, since the provider may have gone by the name.
        if self.project.is_none()
            && !(evidence::was_served_unconfirmed(service) && self.expects_something(cluster))
        {
            self.confirm(cluster);
        }
        self.is_confirmed(cluster, Read::Cached).await.unwrap_or(false)
    }

    /// Whether absence counts. With [`Read::Fresh`], the project is first asked whether it shows anything at all.
    pub(crate) async fn is_confirmed(&self, cluster: &Cluster, read: Read) -> Result<bool, Problem> {
        if is_overridden(cluster) {
            return Ok(true);
        }
        let confirmation = || self.state.lock().confirmation;
        if let Some(project) = &self.project {
            if read == Read::Fresh || confirmation() == Confirmation::Lapsed {
                self.probe(&**project).await?;
            }
            if confirmation() == Confirmation::Unconfirmed
                && project.holds_any(&Evidence::of(cluster, self.expects_something(cluster))).await?
            {
                self.confirm(cluster);
            }
        }
        Ok(confirmation() == Confirmation::Confirmed)
    }

    /// Whether what was read at `time` may have been read from another project.
    pub(crate) fn has_switched_since(&self, time: Instant) -> bool {
        self.state.lock().switched_at >= Some(time)
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.state.lock().confirmation == Confirmation::Lapsed
    }

    /// Whether a Node has been initialised from one of the project's servers.
    pub(crate) fn expects_a_server(&self, cluster: &Cluster) -> bool {
        let is_from_here = |node: &_| {
            !node::is_uninitialized(node) && node::provider_id(node).is_some_and(|id| self.has_server(id))
        };
        !cluster.nodes().filter(is_from_here).is_empty()
    }

    /// Whether the right project would hold a server or a load balancer of this cluster.
    pub(crate) fn expects_something(&self, cluster: &Cluster) -> bool {
        self.expects_a_server(cluster)
            || (self.holds_load_balancers && evidence::expects_a_load_balancer(cluster))
    }

    /// Explains that something is not done, such as "the Node is kept". Every pass runs again on confirmation.
    pub(crate) fn refuse(&self, cluster: &Cluster, consequence: &str) -> Notice {
        let mut state = self.state.lock();
        state.has_refused = true;
        let (name, kinds) =
            (self.name, if self.holds_load_balancers { "server or load balancer" } else { "server" });
        let cause = match state.confirmation {
            Confirmation::Lapsed => format!("{name} shows no {kinds} at all, which may be an outage"),
            _ => format!("{name} holds no {kinds} of this cluster, so it may be the wrong one"),
        };
        let mistake = match override_time(cluster) {
            Some(Err(value)) => format!(" (it is {value:?} now, which is not a Unix time)"),
            Some(Ok(time)) => format!(" (it is {time} now, which is not within an hour of the present)"),
            None => String::new(),
        };
        let message = format!(
            "{consequence}: {cause}. Check the credential. If they are really all gone, run `kubectl annotate -n default \
             service kubernetes --overwrite {OVERRIDE}=$(date +%s)`{mistake}"
        );
        Notice::new(reason::PROJECT_UNCONFIRMED, message)
    }

    fn has_server(&self, provider_id: &str) -> bool {
        self.project.as_ref().is_some_and(|project| project.is_own_provider_id(provider_id))
    }

    async fn probe(&self, project: &dyn AnyProject) -> Result<(), Problem> {
        let asked = Instant::now();
        let _turn = self.probes.lock(Priority::current()).await;
        let State { confirmation, probed_at, .. } = *self.state.lock();
        let is_lapsed = confirmation == Confirmation::Lapsed;
        if probed_at.is_some_and(|at| at >= asked || (is_lapsed && at.elapsed() < EMPTY_FOR)) {
            return Ok(());
        }
        let began = Instant::now();
        let is_empty = project.is_empty().await?;
        let mut state = self.state.lock();
        // A probe that was held back may have been sent before or after the newer one, so only its doubt counts.
        let is_overtaken = state.probed_at > Some(began);
        state.probed_at = state.probed_at.max(Some(began));
        state.confirmation = match state.confirmation {
            _ if is_empty => Confirmation::Lapsed,
            Confirmation::Lapsed if !is_overtaken => Confirmation::Unconfirmed,
            other => other,
        };
        Ok(())
    }
}

/// The value of [`OVERRIDE`], or its text if that is no number.
fn override_time(cluster: &Cluster) -> Option<Result<i64, String>> {
    let value = cluster_id::api_service(cluster.services())?.annotations().get(OVERRIDE)?.clone();
    Some(text::clean(&value).parse().map_err(|_| value.clone()))
}

fn is_overridden(cluster: &Cluster) -> bool {
    // The operator's clock may be ahead of ours.
    matches!(override_time(cluster), Some(Ok(time)) if time.abs_diff(Timestamp::now().as_second()) < OVERRIDE_SECONDS)
}
