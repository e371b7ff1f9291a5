//! What a load balancer's health checks mean for its Service, in words for an operator.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::{
    Notice, reason,
    service::{Backend, Check, Failure, Listening, Port},
    text,
};

/// The status of the condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) health: Health,
    pub(crate) notice: Notice,
}

/// A port's checks, read in the light of the Service and the Nodes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PortHealth {
    pub(crate) name: String,
    listener: Listener,
    pub(crate) backends: Vec<(String, BackendState)>,
    /// It has no backend, and the Service is known to have no pod for one to follow.
    awaits_pods: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Listener {
    Open,
    Opening,
    /// It is open, and is about to get its first backend.
    Filling,
    Missing,
    Unread,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BackendState {
    Healthy,
    /// Under policy Local, a Node fails its check while it has no pod. That is no fault.
    WithoutPod,
    NodeNotReady,
    Failing(Failure),
    Pending,
    Unchecked,
}

/// What was found out about failing checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Diagnosis {
    /// `None` if EndpointSlices were not read.
    pub(super) has_ready_endpoint: Option<bool>,
    /// What the provider has found in the cloud.
    pub(super) causes: Vec<String>,
}

impl Health {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl PortHealth {
    /// While a change `is_under_way`, a port that is not open has not failed.
    pub(super) fn of(
        port: &Port,
        is_local: bool,
        is_under_way: bool,
        is_not_ready: impl Fn(&str) -> bool,
    ) -> Self {
        let state = |backend: &Backend| match backend.check {
            Check::Passing => BackendState::Healthy,
            Check::Pending => BackendState::Pending,
            Check::Absent => BackendState::Unchecked,
            Check::Failing(_) if is_not_ready(&backend.name) => BackendState::NodeNotReady,
            Check::Failing(failure) if is_local && shows_no_pod(failure, port.has_local_check) => {
                BackendState::WithoutPod
            }
            Check::Failing(failure) => BackendState::Failing(failure),
        };
        let mut backends: Vec<_> = port.backends.iter().map(|it| (it.name.clone(), state(it))).collect();
        backends.sort_by(|(one, _), (other, _)| one.cmp(other));
        let listener = match port.listening {
            Listening::Yes => Listener::Open,
            Listening::No if is_under_way => Listener::Opening,
            Listening::No => Listener::Missing,
            Listening::Unread => Listener::Unread,
        };
        Self { name: port.name.clone(), listener, backends, awaits_pods: false }
    }

    pub(super) fn of_service_without_pods(self) -> Self {
        Self { awaits_pods: self.listener == Listener::Open && self.backends.is_empty(), ..self }
    }

    /// For a load balancer that has yet to catch up with the cluster, such as with the Service's first pod.
    pub(super) fn of_pending_change(self) -> Self {
        let is_filling = self.listener == Listener::Open && self.backends.is_empty() && !self.awaits_pods;
        Self { listener: if is_filling { Listener::Filling } else { self.listener }, ..self }
    }

    pub(crate) fn count(&self, state: BackendState) -> usize {
        self.states().filter(|it| *it == state).count()
    }

    pub(super) fn states(&self) -> impl Iterator<Item = BackendState> {
        self.backends.iter().map(|(_, state)| *state)
    }

    pub(crate) fn health(&self) -> Health {
        if self.count(BackendState::Healthy) > 0 {
            Health::True
        } else if self.is_pending() || self.count(BackendState::Unchecked) > 0 {
            Health::Unknown
        } else {
            Health::False
        }
    }

    fn is_pending(&self) -> bool {
        matches!(self.listener, Listener::Opening | Listener::Filling | Listener::Unread)
            || self.count(BackendState::Pending) > 0
    }

    /// Whether there is a failure that the Nodes and the policy do not explain.
    pub(super) fn needs_diagnosis(&self) -> bool {
        self.states().any(|state| matches!(state, BackendState::Failing(it) if it != Failure::NoEndpoint))
            || (self.health() == Health::False && self.count(BackendState::WithoutPod) > 0)
    }
}

/// On a Node with no pod, kube-proxy answers 503 at `healthCheckNodePort`, and drops or refuses what comes to the
/// node port.
fn shows_no_pod(failure: Failure, has_local_check: bool) -> bool {
    match failure {
        Failure::NoEndpoint | Failure::Unspecified => true,
        Failure::HttpStatus(code) => has_local_check && code == 503,
        Failure::Refused | Failure::TimedOut => !has_local_check,
        Failure::Other(_) => false,
    }
}

impl Verdict {
    pub(crate) fn unknown(why: impl Into<String>) -> Self {
        Self { health: Health::Unknown, notice: Notice::new(reason::NOT_CHECKED, why) }
    }

    pub(crate) fn unchecked() -> Self {
        Self::unknown("nothing checks this load balancer")
    }

    pub(crate) fn lost() -> Self {
        let message = "no load balancer is found for the Service's address";
        Self { health: Health::False, notice: Notice::new(reason::NO_HEALTHY_BACKEND, message) }
    }

    pub(super) fn of(ports: &[PortHealth], diagnosis: &Diagnosis) -> Self {
        if ports.is_empty() {
            return Self::unknown("the load balancer has nothing to check yet");
        }
        let down: Vec<_> = ports.iter().filter(|port| port.health() == Health::False).collect();
        let unknown = || ports.iter().filter(|port| port.health() == Health::Unknown);
        // Nodes that are not Ready say nothing of the cause.
        let telling: Vec<_> =
            down.iter().flat_map(|it| it.states()).filter(|it| *it != BackendState::NodeNotReady).collect();
        let all_are = |state| !telling.is_empty() && telling.iter().all(|it| *it == state);
        // A pod would not open a port.
        let is_any_open = down.iter().any(|port| port.listener == Listener::Open);
        let no_endpoint = (is_any_open && diagnosis.has_ready_endpoint == Some(false))
            || down.iter().any(|port| port.awaits_pods)
            || telling.contains(&BackendState::Failing(Failure::NoEndpoint));

        let mut causes = diagnosis.causes.clone();
        let (health, reason) = if down.is_empty() {
            match unknown().next() {
                None => (Health::True, reason::HEALTHY),
                _ if unknown().any(PortHealth::is_pending) => (Health::Unknown, reason::CHECKS_PENDING),
                _ => (Health::Unknown, reason::NOT_CHECKED),
            }
        } else if no_endpoint {
            causes.insert(0, "the Service has no ready endpoint: check its pods and its selector".into());
            (Health::False, reason::NO_READY_ENDPOINT)
        } else if all_are(BackendState::WithoutPod) {
            causes
                .push("externalTrafficPolicy is Local, and none of these Nodes has a ready endpoint".into());
            (Health::False, reason::NO_LOCAL_ENDPOINTS)
        } else {
            let may_lack_endpoints = [Failure::Refused, Failure::Unspecified].map(BackendState::Failing);
            if causes.is_empty()
                && diagnosis.has_ready_endpoint.is_none()
                && may_lack_endpoints.into_iter().any(all_are)
            {
                causes.push("no ready endpoint, as every Node fails alike: check the Service's pods".into());
            }
            (Health::False, reason::NO_HEALTHY_BACKEND)
        };

        // The cause comes before the Nodes, since a long message is cut.
        let mut message = Vec::from_iter(ports.iter().map(ToString::to_string)).join("; ");
        if !causes.is_empty() {
            message += &format!(". Likely cause: {}", causes.join("; "));
        }
        if let Some(failing) = failing_nodes(ports) {
            message += &format!(". Failing: {failing}");
        }
        Self { health, notice: Notice::new(reason, message) }
    }
}

/// The Nodes that fail, grouped by how they do.
fn failing_nodes(ports: &[PortHealth]) -> Option<String> {
    let mut by_failure = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, state) in ports.iter().flat_map(|port| &port.backends) {
        match state {
            BackendState::Failing(Failure::NoEndpoint) => {}
            BackendState::NodeNotReady | BackendState::Failing(_) => {
                by_failure.entry(state.to_string()).or_default().insert(name);
            }
            _ => {}
        }
    }
    let groups = by_failure.into_iter().map(|(how, names)| format!("{} ({how})", text::some_of(names)));
    Some(Vec::from_iter(groups).join("; ")).filter(|text| !text.is_empty())
}

impl fmt::Display for PortHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, total) = (&self.name, self.backends.len());
        match self.listener {
            Listener::Missing => return write!(f, "port {name}: not open"),
            Listener::Opening => return write!(f, "port {name}: not open yet"),
            Listener::Unread => return write!(f, "port {name}: not read yet"),
            Listener::Filling => return write!(f, "port {name}: no backend yet"),
            Listener::Open if total == 0 => return write!(f, "port {name}: no backend"),
            Listener::Open => {}
        }
        if self.count(BackendState::Unchecked) == total {
            return write!(f, "port {name}: no health check");
        }
        write!(f, "port {name}: {} of {total} healthy", self.count(BackendState::Healthy))?;
        [BackendState::WithoutPod, BackendState::Pending].into_iter().try_for_each(|state| {
            match self.count(state) {
                0 => Ok(()),
                count => write!(f, ", {count} {state}"),
            }
        })
    }
}

impl fmt::Display for BackendState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Healthy => "healthy",
            Self::WithoutPod => "without a pod",
            Self::NodeNotReady => "Node not Ready",
            Self::Failing(failure) => return failure.fmt(f),
            Self::Pending => "not checked yet",
            Self::Unchecked => "no health check",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSED: Check = Check::Failing(Failure::Refused);
    const NO_POD: Check = Check::Failing(Failure::HttpStatus(503));

    /// The Nodes are called a, b, c and so on, and c is not Ready.
    fn verdict(ports: &[&[Check]], is_local: bool, diagnosis: &Diagnosis) -> String {
        let port = |(checks, number): (&&[Check], u16)| {
            let backend = |(check, name): (&Check, char)| Backend { name: name.into(), check: *check };
            let backends = checks.iter().zip('a'..).map(backend).collect();
            let port = Port {
                name: number.to_string(),
                listening: Listening::Yes,
                has_local_check: is_local,
                backends,
            };
            PortHealth::of(&port, is_local, false, |name| name == "c")
        };
        let Verdict { health, notice } =
            Verdict::of(&Vec::from_iter(ports.iter().zip(80..).map(port)), diagnosis);
        format!("{} {}: {}", health.as_str(), notice.reason, notice.message)
    }

    #[test]
    fn one_port_without_a_healthy_backend_decides() {
        let plain = |ports| verdict(ports, false, &Diagnosis::default());
        assert_eq!(
            plain(&[&[Check::Passing, REFUSED, REFUSED]]),
            "True Healthy: port 80: 1 of 3 healthy. Failing: c (Node not Ready); b (connection refused)"
        );
        assert_eq!(
            plain(&[&[Check::Pending], &[]]),
            "False NoHealthyBackend: port 80: 0 of 1 healthy, 1 not checked yet; port 81: no backend"
        );
        assert_eq!(
            plain(&[&[Check::Passing], &[Check::Absent]]),
            "Unknown NotChecked: port 80: 1 of 1 healthy; port 81: no health check"
        );
        assert!(plain(&[&[REFUSED, Check::Pending]]).starts_with("Unknown ChecksPending"));
    }

    #[test]
    fn a_port_that_was_not_read_has_not_failed() {
        let port = PortHealth::of(&Port::unread(443), false, false, |_| false);
        let Verdict { health, notice } = Verdict::of(&[port], &Diagnosis::default());
        assert_eq!((health, &*notice.message), (Health::Unknown, "port 443: not read yet"));
    }

    #[test]
    fn a_port_that_is_not_open_fails_unless_it_is_on_its_way() {
        let closed = |is_under_way| {
            let port = PortHealth::of(&Port::closed(443), false, is_under_way, |_| false);
            let Verdict { health, notice } = Verdict::of(&[port], &Diagnosis::default());
            (health, notice.message)
        };
        assert_eq!(closed(false), (Health::False, "port 443: not open".into()));
        assert_eq!(closed(true), (Health::Unknown, "port 443: not open yet".into()));
    }

    #[test]
    fn a_port_that_is_not_open_is_not_blamed_on_the_pods() {
        let port = PortHealth::of(&Port::closed(443), false, false, |_| false);
        let without_pods = Diagnosis { has_ready_endpoint: Some(false), causes: Vec::new() };
        let notice = Verdict::of(&[port], &without_pods).notice;
        assert_eq!((notice.reason, &*notice.message), (reason::NO_HEALTHY_BACKEND, "port 443: not open"));
    }

    #[test]
    fn a_port_whose_first_backend_is_on_its_way_has_not_failed() {
        let empty =
            PortHealth::of(&Port { listening: Listening::Yes, ..Port::closed(80) }, false, false, |_| false);
        let reason = |port: PortHealth| Verdict::of(&[port], &Diagnosis::default()).notice.reason;
        assert_eq!(reason(empty.clone()), reason::NO_HEALTHY_BACKEND);
        assert_eq!(reason(empty.clone().of_pending_change()), reason::CHECKS_PENDING);
        assert_eq!(reason(empty.of_service_without_pods().of_pending_change()), reason::NO_READY_ENDPOINT);
    }

    #[test]
    fn under_policy_local_only_the_answer_of_a_node_without_a_pod_is_no_fault() {
        let local = |ports| verdict(ports, true, &Diagnosis::default());
        assert_eq!(
            local(&[&[Check::Passing, NO_POD]]),
            "True Healthy: port 80: 1 of 2 healthy, 1 without a pod"
        );
        assert!(local(&[&[Check::Passing, REFUSED]]).ends_with("Failing: b (connection refused)"));
        assert!(local(&[&[NO_POD, NO_POD]]).starts_with("False NoLocalEndpoints"));
        assert!(
            verdict(&[&[Check::Passing, NO_POD]], false, &Diagnosis::default())
                .ends_with("(HTTP status 503)")
        );
    }

    #[test]
    fn missing_endpoints_are_guessed_only_while_nothing_better_is_known() {
        let said = |has_ready_endpoint, causes: &[&str]| {
            let causes = causes.iter().map(ToString::to_string).collect();
            verdict(&[&[REFUSED, REFUSED]], false, &Diagnosis { has_ready_endpoint, causes })
        };
        assert!(said(None, &[]).contains("Likely cause: no ready endpoint"));
        assert!(said(Some(false), &[]).starts_with("False NoReadyEndpoint"));
        assert!(!said(Some(true), &[]).contains("endpoint"));
        assert!(said(None, &["a firewall"]).contains("Likely cause: a firewall. Failing"));
    }
}
