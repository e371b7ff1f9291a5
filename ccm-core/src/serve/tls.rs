//! TLS for the secure port.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::SupportedKxGroup,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    version::{TLS12, TLS13},
};
use tokio::net::TcpStream;
use tokio_rustls::{Accept, TlsAcceptor};

#[derive(Clone, Debug, Default)]
pub(crate) struct Tls {
    /// The certificate and its key. Without them, a self-signed pair is made in memory.
    pub(crate) files: Option<[PathBuf; 2]>,
    pub(crate) only_tls13: bool,
    /// By their IANA names; empty for all. As in Go, this does not affect TLS 1.3.
    pub(crate) cipher_suites: Vec<String>,
    /// Key exchanges, by their IANA numbers; empty for all.
    pub(crate) curves: Vec<String>,
}

impl Tls {
    pub(crate) fn config(&self) -> Result<Arc<ServerConfig>, String> {
        let (chain, key) = match &self.files {
            Some([certificate, key]) => {
                let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
                let chain =
                    chain.map_err(|error| format!("--tls-cert-file {}: {error}", certificate.display()))?;
                // The parser's message may quote a line of the key.
                let unreadable =
                    |_| format!("--tls-private-key-file {}: cannot read a PEM key from it", key.display());
                (chain, PrivateKeyDer::from_pem_file(key).map_err(unreadable)?)
            }
            None => {
                let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()]);
                let made = made.map_err(|error| format!("cannot make a certificate: {error}"))?;
                (vec![made.cert.into()], made.signing_key.into())
            }
        };
        let mut provider = crate::tls::provider();
        if !self.curves.is_empty() {
            let number = |group: &&dyn SupportedKxGroup| u16::from(group.name()).to_string();
            let known: Vec<_> = provider.kx_groups.iter().map(number).collect();
            provider.kx_groups.retain(|group| self.curves.contains(&number(group)));
            if provider.kx_groups.is_empty() {
                return Err(format!("--tls-curve-preferences must have one of {}", known.join(", ")));
            }
        }
        provider.cipher_suites.retain(|suite| self.allows(suite));
        let versions = if self.only_tls13 { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
        let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions);
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        config.map(Arc::new).map_err(|error| format!("--tls-cert-file and --tls-private-key-file: {error}"))
    }

    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        let name = suite.suite().as_str().unwrap_or_default();
        // Go also knows the ChaCha20 suites without their hash.
        let is_named = |wanted: &String| {
            [name, name.trim_end_matches("_SHA256")].iter().any(|name| name.eq_ignore_ascii_case(wanted))
        };
        self.cipher_suites.is_empty() || suite.tls13().is_some() || self.cipher_suites.iter().any(is_named)
    }
}

/// Shakes hands with the newest certificate that could be read.
pub(super) struct Acceptor {
    tls: Tls,
    config: Arc<ServerConfig>,
}

impl Acceptor {
    pub(super) fn new(tls: Tls) -> io::Result<Self> {
        Ok(Self { config: tls.config().map_err(io::Error::other)?, tls })
    }

    pub(super) fn accept(&mut self, stream: TcpStream) -> Accept<TcpStream> {
        // A renewed certificate is used at once; one that is half written is not.
        if let Some(Ok(config)) = self.tls.files.is_some().then(|| self.tls.config()) {
            self.config = config;
        }
        TlsAcceptor::from(self.config.clone()).accept(stream)
    }
}
