//! Finds access keys. A signature is checked by making it again, so their secrets are sealed, not hashed.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use serde::{Deserialize, Serialize};
use stowline_model::shelf::Shelf;
use stowline_trust::sigv4::AccessKey;
use stowline_wire::stowline::access::{Key, Role};

use crate::{ApiError, BoxError, Leader, Principal};

pub const ADMIN_NAME: &str = "admin";

/// Keeps the admin key apart from the others, since a server needs it before it leads. Both methods may block.
pub trait AdminKeyStore: Send + Sync {
    fn load(&self) -> Result<AccessKey, BoxError>;
    fn save(&self, key: &AccessKey) -> Result<(), BoxError>;
}

/// The key in the server's data directory.
pub struct AdminKey {
    key: RwLock<AccessKey>,
    store: Arc<dyn AdminKeyStore>,
}

impl AdminKey {
    pub(crate) fn load(store: Arc<dyn AdminKeyStore>) -> Result<Self, BoxError> {
        Ok(Self { key: RwLock::new(store.load()?), store })
    }

    pub(crate) fn has_id(&self, id: &str) -> bool {
        self.key.read().access_key_id == id
    }

    pub fn principal(&self) -> Principal {
        let access_key_id = self.key.read().access_key_id.clone();
        Key {
            access_key_id,
            name: ADMIN_NAME.to_owned(),
            role: Role::Admin,
            clusters: None,
            created_at: None,
        }
    }

    /// Makes a new key and gives its id. This blocks.
    pub fn replace(&self) -> Result<String, ApiError> {
        let (held, key) = (self.key.upgradable_read(), AccessKey::random());
        self.store.save(&key).map_err(ApiError::server)?;
        *RwLockUpgradableReadGuard::upgrade(held) = key.clone();
        Ok(key.access_key_id)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub key: Key,
    pub sealed: String,
}

/// The role and the clusters are bound to the secret, so that editing the database widens no key.
pub fn record_id(key: &Key) -> String {
    let clusters = key.clusters.as_deref().map_or_else(|| "*".to_owned(), |names| names.join(","));
    format!("access-key/{}/{}/{clusters}", key.access_key_id, key.role.as_str())
}

/// Finds a key by its id. This does not wait for the store: nobody knows a new key before it is durable, and a revocation may
/// as well begin early.
pub fn find(leader: &Leader, id: &str) -> Result<Option<(Principal, AccessKey)>, ApiError> {
    let admin = leader.admin_key.key.read().clone();
    if admin.access_key_id == id {
        return Ok(Some((Key { access_key_id: id.to_owned(), ..leader.admin_key.principal() }, admin)));
    }
    let Some(body) = leader.engine.peek(|control| control.shelved(Shelf::AccessKeys, id).cloned())? else {
        return Ok(None);
    };
    let Stored { key, sealed } = serde_json::from_str(&body.0)?;
    let secret =
        leader.vault.unseal(&record_id(&key), &sealed).ok().and_then(|it| String::from_utf8(it).ok());
    Ok(secret.map(|secret_access_key| (key, AccessKey { access_key_id: id.to_owned(), secret_access_key })))
}
