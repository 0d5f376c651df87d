//! Moves a live store to the key in the next key file, `FILE.new`.
//!
//! One transaction seals the constants under the new key, and the old key beside them. From then on the new
//! file alone opens everything, and whichever server leads seals the records again and drops the old key. So a
//! crash leaves the store under one file or the other. The new key never passes through the store or a request.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_model::record::Document;
use stowline_model::shelf::Shelf;
use stowline_wire::{EXTENSION_PREFIX, operation};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Error, Keyring, Vault, key_file};
use crate::api::table::{Route, routes};
use crate::api::{Api, Reply};
use crate::error::ApiError;
use crate::leadership::blocking;
use crate::{access, groups, secrets};

/// How often a server on PostgreSQL looks for a new or a proposed key.
const POLL: Duration = Duration::from_millis(500);
/// Long enough for every server to have looked, and for a request to open what it has read.
const NOTICE: Duration = Duration::from_secs(2);
/// Keep one step short.
const ENTRIES_PER_STEP: usize = 200;
const BYTES_PER_STEP: usize = 1 << 20;

operation!(EXTENSION_PREFIX, "RotateKeyFile", RotateKeyFile, KeyFileRotated);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RotateKeyFile {}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyFileRotated {
    /// On the leader's machine.
    pub key_file: String,
    /// Where the new key still is, if the leader may not move it.
    pub left_in: Option<String>,
}

pub(crate) const ROUTES: &[Route] = &routes! {
    Admin Global RotateKeyFile => rotate,
};

async fn on_keyring<T: Send + 'static>(
    keyring: &Arc<Keyring>,
    work: impl FnOnce(&Keyring) -> Result<T, Error> + Send + 'static,
) -> Result<T, ApiError> {
    let keyring = Arc::clone(keyring);
    blocking(move || work(&keyring)).await.map_err(ApiError::server)
}

/// A rotation that was interrupted is finished, and no other is begun.
async fn rotate(api: &Api, _: RotateKeyFile) -> Reply<RotateKeyFile> {
    let keyring = &api.keyring;
    let was_rotating = keyring.is_rotating();
    let _turn = keyring.rotating.lock().await;
    if !was_rotating && !keyring.is_rotating() {
        begin(keyring).await?;
    }
    finish(api).await?;
    let next = key_file::next(&keyring.path);
    Ok(KeyFileRotated {
        key_file: keyring.path.display().to_string(),
        left_in: next.exists().then(|| next.display().to_string()),
    })
}

async fn begin(keyring: &Arc<Keyring>) -> Result<(), ApiError> {
    let path = key_file::next(&keyring.path).display().to_string();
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
        sleep(NOTICE).await;
    }
    let objection = on_keyring(keyring, move |keyring| keyring.begin_rotation(next)).await?;
    objection.map_or(Ok(()), |objection| Err(refuse(objection)))
}

async fn finish(api: &Api) -> Result<(), ApiError> {
    let (keys, noticed_at) = (api.vault.keys(), Instant::now() + NOTICE);
    if keys.previous.is_none() {
        return Ok(());
    }
    for shelf in Shelf::ALL {
        let mut next = Some(String::new());
        while let Some(from) = next {
            next = api.decide(|control, _| reseal_some(&api.vault, control, shelf, &from)).await?;
        }
    }
    let names =
        api.view(|control, _| Ok(Vec::from_iter(control.stored_groups().map(|it| it.spec.name.clone()))));
    for name in names.await? {
        api.decide(|control, now| groups::reseal(&api.vault, control, &name, now)).await?;
    }
    sleep_until(noticed_at).await;
    on_keyring(&api.keyring, move |keyring| keyring.end_rotation(keys.current)).await?;
    tracing::info!("the rotation of the key file is finished");
    Ok(())
}

fn reseal_entry(
    vault: &Vault,
    shelf: Shelf,
    name: &str,
    body: &Document,
) -> Result<Option<Document>, ApiError> {
    match shelf {
        Shelf::AccessKeys => access::reseal(vault, body),
        Shelf::Parameters => secrets::reseal_parameter(vault, name, body),
        Shelf::Secrets => secrets::reseal_secret(vault, name, body),
    }
}

/// Gives the entry to go on from.
fn reseal_some(
    vault: &Vault,
    control: &mut Control,
    shelf: Shelf,
    from: &str,
) -> Result<Option<String>, ApiError> {
    let (mut changed, mut bytes, mut next) = (Vec::new(), 0, None);
    for (count, (name, body)) in control.shelf(shelf, from).enumerate() {
        if count >= ENTRIES_PER_STEP || bytes >= BYTES_PER_STEP {
            next = Some(name.clone());
            break;
        }
        bytes += body.0.len();
        changed.extend(reseal_entry(vault, shelf, name, body)?.map(|body| (name.clone(), body)));
    }
    changed.into_iter().for_each(|(name, body)| control.shelve(shelf, &name, Some(body)));
    Ok(next)
}

/// Runs while this server leads, and finishes a rotation that its request or an earlier leader left.
pub(crate) async fn run(api: Arc<Api>) {
    loop {
        if api.keyring.is_rotating() {
            let _turn = api.keyring.rotating.lock().await;
            if let Err(error) = finish(&api).await {
                tracing::warn!("cannot finish the rotation of the key file yet: {}", error.body.message);
            }
        }
        sleep(NOTICE).await;
    }
}

/// Runs on every server on PostgreSQL. `server` is its URL.
pub(crate) async fn follow(keyring: Arc<Keyring>, server: String) {
    let mut was_lacking = false;
    loop {
        sleep(POLL).await;
        let (keyring, server) = (Arc::clone(&keyring), server.clone());
        match blocking(move || keyring.sync().and_then(|()| keyring.answer_proposal(&server))).await {
            Err(error @ Error::Rotated(_)) if !was_lacking => {
                was_lacking = true;
                tracing::error!("{error}. Until then it forwards requests, but cannot lead");
            }
            // A database that is away is reported with the lease.
            Err(_) => {}
            Ok(()) => was_lacking = false,
        }
    }
}
