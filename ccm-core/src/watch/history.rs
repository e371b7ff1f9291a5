//! Telling an object that somebody deleted or changed from one that a restore of etcd has taken away.

use kube::api::{ListParams, VersionMatch};

use super::{Store, Watched, cache::version};
use crate::{Problem, Subject};

/// One version of an object, and the latest revision of etcd at which we know that it was current.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sighting {
    subject: Subject,
    version: Option<u64>,
    revision: u64,
}

/// What etcd's history says of a [`Sighting`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum History {
    /// It has the sighting, so whatever became of the object was somebody's doing.
    Agrees,
    /// It lacks the sighting: etcd was restored from an earlier snapshot.
    Rewound,
    /// It does not reach back so far. A restore may cause that too.
    Compacted,
}

impl<K: Watched> Store<K> {
    /// For a cached object, or the old one that an [`on_change`](Self::on_change) handler is given, during that call.
    pub(crate) fn sighting(&self, old: &K) -> Sighting {
        let version = version(old);
        let revision = self.0.cache.read().revision().max(version.unwrap_or_default());
        Sighting { subject: Subject::of(old), version, revision }
    }

    /// The history of the object that changed last, which is the first that a restore undoes. `None` if
    /// the cache is empty.
    pub(super) async fn history_of_newest(&self) -> Result<Option<History>, Problem> {
        let newest = self.0.cache.read().objects().max_by_key(|object| version(&***object)).cloned();
        let Some(newest) = newest else { return Ok(None) };
        self.history_of(&self.sighting(&newest)).await.map(Some)
    }

    /// Reads the object as it was at the revision of the sighting.
    pub(crate) async fn history_of(&self, sighting: &Sighting) -> Result<History, Problem> {
        let Sighting { subject, revision, .. } = sighting;
        let now = self.only(subject.namespace.as_deref(), &subject.name);
        // API servers differ in how they refuse a revision in the future, so none is asked for.
        let current = self.0.api.list(&now).await?.metadata.resource_version;
        match current.and_then(|current| current.parse::<u64>().ok()) {
            Some(current) if current < *revision => return Ok(History::Rewound),
            Some(_) => {}
            None => return Ok(History::Compacted),
        }
        let then = ListParams {
            resource_version: Some(revision.to_string()),
            version_match: Some(VersionMatch::Exact),
            ..now
        };
        let is_sighted = |object: &K| Subject::of(object) == *subject && version(object) == sighting.version;
        match self.0.api.list(&then).await {
            Ok(list) if list.items.iter().any(is_sighted) => Ok(History::Agrees),
            Ok(_) => Ok(History::Rewound),
            Err(kube::Error::Api(status)) if status.code == 410 => Ok(History::Compacted),
            Err(error) => Err(error.into()),
        }
    }
}
