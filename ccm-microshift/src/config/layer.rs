//! One configuration file, as a merge patch on the files before it.
//!
//! Each file is read straight into its types, so that a bad value is reported with its line.

use std::{
    fmt,
    marker::PhantomData,
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
};

use ccm_core::text;
use ipnet::IpNet;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};

use super::{Config, Listen};
use crate::endpoint::{Family, Port, Protocol};

/// A key that a file leaves out, or gives a value, or removes with `null`.
type Key<T> = Option<Option<T>>;
type List<T> = Vec<Option<Text<T>>>;

#[derive(Default)]
pub(super) struct File {
    node: Key<Section<Node>>,
    network: Key<Section<Network>>,
    ingress: Key<Section<Ingress>>,
}

#[derive(Default)]
struct Node {
    ip: Key<Text<IpAddr>>,
    ipv6: Key<Text<Ipv6Addr>>,
    name: Key<Text<String>>,
}

#[derive(Default)]
struct Network {
    cluster: Key<List<IpNet>>,
    plugin: Key<Text<String>>,
}

#[derive(Default)]
struct Ingress {
    status: Key<Text<Status>>,
    listen: Key<List<Listen>>,
    ports: Key<Section<Ports>>,
}

#[derive(Default)]
struct Ports {
    http: Key<Text<NonZeroU16>>,
    https: Key<Text<NonZeroU16>>,
}

#[derive(PartialEq)]
enum Status {
    Managed,
    Removed,
}

impl From<File> for Config {
    fn from(file: File) -> Self {
        let (node, network, ingress) = (section(file.node), section(file.network), section(file.ingress));
        let ports = section(ingress.ports);
        let port = |given, default| Port {
            number: value(given).map_or(default, NonZeroU16::get),
            protocol: Protocol::Tcp,
        };
        Self {
            node_ip: value(node.ip),
            node_ipv6: value(node.ipv6),
            node_name: value(node.name),
            families: values(network.cluster).map(|range| Family::of(range.addr())).collect(),
            without_ovn: value(network.plugin).as_deref() == Some("none"),
            reserved: match value(ingress.status) {
                Some(Status::Removed) => Vec::new(),
                Some(Status::Managed) | None => vec![port(ports.http, 80), port(ports.https, 443)],
            },
            listen: values(ingress.listen).collect(),
        }
    }
}

fn section<T: Default>(key: Key<Section<T>>) -> T {
    key.flatten().map(|section| section.0).unwrap_or_default()
}

fn value<T>(key: Key<Text<T>>) -> Option<T> {
    key??.0
}

fn values<T>(key: Key<List<T>>) -> impl Iterator<Item = T> {
    key.flatten().into_iter().flatten().filter_map(|item| item?.0)
}

/// A map of which we know some keys.
pub(super) trait Fields: Default {
    /// Takes the value of `key`, which is in lower case: MicroShift accepts keys in any case.
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error>;
    fn overlay(&mut self, later: Self);
}

macro_rules! fields {
    ($($type:ident { $($key:literal => $merge:ident($field:ident),)* })*) => {$(
        impl Fields for $type {
            fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
                match key {
                    $($key => self.$field = Some(map.next_value()?),)*
                    _ => drop(map.next_value::<IgnoredAny>()?),
                }
                Ok(())
            }

            fn overlay(&mut self, later: Self) {
                $($merge(&mut self.$field, later.$field);)*
            }
        }
    )*};
}

fields! {
    File { "node" => merge(node), "network" => merge(network), "ingress" => merge(ingress), }
    Node { "nodeip" => replace(ip), "nodeipv6" => replace(ipv6), "hostnameoverride" => replace(name), }
    Network { "clusternetwork" => replace(cluster), "cniplugin" => replace(plugin), }
    Ingress { "status" => replace(status), "listenaddress" => replace(listen), "ports" => merge(ports), }
    Ports { "http" => replace(http), "https" => replace(https), }
}

fn replace<T>(earlier: &mut Key<T>, later: Key<T>) {
    if later.is_some() {
        *earlier = later;
    }
}

fn merge<T: Fields>(earlier: &mut Key<Section<T>>, later: Key<Section<T>>) {
    match (earlier, later) {
        (Some(Some(earlier)), Some(Some(later))) => earlier.0.overlay(later.0),
        (earlier, later) => replace(earlier, later),
    }
}

pub(super) struct Section<T>(pub(super) T);

impl<'de, T: Fields> Deserialize<'de> for Section<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(T::default()))
    }
}

impl<'de, T: Fields> Visitor<'de> for Section<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys with values")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            // Skipping it like any unknown key would lose settings that MicroShift does see.
            if key == "<<" {
                return Err(M::Error::custom("the merge key << is not supported; write its keys out"));
            }
            self.0.read(&key.to_lowercase(), &mut map)?;
        }
        Ok(self)
    }
}

/// A single value. An empty one counts as not set, as it does for MicroShift.
struct Text<T>(Option<T>);

trait Scalar: Sized {
    const EXPECTED: &str;
    fn parse(text: &str) -> Option<Self>;
}

macro_rules! scalars {
    ($($type:ty, $expected:literal, $parse:expr;)*) => {$(
        impl Scalar for $type {
            const EXPECTED: &str = $expected;

            fn parse(text: &str) -> Option<Self> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(text)
            }
        }
    )*};
}

scalars! {
    IpAddr, "an IP address", |text| text.parse().ok().map(|address: IpAddr| address.to_canonical());
    Ipv6Addr, "an IPv6 address", |text| text.parse().ok();
    IpNet, "a range such as 10.42.0.0/16", |text| text.parse().ok();
    NonZeroU16, "a port from 1 to 65535", |text| text.parse().ok();
    String, "a name of letters, digits, '-' and '.'", |text| {
        Some(text.to_lowercase()).filter(|name| text::is_dns_name(name))
    };
    Listen, "an IP address or the name of a NIC", |text| {
        Some(IpAddr::parse(text).map_or_else(|| Listen::Nic(text.into()), Listen::Address))
    };
    Status, "Managed or Removed", |text| match text.to_lowercase().as_str() {
        "managed" => Some(Status::Managed),
        "removed" => Some(Status::Removed),
        _ => None,
    };
}

impl<'de, T: Scalar> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TextVisitor(PhantomData))
    }
}

struct TextVisitor<T>(PhantomData<T>);

impl<T: Scalar> Visitor<'_> for TextVisitor<T> {
    type Value = Text<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Text<T>, E> {
        let parse =
            |text| T::parse(text).ok_or_else(|| E::custom(format!("{text:?} is not {}", T::EXPECTED)));
        Some(text::clean(text)).filter(|text| !text.is_empty()).map(parse).transpose().map(Text)
    }
}
