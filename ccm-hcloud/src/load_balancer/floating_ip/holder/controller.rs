//! The controller that moves Floating IPs. It has one key for each published address.

use std::{collections::HashMap, fmt, net::IpAddr, sync::Arc};

use ccm_core::{
    Cause, Effect, Event, Notice, Outcome, Plan, Priority, Problem, Read, Reconciler, Step, Subject, service,
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::json;
use tokio::time::Instant;

use super::{Assessment, Holders, Key, Place, assess::Move, choice::Why, history::History};
use crate::{
    client::{Error, FloatingIp, Listed},
    load_balancer::floating_ip::claim::has_member,
    metrics::{FLOATING_IP_HOLDER_ANSWERS, FLOATING_IP_MOVES, FLOATING_IP_STANDBYS},
    reason,
};

pub(super) struct Mover {
    holders: Arc<Holders>,
    shown: Mutex<HashMap<Key, Shown>>,
}

pub(super) struct Observed {
    floating_ip: Arc<FloatingIp>,
    members: Vec<Arc<Service>>,
    assessment: Assessment,
}

/// What the members' conditions and the gauges rest on.
#[derive(Clone, PartialEq)]
pub(super) struct Shown {
    id: u64,
    /// The values of the gauges' labels.
    labels: [String; 3],
    place: Place,
    notices: Vec<Notice>,
    standbys: usize,
    /// `None` until the probes have a verdict.
    answers: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Assign {
    id: u64,
    address: IpAddr,
    from: Option<u64>,
    to: Move,
    members: Vec<Subject>,
}

impl Mover {
    pub(super) fn new(holders: Arc<Holders>) -> Self {
        Self { holders, shown: Mutex::default() }
    }

    fn with_history<T>(&self, id: u64, access: impl FnOnce(&mut History) -> T) -> T {
        access(self.holders.histories.lock().entry(id).or_default())
    }

    /// The live API moves an assigned address. Its description also lists a refusal for that.
    async fn assign(&self, id: u64, server: u64) -> Result<(), Error> {
        let (client, body) = (&self.holders.cloud().client, json!({ "server": server }));
        let path = |action: &str| format!("{}/{id}/actions/{action}", FloatingIp::PATH);
        match client.write(Method::POST, &path("assign"), Some(&body)).await {
            Err(error) if error.is("floating_ip_assigned") => {
                client.write(Method::POST, &path("unassign"), None).await?;
                client.write(Method::POST, &path("assign"), Some(&body)).await
            }
            result => result,
        }
    }

    fn show(&self, key: Key, now: Option<&Shown>) {
        let before = match now {
            Some(now) => self.shown.lock().insert(key, now.clone()),
            None => self.shown.lock().remove(&key),
        };
        if before.as_ref() == now {
            return;
        }
        if let Some(before) = &before {
            for gauge in [&FLOATING_IP_STANDBYS, &FLOATING_IP_HOLDER_ANSWERS] {
                let _ = gauge.remove_label_values(&before.labels);
            }
            if now.is_none() {
                self.holders.histories.lock().remove(&before.id);
            }
        }
        if let Some(Shown { labels, standbys, answers, .. }) = now {
            // Prometheus sees no increase in a series that begins at 1.
            for why in Why::ALL {
                FLOATING_IP_MOVES.with_label_values(&[why.label()]);
            }
            FLOATING_IP_STANDBYS.with_label_values(labels).set(*standbys as i64);
            answers
                .iter()
                .for_each(|it| FLOATING_IP_HOLDER_ANSWERS.with_label_values(labels).set((*it).into()));
        }
        for member in self.holders.publishers(key) {
            self.holders.cloud().cluster.wake(
                &member.namespace().unwrap_or_default(),
                &member.name_any(),
                Cause::Related,
            );
        }
    }
}

impl Reconciler for Mover {
    type Key = Key;
    type Actual = Option<Observed>;
    type Step = Assign;
    type Report = Option<Shown>;

    fn keys(&self) -> Vec<Key> {
        self.holders.keys()
    }

    fn subject(&self, key: &Key) -> Option<Subject> {
        self.holders.publishers(*key).first().map(|service| Subject::of(&**service))
    }

    /// At rest a pass reads only the caches.
    fn priority(&self, _: &Key, _: Cause) -> Priority {
        Priority::Failover
    }

    /// A status is no proof, so only a Service whose label the Floating IP has counts as its member.
    async fn observe(&self, key: &Key, read: Read) -> Result<Option<Observed>, Problem> {
        let (holders, inventory) = (&self.holders, &self.holders.cloud().floating_ips);
        let mut members = holders.publishers(*key);
        let is_published = |it: &FloatingIp| it.first_address() == *key;
        let found = match read {
            _ if members.is_empty() => None,
            Read::Cached => inventory.find(is_published).await?.pop(),
            Read::Fresh => inventory.find_since(is_published, Instant::now()).await?.pop(),
        };
        members.retain(|member| {
            found.as_ref().zip(member.uid()).is_some_and(|(found, uid)| has_member(found, &uid))
        });
        let Some(floating_ip) = found.filter(|_| !members.is_empty()) else {
            holders.probes.forget(*key);
            return Ok(None);
        };
        self.with_history(floating_ip.id, |history| history.see(floating_ip.server));
        let mut assessment = holders.assess(&floating_ip, &members).await?;
        holders.probes.watch(*key, std::mem::take(&mut assessment.probed));
        Ok(Some(Observed { floating_ip, members, assessment }))
    }

    /// The members' own passes report what keeps an address from moving.
    fn plan(&self, observed: &Option<Observed>, _: Cause) -> Result<Plan<Assign, Option<Shown>>, Problem> {
        let Some(Observed { floating_ip, members, assessment }) = observed else {
            return Ok(Plan::default());
        };
        let (id, address, liveness) = (floating_ip.id, floating_ip.first_address(), assessment.liveness);
        let name =
            members.first().map(|it| (it.namespace().unwrap_or_default(), it.name_any())).unwrap_or_default();
        let shown = Shown {
            id,
            labels: [name.0, name.1, address.to_string()],
            place: assessment.place.clone(),
            notices: assessment
                .lack
                .iter()
                .chain(assessment.warnings.iter().map(|(_, it)| it))
                .cloned()
                .collect(),
            standbys: assessment.standbys,
            answers: (liveness.has_answered || liveness.is_silent()).then_some(!liveness.is_silent()),
        };
        let mut plan = Plan { report: Some(shown), ..Plan::default() };
        let may_move = !floating_ip.blocked && !members.iter().all(|member| service::is_paused(member));
        match (assessment.next.clone().filter(|_| may_move), assessment.delay) {
            (None, _) => {}
            (Some(_), Some(delay)) => plan.requeue(delay),
            (Some(to), None) => {
                let members = members.iter().map(|member| Subject::of(&**member)).collect();
                plan.steps.push(Assign { id, address, from: floating_ip.server, to, members });
            }
        }
        Ok(plan)
    }

    async fn apply(
        &self,
        _: &mut Option<Observed>,
        Assign { id, from, to, .. }: &Assign,
    ) -> Result<(), Problem> {
        let inventory = &self.holders.cloud().floating_ips;
        self.with_history(*id, |history| history.begin_move(to.server));
        if let Err(error) = self.assign(*id, to.server).await {
            inventory.mark_stale(*id);
            if matches!(error, Error::Api { .. }) {
                self.with_history(*id, |history| history.note_failure(to.server));
            }
            // A refusal may be about that one server, so the next candidate is not kept waiting for an hour.
            return Err(match Problem::from(error) {
                Problem::Fix(notice) => Problem::Retry(notice),
                problem => problem,
            });
        }
        inventory.amend(*id, |floating_ip| floating_ip.server = Some(to.server));
        self.with_history(*id, |history| {
            history.end_move(to.server);
            from.filter(|_| to.why.is_failure_of_node())
                .into_iter()
                .for_each(|server| history.note_failure(server));
        });
        FLOATING_IP_MOVES.with_label_values(&[to.why.label()]).inc();
        Ok(())
    }

    async fn publish(&self, key: &Key, outcome: &Outcome<Assign, Option<Shown>>) -> Result<(), Problem> {
        outcome.report.iter().for_each(|shown| self.show(*key, shown.as_ref()));
        Ok(())
    }
}

impl Step for Assign {
    fn effect(&self) -> Effect {
        if self.from.is_some() { Effect::InterruptsTraffic } else { Effect::Change }
    }

    fn priority(&self) -> Priority {
        Priority::Failover
    }

    /// The address may have gone to somebody else since the last list.
    fn needs_fresh_read(&self) -> bool {
        true
    }

    /// Trying one candidate after another must not escape the backoff.
    fn repeats(&self, _: &Self) -> bool {
        true
    }

    /// [`History`] tells another tool's moves from failures of Nodes, which the runtime cannot.
    fn repairs(&self) -> bool {
        false
    }

    fn events(&self) -> Vec<Event> {
        let Self { address, to: Move { node, why, .. }, .. } = self;
        let notice =
            Notice::new(reason::FLOATING_IP_MOVED, format!("moved {address} to Node {node}, since {why}"));
        let members = self.members.iter().filter(|_| *why != Why::Unassigned);
        members.map(|member| Event::Normal(notice.clone().about(member.clone()))).collect()
    }
}

impl fmt::Display for Assign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "assign Floating IP {} to Node {}, since {}", self.address, self.to.node, self.to.why)
    }
}
