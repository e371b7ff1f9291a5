//! Where a cloud is, and how to log in to it.

use std::time::Duration;

use ccm_core::{
    Secret,
    tls::{self, Trust},
};
use reqwest::Url;

/// All that a client is built from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cloud {
    pub(crate) auth_url: Url,
    pub(crate) login: Login,
    /// `None` matches any region.
    pub(crate) region: Option<String>,
    /// `public`, `internal` or `admin`.
    pub(crate) interface: &'static str,
    pub(crate) tls: Tls,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Login {
    pub(crate) identity: Identity,
    pub(crate) scope: Option<Scope>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Identity {
    Password(User, Secret),
    CredentialById(String, Secret),
    CredentialByName(String, User, Secret),
    Token(Secret),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum User {
    Id(String),
    /// With its domain.
    Name(String, Named),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    ProjectId(String),
    /// With its domain.
    ProjectName(String, Named),
    Trust(String),
}

/// A domain, in either of the ways to name one.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Named {
    Id(String),
    Name(String),
}

/// The contents of the PEM files, so that a renewed certificate counts as a change.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tls {
    /// Replaces the system's roots.
    pub(crate) authorities: Option<String>,
    /// The client's certificate and key.
    pub(crate) identity: Option<Secret>,
    pub(crate) insecure: bool,
}

impl Tls {
    pub(super) fn trust(&self) -> Result<Trust, String> {
        match &self.authorities {
            _ if self.insecure => Ok(Trust::Anybody),
            Some(pem) => tls::certificates(pem.as_bytes()).map(Trust::Certificates),
            None => Ok(Trust::System),
        }
    }

    /// `pem` holds a client's certificate, followed by its key.
    pub(crate) fn identity(pem: &str) -> Result<tls::Identity, String> {
        tls::Identity::new(tls::certificates(pem.as_bytes())?, pem.as_bytes())
    }
}
