//! How each service says that one object does not exist.
//!
//! A proxy that sends a request to the wrong backend answers 404 too, and so does a service for a path that it
//! does not know. Nodes are deleted and finalizers removed when an object is gone, so neither may count.

use serde::Deserialize;

use super::Service;

/// The error bodies of all services in one. Each sets only its own field.
#[derive(Deserialize)]
struct Body {
    #[serde(rename = "itemNotFound")]
    nova: Option<Fault>,
    #[serde(rename = "NeutronError")]
    neutron: Option<Fault>,
    #[serde(rename = "faultstring")]
    octavia: Option<String>,
    #[serde(rename = "description")]
    barbican: Option<String>,
}

#[derive(Deserialize)]
struct Fault {
    message: String,
}

/// What a service's own 404 says.
#[derive(Clone, Debug)]
pub(super) struct NotFound(String);

impl NotFound {
    /// `None` if the body is not that of `service`.
    pub(super) fn read(service: Service, body: &[u8]) -> Option<Self> {
        let body: Body = serde_json::from_slice(body).ok()?;
        let message = match service {
            Service::Nova => body.nova?.message,
            Service::Neutron => body.neutron?.message,
            Service::Octavia => body.octavia?,
            Service::Barbican => body.barbican?,
            Service::Keystone => return None,
        };
        Some(Self(message.to_lowercase()))
    }

    /// Whether it is about `object`. Nova, Neutron and Octavia name a missing object's ID in any language, and
    /// Barbican names its kind. An ID inside a path does not count, since a 404 for a path may quote that path.
    pub(super) fn names(&self, object: &str) -> bool {
        let object = object.to_lowercase();
        let is_part_of_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '/' | '-');
        self.0.match_indices(&object).any(|(at, _)| {
            !self.0[..at].ends_with(is_part_of_word)
                && !self.0[at + object.len()..].starts_with(is_part_of_word)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_service_can_say_that_this_object_is_gone() {
        let nova = |message: &str| json!({"itemNotFound": {"code": 404, "message": message}});
        let neutron = |kind: &str, message: &str| json!({"NeutronError": {"type": kind, "message": message}});
        let octavia = |message: &str| json!({"faultcode": "Client", "faultstring": message});
        let barbican = |message: &str| json!({"code": 404, "title": "Not Found", "description": message});
        let keystone = json!({"error": {"code": 404, "message": "Could not find 0d."}});
        let unknown_path = "The resource could not be found.";
        let cases = [
            (Service::Nova, nova("Instance 0d could not be found."), "0d", true),
            (Service::Nova, nova("Instance 10d could not be found."), "0d", false),
            (Service::Nova, nova("/v2.1/servers/0d could not be found."), "0d", false),
            (Service::Nova, nova(unknown_path), "0d", false),
            (Service::Nova, keystone.clone(), "0d", false),
            (Service::Nova, octavia("Load Balancer 0d not found."), "0d", false),
            (Service::Neutron, neutron("PortNotFound", "Port 0d could not be found."), "0d", true),
            (Service::Neutron, neutron("HTTPNotFound", unknown_path), "0d", false),
            (Service::Neutron, keystone.clone(), "0d", false),
            (Service::Octavia, octavia("Load Balancer 0d not found."), "0d", true),
            (Service::Octavia, octavia("Not Found"), "0d", false),
            (Service::Octavia, keystone, "0d", false),
            (Service::Octavia, "<html>0d Not Found</html>".into(), "0d", false),
            (Service::Barbican, barbican("Secret not found."), "secret", true),
            (Service::Barbican, barbican(unknown_path), "secret", false),
        ];
        for (service, body, object, gone) in cases {
            let said = NotFound::read(service, body.to_string().as_bytes());
            assert_eq!(said.is_some_and(|it| it.names(object)), gone, "{service:?}: {body}");
        }
    }
}
