//! Where the database is.

use std::{num::NonZeroU16, path::PathBuf, str::FromStr};

use ccm_core::text;

/// `--ovn-nb`, spelt as for `ovn-nbctl --db`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Address {
    Unix(PathBuf),
    Tcp(String),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(value: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text::clean(value).split_once(':').unwrap_or_default();
        let is_one_host = |(host, port): (&str, &str)| {
            !host.is_empty() && !host.contains(['/', ',']) && port.parse::<NonZeroU16>().is_ok()
        };
        match scheme.to_lowercase().as_str() {
            "unix" if !rest.is_empty() => Ok(Self::Unix(rest.into())),
            "tcp" if rest.rsplit_once(':').is_some_and(is_one_host) => Ok(Self::Tcp(rest.into())),
            _ => Err("must be one address, such as unix:/run/ovn/ovnnb_db.sock or tcp:127.0.0.1:6641"),
        }
    }
}
