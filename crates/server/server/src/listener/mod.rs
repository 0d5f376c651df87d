//! Accepts connections and serves HTTP on each, in a task of its own, so a slow client delays nobody.

mod stream;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use http::header::CONNECTION;
use http::{HeaderValue, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use stowline_gateway::admission::{ClientLimits, throttled};
use stowline_gateway::metrics::EVENTS;
use stowline_gateway::{ClientAddress, entry};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use self::stream::ClientStream;
use crate::StartError;
use crate::services::SERVICES;

/// The backlog is large because a whole fleet dials at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// This many connections beyond the limit are told so. Any more are closed without a reply.
const MAX_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const USE_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis server speaks TLS; write https://\n";

pub(crate) struct Listener {
    tcp: TcpListener,
    /// Clients on this machine reach the listener at this address.
    pub(crate) local: SocketAddr,
}

#[derive(Clone)]
struct Connection {
    tls: Option<TlsAcceptor>,
    router: Router,
    client_timeout: Duration,
    closing: CancellationToken,
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self, StartError> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // On Windows this option would let a second program take the port.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (mut local, tcp) = listen().map_err(|cause: io::Error| match cause.kind() {
            io::ErrorKind::AddrInUse => StartError::AddressInUse(address),
            _ => StartError::Listen { address, cause },
        })?;
        if local.ip().is_unspecified() {
            local.set_ip(if local.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Ok(Self { tcp, local })
    }

    /// Serves until `closing`, and then until the requests that are under way have been answered.
    pub(crate) async fn serve(
        mut self,
        tls: Option<TlsAcceptor>,
        router: Router,
        limits: ClientLimits,
        closing: CancellationToken,
    ) {
        let permits = Arc::new(Semaphore::new(limits.max_connections.min(Semaphore::MAX_PERMITS)));
        let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
        let admitted = Connection { tls, router, client_timeout: limits.timeout, closing: closing.clone() };
        let refused = Connection {
            router: refusal(limits.max_connections),
            client_timeout: REFUSAL_TIMEOUT,
            ..admitted.clone()
        };
        let connections = TaskTracker::new();
        while let Some((tcp, peer)) =
            closing.run_until_cancelled(axum::serve::Listener::accept(&mut self.tcp)).await
        {
            let (connection, permit) = match Arc::clone(&permits).try_acquire_owned() {
                Ok(permit) => (admitted.clone(), permit),
                Err(_) => {
                    EVENTS.refused_connections.inc();
                    let Ok(permit) = Arc::clone(&refusals).try_acquire_owned() else { continue };
                    (refused.clone(), permit)
                }
            };
            let _ = tcp.set_nodelay(true);
            let streaming = Arc::new(AtomicBool::new(false));
            let stream = ClientStream::new(tcp, connection.client_timeout, Arc::clone(&streaming), permit);
            connections.spawn(connection.serve(stream, ClientAddress(peer.ip().to_canonical()), streaming));
        }
        drop(self);
        connections.close();
        connections.wait().await;
    }
}

fn refusal(limit: usize) -> Router {
    Router::new().fallback(move |request: axum::extract::Request| async move {
        let (mut head, body) = request.into_parts();
        entry::recognise(SERVICES, &mut head, |_| None);
        let error = throttled(format_args!("{limit} connections are open (--max-connections)"));
        let mut reply = entry::refuse(http::Request::from_parts(head, body), error).await;
        reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        reply
    })
}

async fn tls_handshake(
    tls: &TlsAcceptor,
    mut stream: ClientStream,
) -> io::Result<Box<TlsStream<ClientStream>>> {
    let mut first = [0];
    stream.tcp().peek(&mut first).await?;
    // An HTTP method begins with a letter, and a TLS record never does.
    if first[0].is_ascii_uppercase() {
        stream.write_all(USE_TLS).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and lose the reply.
        tokio::io::copy(&mut stream.take(1 << 20), &mut tokio::io::sink()).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(Box::new(tls.accept(stream).await?))
}

impl Connection {
    async fn serve(self, stream: ClientStream, client: ClientAddress, streaming: Arc<AtomicBool>) {
        let stream = match &self.tls {
            None => Either::Left(stream),
            Some(tls) => {
                let handshake =
                    timeout(HANDSHAKE_TIMEOUT.min(self.client_timeout), tls_handshake(tls, stream));
                match self.closing.run_until_cancelled(Box::pin(handshake)).await {
                    Some(Ok(Ok(stream))) => Either::Right(stream),
                    Some(Ok(Err(error))) => return tracing::debug!("a TLS handshake failed: {error}"),
                    Some(Err(_)) | None => return,
                }
            }
        };
        let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(client);
            let (reply, streaming) = (self.router.clone().oneshot(request), Arc::clone(&streaming));
            async move {
                let reply = reply.await?;
                let upgraded = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
                streaming.store(upgraded || reply.body().size_hint().exact().is_none(), Ordering::Relaxed);
                Ok::<_, Infallible>(reply)
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.client_timeout);
        // One read can overfill the buffer, so its size alone would let a longer head through.
        http.max_buf_size(MAX_HEAD_BYTES).max_header_size(MAX_HEAD_BYTES);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if self.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
