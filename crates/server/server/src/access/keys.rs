//! Access keys. A signature is checked by making it again, so their secrets are sealed, not hashed.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_model::record::Document;
use stowline_model::shelf::Shelf;

use super::shapes::{
    CreateAccessKey, CreatedKey, Key, Keys, ListAccessKeys, RevokeAccessKey, RevokedKey, Role,
};
use crate::api::input::to_document;
use crate::api::{Api, Reply, arns, render};
use crate::credentials::Credentials;
use crate::error::ApiError;
use crate::sigv4::AccessKey;
use crate::vault::Vault;

const FIRST_NAME: &str = "admin";
const MAX_KEYS: usize = 1000;
const MAX_CLUSTERS: usize = 100;

/// The holder of a key.
pub(crate) type Principal = Key;

/// The admin key in the data directory. It is kept apart from the others, since a server needs it
/// before it leads.
pub(crate) struct FirstKey {
    key: RwLock<AccessKey>,
    credentials: Arc<Credentials>,
}

impl FirstKey {
    pub(crate) fn new(key: AccessKey, credentials: Arc<Credentials>) -> Arc<Self> {
        Arc::new(Self { key: RwLock::new(key), credentials })
    }

    pub(super) fn has_id(&self, id: &str) -> bool {
        self.key.read().access_key_id == id
    }

    fn shown(&self) -> Key {
        let access_key_id = self.key.read().access_key_id.clone();
        Key {
            access_key_id,
            name: FIRST_NAME.to_owned(),
            role: Role::Admin,
            clusters: None,
            created_at: None,
        }
    }

    /// Blocks. Gives the new key's id.
    fn replace(&self) -> Result<String, ApiError> {
        let held = self.key.upgradable_read();
        let key = self.credentials.replace_admin_key().map_err(ApiError::server)?;
        *parking_lot::RwLockUpgradableReadGuard::upgrade(held) = key.clone();
        Ok(key.access_key_id)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    key: Key,
    sealed: String,
}

/// The role and the clusters are bound to the secret, so that editing the database widens no key.
fn record_id(key: &Key) -> String {
    let clusters = key.clusters.as_deref().map_or_else(|| "*".to_owned(), |names| names.join(","));
    format!("access-key/{}/{}/{clusters}", key.access_key_id, key.role.as_str())
}

/// For a rotation of the key file. `None` leaves the entry as it is.
pub(crate) fn reseal(vault: &Vault, body: &Document) -> Result<Option<Document>, ApiError> {
    let stored: Stored = serde_json::from_str(&body.0)?;
    let sealed = vault.reseal(&record_id(&stored.key), &stored.sealed);
    sealed.map(|sealed| to_document(&Stored { sealed, ..stored })).transpose()
}

fn stored(control: &Control) -> Result<Vec<Key>, ApiError> {
    let bodies = control.shelf(Shelf::AccessKeys, "");
    bodies.map(|(_, body)| Ok(serde_json::from_str::<Stored>(&body.0)?.key)).collect()
}

/// It does not wait for the store: nobody knows a new key before it is durable, and a revocation may
/// as well begin early.
pub(crate) fn find(api: &Api, id: &str) -> Result<Option<(Principal, AccessKey)>, ApiError> {
    let first = api.first_key.key.read().clone();
    if first.access_key_id == id {
        return Ok(Some((Key { access_key_id: id.to_owned(), ..api.first_key.shown() }, first)));
    }
    let Some(body) = api.engine.peek(|control| control.shelved(Shelf::AccessKeys, id).cloned())? else {
        return Ok(None);
    };
    let Stored { key, sealed } = serde_json::from_str(&body.0)?;
    let secret = api.vault.unseal(&record_id(&key), &sealed).ok().and_then(|it| String::from_utf8(it).ok());
    Ok(secret.map(|secret_access_key| (key, AccessKey { access_key_id: id.to_owned(), secret_access_key })))
}

fn is_name(text: &str, longest: usize, marks: &[u8]) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || marks.contains(&it))
}

fn cluster_names(given: Vec<String>) -> Result<Vec<String>, ApiError> {
    if !(1..=MAX_CLUSTERS).contains(&given.len()) {
        return Err(ApiError::invalid(format!(
            "clusters names 1 to {MAX_CLUSTERS} clusters. Leave it out for a key to all of them."
        )));
    }
    let name = |reference: &String| match arns::cluster_name(Some(reference)) {
        name if !reference.is_empty() && is_name(name, 255, b"-_") => Ok(name.to_owned()),
        _ => Err(ApiError::invalid(format!("{reference:?} is not the name or ARN of a cluster."))),
    };
    Ok(given.iter().map(name).collect::<Result<std::collections::BTreeSet<_>, _>>()?.into_iter().collect())
}

pub(super) async fn create(api: &Api, request: CreateAccessKey) -> Reply<CreateAccessKey> {
    let CreateAccessKey { name, role, clusters } = request;
    if !is_name(&name, 64, b"-_.@+=") {
        return Err(ApiError::invalid(format!(
            "A key's name is 1 to 64 letters, digits or the characters - _ . @ + =, which {name:?} is not."
        )));
    }
    let clusters = clusters.map(cluster_names).transpose()?;
    let AccessKey { access_key_id, secret_access_key } = AccessKey::random();
    api.decide(|control, now| {
        if name == FIRST_NAME || stored(control)?.iter().any(|key| key.name == name) {
            return Err(ApiError::new("ConflictException", format!("A key named {name} exists already.")));
        }
        if control.shelf_length(Shelf::AccessKeys) >= MAX_KEYS {
            return Err(ApiError::new(
                "LimitExceededException",
                format!("There can be {MAX_KEYS} access keys."),
            ));
        }
        let key = Key { access_key_id, name, role, clusters, created_at: Some(render::time(now)) };
        let sealed = api.vault.seal(&record_id(&key), secret_access_key.as_bytes());
        let body = to_document(&Stored { key: key.clone(), sealed })?;
        control.shelve(Shelf::AccessKeys, &key.access_key_id, Some(body));
        Ok(CreatedKey { key, secret_access_key })
    })
    .await
}

pub(super) async fn list(api: &Api, _: ListAccessKeys) -> Reply<ListAccessKeys> {
    let mut keys = api.view(|control, _| stored(control)).await?;
    keys.push(api.first_key.shown());
    keys.sort_by_key(|key| key.created_at);
    Ok(Keys { keys })
}

/// The data directory's key is replaced, so that no cluster is ever without an admin.
pub(super) async fn revoke(api: &Api, request: RevokeAccessKey) -> Reply<RevokeAccessKey> {
    let named = |key: &Key| [&key.access_key_id, &key.name].contains(&&request.key);
    let first = api.first_key.shown();
    if named(&first) {
        let first_key = Arc::clone(&api.first_key);
        let replaced = tokio::task::spawn_blocking(move || first_key.replace()).await;
        return Ok(RevokedKey { key: first, replaced_by: Some(replaced.map_err(ApiError::server)??) });
    }
    api.decide(|control, _| {
        let key = stored(control)?.into_iter().find(named).ok_or_else(|| {
            // What was given may be a secret, pasted by mistake.
            ApiError::new("ResourceNotFoundException", "No key has that id or name.")
        })?;
        control.shelve(Shelf::AccessKeys, &key.access_key_id, None);
        Ok(RevokedKey { key, replaced_by: None })
    })
    .await
}
