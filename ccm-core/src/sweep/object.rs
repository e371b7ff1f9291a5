//! What a controller has made, and what that shows of its cluster.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

/// The kinds, in the order in which they can be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Kind {
    #[serde(rename = "load balancer")]
    LoadBalancer,
    #[serde(rename = "certificate")]
    Certificate,
    #[serde(rename = "floating IP")]
    FloatingIp,
    #[serde(rename = "security group")]
    SecurityGroup,
}

/// Whose an object is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The cluster with this mark.
    Marked(String),
    /// A Go controller made it, or it was adopted. It may tell its `--cluster-name`, which proves nothing.
    Unmarked(Option<String>),
}

/// The machines that an object targets or is assigned to.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Targets {
    /// All of them.
    pub total: usize,
    /// Those that are servers which exist.
    pub live: usize,
    /// Why its cluster may be alive although none is, as what follows the object's name in a sentence.
    pub doubt: Option<String>,
}

/// Something that a controller has made or uses.
#[derive(Clone, Debug, Serialize)]
pub struct Object {
    /// What it is.
    pub kind: Kind,
    /// The cloud's ID for it.
    pub id: String,
    /// Its name, or the address that it is.
    pub name: String,
    /// Whose it is.
    #[serde(skip)]
    pub owner: Owner,
    /// The namespace and name of the Service that it was made for.
    pub service: Option<String>,
    /// When it was made.
    pub created: Option<Timestamp>,
    /// What it leads to.
    pub targets: Targets,
    /// Why it stays even if its cluster is gone.
    pub kept: Option<String>,
    /// Whether the cloud is deleting it already.
    #[serde(skip)]
    pub is_going: bool,
}

impl Object {
    /// One that leads nowhere, and that nothing keeps.
    pub fn new(kind: Kind, id: impl ToString, name: impl ToString, owner: Owner) -> Self {
        let (service, created, targets, kept, is_going) = Default::default();
        Self {
            kind,
            id: id.to_string(),
            name: name.to_string(),
            owner,
            service,
            created,
            targets,
            kept,
            is_going,
        }
    }
}

impl Owner {
    /// The cluster mark, if there is one.
    pub fn mark(&self) -> Option<&str> {
        if let Self::Marked(mark) = self { Some(mark) } else { None }
    }
}

/// What shows that the cluster of these objects is alive, or keeps that from being known.
pub(super) fn why_not_gone(objects: &[Object]) -> Option<String> {
    let is_live = |object: &&Object| object.targets.live > 0;
    let live = objects.iter().find(is_live).map(|object| format!("{object} leads to a server that exists"));
    live.or_else(|| {
        objects.iter().find_map(|object| Some(format!("{object} {}", object.targets.doubt.as_ref()?)))
    })
}

/// Those of the first kind that has any to delete. The ones with targets come last, since they show that the cluster
/// is gone.
pub(super) fn next_to_delete(objects: &[Object]) -> Vec<&Object> {
    let mut due: Vec<_> = objects.iter().filter(|object| object.kept.is_none()).collect();
    due.sort_by_key(|object| (object.kind, object.targets.total));
    due.chunk_by(|one, next| one.kind == next.kind).next().unwrap_or_default().to_vec()
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} ({})", self.kind, self.name, self.id)
    }
}
