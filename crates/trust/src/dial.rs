//! Connections to a server that has been verified.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::certificate::Certificate;
use crate::verifier::Verifier;
use crate::{ServerUrl, Trust, client_builder};

/// The timeout applies to each address, so that a dead one does not hide the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

/// A plain or TLS connection. The session is boxed, so that thousands of plain links do not each carry room
/// for one.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DialError {
    /// The server did not answer. Trying again soon may help.
    #[error(
        "cannot reach the server at {server}: {problem}; check that it is running and that the URL is right"
    )]
    Unreachable { server: String, problem: String },
    /// The server's certificate was refused. Only an operator can correct that.
    #[error("cannot trust the server at {server}: {problem}")]
    Untrusted { server: String, problem: String },
}

#[derive(Clone)]
pub struct Dialer {
    url: ServerUrl,
    address: Option<SocketAddr>,
    tls: Option<(TlsConnector, Arc<Verifier>)>,
}

impl Dialer {
    /// Makes a dialer. `trust` matters only for an `https` URL.
    pub fn new(url: ServerUrl, trust: Trust) -> Self {
        let tls = url.is_tls().then(|| {
            let verifier = Verifier::new(trust);
            let config = client_builder(verifier.clone()).with_no_client_auth();
            (TlsConnector::from(Arc::new(config)), verifier)
        });
        Self { url, address: None, tls }
    }

    /// Sends TLS connections to this address, whatever the URL's host resolves to.
    pub fn via(self, address: Option<SocketAddr>) -> Self {
        Self { address: address.filter(|_| self.url.is_tls()), ..self }
    }

    pub fn url(&self) -> &ServerUrl {
        &self.url
    }

    /// Returns the certificates to save in order to recognise this server again. There are none for plain
    /// HTTP or public roots.
    pub fn authorities(&self) -> Vec<Certificate> {
        self.tls.as_ref().map(|(_, verifier)| verifier.authorities()).unwrap_or_default()
    }

    pub fn unreachable(&self, problem: impl ToString) -> DialError {
        DialError::Unreachable { server: self.url.to_string(), problem: problem.to_string() }
    }

    pub async fn dial(&self) -> Result<Stream, DialError> {
        let stream = self.connect().await.map_err(|error| self.unreachable(error))?;
        let Some((connector, verifier)) = &self.tls else { return Ok(Either::Left(stream)) };
        match timeout(HANDSHAKE_TIMEOUT, connector.connect(self.url.name().clone(), stream)).await {
            Ok(Ok(stream)) => Ok(Either::Right(Box::new(stream))),
            Ok(Err(error)) => Err(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                None | Some(rustls::Error::AlertReceived(_)) => self.unreachable(error),
                Some(cause) => {
                    DialError::Untrusted { server: self.url.to_string(), problem: verifier.explain(cause) }
                }
            }),
            Err(_) => Err(self.unreachable("the TLS handshake timed out")),
        }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let at = |host: IpAddr| SocketAddr::new(host, self.url.port());
        let addresses = match (self.address, self.url.name()) {
            (Some(address), _) => vec![address],
            (None, ServerName::IpAddress(host)) => vec![at((*host).into())],
            // The name is not resolved, so that no resolver can send plain HTTP elsewhere.
            _ if self.url.is_loopback() => {
                vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())]
            }
            (None, name) => lookup_host((&*name.to_str(), self.url.port())).await?.collect(),
        };
        let mut first_failure = None;
        for address in addresses {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| io::Error::other("its name has no address")))
    }
}
