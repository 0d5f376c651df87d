//! The server's address, and dialling a WebSocket there.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use stowline_model::link::{MAX_SERVER_MESSAGE_BYTES, STREAM_PATH};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::http::Uri;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::Error;

/// The library's default of 128 KiB would come to 1.3 GB for 10,000 simulated nodes.
const READ_BUFFER_BYTES: usize = 2048;

pub(crate) type Socket = WebSocketStream<TcpStream>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    authority: String,
    addresses: Vec<SocketAddr>,
}

impl Endpoint {
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        let refuse = |problem| Error::ServerUrl { url: url.to_owned(), problem };
        let malformed = || refuse("must have the form http://127.0.0.1:8470");
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        if uri.scheme_str() == Some("https") {
            return Err(refuse(
                "needs TLS, which the agent does not speak; use http:// on a loopback address",
            ));
        }
        let plain = uri.scheme_str() == Some("http") && uri.path() == "/" && uri.query().is_none();
        let authority = uri.authority().filter(|_| plain).ok_or_else(malformed)?;
        let host = authority.host();
        let port = match authority.as_str().strip_prefix(host) {
            Some("") => 80,
            Some(_) => authority.port_u16().ok_or_else(malformed)?,
            None => return Err(malformed()),
        };
        let hosts = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => vec![address],
            Err(_) if host.eq_ignore_ascii_case("localhost") => {
                vec![Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()]
            }
            _ => {
                return Err(refuse(
                    "is not a loopback address, and without TLS the node's key would travel in the clear; \
                     reach the server through a tunnel, such as `ssh -L 8470:127.0.0.1:8470`",
                ));
            }
        };
        let addresses = hosts.into_iter().map(|host| SocketAddr::new(host, port)).collect();
        Ok(Self { authority: authority.to_string(), addresses })
    }

    pub(crate) async fn dial_stream(&self, ticket: &str) -> Result<Socket, String> {
        self.dial(&format!("{STREAM_PATH}/{ticket}")).await
    }

    /// The caller bounds the time.
    pub(crate) async fn dial(&self, path: &str) -> Result<Socket, String> {
        let stream =
            TcpStream::connect(self.addresses.as_slice()).await.map_err(|error| error.to_string())?;
        stream.set_nodelay(true).map_err(|error| error.to_string())?;
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(0)
            .max_message_size(Some(MAX_SERVER_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_SERVER_MESSAGE_BYTES));
        let request = format!("ws://{}{path}", self.authority);
        match client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok(socket),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.authority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_urls_are_taken() {
        for url in ["http://127.0.0.1:8470", "http://localhost:8470/", "http://[::1]:8470"] {
            assert!(Endpoint::parse(url).unwrap().addresses.iter().all(|address| address.port() == 8470));
        }
    }

    #[test]
    fn other_urls_are_refused_with_the_cause() {
        for (url, cause) in [
            ("https://127.0.0.1:8470", "TLS"),
            ("http://203.0.113.7:8470", "loopback"),
            ("http://localhost.example:8470", "loopback"),
            ("127.0.0.1:8470", "form"),
            ("http://127.0.0.1:99999", "form"),
            ("http://user@127.0.0.1:8470", "form"),
            ("http://127.0.0.1:8470/api", "form"),
            ("", "form"),
        ] {
            let error = Endpoint::parse(url).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
