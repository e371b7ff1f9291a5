//! Failed requests, sorted by what to do about them.

use std::fmt;

use ccm_core::{Notice, Problem};
use reqwest::StatusCode;
use serde::Deserialize;

use crate::reason;

const UNKNOWN_PATH: &str = "api route not found";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Error {
    /// The API's own refusal, or that of an action. Statuses are shared between codes, so the code decides.
    Api { code: String, message: String },
    /// No answer, or one that is not the API's. It never means "not found", and a write may have happened.
    Unanswered(String),
    /// The API does not know the path. Its code is `not_found`, but it says nothing of the object.
    UnknownPath,
    /// The request was not sent.
    Withheld(Problem),
}

/// The `error` of a reply or of an action.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) code: String,
    pub(crate) message: String,
}

impl Error {
    pub(super) fn from_reply(status: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Reply<T> {
            error: T,
        }
        #[derive(Deserialize)]
        struct Detailed {
            details: Details,
        }
        #[derive(Deserialize)]
        struct Details {
            fields: Vec<Field>,
        }
        #[derive(Deserialize)]
        struct Field {
            name: String,
            messages: Vec<String>,
        }
        let Ok(Reply { error: Refusal { code, mut message } }) = serde_json::from_slice(body) else {
            return match status {
                StatusCode::TOO_MANY_REQUESTS => Self::rate_limited(),
                _ => Self::Unanswered(format!("a gateway answered {status}")),
            };
        };
        if code == "not_found" && message == UNKNOWN_PATH {
            return Self::UnknownPath;
        }
        if let Ok(Reply { error: Detailed { details } }) = serde_json::from_slice(body) {
            details
                .fields
                .iter()
                .for_each(|field| message += &format!("; {}: {}", field.name, field.messages.join(", ")));
        }
        // A code that we do not know is transient if its status is 5xx.
        if status.is_server_error() && !Self::is_transient(&code) {
            return Self::Unanswered(format!("{message} ({code})"));
        }
        Self::Api { code, message }
    }

    pub(super) fn rate_limited() -> Self {
        Self::Api { code: "rate_limit_exceeded".into(), message: "too many requests".into() }
    }

    pub(crate) fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Api { code, .. } if code == wanted)
    }

    /// The live API gives this the code of its own faults.
    fn is_missing_route(&self) -> bool {
        matches!(self, Self::Api { code, message } if code == "service_error" && message.contains("route not found"))
    }

    /// Whether the request changed nothing and is likely to go through in a moment.
    pub(super) fn is_safe_to_retry(&self) -> bool {
        ["rate_limit_exceeded", "conflict", "locked"].iter().any(|code| self.is(code))
    }

    /// Whether the answer was lost on the way, so that a read is worth repeating at once.
    pub(super) fn was_lost(&self) -> bool {
        matches!(self, Self::Unanswered(_)) || self.is("bad_gateway") || self.is("timeout")
    }

    /// Whether a call that carries targets may go through without them. An unknown server is `invalid_input`.
    pub(crate) fn may_concern_a_target(&self) -> bool {
        matches!(Problem::from(self.clone()), Problem::Fix(notice) if notice.reason == reason::CLOUD_REFUSED)
            || self.is("target_already_defined")
            || self.is("not_found")
    }

    fn is_transient(code: &str) -> bool {
        matches!(
            code,
            "conflict"
                | "locked"
                | "bad_gateway"
                | "timeout"
                | "server_error"
                | "unavailable"
                | "maintenance"
                | "resource_unavailable"
                | "service_error"
                | "robot_unavailable"
                | "action_failed"
                | "unknown_error"
        )
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self::Api { code, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api { code, message } => write!(f, "Hetzner answered: {message} ({code})"),
            Self::Unanswered(why) => write!(f, "no usable answer from Hetzner: {why}"),
            Self::UnknownPath => write!(f, "Hetzner answered: {UNKNOWN_PATH} (not_found)"),
            Self::Withheld(problem) => problem.fmt(f),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match &error {
            _ if error.is_missing_route() => "not_found",
            Error::Api { code, .. } => code.as_str(),
            Error::Unanswered(_) => "unavailable",
            Error::UnknownPath => return Self::fix(reason::CLOUD_REFUSED, error.to_string()),
            Error::Withheld(problem) => return problem.clone(),
        };
        match code {
            "rate_limit_exceeded" => Self::retry(
                reason::RATE_LIMITED,
                "the project's rate limit is spent; work resumes as it refills",
            ),
            // A retry, since the token's file can be fixed at any moment.
            "unauthorized" | "token_readonly" | "forbidden" => Self::retry(
                reason::CREDENTIALS_REFUSED,
                format!("{error}. HCLOUD_TOKEN must be a Read & Write token of the cluster's project"),
            ),
            "not_found"
            | "uniqueness_error"
            | "target_already_defined"
            | "load_balancer_already_attached"
            | "source_port_already_used" => {
                Self::Stale(Notice::new(reason::CLOUD_REFUSED, error.to_string()))
            }
            _ if Error::is_transient(code) => Self::retry(reason::CLOUD_UNAVAILABLE, error.to_string()),
            _ => Self::fix(reason::CLOUD_REFUSED, error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(status: u16, body: &str) -> Problem {
        Error::from_reply(StatusCode::from_u16(status).unwrap(), body.as_bytes()).into()
    }

    fn coded(status: u16, code: &str) -> Problem {
        problem(status, &format!(r#"{{"error":{{"code":"{code}","message":"m","details":null}}}}"#))
    }

    #[test]
    fn the_code_decides_and_the_status_only_for_an_unknown_one() {
        assert!(matches!(coded(403, "maintenance"), Problem::Retry(_)));
        assert!(matches!(coded(403, "resource_limit_exceeded"), Problem::Fix(_)));
        assert!(matches!(coded(409, "uniqueness_error"), Problem::Stale(_)));
        assert!(matches!(coded(422, "novel"), Problem::Fix(_)));
        assert!(matches!(coded(507, "novel"), Problem::Retry(_)));
    }

    #[test]
    fn a_gateways_404_is_not_the_apis() {
        assert!(matches!(problem(404, "<html>"), Problem::Retry(_)));
    }

    #[test]
    fn the_fields_of_invalid_input_are_named() {
        let body = r#"{"error":{"code":"invalid_input","message":"bad","details":{"fields":[{"name":"name","messages":["too long"]}]}}}"#;
        assert_eq!(problem(422, body).to_string(), "Hetzner answered: bad; name: too long (invalid_input)");
    }
}
