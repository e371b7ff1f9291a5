//! Whether a Service asks Hetzner to issue its certificate, and for what.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::{Notice, text};
use k8s_openapi::api::core::v1::Service;

use super::{
    certificate_names,
    listeners::ListenerSpec,
    parse::one_line,
    reader::{Annotations, ignored},
};
use crate::client::Protocol;

const TYPE: &str = "certificate-type";
const DOMAINS: &str = "http-managed-certificate-domains";
const NAME: &str = "http-managed-certificate-name";

#[derive(Clone, Debug)]
pub(super) struct ManagedCertificate {
    pub(super) name: String,
    /// False if the name that is asked for cannot be read.
    pub(super) may_rename: bool,
    /// In the order given, in lower case.
    pub(super) domains: Vec<String>,
    pub(super) staging: bool,
}

/// `None` if that cannot be told.
pub(super) fn is_managed(read: &mut Annotations, notices: &mut Vec<Notice>) -> Option<bool> {
    let is_uploaded = |value: &str| value.is_empty() || value.eq_ignore_ascii_case("uploaded");
    let names_uploaded = read.raw("http-certificates").is_some_and(|list| text::list(list).next().is_some());
    // The Go controller takes any other spelling for `uploaded`, so those certificates may be serving.
    if names_uploaded
        && read.raw(TYPE).is_some_and(|value| value != "managed" && !is_uploaded(text::clean(value)))
    {
        if read.raw(DOMAINS).is_some_and(|list| text::list(list).next().is_some()) {
            read.refuse(
                TYPE,
                "must be exactly uploaded or managed, since both kinds of certificate are given",
            );
            return None;
        }
        notices.push(ignored(TYPE, "beside http-certificates, only exactly managed replaces those"));
        return Some(false);
    }
    let is_managed = read.get(TYPE, |value| match value {
        _ if is_uploaded(value) => Ok(false),
        _ if value.eq_ignore_ascii_case("managed") => Ok(true),
        _ => Err("must be uploaded or managed".into()),
    });
    (!read.is_held(TYPE)).then_some(is_managed.unwrap_or(false))
}

/// With a mistake there is none, and the `listeners` keep the certificates that they have.
pub(super) fn parse(
    read: &mut Annotations,
    is_managed: Option<bool>,
    service: &Service,
    listeners: &mut BTreeMap<u16, ListenerSpec>,
) -> Option<ManagedCertificate> {
    let has_https = listeners.values().any(|spec| spec.protocol == Protocol::Https);
    read.unused_because = match is_managed {
        Some(false) => Some("it needs certificate-type managed"),
        Some(true) if !listeners.values().any(ListenerSpec::may_be_https) => Some("it needs protocol https"),
        _ => None,
    };
    let domain = |domain: &str| match domain.strip_prefix("*.") {
        Some(rest) => text::host_name(rest).map(|rest| format!("*.{rest}")),
        None => text::host_name(domain),
    };
    let domains = read.get(DOMAINS, |value| Ok(text::list(value).map(domain).collect::<Result<Vec<_>, _>>()));
    let mut domains = domains.and_then(Result::ok).unwrap_or_default();
    if domains.is_empty() && is_managed == Some(true) {
        read.refuse(
            DOMAINS,
            "a managed certificate needs a list of domains, such as example.com,*.example.com",
        );
    }
    let mut seen = BTreeSet::new();
    domains.retain(|domain| seen.insert(domain.clone()));
    let name = read.text(NAME, one_line);
    let staging =
        read.get("http-managed-certificate-acme-staging", |value| Ok(text::boolean(value) == Ok(true)));
    read.unused_because = None;

    if is_managed.is_none() || read.is_refused(DOMAINS) {
        for spec in listeners.values_mut().filter(|spec| spec.protocol == Protocol::Https) {
            spec.certificates.take_if(|_| is_managed.is_some() || !domains.is_empty());
            spec.has_mistake |= spec.certificates.is_none();
        }
        return None;
    }
    let uid = service.metadata.uid.as_deref().unwrap_or_default();
    (is_managed == Some(true) && has_https).then(|| ManagedCertificate {
        name: name.unwrap_or_else(|| certificate_names::default_name(uid)),
        may_rename: !read.is_held(NAME),
        domains,
        staging: staging.unwrap_or(false),
    })
}
