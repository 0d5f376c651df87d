//! CreateAccessKey, ListAccessKeys and RevokeAccessKey.

use std::sync::Arc;

use stowline_control::Control;
use stowline_engine::vault::Vault;
use stowline_gateway::input::to_document;
use stowline_gateway::keys::{ADMIN_NAME, Stored, record_id};
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::record::Document;
use stowline_model::shelf::Shelf;
use stowline_trust::sigv4::AccessKey;
use stowline_wire::stowline::access::{
    CreateAccessKey, CreatedKey, Key, Keys, ListAccessKeys, RevokeAccessKey, RevokedKey,
};

const MAX_KEYS: usize = 1000;
const MAX_CLUSTERS: usize = 100;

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
    let name = |reference: &String| match cluster_name(Some(reference)) {
        name if !reference.is_empty() && is_name(name, 255, b"-_") => Ok(name.to_owned()),
        _ => Err(ApiError::invalid(format!("{reference:?} is not the name or ARN of a cluster."))),
    };
    Ok(given.iter().map(name).collect::<Result<std::collections::BTreeSet<_>, _>>()?.into_iter().collect())
}

pub(crate) async fn create(
    leader: &Leader,
    caller: &Caller,
    request: CreateAccessKey,
) -> Reply<CreateAccessKey> {
    let CreateAccessKey { name, role, clusters } = request;
    if !is_name(&name, 64, b"-_.@+=") {
        return Err(ApiError::invalid(format!(
            "A key's name is 1 to 64 letters, digits or the characters - _ . @ + =, which {name:?} is not."
        )));
    }
    let clusters = clusters.map(cluster_names).transpose()?;
    let AccessKey { access_key_id, secret_access_key } = AccessKey::random();
    leader
        .decide(caller, |control, now| {
            if name == ADMIN_NAME || stored(control)?.iter().any(|key| key.name == name) {
                return Err(ApiError::new(
                    "ConflictException",
                    format!("A key named {name} exists already."),
                ));
            }
            if control.shelf_length(Shelf::AccessKeys) >= MAX_KEYS {
                return Err(ApiError::new(
                    "LimitExceededException",
                    format!("There can be {MAX_KEYS} access keys."),
                ));
            }
            let key = Key { access_key_id, name, role, clusters, created_at: Some(output::time(now)) };
            let sealed = leader.vault.seal(&record_id(&key), secret_access_key.as_bytes());
            let body = to_document(&Stored { key: key.clone(), sealed })?;
            control.shelve(Shelf::AccessKeys, &key.access_key_id, Some(body));
            Ok(CreatedKey { key, secret_access_key })
        })
        .await
}

pub(crate) async fn list(leader: &Leader, _: &Caller, _: ListAccessKeys) -> Reply<ListAccessKeys> {
    let mut keys = leader.view(|control, _| stored(control)).await?;
    keys.push(leader.admin_key.principal());
    keys.sort_by_key(|key| key.created_at);
    Ok(Keys { keys })
}

/// The data directory's key is replaced, so that no cluster is ever without an admin.
pub(crate) async fn revoke(
    leader: &Leader,
    caller: &Caller,
    request: RevokeAccessKey,
) -> Reply<RevokeAccessKey> {
    let named = |key: &Key| [&key.access_key_id, &key.name].contains(&&request.key);
    let first = leader.admin_key.principal();
    if named(&first) {
        let admin_key = Arc::clone(&leader.admin_key);
        let replaced = tokio::task::spawn_blocking(move || admin_key.replace()).await;
        return Ok(RevokedKey { key: first, replaced_by: Some(replaced.map_err(ApiError::server)??) });
    }
    leader
        .decide(caller, |control, _| {
            let key = stored(control)?.into_iter().find(named).ok_or_else(|| {
                // What was given may be a secret, pasted by mistake.
                ApiError::new("ResourceNotFoundException", "No key has that id or name.")
            })?;
            control.shelve(Shelf::AccessKeys, &key.access_key_id, None);
            Ok(RevokedKey { key, replaced_by: None })
        })
        .await
}
