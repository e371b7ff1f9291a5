//! Whether a server's certificate is to be trusted.
//!
//! The web's rules decide, but for two cases that Go accepts and that private clouds often have: the server's own
//! certificate is in the CA file, or it is marked as an authority, as `openssl req -x509` marks every certificate.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate, x509::X509Version};

use super::Trust;
use crate::limits;

#[derive(Debug)]
pub(super) struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(trust: Trust, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { trust, algorithms }
    }

    /// `None` if any server is trusted. Handshakes are rare, so files are read for each and not kept.
    fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>, Error> {
        Ok(Some(match &self.trust {
            Trust::Anybody => return Ok(None),
            Trust::System => rustls_native_certs::load_native_certs().certs,
            Trust::Certificates(certificates) => certificates.clone(),
            Trust::File(path) => limits::read_file(path)
                .map_err(|error| error.to_string())
                .and_then(|pem| super::certificates(pem.as_bytes()))
                .map_err(|why| Error::General(format!("{}: {why}", path.display())))?,
        }))
    }

    /// Whether `issuer` itself has signed `own`.
    fn is_issued_by(&self, issuer: &CertificateDer<'_>, own: &X509Certificate<'_>) -> bool {
        let Ok((_, issuer)) = parse_x509_certificate(issuer) else { return false };
        // Constraints on names are not evaluated here, so an issuer that has any vouches for nothing.
        if issuer.subject() != own.issuer() || !matches!(issuer.name_constraints(), Ok(None)) {
            return false;
        }
        let (key, signed) = (&issuer.public_key().subject_public_key.data, own.tbs_certificate.as_ref());
        // Each of these is a sound pair of key and hash, and a signature verifies under no other than its own.
        let mut algorithms = self.algorithms.all.iter();
        algorithms.any(|algorithm| algorithm.verify_signature(key, signed, &own.signature_value.data).is_ok())
    }
}

/// The web's rules take any listed certificate for an authority, and Go does not. Version 1 has no way to be marked.
fn may_issue(issuer: &CertificateDer<'_>, now: UnixTime) -> bool {
    parse_x509_certificate(issuer).is_ok_and(|(_, issuer)| {
        (issuer.is_ca() || issuer.version() == X509Version::V1)
            && check_dates_and_purpose(&issuer, now).is_ok()
    })
}

fn check_dates_and_purpose(own: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let (now, validity) = (i64::try_from(now.as_secs()).unwrap_or(i64::MAX), own.validity());
    let purposes = own.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if purposes.is_some_and(|purposes| !purposes.value.server_auth && !purposes.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(mut trusted) = self.trusted()? else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(der)?;
        let (_, own) = parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
        let is_listed = trusted.iter().any(|trusted| trusted == der);
        trusted.retain(|issuer| may_issue(issuer, now));
        if is_listed {
            check_dates_and_purpose(&own, now)?;
        } else if own.is_ca() {
            check_dates_and_purpose(&own, now)?;
            if !trusted.iter().any(|issuer| self.is_issued_by(issuer, &own)) {
                return Err(CertificateError::UnknownIssuer.into());
            }
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self.trust, Trust::Anybody) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self.trust, Trust::Anybody) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
