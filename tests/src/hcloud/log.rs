//! The requests that the simulator has received, and ways to pick among them.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use http::Method;

use super::floating_ip_writes::Assign;
use super::id::Id;

/// One of the three services that the simulator plays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    /// The Cloud API.
    Cloud,
    /// The Robot API.
    Robot,
    /// A cloud server's metadata.
    Metadata,
}

/// A request, and what became of it.
#[derive(Clone, Debug)]
pub struct Request {
    /// Who was asked.
    pub api: Api,
    /// Its method.
    pub method: Method,
    /// Its path below the endpoint, such as `/load_balancers/7`.
    pub path: String,
    /// Its decoded query.
    pub query: Vec<(String, String)>,
    /// Its body.
    pub body: String,
    /// The bearer token, for the Cloud API.
    pub token: Option<String>,
    /// When it arrived.
    pub at: Instant,
    /// The status of the answer, once there is one.
    pub status: Option<u16>,
    /// The error code of the answer.
    pub error: Option<String>,
}

impl Request {
    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    /// Whether it asks for a page of a whole collection, with no filter.
    pub fn is_list(&self) -> bool {
        let paging = |(name, _): &(String, String)| ["page", "per_page", "sort"].contains(&name.as_str());
        !self.is_write() && self.segments().len() == 1 && self.query.iter().all(paging)
    }

    /// The first value of a query parameter.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The name of the action it calls, such as `add_target`; else its method and collection.
    pub fn operation(&self) -> String {
        match self.segments()[..] {
            [_, _, "actions", command] => command.to_owned(),
            ref segments => format!("{} {}", self.method, segments.first().unwrap_or(&"")),
        }
    }

    pub(super) fn segments(&self) -> Vec<&str> {
        self.path.split('/').skip(1).collect()
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        for (index, (name, value)) in self.query.iter().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { '?' } else { '&' })?;
        }
        match self.status {
            Some(status) => write!(f, " -> {status} {}", self.error.as_deref().unwrap_or_default())?,
            None => write!(f, " -> unanswered")?,
        }
        write!(f, " {:.300}", self.body)
    }
}

/// A request to assign a Floating IP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assignment {
    /// The Floating IP.
    pub floating_ip: Id,
    /// The server that was to get it.
    pub server: Id,
    /// When it arrived.
    pub at: Instant,
    /// Whether it was answered with an action.
    pub is_accepted: bool,
}

/// Requests in order of arrival. Prints one on each line.
#[derive(Clone, Debug)]
pub struct Requests(pub(super) Vec<Request>);

impl Requests {
    /// Those that fit.
    pub fn matching(&self, pattern: &Pattern) -> Self {
        Self(self.iter().filter(|request| pattern.matches(request)).cloned().collect())
    }

    /// The writes to the Cloud API.
    pub fn writes(&self) -> Self {
        self.matching(&Pattern::writes())
    }

    /// The reads from the Cloud API.
    pub fn reads(&self) -> Self {
        self.matching(&Pattern::reads())
    }

    /// Those that were answered with an error.
    pub fn refused(&self) -> Self {
        Self(self.iter().filter(|request| request.status >= Some(400)).cloned().collect())
    }

    /// Those that call `assign`, refused ones too. A create that names a server is not among them.
    pub fn assignments(&self) -> Vec<Assignment> {
        let parse = |request: &Request| {
            let ["floating_ips", id, "actions", "assign"] = request.segments()[..] else { return None };
            let Assign { server } = serde_json::from_str(&request.body).ok()?;
            let is_accepted = request.status == Some(201);
            Some(Assignment { floating_ip: id.parse().ok()?, server, at: request.at, is_accepted })
        };
        self.iter().filter_map(parse).collect()
    }

    /// The [`Request::operation`] of each.
    pub fn operations(&self) -> Vec<String> {
        self.iter().map(Request::operation).collect()
    }
}

impl Deref for Requests {
    type Target = [Request];

    fn deref(&self) -> &[Request] {
        &self.0
    }
}

impl Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|request| writeln!(f, "{request}"))
    }
}

/// A description of requests. In a path, `*` stands for one segment.
#[derive(Clone)]
pub struct Pattern(Arc<dyn Fn(&Request) -> bool + Send + Sync>);

impl Pattern {
    /// Every request to one service.
    pub fn to(api: Api) -> Self {
        Self(Arc::new(move |request| request.api == api))
    }

    /// Every request to the Cloud API.
    pub fn cloud() -> Self {
        Self::to(Api::Cloud)
    }

    /// Every write to the Cloud API.
    pub fn writes() -> Self {
        Self::cloud().and(Request::is_write)
    }

    /// Every read from the Cloud API.
    pub fn reads() -> Self {
        Self::cloud().and(|request| !request.is_write())
    }

    /// Reads of this path, with any query.
    pub fn get(path: &str) -> Self {
        Self::reads().at(path)
    }

    /// Pages of this whole collection.
    pub fn list(path: &str) -> Self {
        Self::get(path).and(Request::is_list)
    }

    /// Writes with this [`Request::operation`].
    pub fn operation(name: &str) -> Self {
        let name = name.to_owned();
        Self::writes().and(move |request| request.operation() == name)
    }

    /// Narrows it to a path.
    pub fn at(self, path: &str) -> Self {
        let path = path.to_owned();
        self.and(move |request| {
            let (wanted, given) = (path.split('/'), request.path.split('/'));
            wanted.clone().count() == given.clone().count()
                && wanted.zip(given).all(|(a, b)| a == "*" || a == b)
        })
    }

    /// Narrows it to requests whose path, query values or body hold this text.
    pub fn mentioning(self, text: impl ToString) -> Self {
        let text = text.to_string();
        self.and(move |request| {
            let values = request.query.iter().map(|(_, value)| value);
            values.chain([&request.path, &request.body]).any(|part| part.contains(&text))
        })
    }

    /// Narrows it by any test.
    pub fn and(self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |request| self.matches(request) && test(request)))
    }

    pub(super) fn matches(&self, request: &Request) -> bool {
        self.0(request)
    }
}
