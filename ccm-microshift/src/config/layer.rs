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

/// A key that a file leaves out, or gives a value, or removes with `null`.
pub(super) type Key<T> = Option<Option<T>>;
pub(super) type List<T> = Vec<Option<Text<T>>>;

#[derive(Default)]
pub(super) struct File {
    pub(super) node: Key<Section<Node>>,
    pub(super) network: Key<Section<Network>>,
    pub(super) ingress: Key<Section<Ingress>>,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) ip: Key<Text<IpAddr>>,
    pub(super) ipv6: Key<Text<Ipv6Addr>>,
    pub(super) name: Key<Text<String>>,
}

#[derive(Default)]
pub(super) struct Network {
    pub(super) cluster: Key<List<IpNet>>,
    pub(super) plugin: Key<Text<String>>,
}

#[derive(Default)]
pub(super) struct Ingress {
    pub(super) status: Key<Text<Status>>,
    pub(super) listen: Key<List<Listen>>,
    pub(super) ports: Key<Section<Ports>>,
}

#[derive(Default)]
pub(super) struct Ports {
    pub(super) http: Key<Text<NonZeroU16>>,
    pub(super) https: Key<Text<NonZeroU16>>,
}

#[derive(PartialEq)]
pub(super) enum Status {
    Managed,
    Removed,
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
pub(super) struct Text<T>(pub(super) Option<T>);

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

/// An entry of `ingress.listenAddress`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Listen {
    Address(IpAddr),
    Nic(String),
}
