//! Hands a client a consistent copy of the store.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use stowline_store::backup::Kind;
use stowline_wire::{EXTENSION_PREFIX, operation};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use crate::api::Api;
use crate::api::table::{Route, Streamed, routes};
use crate::error::ApiError;
use crate::{admission, credentials, metrics, now, secret};

const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 8;
/// A copy holds a transaction open, so a client that stops reading is given up on.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Each copy takes one of the few connections that requests read through.
static COPIES: Semaphore = Semaphore::const_new(2);

// Its reply is the backup file.
operation!(EXTENSION_PREFIX, "CreateBackup", CreateBackup, ());

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateBackup {
    #[serde(default)]
    pub without_logs: bool,
}

pub(crate) const ROUTES: &[Route] = &routes! {
    Admin Global CreateBackup => create,
};

/// The store's constants that hold credentials, each with the kind and the name under which a restore lists it.
pub const CREDENTIAL_CONSTANTS: [(&str, Kind, &str); 2] = [
    (credentials::ADMIN_KEY, Kind::AccessKey, "admin"),
    (metrics::TOKENS_CONSTANT, Kind::MetricsToken, "all"),
];

/// For a store that is being restored.
pub fn new_incarnation() -> String {
    secret::random_hex::<16>()
}

/// Lets a blocking writer feed a reply.
struct Pipe(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(self.0.send_timeout(Ok(bytes.to_vec()), STALL_TIMEOUT));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the client stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn create(api: &Api, request: CreateBackup) -> Result<Streamed, ApiError> {
    let permit = COPIES.try_acquire().map_err(|_| admission::throttled("two backups are being taken"))?;
    let (sender, mut chunks) = mpsc::channel(QUEUED_CHUNKS);
    let engine = api.engine.clone();
    tokio::spawn(async move {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, Pipe(sender.clone()));
        let copied = engine.read(move |reader| {
            let copied = reader.backup(&mut out, !request.without_logs, now());
            // After a failure, what is left in the buffer is not worth waiting to send.
            drop((out.into_parts(), permit));
            copied
        });
        if let Err(error) = copied.await {
            tracing::warn!("a backup was not finished: {error}");
            let _ = sender.send(Err(io::Error::other(error))).await;
        }
    });
    // Until something has been sent, a failure can still be an ordinary error reply.
    let first = chunks.recv().await.transpose().map_err(ApiError::server)?;
    let chunks = stream::iter(first.map(Ok)).chain(stream::poll_fn(move |context| chunks.poll_recv(context)));
    Ok(Streamed(Body::from_stream(chunks.take_until(api.closing.clone().cancelled_owned()))))
}
