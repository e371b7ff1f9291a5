//! Follows each Service's health between passes: what to write, what to warn of, and when to look again.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    BackendState, HEALTHY, Health, Inspector, PortHealth, Verdict,
    damping::{Allowance, News},
    verdict::Diagnosis,
};
use crate::{
    Event, Read,
    events::{Entry, Recorder},
    reason,
    service::{COMPONENT, LOAD_BALANCER_ID, LoadBalancers, status, tracker::Key},
    text,
};

/// How long after a change the shared lists are read again, while checks have no result or fail.
const RECHECKS: [Duration; 3] = [Duration::from_secs(15), Duration::from_secs(30), Duration::from_secs(60)];
/// A cause that was found may have been fixed without curing the checks, so it is looked at again after this time.
const CAUSE_LIFETIME: Duration = Duration::from_secs(300);
/// For how long old results are believed while the cloud cannot be read.
const RESULT_LIFETIME: Duration = Duration::from_secs(300);

pub(crate) struct Monitor<P> {
    inspector: Inspector<P>,
    recorder: Recorder,
    has_resync: bool,
    lists: Mutex<Lists>,
    services: Mutex<HashMap<Key, Followed>>,
}

/// How the reads of the shared lists have gone.
#[derive(Default)]
struct Lists {
    last_began: Option<Instant>,
    last_read: Option<Instant>,
    failing_since: Option<Instant>,
}

#[derive(Default)]
struct Followed {
    allowance: Allowance,
    /// With the checks that it is about, and when it was made.
    diagnosis: Option<(Diagnosis, Vec<PortHealth>, Instant)>,
    /// Whether some check has no result, or fails.
    is_unsettled: bool,
    /// When the load balancer was last changed, until its checks have settled.
    changed: Option<Instant>,
    warning: Option<Entry>,
}

impl<P: LoadBalancers> Monitor<P> {
    pub(crate) fn new(inspector: Inspector<P>, recorder: Recorder, has_resync: bool) -> Self {
        Self { inspector, recorder, has_resync, lists: Mutex::default(), services: Mutex::default() }
    }

    pub(crate) fn note_resync(&self, began: Instant, succeeded: bool) {
        let (mut lists, now) = (self.lists.lock(), Instant::now());
        *lists = Lists {
            last_began: Some(began),
            last_read: Some(now),
            failing_since: lists.failing_since.or(Some(now)).filter(|_| !succeeded),
        };
    }

    /// The load balancer's ID and its health, if the provider shows one.
    pub(crate) async fn assess(
        &self,
        key: &Key,
        service: &Service,
        is_under_way: bool,
        is_rolling_out: bool,
    ) -> Option<(Option<String>, Verdict)> {
        let (inspection, mut ports) = self.inspector.inspect(service, is_under_way)?;
        // The caches may already show a pod or a Node that the pass did not plan for.
        if is_rolling_out || self.inspector.cluster.trigger.is_queued(key) {
            ports = ports.into_iter().map(PortHealth::of_pending_change).collect();
        }
        if let Some(why) = self.why_outdated() {
            return Some((inspection.id, Verdict::unknown(why)));
        }
        let is_current = |(known, about, made): &(Diagnosis, Vec<PortHealth>, Instant)| {
            *about == ports && (*known == Diagnosis::default() || made.elapsed() < CAUSE_LIFETIME)
        };
        let mut diagnosis = self.with(key, |it| it.diagnosis.take()).filter(is_current);
        if diagnosis.is_none() && ports.iter().any(PortHealth::needs_diagnosis) {
            diagnosis = Some((self.inspector.diagnose(service, &ports).await, ports.clone(), Instant::now()));
        }
        let verdict = Verdict::of(&ports, &diagnosis.as_ref().map(|it| it.0.clone()).unwrap_or_default());
        let mut states = ports.iter().flat_map(PortHealth::states);
        let is_unsettled = verdict.health == Health::False
            || states.any(|it| matches!(it, BackendState::Pending | BackendState::Failing(_)));
        self.with(key, |it| (it.diagnosis, it.is_unsettled) = (diagnosis, is_unsettled));
        Some((inspection.id, verdict))
    }

    /// For a Service that has an address, when the provider shows no load balancer.
    pub(crate) async fn without_load_balancer(&self, service: &Service, is_under_way: bool) -> Verdict {
        let cluster = &self.inspector.cluster;
        if !P::INSPECTS {
            return Verdict::unchecked();
        }
        let is_missed = async {
            let are_lists_current = {
                let lists = self.lists.lock();
                self.has_resync
                    && lists.failing_since.is_none()
                    && lists.last_began.is_some_and(|began| !cluster.guards.main().has_switched_since(began))
            };
            // Without the annotation we have never seen one, and the address may be another controller's.
            are_lists_current
                && service.annotations().contains_key(LOAD_BALANCER_ID)
                && cluster.check_absence(Read::Cached, "its health is not known").await.is_ok()
        };
        if !is_under_way && (!cluster.has_project() || is_missed.await) {
            Verdict::lost()
        } else {
            Verdict::unknown("no health check is known for its address")
        }
    }

    /// What keeps the lists of a cloud from showing the present state of its checks.
    fn why_outdated(&self) -> Option<&'static str> {
        if !self.inspector.cluster.has_project() {
            None
        } else if !self.has_resync {
            Some("--resync-period is 0, so the cloud's health checks are not read")
        } else {
            let has_lasted = self.lists.lock().failing_since?.elapsed() > RESULT_LIFETIME;
            has_lasted
                .then_some("the cloud cannot be read, so the results of its health checks are not known")
        }
    }

    /// Whether the verdict may be written on its own. If not, a pass is scheduled for when it may.
    pub(crate) fn admits(&self, key: &Key, service: &Service, verdict: &Verdict) -> bool {
        let Some(news) = news(service, verdict) else { return true };
        let withheld_until = self.with(key, |it| it.allowance.withheld_until(news));
        withheld_until.inspect(|due| self.inspector.cluster.trigger.schedule(key.clone(), *due)).is_none()
    }

    /// The condition now says `verdict`. `kubectl describe` shows no conditions, so a False one is a Warning too.
    pub(crate) fn shown(&self, key: &Key, before: &Service, verdict: Option<&Verdict>) {
        let was = |health: Health| {
            status::condition(before, HEALTHY).is_some_and(|it| it.status == health.as_str())
        };
        let mut services = self.services.lock();
        let followed = services.entry(key.clone()).or_default();
        if verdict.is_some_and(|verdict| news(before, verdict).is_some()) {
            followed.allowance.spend();
        }
        let is_alarming = |verdict: &&Verdict| {
            // A new Service's pods take a while to start.
            let lacks_pods =
                [reason::NO_READY_ENDPOINT, reason::NO_LOCAL_ENDPOINTS].contains(&verdict.notice.reason);
            verdict.health == Health::False
                && (!lacks_pods || was(Health::True) || followed.warning.is_some())
        };
        let warning = verdict.filter(is_alarming).map(|it| Event::Warning(it.notice.clone()));
        let warning = warning.and_then(|event| Entry::new(COMPONENT, event, Some(key)));
        self.recorder.replace_warnings(followed.warning.as_slice(), warning.as_slice());
        if let Some(verdict) = verdict.filter(|it| it.health == Health::True && followed.warning.is_some()) {
            self.recorder.record(COMPONENT, Some(key), Event::Normal(verdict.notice.clone()));
        }
        followed.warning = warning;
    }

    /// After a change, asks for the next early resync. `is_rolling_out` says that the cloud is still at work on it.
    pub(crate) fn recheck(&self, key: &Key, has_changed: bool, is_rolling_out: bool) {
        let changed = self.with(key, |it| {
            if has_changed || (is_rolling_out && it.changed.is_some()) {
                it.changed = Some(Instant::now());
            }
            it.changed.take_if(|_| !it.is_unsettled && !is_rolling_out);
            it.changed.filter(|_| !is_rolling_out)
        });
        let cluster = &self.inspector.cluster;
        let Some(changed) = changed.filter(|_| cluster.has_project()) else { return };
        let last_read = self.lists.lock().last_read.unwrap_or(changed);
        match RECHECKS.map(|delay| changed + delay).into_iter().find(|due| *due > last_read) {
            // However many Services change, the lists are read no more often than for one.
            Some(due) => cluster.trigger.resync_by(due.max(last_read + RECHECKS[0])),
            None => self.with(key, |it| it.changed = None),
        }
    }

    pub(crate) fn forget(&self, key: &Key) {
        let warning = self.services.lock().remove(key).and_then(|followed| followed.warning);
        self.recorder.replace_warnings(warning.as_slice(), &[]);
    }

    fn with<T>(&self, key: &Key, access: impl FnOnce(&mut Followed) -> T) -> T {
        access(self.services.lock().entry(key.clone()).or_default())
    }
}

/// How the verdict differs from the Service's condition, if that has one.
fn news(service: &Service, verdict: &Verdict) -> Option<News> {
    let shown = status::condition(service, HEALTHY)?;
    if shown.status != verdict.health.as_str() {
        Some(if verdict.health == Health::False { News::Unhealthy } else { News::OtherStatus })
    } else {
        (shown.message != text::shortened(&verdict.notice.message)).then_some(News::Words)
    }
}
