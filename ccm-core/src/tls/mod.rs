//! TLS towards a cloud or Kubernetes. It connects where Go's library would, given the same files.

mod explain;
mod p521;
mod verifier;

use std::{path::PathBuf, sync::Arc};

pub(crate) use explain::explain;
use rustls::{
    ClientConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use verifier::Verifier;

/// Which servers are trusted.
#[derive(Clone, Debug)]
pub enum Trust {
    /// Those that the host's authorities vouch for.
    System,
    /// Those that have one of these certificates, or one that they have issued.
    Certificates(Vec<CertificateDer<'static>>),
    /// Likewise, with the certificates that this PEM file holds when a connection is made.
    File(PathBuf),
    /// Any server: nothing is checked.
    Anybody,
}

/// A client's certificate, with its key.
#[derive(Clone)]
pub struct Identity(Arc<CertifiedKey>);

pub(crate) fn provider() -> CryptoProvider {
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups.push(&p521::Group);
    provider
}

/// The certificates in a PEM file, which must have at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_byte_order_mark(pem)).collect();
    let found = found.map_err(|_| "has a broken PEM block")?;
    if found.is_empty() { Err("holds no PEM certificate".into()) } else { Ok(found) }
}

fn without_byte_order_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

impl Identity {
    /// `key` is a PEM file's content. The error says what is wrong with that file, and quotes none of it.
    pub fn new(chain: Vec<CertificateDer<'static>>, key: &[u8]) -> Result<Self, String> {
        let key = PrivateKeyDer::from_pem_slice(without_byte_order_mark(key))
            .map_err(|_| "holds no unencrypted PEM key")?;
        let key = aws_lc_rs::sign::any_supported_type(&key)
            .map_err(|_| "holds no RSA key of 2048 bits or more, ECDSA key or Ed25519 key")?;
        // rustls's own comparison cannot read a certificate of version 1, which `openssl x509 -req` makes.
        let own = chain.first().and_then(|own| x509_parser::parse_x509_certificate(own).ok());
        let fits = own.zip(key.public_key()).is_some_and(|((_, own), key)| own.public_key().raw == &*key);
        if !fits {
            return Err("holds the key of another certificate".into());
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }
}

/// The settings for an HTTP client, such as reqwest's `tls_backend_preconfigured` takes.
pub fn client_config(trust: Trust, identity: Option<Identity>) -> Result<ClientConfig, String> {
    let provider = Arc::new(provider());
    let verifier = Arc::new(Verifier::new(trust, provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(verifier);
    Ok(match identity {
        Some(Identity(key)) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    })
}
