//! Whom a node trusts as its server, and dialling a WebSocket there.

use std::fmt;
use std::path::Path;

use stowline_model::link::{MAX_SERVER_MESSAGE_BYTES, STREAM_PATH};
use stowline_trust::{Dialer, ServerUrl, Stream, Trust, certificate, token};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::{Config, Error, files};

/// The library's default of 128 KiB would come to 1.3 GB for 10,000 simulated nodes.
const READ_BUFFER_BYTES: usize = 2048;
/// The CA that vouched for the server at the last connection.
const KEPT_CA_FILE: &str = "server-ca.pem";

pub(crate) type Socket = WebSocketStream<Stream>;

#[derive(Clone)]
pub(crate) struct Endpoint(Dialer);

/// The address from which this node reaches its server. Loopback would mean nothing to other machines.
pub(super) fn own_address(socket: &Socket) -> Option<String> {
    let tcp = match socket.get_ref() {
        Stream::Left(tcp) => tcp,
        Stream::Right(tls) => tls.get_ref().0,
    };
    let address = tcp.local_addr().ok()?.ip().to_canonical();
    (!address.is_loopback()).then(|| address.to_string())
}

/// A node that has not joined goes by its token and its CA file, which must agree.
fn first_trust(url: &ServerUrl, token: Option<&str>, ca_file: Option<&Path>) -> Result<Trust, Error> {
    let fingerprint = token.and_then(token::fingerprint);
    let refuse = |problem: String| Err(Error::Setting(problem));
    if !url.is_tls() && fingerprint.is_some() {
        return refuse(format!(
            "the join token is for a server that speaks TLS; write https://{}",
            url.authority()
        ));
    }
    if url.is_tls() && token.is_some_and(|token| !token::is_well_formed(token)) {
        return refuse(
            "the join token is cut short or mistyped; copy all that `stowline token create` prints".into(),
        );
    }
    Ok(match ca_file.filter(|_| url.is_tls()) {
        Some(file) => Trust::in_certificates(certificate::read_named(file, fingerprint)?),
        None => Trust { fingerprint, ..Trust::default() },
    })
}

impl Endpoint {
    pub(crate) fn for_new_node(
        server: &str,
        token: Option<&str>,
        ca_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let url = server.parse()?;
        let trust = first_trust(&url, token, ca_file)?;
        Ok(Self(Dialer::new(url, trust)))
    }

    /// Once a node has joined, its old token may linger in its settings, so a CA file overrules it.
    /// A new token is the other way to move the node to a new CA.
    pub(crate) fn for_agent(config: &Config, has_joined: bool) -> Result<Self, Error> {
        let (token, kept) = (config.token.as_deref(), config.data_dir.join(KEPT_CA_FILE));
        let url: ServerUrl = config.server.parse()?;
        let trust = match &config.ca_file {
            _ if !has_joined => first_trust(&url, token, config.ca_file.as_deref())?,
            _ if !url.is_tls() => Trust::default(),
            Some(file) => Trust::in_certificates(certificate::read(file)?),
            None if config.server_address.is_some() => Trust::default(),
            None => Trust {
                certificates: if kept.exists() { certificate::read(&kept)? } else { Vec::new() },
                fingerprint: token.and_then(token::fingerprint),
            },
        };
        Ok(Self(Dialer::new(url, trust).via(config.server_address)))
    }

    /// Durable on return.
    pub(crate) fn keep_ca(&self, data_dir: &Path) -> Result<(), Error> {
        let (text, path) = (certificate::to_pem(&self.0.authorities()), data_dir.join(KEPT_CA_FILE));
        if text.is_empty() || std::fs::read(&path).is_ok_and(|kept| kept == text.as_bytes()) {
            return Ok(());
        }
        files::replace_durably(&path, &text)
    }

    pub(crate) fn unreachable(&self, problem: impl ToString) -> Error {
        self.0.unreachable(problem).into()
    }

    pub(crate) async fn dial_stream(&self, ticket: &str) -> Result<Socket, Error> {
        self.dial(&format!("{STREAM_PATH}/{ticket}")).await
    }

    /// The caller bounds the time.
    pub(crate) async fn dial(&self, path: &str) -> Result<Socket, Error> {
        let stream = self.0.dial().await?;
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(0)
            .max_message_size(Some(MAX_SERVER_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_SERVER_MESSAGE_BYTES));
        let request = format!("ws://{}{path}", self.0.url().authority());
        match client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok(socket),
            Err(error) => Err(self.unreachable(error)),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.url().fmt(f)
    }
}
