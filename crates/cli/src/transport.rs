//! One HTTP exchange with a server.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use stowline_trust::{DialError, Dialer};

const MAX_REPLY_BYTES: usize = 64 << 20;

/// Sends a request, but only once the server has been verified. The caller bounds the time.
pub(crate) async fn send(
    dialer: &Dialer,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, DialError> {
    let broken = |error: hyper::Error| dialer.unreachable(anyhow!(error).root_cause());
    let stream = TokioIo::new(dialer.dial().await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(broken)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(broken)
}

pub(crate) async fn collect(body: Incoming) -> Result<Bytes> {
    Ok(Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}
