//! How an annotation names an existing address.

use std::{fmt, net::IpAddr};

use super::parse::one_line;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reference {
    Address(IpAddr),
    Id(u64),
    Name(String),
}

/// Hetzner's console shows an IPv6 address with its `/64`, and hosts have one of IPv4 with its `/32`.
pub(super) fn address(text: &str) -> Option<IpAddr> {
    text.trim_end_matches("/64").trim_end_matches("/32").parse().ok()
}

impl Reference {
    pub(super) fn parse(value: &str) -> Result<Self, String> {
        match (address(value), value.parse()) {
            (Some(address), _) => Ok(Self::Address(address)),
            (_, Ok(id)) => Ok(Self::Id(id)),
            _ => one_line(value).map(Self::Name),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}
