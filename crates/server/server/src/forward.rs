//! Carries one request to the leader, byte for byte so that its signature holds, and the reply back.

use std::pin::pin;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, StatusCode};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use stowline_gateway::entry;
use stowline_gateway::trace::Trace;
use stowline_trust::Stream;
use tokio_util::sync::CancellationToken;

use crate::leader_proxy::unavailable;

/// The buffer is small because each of thousands of tunnelled links has one in each direction.
const TUNNEL_BUFFER_BYTES: usize = 2048;

/// Forwards a request. All that it starts ends with `replaced`, since a leader that is frozen or cut off
/// closes nothing. Tunnels also end with `closing`.
pub(crate) async fn send(
    stream: Stream,
    mut request: Request,
    replaced: impl Future<Output = ()> + Send + 'static,
    closing: CancellationToken,
) -> Response {
    let client = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    if client.is_none() {
        // The side that closes keeps the port pair in TIME_WAIT, and the leader has no ports to run out of.
        request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let (head, body) = request.into_parts();
    let lost = || {
        let message = "The leader was lost before it answered. The request may or may not have taken effect.";
        entry::refusal(&head, unavailable(message))
    };
    let Ok((mut sender, connection)) = http1::handshake(TokioIo::new(stream)).await else { return lost() };
    let (tunnel, opened) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let carry = async {
            connection.with_upgrades().await.ok()?;
            let (client, leader): (hyper::upgrade::OnUpgrade, hyper::upgrade::OnUpgrade) =
                opened.await.ok()?;
            let (mut client, mut leader) =
                (TokioIo::new(client.await.ok()?), TokioIo::new(leader.await.ok()?));
            let size = TUNNEL_BUFFER_BYTES;
            closing
                .run_until_cancelled(tokio::io::copy_bidirectional_with_sizes(
                    &mut client,
                    &mut leader,
                    size,
                    size,
                ))
                .await
        };
        futures_util::future::select(pin!(carry), pin!(replaced)).await;
    });
    let Ok(mut reply) = sender.send_request(Request::from_parts(head.clone(), body)).await else {
        return lost();
    };
    head.extensions.get::<Trace>().inspect(|trace| trace.forwarded(&head, reply.status()));
    match client.filter(|_| reply.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(client) => drop(tunnel.send((client, hyper::upgrade::on(&mut reply)))),
        None => drop(reply.headers_mut().remove(CONNECTION)),
    }
    reply.map(Body::new)
}
