//! The flags of the Go controllers' HTTPS port.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use super::mistakes::Mistakes;
use crate::{
    ListenAddress,
    api::Source,
    serve::{Policy, SecurePort, Tls},
    text,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Secure port")]
pub(super) struct SecureFlags {
    /// The HTTPS port on --bind-address, where /metrics needs a bearer token; 0 for none [default: 10258 where the Go controller has one]
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,
    /// Its certificate, as PEM; read again when it changes [default: self-signed, in memory]
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: Option<PathBuf>,
    /// The oldest TLS to accept; never older than 1.2
    #[arg(long, value_name = "VERSION", ignore_case = true, value_parser = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    tls_min_version: Option<String>,
    /// The only cipher suites to accept under TLS 1.2
    #[arg(long, value_name = "LIST")]
    tls_cipher_suites: Vec<String>,
    /// The only key exchanges to accept, by their numbers in TLS, such as 29 for X25519
    #[arg(long, value_name = "LIST")]
    tls_curve_preferences: Vec<String>,
    /// The paths that need no token
    #[arg(long, value_name = "LIST", default_value = "/healthz,/readyz,/livez")]
    authorization_always_allow_paths: Vec<String>,
    /// The kubeconfig for token reviews [default: as --kubeconfig]
    #[arg(long, value_name = "FILE")]
    authentication_kubeconfig: Option<String>,
    /// The kubeconfig for access reviews [default: as --kubeconfig]
    #[arg(long, value_name = "FILE")]
    authorization_kubeconfig: Option<String>,
    #[arg(long, hide = true, default_value = "10s", value_parser = text::duration)]
    authentication_token_webhook_cache_ttl: Duration,
    #[arg(long, hide = true, default_value = "10s", value_parser = text::duration)]
    authorization_webhook_cache_authorized_ttl: Duration,
    #[arg(long, hide = true, default_value = "10s", value_parser = text::duration)]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

impl SecureFlags {
    pub(super) fn check(&self, mistakes: &mut Mistakes) {
        if self.tls_cert_file.is_some() != self.tls_private_key_file.is_some() {
            mistakes.add("--tls-cert-file and --tls-private-key-file go together: pass both, or neither");
        } else if (self.tls_cert_file.is_some() || !self.tls_curve_preferences.is_empty())
            && self.secure_port != Some(0)
            && let Err(error) = self.tls().config()
        {
            mistakes.add(error);
        }
    }

    pub(super) fn port(
        &self,
        default: Option<u16>,
        host: Option<IpAddr>,
        cluster: &Source,
    ) -> Option<SecurePort> {
        let port = self.secure_port.or(default).filter(|port| *port != 0)?;
        let source = |path: &Option<String>| match path.as_deref().filter(|path| !path.is_empty()) {
            Some(path) => Source { kubeconfigs: vec![path.into()], ..Source::default() },
            None => cluster.clone(),
        };
        let token_life = self.authentication_token_webhook_cache_ttl;
        let policy = Policy {
            open_paths: items(&self.authorization_always_allow_paths),
            authenticator: source(&self.authentication_kubeconfig),
            authorizer: source(&self.authorization_kubeconfig),
            allowed_for: token_life.min(self.authorization_webhook_cache_authorized_ttl),
            denied_for: token_life.min(self.authorization_webhook_cache_unauthorized_ttl),
        };
        Some(SecurePort {
            address: ListenAddress { host: host.map(|host| host.to_string()), port },
            tls: self.tls(),
            policy,
        })
    }

    fn tls(&self) -> Tls {
        Tls {
            files: self.tls_cert_file.clone().zip(self.tls_private_key_file.clone()).map(Into::into),
            only_tls13: self.tls_min_version.as_ref().is_some_and(|version| version.ends_with("13")),
            cipher_suites: items(&self.tls_cipher_suites),
            curves: items(&self.tls_curve_preferences),
        }
    }
}

fn items(lists: &[String]) -> Vec<String> {
    lists.iter().flat_map(|list| text::list(list)).map(String::from).collect()
}
