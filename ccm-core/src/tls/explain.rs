//! Failed handshakes, in plain words.

use std::{error::Error as StdError, io};

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

/// What `error` means and what to do, if it is one of TLS.
pub(crate) fn explain(mut error: &(dyn StdError + 'static)) -> Option<String> {
    // An I/O error does not give what it wraps as its source.
    while let Some(inner) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        error = inner;
    }
    let words = match error.downcast_ref()? {
        Error::InvalidCertificate(fault) => {
            return Some(format!("its certificate {}", of_certificate(fault)));
        }
        Error::AlertReceived(
            Alert::HandshakeFailure | Alert::InsufficientSecurity | Alert::ProtocolVersion,
        )
        | Error::PeerIncompatible(_) => {
            "the TLS handshake failed. We refuse CBC ciphers, RSA key exchange and versions before TLS 1.2: let the \
             server offer ECDHE with AES-GCM or ChaCha20. It may also demand a client certificate"
        }
        Error::AlertReceived(Alert::CertificateRequired) => "it demands a client certificate",
        Error::AlertReceived(
            Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate,
        ) => "it does not accept our client certificate, or demands one",
        Error::InvalidMessage(_) => "it does not answer in TLS: check the URL's scheme and port",
        _ => return None,
    };
    Some(words.to_owned())
}

fn of_certificate(fault: &Certificate) -> String {
    match fault {
        Certificate::UnknownIssuer => {
            "is not trusted: the CA file must hold it, or its issuer as an authority that has not expired"
                .into()
        }
        Certificate::Expired | Certificate::ExpiredContext { .. } => {
            "has expired: renew it, or correct this host's clock".into()
        }
        Certificate::NotValidYet | Certificate::NotValidYetContext { .. } => {
            "is not valid yet: check this host's clock".into()
        }
        Certificate::NotValidForNameContext { expected, presented } if presented.is_empty() => {
            format!("has no subject alternative name: issue one that has {}", expected.to_str())
        }
        Certificate::NotValidForNameContext { expected, presented } => {
            format!("is not for {}, but for {}", expected.to_str(), presented.join(", ").escape_debug())
        }
        Certificate::InvalidPurpose | Certificate::InvalidPurposeContext { .. } => {
            "is not for a server: issue one with the extended key usage serverAuth".into()
        }
        Certificate::BadSignature => {
            "is not signed by the authority of that name in the CA file, or an RSA key has under 2048 bits"
                .into()
        }
        Certificate::UnsupportedSignatureAlgorithmContext { .. }
        | Certificate::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed in a way that we refuse, such as with SHA-1: issue one with SHA-256".into()
        }
        other => {
            format!("cannot be used: issue one of version 3, with no unusual critical extension ({other})")
        }
    }
}
