//! The annotation in which a provider remembers what it has managed.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) const ANNOTATION: &str = "ccm.internal/managed";
const VERSION: u32 = 1;

/// What has been managed for one Service, such as its ports. It can be lost at any time, and whoever may edit
/// the Service can forge it, so it must never be the only proof that something is ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(pub(super) String);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    /// Manifests get copied, annotations and all; a record speaks only for the Service it was written on.
    uid: String,
    #[serde(flatten)]
    content: T,
}

impl Record {
    /// The record of the Service with this UID. `content` must serialize as a struct.
    pub fn new<T: Serialize>(uid: &str, content: &T) -> Self {
        let stored = Stored { version: VERSION, uid: uid.to_owned(), content };
        Self(serde_json::to_string(&stored).expect("a record's content is a struct"))
    }

    /// The Service's record, unless it is missing, unreadable or another Service's.
    pub fn read<T: DeserializeOwned>(service: &Service) -> Option<T> {
        let stored: Stored<T> = serde_json::from_str(service.annotations().get(ANNOTATION)?).ok()?;
        (stored.version == VERSION && service.metadata.uid.as_ref() == Some(&stored.uid))
            .then_some(stored.content)
    }

    pub(super) fn is_on(service: &Service) -> bool {
        #[derive(Deserialize)]
        struct Anything {}
        Self::read::<Anything>(service).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Ports {
        ports: Vec<u16>,
    }

    fn read(text: &str) -> Option<Ports> {
        let mut service = Service::default();
        service.metadata.uid = Some("u1".into());
        service.annotations_mut().insert(ANNOTATION.into(), text.into());
        Record::read(&service)
    }

    #[test]
    fn the_stored_form_is_stable() {
        let stored = r#"{"version":1,"uid":"u1","ports":[80]}"#;
        assert_eq!(Record::new("u1", &Ports { ports: vec![80] }).0, stored);
        assert_eq!(read(stored), Some(Ports { ports: vec![80] }));
    }

    #[test]
    fn a_copied_newer_or_broken_record_counts_as_lost() {
        assert_eq!(read(r#"{"version":1,"uid":"other","ports":[80]}"#), None);
        assert_eq!(read(r#"{"version":2,"uid":"u1","ports":[80]}"#), None);
        assert_eq!(read("{"), None);
    }
}
