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
#[derive(Default, Deserialize)]
#[serde(from = "Mapping")]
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

/// A mapping as YAML has it: a key of its own replaces a merged one whole, also if it is null or is `auth`.
#[derive(Default)]
struct Mapping {
    values: BTreeMap<String, Option<String>>,
    auth: Option<Box<Self>>,
    regions: Option<Vec<Region>>,
    unread: Vec<String>,
}

impl Mapping {
    fn over(mut self, mut merged: Self) -> Self {
        merged.values.append(&mut self.values);
        merged.unread.append(&mut self.unread);
        Self { auth: self.auth.or(merged.auth), regions: self.regions.or(merged.regions), ..merged }
    }
}

impl From<Mapping> for Entry {
    fn from(Mapping { values, auth, regions, unread }: Mapping) -> Self {
        let values =
            values.into_iter().filter_map(|(key, value)| Some((key, value.filter(|it| !it.is_empty())?)));
        let beside = Self { values: values.collect(), regions: regions.unwrap_or_default(), unread };
        auth.map(|auth| Self::from(*auth)).unwrap_or_default().or(beside)
    }
}

impl<'de> Deserialize<'de> for Mapping {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(MappingVisitor)
    }
}

struct MappingVisitor;

impl<'de> Visitor<'de> for MappingVisitor {
    type Value = Mapping;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_unit<E>(self) -> Result<Mapping, E> {
        Ok(Mapping::default())
    }

    /// `<<` may hold a list, in which the earlier ones win.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Mapping, A::Error> {
        let mut merged = Mapping::default();
        while let Some(next) = list.next_element()? {
            merged = merged.over(next);
        }
        Ok(merged)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Mapping, A::Error> {
        let (mut own, mut merged) = <(Mapping, Mapping)>::default();
        while let Some(key) = map.next_key::<String>()? {
            let key = key.replace('-', "_");
            let is_read = LOGIN.iter().chain(PLACE).map(|(key, _)| key).chain(OTHERS).any(|it| *it == key);
            match key.as_str() {
                "<<" => merged = merged.over(map.next_value()?),
                "auth" => own.auth = Some(map.next_value()?),
                "regions" => own.regions = Some(map.next_value::<Option<_>>()?.unwrap_or_default()),
                _ if is_read => drop(own.values.insert(key, map.next_value()?)),
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    own.unread.push(key);
                }
            }
        }
        Ok(own.over(merged))
    }
}
