//! The credentials that a store honours, and their revocation in a store that is being restored.

use serde::{Deserialize, Serialize};
use stowline_model::record::{JoinTokenStatus, Record, RecordKey};
use stowline_model::shelf::Shelf;
use stowline_model::time::Timestamp;

use crate::Error;
use crate::read::bodies;
use crate::sql::Sql;

const RECORDS: &str = "SELECT body FROM records
    WHERE key LIKE 'shelf/access_keys/%' OR key LIKE 'token/%' OR key LIKE 'cluster/%' OR key LIKE 'instance/%'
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

/// The part of an access key's entry that is in plain text.
#[derive(Deserialize)]
struct ShelvedKey {
    key: Named,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    name: String,
    /// In seconds.
    created_at: f64,
}

/// Reads the records that may hold credentials.
pub(super) fn records(sql: &mut dyn Sql) -> Result<Vec<Record>, Error> {
    bodies(sql, RECORDS, &[])
}

/// Lists the credentials in a record that are still valid.
pub(super) fn of(record: &Record, now: Timestamp) -> Vec<Credential> {
    let one =
        |kind, name: &str, id: &str, made_at| Credential { kind, name: name.into(), id: id.into(), made_at };
    match record {
        Record::Entry(entry) if entry.shelf == Shelf::AccessKeys => {
            let key = serde_json::from_str(&entry.body.0).ok().map(|it: ShelvedKey| it.key);
            let made_at = key.as_ref().map(|key| Timestamp((key.created_at * 1000.0).round() as i64));
            vec![one(
                Kind::AccessKey,
                key.as_ref().map_or(&entry.name, |key| &key.name),
                &entry.name,
                made_at,
            )]
        }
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

/// Returns the change that revokes these credentials of a record.
pub(super) fn revoke(
    record: Record,
    revoked: &[Credential],
    now: Timestamp,
) -> Option<(RecordKey, Option<Record>)> {
    Some(match record {
        _ if revoked.is_empty() => return None,
        Record::Entry(entry) => (RecordKey::Entry(entry.shelf, entry.name), None),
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
        _ => return None,
    })
}
