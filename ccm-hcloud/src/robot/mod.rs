//! Dedicated servers. One cached list answers every lookup, and nobody waits long for it: Robot being slow or
//! down must hold up no cloud server.

mod account;
mod allowance;
mod api;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub(crate) use account::Account;
use allowance::Allowance;
pub(crate) use api::Machine;
use api::{Api, Failure, Login};
use ccm_core::{Backoff, Priority, Problem, node, service::Cluster};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use crate::{config::RobotConfig, provider_id::ProviderId, reason};

/// How long a pass waits for Robot. The request goes on without it.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Longer than Robot remembers a failed login.
const LOGIN_PAUSE: Duration = Duration::from_secs(15 * 60);
/// With their bursts, at most 175 of the 200 lists an hour and 270 of the 500 power states.
const LIST_INTERVAL: Duration = Duration::from_secs(24);
const LIST_BURST: u32 = 25;
const POWER_INTERVAL: Duration = Duration::from_secs(15);
const POWER_BURST: u32 = 30;
/// The lists that a refresh leaves for work that waits for one.
const LIST_RESERVE: u32 = 10;
/// The lists that such work leaves for new Nodes and for deletions.
const LISTS_FOR_NODES: u32 = 5;

pub(crate) struct Robot {
    api: Api,
    cluster: Cluster,
    pub(crate) config: RobotConfig,
    state: Mutex<State>,
    /// When the list that is on its way began.
    listing: watch::Sender<Option<Instant>>,
    /// One request at a time, so that a wrong password fails one login.
    request_lock: tokio::sync::Mutex<()>,
}

/// The account's servers at one moment.
pub(crate) struct ServerList {
    pub(crate) machines: Vec<Machine>,
    began: Instant,
}

struct State {
    login: Login,
    /// What the files held when they were last tried, and when, if that is not in use.
    rejected: Option<(Login, Instant)>,
    /// When logins were refused lately, and whether it was the one in use.
    refusals: Vec<(Instant, bool)>,
    list: Option<Arc<ServerList>>,
    /// Until when no request is sent, and why.
    pause: Option<(Instant, Problem)>,
    backoff: Backoff,
    lists: Allowance,
    power_reads: Allowance,
    /// Whether each server of a Node that is not Ready was off, and when that was asked.
    power: HashMap<u64, (bool, Instant)>,
}

impl ServerList {
    pub(crate) fn numbered(&self, number: u64) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.number == number)
    }

    /// Names need not be unique; the last one wins.
    pub(crate) fn named(&self, name: &str) -> Option<&Machine> {
        self.machines.iter().rfind(|machine| machine.name == name)
    }
}

impl Robot {
    /// `None` without credentials.
    pub(crate) fn new(http: reqwest::Client, config: &RobotConfig, cluster: Cluster) -> Option<Arc<Self>> {
        let state = State {
            login: Login(config.login.as_ref()?.each_ref().map(|credential| credential.value())),
            rejected: None,
            refusals: Vec::new(),
            list: None,
            pause: None,
            backoff: Backoff::new(Duration::from_secs(5), Duration::from_secs(300)),
            lists: Allowance::new(LIST_INTERVAL, LIST_BURST),
            power_reads: Allowance::new(POWER_INTERVAL, POWER_BURST),
            power: HashMap::new(),
        };
        let robot = Arc::new(Self {
            api: Api { http, endpoint: config.endpoint.clone() },
            cluster,
            config: config.clone(),
            state: Mutex::new(state),
            listing: watch::Sender::new(None),
            request_lock: Default::default(),
        });
        let follower = robot.clone();
        robot.cluster.nodes().on_change(move |old, new| {
            let recovered =
                old.filter(|old| !node::is_ready(old) && new.is_none_or(|new| node::is_ready(new)));
            if let Some(Ok(Some(ProviderId::Robot(number, _)))) = recovered.map(|node| ProviderId::of(node)) {
                follower.state.lock().power.remove(&number);
            }
        });
        Some(robot)
    }

    /// The cached list, however old. An expired one is replaced in the background.
    pub(crate) async fn servers(self: &Arc<Self>) -> Result<Arc<ServerList>, Problem> {
        let Some(list) = self.state.lock().list.clone() else { return self.servers_since(None).await };
        if list.began.elapsed() >= self.config.cache_timeout {
            let _ = self.begin_list(LIST_RESERVE);
        }
        Ok(list)
    }

    /// A list that began after `since`.
    pub(crate) async fn servers_since(
        self: &Arc<Self>,
        since: Option<Instant>,
    ) -> Result<Arc<ServerList>, Problem> {
        loop {
            if let Some(list) = self.state.lock().list.clone().filter(|list| Some(list.began) >= since) {
                return Ok(list);
            }
            let began =
                self.begin_list(if Priority::current() < Priority::Node { LISTS_FOR_NODES } else { 0 })?;
            // After a failure nobody waits, since the next try is likely to fail as slowly.
            let failure = self.state.lock().pause.clone().map(|(_, problem)| problem);
            let deadline =
                if failure.is_some() { began + Duration::from_millis(500) } else { began + MAX_WAIT };
            if timeout_at(deadline, self.listing.subscribe().wait_for(|now| *now != Some(began)))
                .await
                .is_err()
            {
                return Err(failure.unwrap_or_else(|| {
                    Problem::retry(reason::CLOUD_UNAVAILABLE, "Robot is slow to answer")
                }));
            }
        }
    }

    /// Whether the server is known to be off. The more servers are polled, the older an answer may be.
    pub(crate) async fn is_off(self: &Arc<Self>, number: u64) -> bool {
        let known = || self.state.lock().power.get(&number).is_some_and(|(off, _)| *off);
        {
            let (state, now) = (&mut *self.state.lock(), Instant::now());
            let max_age = POWER_INTERVAL * state.power.len() as u32;
            let due = state.power.get(&number).is_none_or(|(off, asked)| !off && asked.elapsed() >= max_age);
            if !due || state.paused().is_some() || !state.power_reads.take(0) {
                return state.power.get(&number).is_some_and(|(off, _)| *off);
            }
            state.power.insert(number, (false, now));
        }
        let robot = self.clone();
        let ask = tokio::spawn(async move {
            let _lock = robot.request_lock.lock().await;
            let login = Some(robot.state.lock())
                .filter(|state| state.paused().is_none())
                .map(|state| state.login.clone())?;
            match robot.api.is_off(&login, number).await {
                Ok(off) => robot.state.lock().power.get_mut(&number)?.0 = off,
                Err(failure) => robot.pause(failure),
            }
            Some(())
        });
        let _ = timeout(Duration::from_secs(1), ask).await;
        known()
    }

    /// Starts a list unless one is on its way, and returns when that began.
    fn begin_list(self: &Arc<Self>, reserve: u32) -> Result<Instant, Problem> {
        if let Some(began) = *self.listing.borrow() {
            return Ok(began);
        }
        let candidate = self.changed_login();
        {
            let mut state = self.state.lock();
            if let Some(problem) = state.paused().filter(|_| candidate.is_none()) {
                return Err(problem);
            }
            if !state.lists.take(reserve) {
                return Err(Problem::retry(
                    reason::RATE_LIMITED,
                    "waiting, to stay within Robot's rate limit",
                ));
            }
        }
        let (robot, began) = (self.clone(), Instant::now());
        self.listing.send_replace(Some(began));
        tokio::spawn(async move {
            robot.list(candidate, began).await;
            robot.listing.send_replace(None);
        });
        Ok(began)
    }

    /// What the files hold, if that is new and may be tried now.
    fn changed_login(&self) -> Option<Login> {
        let now =
            self.config.login.as_ref()?.each_ref().map(|part| part.reread().unwrap_or_else(|| part.value()));
        let (mut state, now) = (self.state.lock(), Login(now));
        state.refusals.retain(|(at, _)| at.elapsed() < LOGIN_PAUSE);
        // Three failed logins block our address. One is reserved for the login in use, so a new login gets only one.
        let has_room = matches!(state.refusals[..], [] | [(_, true)]);
        // The file is often changed a little before the password is, so a rejected login is tried again later.
        let is_rejected =
            state.rejected.as_ref().is_some_and(|(login, at)| *login == now && at.elapsed() < LOGIN_PAUSE);
        (has_room && !is_rejected && now != state.login).then_some(now)
    }

    async fn list(&self, candidate: Option<Login>, began: Instant) {
        let _lock = self.request_lock.lock().await;
        if candidate.is_none() && self.state.lock().paused().is_some() {
            return;
        }
        let login = candidate.clone().unwrap_or_else(|| self.state.lock().login.clone());
        let reject = |why: &str| {
            tracing::warn!(
                "the new ROBOT_USER or ROBOT_PASSWORD is rejected, and the old login stays in use: {why}"
            );
            self.state.lock().rejected = Some((login.clone(), Instant::now()));
        };
        let machines = match self.api.machines(&login).await {
            Ok(machines) => machines,
            Err(Failure::LoginRefused) if candidate.is_some() => {
                self.state.lock().refusals.push((Instant::now(), false));
                return reject("Robot refuses it");
            }
            Err(failure) => return self.pause(failure),
        };
        let list = Arc::new(ServerList { machines, began });
        if candidate.is_some()
            && let Err(problem) = self.cluster.accept_credential(&Account::Candidate(list.clone())).await
        {
            return reject(&problem.to_string());
        }
        let mut state = self.state.lock();
        (state.login, state.pause, state.list) = (login, None, Some(list));
        state.backoff.reset();
    }

    fn pause(&self, failure: Failure) {
        let mut state = self.state.lock();
        let (pause, problem) = match failure {
            Failure::LoginRefused => {
                state.refusals.push((Instant::now(), true));
                let message = "Robot refuses ROBOT_USER and ROBOT_PASSWORD. They are tried only every 15 minutes, \
                               since three failed logins would block this address";
                (LOGIN_PAUSE, Problem::retry(reason::CREDENTIALS_REFUSED, message))
            }
            Failure::RateLimited => (
                self.config.rate_limit_wait,
                Problem::retry(reason::RATE_LIMITED, "Robot's rate limit is spent"),
            ),
            Failure::Unavailable(why) => (
                state.backoff.next_delay(),
                Problem::retry(reason::CLOUD_UNAVAILABLE, format!("no usable answer from Robot: {why}")),
            ),
            Failure::NotFound => return,
        };
        tracing::warn!("{problem}");
        state.pause = Some((Instant::now() + pause, problem));
    }
}

impl State {
    fn paused(&self) -> Option<Problem> {
        self.pause.as_ref().filter(|(until, _)| *until > Instant::now()).map(|(_, problem)| problem.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_hour_of_asking_every_second_stays_inside_robots_limits() {
        let mut allowances =
            [Allowance::new(LIST_INTERVAL, LIST_BURST), Allowance::new(POWER_INTERVAL, POWER_BURST)];
        let mut sent = [0, 0];
        for _ in 0..=3600 {
            for (allowance, sent) in allowances.iter_mut().zip(&mut sent) {
                *sent += (0..20).filter(|_| allowance.take(0)).count();
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(sent, [175, 270]);
    }
}
