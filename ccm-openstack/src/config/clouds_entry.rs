//! One entry of `clouds.yaml`, as OpenStack's own clients read it.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};

/// Each key that says who we are, with the key of `[Global]` that it stands for. An earlier row wins.
pub(super) const LOGIN: &[(&str, &str)] = &[
    ("username", "username"),
    ("user_id", "user-id"),
    ("password", "password"),
    ("token", "token"),
    ("trust_id", "trust-id"),
    ("project_id", "tenant-id"),
    ("tenant_id", "tenant-id"),
    ("project_name", "tenant-name"),
    ("tenant_name", "tenant-name"),
    ("domain_id", "domain-id"),
    ("domain_name", "domain-name"),
    ("user_domain_id", "user-domain-id"),
    ("user_domain_name", "user-domain-name"),
    ("project_domain_id", "tenant-domain-id"),
    ("project_domain_name", "tenant-domain-name"),
    ("application_credential_id", "application-credential-id"),
    ("application_credential_name", "application-credential-name"),
    ("application_credential_secret", "application-credential-secret"),
];

/// Likewise, for where we connect and what we trust.
pub(super) const PLACE: &[(&str, &str)] = &[
    ("auth_url", "auth-url"),
    ("region_name", "region"),
    ("endpoint_type", "os-endpoint-type"),
    ("interface", "os-endpoint-type"),
    ("cacert", "ca-file"),
    ("cert", "cert-file"),
    ("key", "key-file"),
];

/// Those that take more than a change of name.
const OTHERS: &[&str] = &[
    "auth_type",
    "cloud",
    "default_domain",
    "default_domain_id",
    "default_domain_name",
    "insecure",
    "profile",
    "verify",
];

/// Not `Debug`: it holds secrets. Keys count the same inside `auth` and beside it, and with `-` for `_`.
#[derive(Default)]
pub(super) struct Entry {
    /// Each is read as text, so that an ID made of digits keeps its spelling.
    values: BTreeMap<String, String>,
    pub(super) regions: Vec<Region>,
    /// The keys that are not read.
    pub(super) unread: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a region's name, or a mapping with its name")]
pub(super) enum Region {
    Name(String),
    WithValues { name: String, values: Option<IgnoredAny> },
}

impl Entry {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub(super) fn set(&mut self, key: &str, value: String) {
        self.values.insert(key.into(), value);
    }

    /// Fills its gaps from `base`.
    pub(super) fn or(mut self, mut base: Self) -> Self {
        base.values.append(&mut self.values);
        base.unread.append(&mut self.unread);
        Self { regions: if self.regions.is_empty() { base.regions } else { self.regions }, ..base }
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Mapping)
    }
}

/// What `<<` holds: one mapping, or a list in which the earlier ones win.
struct Merged(Entry);

impl<'de> Deserialize<'de> for Merged {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Mapping).map(Self)
    }
}

struct Mapping;

impl<'de> Visitor<'de> for Mapping {
    type Value = Entry;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Entry, A::Error> {
        let mut merged = Entry::default();
        while let Some(next) = list.next_element()? {
            merged = merged.or(next);
        }
        Ok(merged)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entry, A::Error> {
        let (mut own, mut auth, mut base) = <(Entry, Entry, Entry)>::default();
        while let Some(key) = map.next_key::<String>()? {
            let key = key.replace('-', "_");
            let is_read = LOGIN.iter().chain(PLACE).map(|(key, _)| key).chain(OTHERS).any(|it| *it == key);
            match key.as_str() {
                "<<" => base = base.or(map.next_value::<Merged>()?.0),
                "auth" => auth = map.next_value::<Option<Entry>>()?.unwrap_or_default().or(auth),
                "regions" => own.regions = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ if is_read => {
                    let value = map.next_value::<Option<String>>()?.filter(|value| !value.is_empty());
                    own.values.extend(value.map(|value| (key, value)));
                }
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    own.unread.push(key);
                }
            }
        }
        Ok(auth.or(own).or(base))
    }
}
