//! Barbican, which is only asked whether a certificate exists.

use super::{Call, Client, Error, Id, Service, Verb};

/// A container or a secret.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    collection: &'static str,
    id: Id,
}

impl Stored {
    /// Only the end of the reference counts: the token is never sent to a host that an annotation names.
    pub(crate) fn of(reference: &str) -> Option<Self> {
        let mut parts = reference.rsplit('/');
        let (id, collection) = (parts.next()?.parse().ok()?, parts.next()?);
        Some(Self { collection: ["containers", "secrets"].into_iter().find(|it| *it == collection)?, id })
    }
}

impl Client {
    pub(crate) async fn is_stored(&self, Stored { collection, id }: &Stored) -> Result<bool, Error> {
        let get = Call::new(Service::Barbican, "secret_get", Verb::GET, format!("v1/{collection}/{id}"));
        match self.send(&get).await {
            Err(error) if error.is_absence_of(collection.trim_end_matches('s')) => Ok(false),
            other => other.map(|_| true),
        }
    }
}
