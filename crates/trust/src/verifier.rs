//! Decides whether a server's certificate is trusted.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};

use crate::ChainRule;
use crate::certificate::{self, Certificate, Fingerprint};

/// What a server's chain must lead to. With neither member, that is a public root.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    pub certificates: Vec<Certificate>,
    /// The fingerprint of a CA that the server itself must present.
    pub fingerprint: Option<Fingerprint>,
}

impl Trust {
    pub fn in_certificates(certificates: Vec<Certificate>) -> Self {
        Self { certificates, fingerprint: None }
    }

    fn is_public(&self) -> bool {
        self.certificates.is_empty() && self.fingerprint.is_none()
    }

    /// Verifies a chain as a client that dialled `name` would, and says what is wrong.
    pub fn check(self, chain: &[Certificate], name: &ServerName<'_>) -> Result<(), String> {
        let (leaf, rest) = chain.split_first().ok_or("there is no certificate")?;
        let verifier = Verifier::new(self);
        let verdict = verifier.verify_chain(leaf, rest, name, UnixTime::now());
        verdict.map_err(|error| verifier.explain(&error))
    }
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    /// The CA that the fingerprint names, once a server has been verified with it.
    pinned: Mutex<Option<Certificate>>,
}

impl Verifier {
    pub(crate) fn new(trust: Trust) -> Arc<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trust.certificates.iter().cloned());
        if trust.is_public() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            if roots.is_empty() {
                roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
            }
        }
        let algorithms = crate::crypto().signature_verification_algorithms;
        Arc::new(Self { trust, roots, algorithms, pinned: Mutex::default() })
    }

    pub(crate) fn authorities(&self) -> Vec<Certificate> {
        self.pinned.lock().clone().map_or_else(|| self.trust.certificates.clone(), |ca| vec![ca])
    }

    pub(crate) fn explain(&self, error: &Error) -> String {
        use CertificateError::{
            BadSignature, Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
            NotValidYetContext, UnknownIssuer,
        };
        match error {
            Error::InvalidCertificate(UnknownIssuer | BadSignature) if self.trust.is_public() => {
                "its certificate is not from a public CA; name its CA with --ca-file or STOWLINE_CA_FILE, or \
                 join with a token that it made"
            }
            Error::InvalidCertificate(UnknownIssuer | BadSignature) if self.trust.certificates.is_empty() => {
                "its CA is not the one that the join token names; check the URL, or use a token that this \
                 server made"
            }
            Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
                "its certificate is not from the expected CA; check the URL, or name the server's present CA \
                 with --ca-file or STOWLINE_CA_FILE"
            }
            Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
                "its certificate is not for that host name; use a name that it covers, or give the server this \
                 URL as --advertise-url"
            }
            Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
                "its certificate has expired; renew it, or correct this machine's clock"
            }
            Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
                "its certificate is not valid yet; check the clocks of both machines"
            }
            Error::InvalidMessage(_) => "it does not speak TLS; start it with --tls, or write http://",
            other => return other.to_string(),
        }
        .to_owned()
    }
}

/// Checks a certificate's dates. A self-signed one that is trusted as it stands has no chain to check.
fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate::validity(certificate).ok_or(CertificateError::BadEncoding)?;
    match now.as_secs().cast_signed() {
        now if now < *validity.start() => Err(CertificateError::NotValidYet),
        now if now > *validity.end() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

impl ChainRule for Verifier {
    fn verify_chain(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let leads_to = |roots: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, rest, now, self.algorithms.all)
        };
        let pinned =
            rest.iter().chain([leaf]).find(|der| Some(Fingerprint::of(der)) == self.trust.fingerprint);
        if pinned == Some(leaf) || self.trust.certificates.iter().any(|trusted| trusted == leaf) {
            check_dates(leaf, now)?;
        } else if let Some(ca) = pinned {
            // Anyone can append the CA to a chain, so it must also have signed that chain.
            let mut roots = RootCertStore::empty();
            roots.add(ca.clone())?;
            leads_to(&roots)?;
        } else if certificate::is_issued_by(leaf, leaf) {
            return Err(CertificateError::UnknownIssuer.into());
        } else {
            leads_to(&self.roots)?;
        }
        verify_server_name(&parsed, name)?;
        *self.pinned.lock() = pinned.map(|ca| ca.clone().into_owned());
        Ok(())
    }
}
