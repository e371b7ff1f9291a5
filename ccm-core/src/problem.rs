//! What can keep a pass from finishing, and how that is told to the user.

use std::{error::Error, fmt};

use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use crate::{Reason, reason};

/// The Kubernetes object that something is said about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    pub(crate) api_version: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    pub(crate) uid: String,
}

impl Subject {
    /// Names `object`.
    pub fn of<K: Metadata<Ty = ObjectMeta>>(object: &K) -> Self {
        let meta = object.metadata();
        Self {
            api_version: K::API_VERSION,
            kind: K::KIND,
            namespace: meta.namespace.clone(),
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
        }
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Something that the user should know.
///
/// A notice that each pass repeats is sent once, and again only when its text changes: keep times and request IDs out of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    /// What it is about; `None` is the object of the pass.
    pub subject: Option<Box<Subject>>,
    /// Its reason.
    pub reason: Reason,
    /// What is wrong, and what to do about it.
    pub message: String,
}

impl Notice {
    /// A notice about the object of the pass.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { subject: None, reason, message: message.into() }
    }

    /// Moves the notice to another object, such as the Node behind a refused target.
    #[must_use]
    pub fn about(self, subject: Subject) -> Self {
        Self { subject: Some(Box::new(subject)), ..self }
    }
}

/// Why a pass cannot finish now.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// Nothing is wrong, but the work is not done yet, so no Warning is sent. A step that returns it is tried again
    /// after a second. A plan that is blocked by it asks for its next pass with [`Plan::requeue`](crate::Plan::requeue).
    Wait(Notice),
    /// A step rested on an outdated view, which has since been dropped: observe and plan again at once. The third
    /// in a row is a `Retry`.
    Stale(Notice),
    /// It may pass by itself: retry, with a backoff of up to five minutes.
    Retry(Notice),
    /// A person has to act: warn, and retry with a backoff of up to an hour.
    Fix(Notice),
}

impl Problem {
    /// Shorthand for [`Problem::Wait`], with the reason [`RECONCILING`](reason::RECONCILING).
    pub fn wait(message: impl Into<String>) -> Self {
        Self::Wait(Notice::new(reason::RECONCILING, message))
    }

    /// Shorthand for [`Problem::Retry`].
    pub fn retry(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        Self::Retry(Notice::new(reason.into(), message))
    }

    /// Shorthand for [`Problem::Fix`].
    pub fn fix(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        Self::Fix(Notice::new(reason.into(), message))
    }

    /// What the user is told.
    pub fn notice(&self) -> &Notice {
        let (Self::Wait(notice) | Self::Stale(notice) | Self::Retry(notice) | Self::Fix(notice)) = self;
        notice
    }

    /// The same kind of problem, in other words.
    #[must_use]
    pub fn reworded(mut self, change: impl FnOnce(&mut Notice)) -> Self {
        let (Self::Wait(notice) | Self::Stale(notice) | Self::Retry(notice) | Self::Fix(notice)) = &mut self;
        change(notice);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.notice().message)
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            let cause = crate::text::root_cause(&error as &dyn Error);
            return Self::retry(reason::KUBERNETES_UNAVAILABLE, format!("cannot reach Kubernetes: {cause}"));
        };
        // A proxy's error may have no text.
        let message = match status.message.trim() {
            "" => format!("Kubernetes answered with HTTP status {}", status.code),
            message => format!("Kubernetes answered: {message}"),
        };
        let answer = |reason| Notice::new(reason, message);
        match status.code {
            404 | 409 => Self::Stale(answer(reason::KUBERNETES_CONFLICT)),
            400 | 422 => Self::Fix(answer(reason::KUBERNETES_REFUSED)),
            // A starting API server denies everything until it has loaded its roles.
            401 | 403 => Self::Retry(answer(reason::KUBERNETES_REFUSED)),
            _ => Self::Retry(answer(reason::KUBERNETES_UNAVAILABLE)),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn an_error_with_no_text_is_named_by_its_status() {
        let said = |message: &str| {
            let status = Status { code: 502, message: message.into(), ..Default::default() };
            Problem::from(kube::Error::Api(status.into())).to_string()
        };
        assert_eq!(said("\n"), "Kubernetes answered with HTTP status 502");
        assert_eq!(said("etcd is away"), "Kubernetes answered: etcd is away");
    }
}
