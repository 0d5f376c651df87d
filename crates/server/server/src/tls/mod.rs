//! The certificate that the server presents, from its own CA or from the operator, and its renewal.

mod authority;
mod operator;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::pki_types::{DnsName, ServerName};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use stowline_trust::certificate::{self, Certificate, FileError};
use stowline_trust::{ServerUrl, Trust, crypto, data_dir};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::authority::AuthorityPem;
use self::authority::{Authority, SERVER_LIFETIME};
pub use self::operator::CertificateFiles;
use crate::Config;

const OPERATOR_CA_FILE: &str = "operator-ca.pem";
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    DataDir(#[from] data_dir::Error),
    #[error("cannot make a certificate: {0}")]
    Making(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
    #[error(
        "the CA's key {key} is missing; restore it, or delete {certificate} for a new CA, which nodes must \
         then be given"
    )]
    KeyLost { key: PathBuf, certificate: PathBuf },
    #[error("{0} does not belong to the CA's key beside it; bring a certificate of your own with --tls-cert")]
    ForeignCa(PathBuf),
    #[error("this server speaks TLS, so --advertise-url must begin with https://")]
    PlainUrl,
}

enum CertificateSource {
    Generated(Box<Authority>),
    Operator(CertificateFiles),
}

pub(crate) struct Tls {
    source: CertificateSource,
    listen: IpAddr,
    advertised: Option<ServerUrl>,
    current: Arc<CurrentCertificate>,
    /// This is `None` for a certificate from a public CA.
    pub(crate) ca: Option<Certificate>,
    pub(crate) ca_file: Option<PathBuf>,
}

#[derive(Debug)]
struct CurrentCertificate(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.0.read()))
    }
}

fn host_name() -> Option<String> {
    let name = gethostname::gethostname().into_string().ok()?.to_lowercase();
    DnsName::try_from(name.as_str()).is_ok().then_some(name)
}

/// Returns every name by which a client may know this machine.
fn own_names(listen: IpAddr, advertised: Option<&ServerUrl>) -> BTreeSet<String> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(|interface| interface.ip());
    let addresses = interfaces.chain([listen]).filter(|address| !address.is_unspecified());
    (addresses.map(|address| address.to_string()))
        .chain(["localhost", "127.0.0.1", "::1"].map(str::to_owned))
        .chain(host_name())
        .chain(advertised.map(|url| url.name().to_str().trim_end_matches('.').to_owned()))
        .collect()
}

fn names_of(key: &CertifiedKey) -> Vec<String> {
    key.cert.first().map(|leaf| certificate::names(leaf)).unwrap_or_default()
}

/// Returns one host that a certificate's name, which may be a wildcard, stands for.
fn example_host(name: &str) -> String {
    name.replacen('*', "stowline", 1)
}

impl CertificateSource {
    /// Loads a key with its chain and CA, checked as clients will check them.
    fn load(
        &self,
        names: BTreeSet<String>,
        advertised: Option<&ServerUrl>,
        now: SystemTime,
    ) -> Result<(CertifiedKey, Option<Certificate>), Error> {
        let provider = crypto();
        let files = match self {
            Self::Generated(authority) => {
                let (chain, key) = authority.issue(names.into_iter().collect(), now)?;
                return Ok((
                    CertifiedKey::from_der(chain, key, &provider)?,
                    Some(authority.certificate.clone()),
                ));
            }
            Self::Operator(files) => files,
        };
        let (chain, ca, key) = files.read()?;
        let key = CertifiedKey::from_der(chain, key, &provider).map_err(|error| {
            FileError::new(&files.key, format!("it is not the key of {} ({error})", files.chain.display()))
        })?;
        let first = names_of(&key).first().and_then(|name| ServerName::try_from(example_host(name)).ok());
        let name = (advertised.map(|url| url.name().clone()).or(first))
            .ok_or_else(|| FileError::new(&files.chain, "it has no subject alternative name"))?;
        Trust::in_certificates(ca.iter().cloned().collect()).check(&key.cert, &name).map_err(|problem| {
            // What follows the semicolon is advice for a client.
            let problem = problem.split(';').next().unwrap_or_default();
            let advice = if ca.is_none() { "; if its CA is private, name that with --tls-ca" } else { "" };
            FileError::new(
                &files.chain,
                format!("clients of {} would find that {problem}{advice}", name.to_str()),
            )
        })?;
        Ok((key, ca))
    }
}

impl Tls {
    /// Returns `None` when the server speaks plain HTTP. `authority` is called only if the server needs a CA
    /// of its own.
    pub(crate) fn open<E: From<Error>>(
        config: &Config,
        authority: impl FnOnce() -> Result<AuthorityPem, E>,
    ) -> Result<Option<Arc<Self>>, E> {
        if config.listen.ip().is_loopback() && !config.tls && config.certificate.is_none() {
            return Ok(None);
        }
        if config.advertise_url.as_ref().is_some_and(|url| !url.is_tls()) {
            return Err(Error::PlainUrl.into());
        }
        let source = match &config.certificate {
            Some(files) => CertificateSource::Operator(files.clone()),
            None => CertificateSource::Generated(Box::new(Authority::open(
                &authority()?,
                &config.data_dir,
                SystemTime::now(),
            )?)),
        };
        Ok(Some(Arc::new(Self::with(source, config)?)))
    }

    fn with(source: CertificateSource, config: &Config) -> Result<Self, Error> {
        let (listen, advertised, now) = (config.listen.ip(), config.advertise_url.clone(), SystemTime::now());
        let (key, ca) = source.load(own_names(listen, advertised.as_ref()), advertised.as_ref(), now)?;
        let ca_file = match (&source, &ca) {
            (CertificateSource::Generated(authority), _) => {
                Trust::in_certificates(vec![authority.certificate.clone()])
                    .check(&key.cert, &IpAddr::from([127, 0, 0, 1]).into())
                    .map_err(|_| Error::ForeignCa(authority.file.clone()))?;
                Some(authority.file.clone())
            }
            (CertificateSource::Operator(_), Some(ca)) => {
                let text = certificate::to_pem(std::slice::from_ref(ca));
                data_dir::write_text(&config.data_dir, OPERATOR_CA_FILE, &text)?;
                Some(config.data_dir.join(OPERATOR_CA_FILE))
            }
            (CertificateSource::Operator(_), None) => None,
        };
        let current = Arc::new(CurrentCertificate(RwLock::new(Arc::new(key))));
        Ok(Self { source, listen, advertised, current, ca, ca_file })
    }

    /// Returns the names in the current certificate.
    pub(crate) fn names(&self) -> Vec<String> {
        names_of(&self.current.0.read())
    }

    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        let mut config = ServerConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.current.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// Returns a URL that the certificate covers, for clients on this machine.
    pub(crate) fn local_url(&self, local: SocketAddr) -> String {
        let names = self.names();
        let at = |host: &str| match host.parse() {
            Ok(address) => format!("https://{}", SocketAddr::new(address, local.port())),
            Err(_) => format!("https://{host}:{}", local.port()),
        };
        match &self.advertised {
            _ if names.contains(&local.ip().to_string()) => format!("https://{local}"),
            Some(url) => url.to_string(),
            None => at(&names.first().map(|name| example_host(name)).unwrap_or_default()),
        }
    }

    /// Returns the URL for other machines, if the operator names none.
    pub(crate) fn public_url(&self, local: SocketAddr) -> String {
        match host_name().filter(|name| self.listen.is_unspecified() && self.names().contains(name)) {
            Some(name) => format!("https://{name}:{}", local.port()),
            None => self.local_url(local),
        }
    }

    /// Takes up the operator's new files, or replaces a certificate that is ageing or lacks a new address.
    fn renew(&self, now: SystemTime) -> Result<(), Error> {
        let (names, current) =
            (own_names(self.listen, self.advertised.as_ref()), Arc::clone(&self.current.0.read()));
        if matches!(self.source, CertificateSource::Generated(_)) {
            let validity = current.cert.first().and_then(|leaf| certificate::validity(leaf));
            let holds_at = |time: SystemTime| {
                let time = jiff::Timestamp::try_from(time).map(jiff::Timestamp::as_second);
                validity.as_ref().zip(time.ok()).is_some_and(|(validity, time)| validity.contains(&time))
            };
            if holds_at(now)
                && holds_at(now + SERVER_LIFETIME / 2)
                && names.is_subset(&names_of(&current).into_iter().collect())
            {
                return Ok(());
            }
        }
        let (key, ca) = self.source.load(names, self.advertised.as_ref(), now)?;
        if let CertificateSource::Operator(files) = &self.source
            && ca != self.ca
        {
            return Err(FileError::new(&files.chain, "it is from another CA, which takes a restart").into());
        }
        *self.current.0.write() = Arc::new(key);
        Ok(())
    }

    pub(crate) async fn keep_renewed(self: Arc<Self>) {
        let mut last_problem = None;
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            let tls = Arc::clone(&self);
            let renewed = tokio::task::spawn_blocking(move || tls.renew(SystemTime::now())).await;
            let problem = renewed.ok().and_then(Result::err).map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::warn!("the server keeps the certificate that it has: {problem}");
            }
            last_problem = problem;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_replaced_at_half_its_life_by_one_from_the_same_ca() {
        let directory = tempfile::tempdir().unwrap();
        let mut config = Config::new(directory.path().into(), ([127, 0, 0, 1], 0).into());
        config.tls = true;
        let open =
            || Tls::open(&config, || AuthorityPem::find_or_make(directory.path(), true)).unwrap().unwrap();
        let tls = open();
        let chain_after = |age| {
            tls.renew(SystemTime::now() + age).unwrap();
            tls.current.0.read().cert.clone()
        };
        let first = chain_after(Duration::ZERO);
        assert_eq!(chain_after(SERVER_LIFETIME / 3), first);
        let second = chain_after(SERVER_LIFETIME * 2 / 3);
        assert!(
            certificate::validity(&second[0]).unwrap().end()
                > certificate::validity(&first[0]).unwrap().end()
        );
        assert_eq!(Some(&second[1]), open().ca.as_ref());
    }

    #[test]
    fn appending_the_named_ca_to_another_chain_convinces_nobody() {
        let [ours, theirs] = [(); 2].map(|()| {
            let directory = tempfile::tempdir().unwrap();
            let pem = AuthorityPem::find_or_make(directory.path(), true).unwrap();
            let authority = Authority::open(&pem, directory.path(), SystemTime::now()).unwrap();
            authority.issue(vec!["a.test".to_owned()], SystemTime::now()).unwrap().0
        });
        let trust = Trust { fingerprint: Some(certificate::Fingerprint::of(&ours[1])), ..Trust::default() };
        let check =
            |chain: &[Certificate], name| trust.clone().check(chain, &ServerName::try_from(name).unwrap());
        assert_eq!(check(&ours, "a.test"), Ok(()));
        assert!(check(&ours, "b.test").unwrap_err().contains("host name"));
        assert!(check(&[&theirs[..], &ours[1..]].concat(), "a.test").unwrap_err().contains("join token"));
    }
}
