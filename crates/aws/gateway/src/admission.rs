//! Bounds what clients can make the server hold, so that overload is refused and not queued.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use flate2::bufread::MultiGzDecoder;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::ApiError;

/// This budget covers all request bodies together.
const BUDGET_BYTES: usize = 64 << 20;
/// This much of each body is outside the budget, so that large requests cannot shut out ordinary ones.
const FREE_BYTES: usize = 16 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct ClientLimits {
    /// Agents' links count too.
    pub max_connections: usize,
    /// This many operations may be under way at once.
    pub max_requests: usize,
    /// The timeout applies to a request's head, again to its body, and to each wait for the client to read
    /// more of a reply.
    pub timeout: Duration,
}

impl Default for ClientLimits {
    fn default() -> Self {
        Self { max_connections: 120_000, max_requests: 2000, timeout: Duration::from_secs(30) }
    }
}

pub struct Admission {
    limits: ClientLimits,
    requests: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// A received body counts against the budget until it is dropped.
pub struct Received {
    pub bytes: Bytes,
    _share: Option<OwnedSemaphorePermit>,
}

/// Returns the error for overload. The SDKs know its kind, and retry with back-off.
pub fn throttled(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new("ThrottlingException", format!("Rate exceeded: {cause}. Nothing was done; try again."))
}

fn too_large(limit: usize) -> ApiError {
    let error =
        ApiError::new("RequestEntityTooLargeException", format!("A request is limited to {limit} bytes."));
    ApiError { status: StatusCode::PAYLOAD_TOO_LARGE, ..error }
}

impl Admission {
    pub fn new(limits: ClientLimits) -> Self {
        let requests = Arc::new(Semaphore::new(limits.max_requests.min(Semaphore::MAX_PERMITS)));
        Self { limits, requests, bytes: Arc::new(Semaphore::new(BUDGET_BYTES)) }
    }

    /// Takes a permit for one operation. It is requested only after the signature is verified, so strangers
    /// get none.
    pub fn enter(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        Arc::clone(&self.requests).try_acquire_owned().map_err(|_| {
            throttled(format_args!("{} requests are under way (--max-requests)", self.limits.max_requests))
        })
    }

    pub fn under_way(&self) -> usize {
        self.limits.max_requests.min(Semaphore::MAX_PERMITS) - self.requests.available_permits()
    }

    pub async fn receive(&self, mut body: Body, limit: usize) -> Result<Received, ApiError> {
        let allowed = self.limits.timeout;
        let received = timeout(allowed, self.read(&mut body, limit)).await.map_err(|_| ApiError {
            status: StatusCode::REQUEST_TIMEOUT,
            ..ApiError::new("RequestTimeoutException", format!("The body took over {allowed:?} to arrive."))
        })?;
        if received.is_err() {
            // Hanging up on a client that is still sending would reset the connection and lose the refusal.
            tokio::spawn(timeout(
                DRAIN_TIMEOUT,
                async move { while let Some(Ok(_)) = body.frame().await {} },
            ));
        }
        received
    }

    async fn read(&self, body: &mut Body, limit: usize) -> Result<Received, ApiError> {
        let (mut bytes, mut share) = (Vec::new(), None::<OwnedSemaphorePermit>);
        loop {
            if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > limit as u64 {
                return Err(too_large(limit));
            }
            let Some(frame) = body.frame().await else {
                return Ok(Received { bytes: bytes.into(), _share: share });
            };
            let frame = frame.map_err(|error| {
                ApiError::new("SerializationException", format!("The body cannot be read: {error}."))
            })?;
            let Some(data) = frame.data_ref() else { continue };
            self.reserve(&mut share, bytes.len() + data.len())?;
            bytes.extend_from_slice(data);
        }
    }

    /// Decompresses a gzip body. The limit and the budget apply to the result as they did to what was sent.
    pub(crate) fn inflate(&self, body: &Received, limit: usize) -> Result<Received, ApiError> {
        let (mut bytes, mut share) = (Vec::new(), None);
        MultiGzDecoder::new(&body.bytes[..]).take(limit as u64 + 1).read_to_end(&mut bytes).map_err(
            |error| ApiError::new("SerializationException", format!("The body is not valid gzip: {error}.")),
        )?;
        if bytes.len() > limit {
            return Err(too_large(limit));
        }
        self.reserve(&mut share, bytes.len())?;
        Ok(Received { bytes: bytes.into(), _share: share })
    }

    /// Makes `share` large enough for a body of this size.
    fn reserve(&self, share: &mut Option<OwnedSemaphorePermit>, size: usize) -> Result<(), ApiError> {
        let held = share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if let more @ 1.. = size.saturating_sub(FREE_BYTES + held) {
            let more = Arc::clone(&self.bytes).try_acquire_many_owned(more.try_into().unwrap_or(u32::MAX));
            let more = more.map_err(|_| throttled("too many large requests are under way"))?;
            match share {
                Some(share) => share.merge(more),
                None => *share = Some(more),
            }
        }
        Ok(())
    }
}
