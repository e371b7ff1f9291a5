//! What a failed request means for the caller.

use std::time::Duration;

use ccm_core::{Notice, Problem, text};
use reqwest::StatusCode;
use serde_json::Value;

use super::{Service, not_found::NotFound};
use crate::reason;

/// A failed request, in the cloud's own words where it gave any.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    /// Set only if the service itself answered, and not something in front of it.
    status: Option<StatusCode>,
    /// Set only for a 404 with the error body of the service that was asked.
    not_found: Option<Box<NotFound>>,
    /// Whether the request was turned away because there are too many.
    is_rate_limited: bool,
    retry_after: Option<Duration>,
    problem: Problem,
}

impl Error {
    pub(super) fn unreachable(service: Service, error: &reqwest::Error) -> Self {
        let host = error.url().map(|url| format!(" at {}", url.origin().ascii_serialization()));
        let message =
            format!("cannot reach {service:?}{}: {}", host.unwrap_or_default(), text::root_cause(error));
        Problem::retry(reason::CLOUD_UNAVAILABLE, message).into()
    }

    pub(super) fn unreadable(service: Service, why: &str) -> Self {
        Problem::retry(reason::CLOUD_UNAVAILABLE, format!("cannot read {service:?}'s answer: {why}")).into()
    }

    pub(super) fn held_back(service: Service) -> Self {
        let message =
            format!("{service:?} has asked for fewer requests, and this one would have to wait too long");
        Problem::retry(reason::RATE_LIMITED, message).into()
    }

    pub(super) fn answered(
        service: Service,
        status: StatusCode,
        body: &[u8],
        retry_after: Option<Duration>,
    ) -> Self {
        let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::PAYLOAD_TOO_LARGE && retry_after.is_some());
        let words = explanation(body);
        let says = |phrases: &[&str]| {
            let words = words.as_deref().unwrap_or_default().to_lowercase();
            phrases.iter().any(|phrase| words.contains(phrase))
        };
        let detail = words.as_ref().map(|words| format!(": {words}")).unwrap_or_default();
        let notice = |reason| Notice::new(reason, format!("{service:?} answered {status}{detail}"));
        let not_found =
            NotFound::read(service, body).filter(|_| status == StatusCode::NOT_FOUND).map(Box::new);
        // Keystone's 404 refuses a login, and is never taken for the absence of an object.
        if status == StatusCode::NOT_FOUND && not_found.is_none() && service != Service::Keystone {
            return Problem::Retry(notice(reason::CLOUD_UNAVAILABLE)).into();
        }
        let problem = match status.as_u16() {
            401 => Problem::Retry(notice(reason::CREDENTIALS_REFUSED)),
            _ if is_rate_limited => Problem::Retry(notice(reason::RATE_LIMITED)),
            _ if words.is_none() => Problem::Retry(notice(reason::CLOUD_UNAVAILABLE)),
            // Octavia says 403, Neutron 409, and Octavia 500 when it is Neutron's quota.
            _ if says(&["quota", "no more ip addresses"]) => Problem::Fix(notice(reason::QUOTA_EXCEEDED)),
            409 if says(&["immutable", "invalid state pending"]) => {
                Problem::Wait(notice(reason::RECONCILING))
            }
            404 | 409 | 412 => Problem::Stale(notice(reason::CLOUD_REFUSED)),
            400..=499 | 501 => Problem::Fix(notice(reason::CLOUD_REFUSED)),
            _ => Problem::Retry(notice(reason::CLOUD_UNAVAILABLE)),
        };
        Self {
            status: (words.is_some() || status == StatusCode::UNAUTHORIZED).then_some(status),
            not_found,
            is_rate_limited,
            retry_after,
            problem,
        }
    }

    /// A stale write is planned again at once. A read depends on no earlier read, so it backs off instead.
    pub(super) fn of_read(self) -> Self {
        match self.problem {
            Problem::Stale(notice) if self.not_found.is_some() => {
                Self { problem: Problem::retry(reason::CLOUD_UNAVAILABLE, notice.message), ..self }
            }
            Problem::Stale(notice) => Self { problem: Problem::Retry(notice), ..self },
            _ => self,
        }
    }

    /// For a request that was not sent, since the login before it failed.
    pub(super) fn of_login(self) -> Self {
        Self { is_rate_limited: false, retry_after: None, ..self }
    }

    pub(super) fn is_rate_limited(&self) -> bool {
        self.is_rate_limited
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub(super) fn is_unauthorized(&self) -> bool {
        self.status == Some(StatusCode::UNAUTHORIZED)
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.status == Some(StatusCode::FORBIDDEN)
    }

    /// Whether the service answered 404, which it also does for a path that it does not know.
    pub(crate) fn is_not_found(&self) -> bool {
        self.not_found.is_some()
    }

    /// Whether the service says that this very object does not exist.
    pub(super) fn is_absence_of(&self, object: &str) -> bool {
        self.not_found.as_ref().is_some_and(|said| said.names(object))
    }

    pub(super) fn is_internal(&self) -> bool {
        self.status == Some(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.status == Some(StatusCode::PRECONDITION_FAILED)
    }

    /// Whether the service read the request and will say no to it again.
    pub(super) fn is_refusal(&self) -> bool {
        self.status.is_some_and(|status| status.is_client_error()) && !self.is_rate_limited
    }
}

/// The reason in an error body. Each service has its own shape.
fn explanation(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let wrapped = || body.as_object()?.values().find_map(|inner| inner.get("message"));
    let words = body.get("faultstring").or_else(wrapped).or_else(|| body.get("description"))?.as_str()?;
    // A request's ID would make the same Warning look new each time.
    let words = words.split("Neutron server returns request_ids").next().unwrap_or(words);
    Some(words.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { status: None, not_found: None, is_rate_limited: false, retry_after: None, problem }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        error.problem
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, body: &str) -> Error {
        Error::answered(Service::Octavia, StatusCode::from_u16(status).unwrap(), body.as_bytes(), None)
    }

    #[test]
    fn each_answer_says_what_to_do_next() {
        let octavia = |words: &str| format!(r#"{{"faultcode":"Client","faultstring":"{words}"}}"#);
        let cases = [
            (409, octavia("Load Balancer 1 is immutable and cannot be updated."), "Wait", "Reconciling"),
            (409, octavia("Invalid state PENDING_CREATE of loadbalancer resource 1"), "Wait", "Reconciling"),
            (409, octavia("Another Listener on this Load Balancer is using it"), "Stale", "CloudRefused"),
            (403, octavia("Quota has been met for resources: Load Balancer"), "Fix", "QuotaExceeded"),
            (500, octavia("Provider 'amphora' reports error: Quota exceeded"), "Fix", "QuotaExceeded"),
            (
                409,
                r#"{"NeutronError":{"type":"OverQuota","message":"Quota exceeded"}}"#.into(),
                "Fix",
                "QuotaExceeded",
            ),
            (501, octavia("Provider 'ovn' does not support a requested option"), "Fix", "CloudRefused"),
            (500, octavia("Database error"), "Retry", "CloudUnavailable"),
            (403, "<html>blocked</html>".into(), "Retry", "CloudUnavailable"),
            (429, String::new(), "Retry", "RateLimited"),
        ];
        for (status, body, kind, reason) in cases {
            let problem = Problem::from(error(status, &body));
            assert!(format!("{problem:?}").starts_with(kind), "{body}: {problem:?}");
            assert_eq!(problem.notice().reason, reason, "{body}");
        }
    }

    #[test]
    fn another_services_404_is_an_outage() {
        let error = error(404, r#"{"error":{"code":404,"message":"Could not find 0d."}}"#);
        assert!(!error.is_absence_of("0d") && !error.is_refusal());
        assert!(matches!(error.into(), Problem::Retry(_)));
    }

    #[test]
    fn a_read_that_finds_nothing_backs_off() {
        let error = error(404, r#"{"faultstring":"Not Found"}"#).of_read();
        assert!(error.is_not_found() && matches!(error.into(), Problem::Retry(_)));
    }

    #[test]
    fn request_ids_stay_out_of_messages() {
        let body = r#"{"faultstring":"Quota exceeded.\nNeutron server returns request_ids: ['req-1']"}"#;
        let message = Problem::from(error(500, body)).to_string();
        assert_eq!(message, "Octavia answered 500 Internal Server Error: Quota exceeded.");
    }
}
