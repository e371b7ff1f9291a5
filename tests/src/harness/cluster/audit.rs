//! What daemons asked of Kubernetes, from the API server's audit log.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;

/// Only ServiceAccounts are logged: tests and Kubernetes' own components act as the administrator.
pub(super) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Request
    userGroups: ['system:serviceaccounts']
";

/// One request that a daemon made.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// As RBAC spells it: `nodes`, `services/status`. Empty for a path such as `/version`.
    pub resource: String,
    /// The object's name, if the request is about one.
    pub name: String,
    /// The path and the query.
    pub uri: String,
    /// The status of the reply.
    pub code: u16,
    /// When it arrived.
    pub received: Timestamp,
    /// What was sent; null for a read.
    pub body: serde_json::Value,
    pub(super) user: String,
    pub(super) audit_id: String,
}

impl ApiRequest {
    /// Whether it has this verb and resource.
    pub fn is(&self, verb: &str, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    /// Whether it asks to change something. Reviews of tokens and access store nothing.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.resource.ends_with("reviews")
    }
}

impl fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.verb, self.uri, self.code)
    }
}

/// The part of a log that was written after [`AuditLog::from_now`].
pub(super) struct AuditLog {
    path: PathBuf,
    parsed: Mutex<Parsed>,
}

/// Tests poll the log, so each line is parsed only once.
struct Parsed {
    end: u64,
    requests: Vec<ApiRequest>,
}

impl AuditLog {
    pub(super) fn from_now(path: PathBuf) -> Result<Self> {
        let end = path.metadata().context("the API server keeps no audit log")?.len();
        Ok(Self { path, parsed: Mutex::new(Parsed { end, requests: Vec::new() }) })
    }

    pub(super) fn requests(&self, wanted: impl Fn(&ApiRequest) -> bool) -> Result<Vec<ApiRequest>> {
        let (mut file, mut parsed) = (File::open(&self.path)?, self.parsed.lock());
        file.seek(SeekFrom::Start(parsed.end))?;
        let mut log = Vec::new();
        file.read_to_end(&mut log)?;
        // The last line may be half written.
        for line in log.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let entry: Entry = serde_json::from_slice(line).context("cannot read the audit log")?;
            // A watch is logged when it starts and again when it ends.
            if entry.verb != "watch" || entry.stage == "ResponseStarted" {
                parsed.requests.push(entry.into());
            }
            parsed.end += line.len() as u64;
        }
        Ok(parsed.requests.iter().filter(|request| wanted(request)).cloned().collect())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "auditID")]
    audit_id: String,
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    user: User,
    #[serde(default)]
    object_ref: ObjectRef,
    #[serde(default)]
    response_status: ResponseStatus,
    request_received_timestamp: MicroTime,
    #[serde(default)]
    request_object: serde_json::Value,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: Option<String>,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl From<Entry> for ApiRequest {
    fn from(entry: Entry) -> Self {
        let ObjectRef { resource, subresource, name } = entry.object_ref;
        Self {
            verb: entry.verb,
            resource: subresource.map_or(resource.clone(), |sub| format!("{resource}/{sub}")),
            name,
            uri: entry.request_uri,
            code: entry.response_status.code,
            received: entry.request_received_timestamp.0,
            body: entry.request_object,
            user: entry.user.username,
            audit_id: entry.audit_id,
        }
    }
}
