//! The credentials that a store honours, and their revocation in a store that is being restored.

use serde::{Deserialize, Serialize};
use stowline_model::record::{Changes, JoinTokenStatus, Record, RecordKey};
use stowline_model::time::Timestamp;

use crate::sql::Sql;
use crate::{Error, decode, tables, text};

const ACCESS_KEYS: &str = "access_keys";
const HOLDERS: &str = "SELECT key, body FROM records
    WHERE key LIKE 'table/access_keys/%' OR key LIKE 'token/%' OR key LIKE 'cluster/%' OR key LIKE 'instance/%'
    ORDER BY key";
/// `stowline token list` shows this many digits of a digest.
const SHOWN_DIGITS: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    AccessKey,
    JoinToken,
    FeedToken,
    MetricsToken,
    NodeKey,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Credential {
    pub kind: Kind,
    /// The name that its owner knows: a key's name, a join token's id, a feed token's cluster or a node's host
    /// name.
    pub name: String,
    /// The id of an access key, or the digest of any other credential.
    #[serde(skip)]
    pub(super) id: String,
    /// When the credential was made, if that is recorded.
    #[serde(skip)]
    pub(super) made_at: Option<Timestamp>,
}

/// The members of an access key's row that a restore needs.
#[derive(Clone, Deserialize)]
pub(super) struct AccessKey {
    id: String,
    name: String,
    created_at: Timestamp,
}

/// A stored row that may hold credentials.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "most holders are records, so a box would save nothing")]
pub(super) enum Holder {
    AccessKey(AccessKey),
    Record(Record),
}

pub(super) fn holders(sql: &mut dyn Sql) -> Result<Vec<Holder>, Error> {
    let mut holders = Vec::new();
    sql.scan(HOLDERS, &[], &mut |row| {
        let is_access_key = text(&row, 0)?.starts_with(&tables::record_key(ACCESS_KEYS, ""));
        holders.push(if is_access_key {
            Holder::AccessKey(decode(&row, 1)?)
        } else {
            Holder::Record(decode(&row, 1)?)
        });
        Ok(())
    })?;
    Ok(holders)
}

/// Lists the credentials in a row that are still valid.
pub(super) fn of(holder: &Holder, now: Timestamp) -> Vec<Credential> {
    let one =
        |kind, name: &str, id: &str, made_at| Credential { kind, name: name.into(), id: id.into(), made_at };
    let record = match holder {
        Holder::AccessKey(key) => {
            return vec![one(Kind::AccessKey, &key.name, &key.id, Some(key.created_at))];
        }
        Holder::Record(record) => record,
    };
    match record {
        Record::JoinToken(token) if token.status(now) == JoinTokenStatus::Active => {
            let name = token.digest.get(..SHOWN_DIGITS).unwrap_or(&token.digest);
            vec![one(Kind::JoinToken, name, &token.digest, Some(token.created_at))]
        }
        Record::Cluster(cluster) if cluster.deleted_at.is_none() => cluster
            .feed_tokens
            .iter()
            .map(|digest| one(Kind::FeedToken, &cluster.name, digest, None))
            .collect(),
        Record::Instance(node) if node.deregistered_at.is_none() => {
            vec![one(Kind::NodeKey, &node.facts.host_name, &node.key_digest, Some(node.registered_at))]
        }
        _ => Vec::new(),
    }
}

/// Adds the change that revokes these credentials of a row.
pub(super) fn revoke(holder: Holder, revoked: &[Credential], now: Timestamp, changes: &mut Changes) {
    let record = match holder {
        _ if revoked.is_empty() => return,
        Holder::AccessKey(key) => return drop(changes.tables.rows.insert((ACCESS_KEYS, key.id), None)),
        Holder::Record(record) => record,
    };
    changes.records.push(match record {
        Record::JoinToken(mut token) => {
            token.revoked = true;
            (RecordKey::JoinToken(token.digest.clone()), Some(Record::JoinToken(token)))
        }
        Record::Cluster(mut cluster) => {
            cluster.feed_tokens.retain(|digest| revoked.iter().all(|credential| credential.id != *digest));
            (RecordKey::Cluster(cluster.name.clone()), Some(Record::Cluster(cluster)))
        }
        Record::Instance(mut node) => {
            node.deregistered_at = Some(now);
            (RecordKey::Instance(node.id), Some(Record::Instance(node)))
        }
        _ => return,
    });
}
