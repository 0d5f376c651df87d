//! Moves a live store to the key in the next key file, `FILE.new`.
//!
//! One transaction seals the constants under the new key, and the old key beside them. From then on the new
//! file alone opens everything, and whichever server leads seals the records again and drops the old key. So a
//! crash leaves the store under one file or the other. The new key never passes through the store or a request.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stowline_engine::blocking;
use stowline_engine::vault::{Error, Keyring};
use stowline_gateway::{ApiError, Caller, Leader, Reply, Route, Service, routes};
use stowline_wire::stowline::store::{KeyFileRotated, RotateKeyFile};
use tokio::time::{Instant, sleep, sleep_until};

/// A server on PostgreSQL looks this often for a new or a proposed key.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// This is long enough for every server to have looked, and for a request to decrypt what it has read.
const PROPAGATION_TIME: Duration = Duration::from_secs(2);

pub(crate) struct KeyRotation;

#[async_trait]
impl Service for KeyRotation {
    fn routes(&self) -> &'static [Route] {
        routes! {
            Admin Global RotateKeyFile [] => rotate,
        }
    }

    /// Finishes a rotation that a request or an earlier leader left unfinished.
    async fn run(&self, leader: Arc<Leader>) {
        loop {
            if leader.keyring.is_rotating() {
                let _guard = leader.keyring.rotating.lock().await;
                if let Err(error) = finish(&leader).await {
                    tracing::warn!("cannot finish the rotation of the key file yet: {}", error.body.message);
                }
            }
            sleep(PROPAGATION_TIME).await;
        }
    }
}

async fn on_keyring<T: Send + 'static>(
    keyring: &Arc<Keyring>,
    work: impl FnOnce(&Keyring) -> Result<T, Error> + Send + 'static,
) -> Result<T, ApiError> {
    let keyring = Arc::clone(keyring);
    blocking(move || work(&keyring)).await.map_err(ApiError::server)
}

/// Rotates the key. If an earlier rotation was interrupted, that one is finished and no other is begun.
async fn rotate(leader: &Leader, _: &Caller, _: RotateKeyFile) -> Reply<RotateKeyFile> {
    let keyring = &leader.keyring;
    let was_rotating = keyring.is_rotating();
    let _guard = keyring.rotating.lock().await;
    if !was_rotating && !keyring.is_rotating() {
        check_tables(leader).await?;
        begin(keyring).await?;
    }
    finish(leader).await?;
    let next = keyring.next_path();
    Ok(KeyFileRotated {
        key_file: keyring.path.display().to_string(),
        left_in: next.exists().then(|| next.display().to_string()),
    })
}

/// A table that this release does not know may hold sealed values, which would be lost with the old key.
async fn check_tables(leader: &Leader) -> Result<(), ApiError> {
    let unknown = leader.view(|control, _| Ok(control.unknown_tables().first().cloned())).await?;
    unknown.map_or(Ok(()), |table| {
        Err(ApiError::client(format!(
            "The store has the table {table}, which this release does not know and cannot encrypt again. \
             Rotate the key file with the newer release."
        )))
    })
}

async fn begin(keyring: &Arc<Keyring>) -> Result<(), ApiError> {
    let path = keyring.next_path().display().to_string();
    let refuse = |problem: String| {
        ApiError::client(format!(
            "Nothing was changed: {problem}. Make a key with `openssl rand -hex 32`, and save it as {path} on \
             every server."
        ))
    };
    let next = on_keyring(keyring, |keyring| Ok(keyring.next_key())).await?;
    let next = next.map_err(|error| refuse(error.to_string()))?;
    if next == keyring.vault.keys().current {
        return Err(refuse(format!("{path} holds the present key, so move it over the key file first")));
    }
    if keyring.is_shared {
        on_keyring(keyring, move |keyring| keyring.propose(next)).await?;
        sleep(PROPAGATION_TIME).await;
    }
    let objection = on_keyring(keyring, move |keyring| keyring.begin_rotation(next)).await?;
    objection.map_or(Ok(()), |objection| Err(refuse(objection)))
}

async fn finish(leader: &Leader) -> Result<(), ApiError> {
    let (keys, propagated_at) = (leader.vault.keys(), Instant::now() + PROPAGATION_TIME);
    if keys.previous.is_none() {
        return Ok(());
    }
    check_tables(leader).await?;
    leader.services.reseal(leader).await?;
    sleep_until(propagated_at).await;
    on_keyring(&leader.keyring, move |keyring| keyring.end_rotation(keys.current)).await?;
    tracing::info!("the rotation of the key file is finished");
    Ok(())
}

/// Follows the store's key, on every server on PostgreSQL. `server` is this server's URL.
pub(crate) async fn follow(keyring: Arc<Keyring>, server: String) {
    let mut was_lacking = false;
    loop {
        sleep(POLL_INTERVAL).await;
        let (keyring, server) = (Arc::clone(&keyring), server.clone());
        match blocking(move || keyring.sync().and_then(|()| keyring.answer_proposal(&server))).await {
            Err(error @ Error::Rotated(_)) if !was_lacking => {
                was_lacking = true;
                tracing::error!("{error}. Until then it forwards requests, but cannot lead");
            }
            // An unreachable database is reported by the lease loop.
            Err(_) => {}
            Ok(()) => was_lacking = false,
        }
    }
}
