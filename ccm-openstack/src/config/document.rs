//! `cloud.conf` as sections of typed values. Every known key is checked, whether or not it is used.

use std::{collections::BTreeMap, time::Duration};

use ccm_core::text;

use super::{
    Remarks,
    syntax::{Item, Text, scan},
    unknown,
};

pub(super) const GLOBAL: &str = "global";
pub(super) const LOAD_BALANCER: &str = "loadbalancer";
pub(super) const NODE_BALANCER: &str = "nodeloadbalancer";
pub(super) const NETWORKING: &str = "networking";
pub(super) const METADATA: &str = "metadata";
pub(super) const ROUTE: &str = "route";
pub(super) const CLASS: &str = "loadbalancerclass";

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Boolean,
    Integer,
    Duration,
    List,
}

/// Each row is some sections, a type, and their keys of that type.
const KEYS: &[(&[&str], Kind, &str)] = &[
    (
        &[GLOBAL],
        Kind::Text,
        "auth-url username user-id password tenant-id tenant-name user-domain-id user-domain-name \
         tenant-domain-id tenant-domain-name domain-id domain-name application-credential-id \
         application-credential-name application-credential-secret trust-id trustee-id trustee-password token \
         region os-endpoint-type ca-file cert-file key-file tls-insecure clouds-file cloud",
    ),
    (&[GLOBAL], Kind::Boolean, "use-clouds"),
    (
        &[LOAD_BALANCER, NODE_BALANCER, CLASS],
        Kind::Text,
        "subnet-id member-subnet-id floating-network-id floating-subnet-id",
    ),
    (&[LOAD_BALANCER, CLASS], Kind::Text, "network-id floating-subnet floating-subnet-tags"),
    (&[LOAD_BALANCER, NODE_BALANCER], Kind::Text, "lb-provider lb-method flavor-id availability-zone"),
    (&[LOAD_BALANCER, NODE_BALANCER], Kind::Boolean, "internal-lb"),
    (&[LOAD_BALANCER, NODE_BALANCER], Kind::Duration, "monitor-delay monitor-timeout"),
    (&[LOAD_BALANCER, NODE_BALANCER], Kind::Integer, "monitor-max-retries monitor-max-retries-down"),
    (
        &[LOAD_BALANCER],
        Kind::Text,
        "lb-version node-selector ingress-hostname-suffix default-tls-container-ref container-store",
    ),
    (
        &[LOAD_BALANCER],
        Kind::Boolean,
        "enabled create-monitor manage-security-groups cascade-delete enable-ingress-hostname \
         provider-requires-serial-api-calls",
    ),
    (&[LOAD_BALANCER], Kind::Integer, "max-shared-lb"),
    (
        &[NODE_BALANCER],
        Kind::Text,
        "id ingress-ports api-ports edge-selector master-selector api-monitor floating-ip",
    ),
    (&[NODE_BALANCER], Kind::Boolean, "paused"),
    (&[NETWORKING], Kind::Boolean, "ipv6-support-disabled"),
    (&[NETWORKING], Kind::List, "public-network-name internal-network-name"),
    (&[NETWORKING], Kind::Text, "address-sort-order"),
    (&[METADATA], Kind::Text, "search-order"),
    (&[METADATA], Kind::Duration, "request-timeout"),
    (&[ROUTE], Kind::Text, "router-id"),
];

fn keys_of(section: &str) -> impl Iterator<Item = (&'static str, Kind)> {
    let rows = KEYS.iter().filter(move |(sections, ..)| sections.contains(&section));
    rows.flat_map(|(_, kind, keys)| keys.split_whitespace().map(|key| (key, *kind)))
}

/// The first section that has this key.
fn section_of(key: &str) -> Option<&'static str> {
    let (sections, ..) = KEYS.iter().find(|(.., keys)| keys.split_whitespace().any(|known| known == key))?;
    sections.first().copied()
}

/// Not `Debug`: it may be a secret.
#[derive(Clone)]
enum Value {
    Text(String),
    Boolean(bool),
    Integer(i64),
    Duration(Duration),
    List(Vec<String>),
}

/// The keys of one section, each with the line that last set it.
#[derive(Clone, Default)]
pub(super) struct Section {
    /// The line of its first header.
    pub(super) line: Option<usize>,
    values: BTreeMap<&'static str, (Option<usize>, Value)>,
}

impl Section {
    fn value(&self, key: &str) -> Option<&Value> {
        self.values.get(key).map(|(_, value)| value)
    }

    /// The text as written, even if it is empty.
    pub(super) fn written(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.value(key)? { Some(text) } else { None }
    }

    /// The text, unless it is empty.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.written(key).filter(|text| !text.is_empty())
    }

    pub(super) fn boolean(&self, key: &str) -> Option<bool> {
        if let Value::Boolean(value) = self.value(key)? { Some(*value) } else { None }
    }

    pub(super) fn integer(&self, key: &str) -> Option<i64> {
        if let Value::Integer(value) = self.value(key)? { Some(*value) } else { None }
    }

    pub(super) fn duration(&self, key: &str) -> Option<Duration> {
        if let Value::Duration(value) = self.value(key)? { Some(*value) } else { None }
    }

    pub(super) fn list(&self, key: &str) -> &[String] {
        if let Some(Value::List(items)) = self.value(key) { items } else { &[] }
    }

    /// Sets a key that came from another file; `None` unsets it.
    pub(super) fn replace(&mut self, key: &'static str, text: Option<String>) {
        match text {
            Some(text) => self.values.insert(key, (None, Value::Text(text))),
            None => self.values.remove(key),
        };
    }

    /// Notes what is wrong with a key.
    pub(super) fn refuse(&self, key: &str, why: impl std::fmt::Display, remarks: &mut Remarks) {
        let line = self.values.get(key).map_or(self.line, |(line, _)| *line);
        let origin =
            if line.is_none() && self.values.contains_key(key) { ", which clouds.yaml sets" } else { "" };
        remarks.error(line, format!("{key}{origin}: {why}"));
    }

    /// Notes what was read of a key, but probably not as it was meant.
    pub(super) fn warn(&self, key: &str, why: impl std::fmt::Display, remarks: &mut Remarks) {
        if let Some((line, _)) = self.values.get(key) {
            remarks.warn(*line, format!("{key}: {why}"));
        }
    }

    /// The key's text as `parse` reads it, unless it is empty or refused.
    pub(super) fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
        remarks: &mut Remarks,
    ) -> Option<T> {
        parse(self.text(key)?).map_err(|why| self.refuse(key, why, remarks)).ok()
    }

    fn set(
        &mut self,
        key: &'static str,
        kind: Kind,
        line: usize,
        text: Option<String>,
    ) -> Result<(), String> {
        let value = match (kind, text) {
            (Kind::Boolean, None) => Value::Boolean(true),
            (Kind::List, None) => Value::List(Vec::new()),
            (_, None) => return Err("needs = and a value".into()),
            (Kind::Text, Some(text)) => Value::Text(text),
            (Kind::List, Some(text)) => Value::List([self.list(key), &[text]].concat()),
            (Kind::Boolean, Some(text)) => Value::Boolean(boolean(&text)?),
            (Kind::Integer, Some(text)) => Value::Integer(integer(&text)?),
            (Kind::Duration, Some(text)) => Value::Duration(text::duration(&text)?),
        };
        self.values.insert(key, (Some(line), value));
        Ok(())
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("must be true or false"),
    }
}

fn integer(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i64::from_str_radix(hex, 16));
    number.map_err(|_| "must be a whole number")
}

/// The whole file, with repeated sections merged.
#[derive(Default)]
pub(super) struct Document(BTreeMap<(String, Option<String>), Section>);

impl Document {
    pub(super) fn parse(text: &str, remarks: &mut Remarks) -> Self {
        let (mut document, mut current) = (Self::default(), None);
        for item in scan(text) {
            match item {
                Err(fault) => remarks.error(Some(fault.line), fault.message),
                Ok((line, Item::Header { name, subsection })) => {
                    if name == NODE_BALANCER && subsection.is_none() {
                        remarks
                            .error(Some(line), "needs a name, as in [NodeLoadBalancer \"rke-loadbalancer\"]");
                    }
                    if let Some(warning) = unknown::section(&name, subsection.is_some()) {
                        remarks.warn(Some(line), warning);
                    }
                    let id = (name, subsection);
                    document.0.entry(id.clone()).or_default().line.get_or_insert(line);
                    current = Some(id);
                }
                Ok((line, Item::Entry { key, value })) => match &current {
                    Some(id) => document.enter(id, line, &key, value, remarks),
                    None => remarks.error(Some(line), "comes before any section, such as [Global]"),
                },
            }
        }
        document
    }

    fn enter(
        &mut self,
        id: &(String, Option<String>),
        line: usize,
        key: &str,
        value: Option<Text>,
        remarks: &mut Remarks,
    ) {
        let Some((key, kind)) = keys_of(&id.0).find(|(known, _)| *known == key) else {
            // Other programs share the file and its sections. This one is ours alone, and a misspelt key in it
            // would move traffic.
            let known: Vec<_> = keys_of(&id.0).map(|(key, _)| key).collect();
            if id.0 == NODE_BALANCER {
                remarks.error(Some(line), format!("{key}: is not one of {}", known.join(", ")));
            } else if let Some(warning) = unknown::key(key, &known, section_of(key)) {
                remarks.warn(Some(line), warning);
            }
            return;
        };
        if value.as_ref().is_some_and(|value| value.cut_short) {
            let advice = "the value ends at a # or ;, which begins a comment. If that belongs to it, put the \
                          value in double quotes";
            remarks.warn(Some(line), format!("{key}: {advice}"));
        }
        let section = self.0.entry(id.clone()).or_default();
        if let Err(why) = section.set(key, kind, line, value.map(|value| value.text)) {
            remarks.error(Some(line), format!("{key}: {why}"));
        }
    }

    /// A section without a title; empty if the file lacks it.
    pub(super) fn section(&self, name: &str) -> Section {
        self.0.get(&(name.to_owned(), None)).cloned().unwrap_or_default()
    }

    /// The sections of this name, by title.
    pub(super) fn titled(&self, wanted: &str) -> impl Iterator<Item = (&str, &Section)> {
        let named = self.0.iter().filter(move |((name, _), _)| name == wanted);
        named.filter_map(|((_, title), section)| Some((title.as_deref()?, section)))
    }
}
