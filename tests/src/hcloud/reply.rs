//! Answers and refusals of the Cloud API.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) struct Reply {
    pub status: u16,
    /// A string is sent as plain text.
    pub body: Option<Value>,
}

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
    field: Option<&'static str>,
}

pub(super) type Outcome<T = Reply> = Result<T, Refusal>;

impl Reply {
    pub(super) fn ok(body: Value) -> Self {
        Self { status: 200, body: Some(body) }
    }

    pub(super) fn created(body: Value) -> Self {
        Self { status: 201, body: Some(body) }
    }

    pub(super) fn no_content() -> Self {
        Self { status: 204, body: None }
    }
}

impl Refusal {
    pub(super) fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into(), field: None }
    }

    pub(super) fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        Self { field: Some(field), ..Self::new(422, "invalid_input", message) }
    }

    pub(super) fn not_found(what: &str) -> Self {
        Self::new(404, "not_found", format!("{what} not found"))
    }

    pub(super) fn unknown_path() -> Self {
        Self::not_found("api route")
    }

    pub(super) fn name_taken() -> Self {
        Self::new(409, "uniqueness_error", "name is already used")
    }

    pub(super) fn over_limit(what: &str) -> Self {
        Self::new(403, "resource_limit_exceeded", format!("{what} limit reached"))
    }

    pub(super) fn unless(self, fine: bool) -> Outcome<()> {
        if fine { Ok(()) } else { Err(self) }
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal { status, code, message, field }: Refusal) -> Self {
        let error = match field {
            Some(name) => json!({
                "code": code,
                "message": format!("invalid input in field '{name}'"),
                "details": {"fields": [{"name": name, "messages": [message]}]},
            }),
            None => json!({"code": code, "message": message, "details": null}),
        };
        Self { status, body: Some(json!({"error": error})) }
    }
}

pub(super) fn decode<T: DeserializeOwned>(body: &str) -> Outcome<T> {
    serde_json::from_str(body).map_err(|error| {
        if error.is_data() {
            Refusal::invalid("body", error.to_string())
        } else {
            Refusal::new(400, "json_error", error.to_string())
        }
    })
}
