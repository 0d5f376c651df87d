//! `sslmode` and its companions, with the meanings that libpq gives them. Only the default is stricter.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, InconsistentKeys, RootCertStore};
use stowline_trust::{ChainRule, client_builder};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::{self, Settings};
use crate::Error;

/// This value of `sslrootcert` means the system's CAs.
const SYSTEM: &str = "system";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Says what lies between this process and a host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Locality {
    #[cfg_attr(not(unix), allow(dead_code))]
    Socket,
    Loopback,
    Network,
}

pub(super) struct Tls {
    mode: Option<Mode>,
    /// Whether `requiressl` is set, which is libpq's older way to ask for TLS.
    is_required: bool,
    sends_name: bool,
    roots: Option<PathBuf>,
    default_roots: Option<PathBuf>,
    revocations: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

/// Says what to do about a failed handshake. The libraries tell these causes apart only by their text.
pub(super) fn remedy(cause: &str) -> Option<&'static str> {
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if says(&["server does not support TLS"]) {
        Some(
            "no password was sent. Set ssl = on in PostgreSQL and name its CA with sslrootcert=FILE, or, on a \
             network that you trust, add sslmode=disable to the URL",
        )
    } else if says(&["UnsupportedCertVersion"]) {
        Some(
            "its certificate is of X.509 version 1. Issue it again as version 3, by giving `openssl x509 -req` \
             an -extfile that holds subjectAltName=DNS:HOST",
        )
    } else if says(&["UnknownIssuer", "CaUsedAsEndEntity"]) {
        Some("name its CA, or its self-signed certificate, with sslrootcert=FILE in the URL")
    } else if says(&["not valid for name", "NotValidForName"]) {
        Some("use a host that is among its subject alternative names, or sslmode=verify-ca with a private CA")
    } else {
        None
    }
}

fn read_pem<T: PemObject>(keyword: &str, path: &Path) -> Result<Vec<T>, Error> {
    let unreadable = |cause: String| Error::Url(format!("cannot read {keyword} {}: {cause}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => {
            Err(unreadable("it holds no unencrypted PEM of that kind".to_owned()))
        }
        found => found.map_err(|cause| unreadable(cause.to_string())),
    }
}

fn mode(name: String) -> Result<Mode, Error> {
    Ok(match name.as_str() {
        "disable" => Mode::Disable,
        "allow" | "prefer" => Mode::Prefer,
        "require" => Mode::Require,
        "verify-ca" => Mode::VerifyCa,
        "verify-full" => Mode::VerifyFull,
        _ => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(Error::Url(format!(
                "{} is {name:?}, and must be {modes}",
                settings::name("sslmode")
            )));
        }
    })
}

impl Tls {
    pub(super) fn take(settings: &mut Settings) -> Result<Self, Error> {
        let [roots, revocations, certificate, key] = ["sslrootcert", "sslcrl", "sslcert", "sslkey"]
            .map(|keyword| settings.take(keyword).map(PathBuf::from));
        let [default_roots, default_revocations, default_certificate, default_key] =
            ["root.crt", "root.crl", "postgresql.crt", "postgresql.key"]
                .map(|name| settings.default_file(&format!(".postgresql/{name}"), name));
        let certificate = certificate.or(default_certificate);
        Ok(Self {
            mode: settings.take("sslmode").map(mode).transpose()?,
            is_required: settings.take("requiressl").is_some_and(|value| value == "1"),
            sends_name: settings.take("sslsni").is_none_or(|value| value == "1"),
            roots,
            default_roots,
            revocations: revocations.or(default_revocations),
            key: key.or(default_key.filter(|_| certificate.is_some())),
            certificate,
        })
    }

    /// Returns the mode for one host, and the CAs to check against.
    fn strictness(&self, locality: Locality) -> (Mode, Option<&Path>) {
        let mode = match self.mode {
            // PostgreSQL offers no TLS on a Unix socket.
            _ if locality == Locality::Socket => Mode::Disable,
            Some(mode) => mode,
            None if locality == Locality::Network || self.roots.is_some() => Mode::VerifyFull,
            None if self.is_required => Mode::Require,
            None => Mode::Prefer,
        };
        let roots = self.roots.as_deref().or(self.default_roots.as_deref().filter(|_| mode >= Mode::Require));
        match roots.or((mode >= Mode::VerifyCa).then_some(Path::new(SYSTEM))) {
            _ if mode == Mode::Disable => (mode, None),
            // Public CAs vouch for anybody's server, so with them only the name proves anything.
            Some(roots) if roots == Path::new(SYSTEM) => (Mode::VerifyFull, Some(roots)),
            roots => (mode, roots),
        }
    }

    fn trusted(&self, path: &Path) -> Result<Trusted, Error> {
        let certificates = if path == Path::new(SYSTEM) {
            rustls_native_certs::load_native_certs().certs
        } else {
            read_pem("sslrootcert", path)?
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Ok(Trusted { certificates, chains: None });
        }
        let revocations = self.revocations.as_deref().map(|path| read_pem("sslcrl", path)).transpose()?;
        let chains =
            WebPkiServerVerifier::builder_with_provider(roots.into(), stowline_trust::crypto().into())
                .with_crls(revocations.unwrap_or_default())
                .enforce_revocation_expiration()
                .build()
                .map_err(|cause| Error::Url(format!("cannot use sslcrl: {cause}")))?;
        Ok(Trusted { certificates, chains: Some(chains) })
    }

    fn identity(&self) -> Result<Option<CertifiedKey>, Error> {
        let (chain, key) = match (&self.certificate, &self.key) {
            (None, None) => return Ok(None),
            (Some(chain), Some(key)) => (chain, key),
            _ => return Err(Error::Url("sslcert and sslkey must be given together".to_owned())),
        };
        let key = read_pem::<PrivateKeyDer<'static>>("sslkey", key)?.swap_remove(0);
        let key = stowline_trust::crypto().key_provider.load_private_key(key);
        let key = key.map_err(|cause| Error::Url(format!("cannot use sslkey: {cause}")))?;
        let identity = CertifiedKey::new(read_pem("sslcert", chain)?, key);
        // rustls cannot parse a certificate of version 1, but only the database needs to.
        if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(Error::Url("sslkey is not the key of sslcert".to_owned()));
        }
        Ok(Some(identity))
    }

    pub(super) fn connector(&self, locality: Locality) -> Result<(SslMode, MakeRustlsConnect), Error> {
        let (mode, roots) = self.strictness(locality);
        let trusted = roots.map(|path| self.trusted(path)).transpose()?;
        let builder = client_builder(Arc::new(Verifier { trusted, checks_name: mode == Mode::VerifyFull }));
        let identity = if mode == Mode::Disable { None } else { self.identity()? };
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        let mode = match mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        };
        Ok((mode, MakeRustlsConnect::new(config)))
    }
}

#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    /// The verifier of chains, or `None` on a system that has no CAs.
    chains: Option<Arc<WebPkiServerVerifier>>,
}

#[derive(Debug)]
struct Verifier {
    /// The trusted certificates. With `None`, any certificate is accepted.
    trusted: Option<Trusted>,
    checks_name: bool,
}

impl ChainRule for Verifier {
    fn verify_chain(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let Some(Trusted { certificates, chains }) = &self.trusted else { return Ok(()) };
        // A self-signed certificate is usually marked as a CA, which no chain may end in.
        if !certificates.contains(leaf) {
            let chains = chains.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            match chains.verify_server_cert(leaf, rest, name, &[], now) {
                // The name is checked last, so the chain is sound.
                Ok(_)
                | Err(rustls::Error::InvalidCertificate(
                    CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
                )) => {}
                Err(error) => return Err(error),
            }
        }
        if self.checks_name { verify_server_name(&ParsedCertificate::try_from(leaf)?, name) } else { Ok(()) }
    }
}
