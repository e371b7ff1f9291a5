//! What a provider shows of a load balancer: what it is, what it costs, and what its health checks say.

use std::fmt;

use serde::Serialize;

/// A Service's load balancer, as the shared lists show it.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// The cloud's ID for it. It is put on the Service, as [`LOAD_BALANCER_ID`](super::LOAD_BALANCER_ID).
    pub id: Option<String>,
    /// Its name.
    pub name: String,
    /// Its type or provider, in the cloud's words.
    pub type_: String,
    /// Its price, where the cloud tells.
    pub monthly_price: Option<Price>,
    /// Each port of the Service that it can carry.
    pub ports: Vec<Port>,
}

/// Where one port's traffic goes.
#[derive(Clone, Debug)]
pub struct Port {
    /// Such as `443` or `53/UDP`.
    pub name: String,
    /// Whether the load balancer listens there.
    pub listening: Listening,
    /// Whether the check goes to `healthCheckNodePort`, which answers for the Node's own pods.
    pub has_local_check: bool,
    /// Each machine that may get it.
    pub backends: Vec<Backend>,
}

/// Whether a load balancer listens on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listening {
    /// It does.
    Yes,
    /// It is known not to.
    No,
    /// That part of the load balancer has not been read.
    Unread,
}

/// A machine behind one port.
#[derive(Clone, Debug)]
pub struct Backend {
    /// The name of its Node, or else the cloud's word for it.
    pub name: String,
    /// What its health check says.
    pub check: Check,
}

/// What a health check says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The backend is healthy.
    Passing,
    /// It gets no traffic.
    Failing(Failure),
    /// There is no result yet.
    Pending,
    /// Nothing checks it.
    Absent,
}

/// How a health check fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The connection is refused.
    Refused,
    /// The connection gets no answer.
    TimedOut,
    /// The answer has a status code that does not count as healthy.
    HttpStatus(u16),
    /// The provider knows that the backend has no ready endpoint to pass traffic to.
    NoEndpoint,
    /// The cloud does not say.
    Unspecified,
    /// Anything else, in a few words.
    Other(&'static str),
}

/// An amount before VAT.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Price {
    /// In units of the currency.
    pub net: f64,
    /// Its ISO 4217 code.
    pub currency: String,
}

impl Port {
    /// A port of the Service that the load balancer lacks.
    pub fn closed(name: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            listening: Listening::No,
            has_local_check: false,
            backends: Vec::new(),
        }
    }

    /// A port of the Service of which nothing is known.
    pub fn unread(name: impl ToString) -> Self {
        Self { listening: Listening::Unread, ..Self::closed(name) }
    }
}

impl Price {
    /// `None` if there is nothing to add.
    pub fn sum<'a>(prices: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let sum =
            prices.into_iter().cloned().reduce(|sum, price| Self { net: sum.net + price.net, ..sum })?;
        Some(Self { net: (sum.net * 100.0).round() / 100.0, ..sum })
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} {}", self.net, self.currency)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "connection refused",
            Self::TimedOut => "connection timed out",
            Self::HttpStatus(code) => return write!(f, "HTTP status {code}"),
            Self::NoEndpoint => "no ready endpoint",
            Self::Unspecified => "check fails",
            Self::Other(words) => words,
        })
    }
}
