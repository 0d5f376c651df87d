//! Accepts connections. Each TLS handshake runs in a task of its own, so a slow one delays nobody.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const USE_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis server speaks TLS; write https://\n";

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(crate) struct Listener {
    tcp: TcpListener,
    tls: Option<TlsAcceptor>,
    handshakes: JoinSet<io::Result<(Stream, SocketAddr)>>,
}

impl Listener {
    pub(crate) fn new(tcp: TcpListener, tls: Option<TlsAcceptor>) -> Self {
        Self { tcp, tls, handshakes: JoinSet::new() }
    }
}

async fn shake_hands(tls: TlsAcceptor, mut stream: TcpStream) -> io::Result<Stream> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    // An HTTP method begins with a letter, and a TLS record never does.
    if first[0].is_ascii_uppercase() {
        stream.write_all(USE_TLS).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and lose the reply.
        tokio::io::copy(&mut stream.take(1 << 20), &mut tokio::io::sink()).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(Either::Right(Box::new(tls.accept(stream).await?)))
}

impl axum::serve::Listener for Listener {
    type Io = Stream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Stream, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let _ = stream.set_nodelay(true);
                    let Some(tls) = self.tls.clone() else { return (Either::Left(stream), peer) };
                    self.handshakes.spawn(async move {
                        Ok((timeout(HANDSHAKE_TIMEOUT, shake_hands(tls, stream)).await??, peer))
                    });
                }
                Some(Ok(outcome)) = self.handshakes.join_next() => match outcome {
                    Ok(accepted) => return accepted,
                    Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
