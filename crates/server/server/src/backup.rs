//! Hands a client a consistent copy of the store.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use stowline_engine::now;
use stowline_gateway::{ApiError, Caller, Leader, Route, Service, Streamed, admission, routes};
use stowline_wire::stowline::store::CreateBackup;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 8;
/// A backup holds a transaction open, so a client that stops reading for this long is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Backups are limited because each takes one of the few connections that requests read through.
static BACKUP_PERMITS: Semaphore = Semaphore::const_new(2);

pub(crate) struct Backups;

impl Service for Backups {
    fn routes(&self) -> &'static [Route] {
        routes! {
            Admin Global CreateBackup [] => create,
        }
    }
}

/// A pipe lets a blocking writer feed a reply.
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

async fn create(leader: &Leader, _: &Caller, request: CreateBackup) -> Result<Streamed, ApiError> {
    let permit =
        BACKUP_PERMITS.try_acquire().map_err(|_| admission::throttled("two backups are being taken"))?;
    let (sender, mut chunks) = mpsc::channel(QUEUED_CHUNKS);
    let engine = leader.engine.clone();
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
    Ok(Streamed(Body::from_stream(chunks.take_until(leader.closing.clone().cancelled_owned()))))
}
