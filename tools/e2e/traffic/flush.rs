//! The losses that no controller can prevent, and the evidence that tells them from any other.
//!
//! When a conntrack entry is deleted, an answer that is under way reaches the Node with nothing to translate it back.
//! The CNI plugin portmap deletes every entry for the number of a starting pod's UDP host port, kube-proxy's too.
//! kube-proxy deletes the UDP entries of a backend that has stopped being ready.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::{Number, PATIENCE, Request};

/// What one Node has seen.
pub(crate) struct Flushes {
    /// The requests whose answers came from a backend, and met no conntrack entry.
    pub(crate) stranded: BTreeSet<Number>,
    /// Those of them that a backend answered after it had been picked to stop.
    pub(crate) of_stopping_pods: BTreeSet<Number>,
    pub(crate) runs: Vec<PortmapRun>,
}

/// portmap has set up a pod.
pub(crate) struct PortmapRun {
    pub(crate) start: SystemTime,
    pub(crate) end: SystemTime,
    pub(crate) udp_ports: Vec<u16>,
}

impl Flushes {
    /// Whether this very request's answer was stranded here, and either came from a stopping backend, or portmap
    /// flushed its port while the client waited.
    pub(super) fn explain(&self, request: &Request) -> bool {
        let has_hit = |run: &PortmapRun| {
            run.udp_ports.contains(&request.flow.to.port())
                && request.sent <= run.end
                && run.start <= request.sent + PATIENCE
        };
        request.outcome.is_err()
            && self.stranded.contains(&request.number)
            && (self.of_stopping_pods.contains(&request.number) || self.runs.iter().any(has_hit))
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv6Addr};
    use std::time::Duration;

    use super::super::{Answer, Flow, Report, Transport};
    use super::*;

    const HOST: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn node(stranded: &[Number], runs: &[(u64, u16)]) -> Flushes {
        let run = |&(start, port)| PortmapRun { start: at(start), end: at(start + 1), udp_ports: vec![port] };
        Flushes {
            stranded: stranded.iter().copied().collect(),
            of_stopping_pods: BTreeSet::new(),
            runs: runs.iter().map(run).collect(),
        }
    }

    /// Of request 7, which was sent to port 53 at second 10.
    fn verdict(outcome: Result<Answer, String>, nodes: &[Flushes]) -> Option<String> {
        let flow = Flow { from: HOST, to: (HOST, 53).into(), transport: Transport::UdpFixedPort };
        let report = Report::new(vec![flow], vec![Request { number: 7, flow, sent: at(10), outcome }]);
        report.all_answered_or_flushed("echo", nodes).ok().map(|count| count.to_string())
    }

    #[test]
    fn an_answer_that_portmap_has_stranded_is_counted_apart() {
        let count = verdict(Err("no answer".into()), &[node(&[], &[]), node(&[7], &[(10, 53)])]);
        assert_eq!(count.as_deref(), Some("0 answered, 0 lost, 1 stranded"));
    }

    #[test]
    fn of_a_stopping_pod_only_the_answers_that_were_stranded_are_counted_apart() {
        let stopping = |number| [Flushes { of_stopping_pods: [number].into(), ..node(&[6, 7], &[]) }];
        let count = verdict(Err("no answer".into()), &stopping(7));
        assert_eq!(count.as_deref(), Some("0 answered, 0 lost, 1 stranded"));
        assert_eq!(verdict(Err("no answer".into()), &stopping(6)), None);
    }

    #[test]
    fn a_loss_fails_if_any_of_the_evidence_is_missing() {
        for (case, nodes) in [
            ("another answer was stranded", vec![node(&[6], &[(10, 53)])]),
            ("portmap did not run", vec![node(&[7], &[])]),
            ("it ran for another port", vec![node(&[7], &[(10, 54)])]),
            ("it had ended", vec![node(&[7], &[(8, 53)])]),
            ("it began when the client had given up", vec![node(&[7], &[(13, 53)])]),
            ("it ran on another Node", vec![node(&[7], &[]), node(&[], &[(10, 53)])]),
        ] {
            assert_eq!(verdict(Err("no answer".into()), &nodes), None, "{case}");
        }
    }

    #[test]
    fn an_answer_from_the_wrong_pod_always_fails() {
        let answer = Answer { pod: "other".into(), client: HOST };
        assert_eq!(verdict(Ok(answer), &[node(&[7], &[(10, 53)])]), None);
    }
}
