//! Keeps a restore from reviving what was revoked after the backup.
//!
//! A revoked credential leaves no record. So one that the backup has and the replaced store lacks counts as
//! revoked, if that store ever had it: it may itself be older than the backup, or come from an older one. The
//! audit log shows how far the two share a history, and a [`Ledger`] what earlier restores have cut from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stowline_model::id::StoreIdentity;
use stowline_model::record::{Changes, Record, RecordKey};
use stowline_model::time::Timestamp;

use super::Renewal;
use super::credentials::{self, Credential, Holder};
use crate::read::identity;
use crate::sql::Sql;
use crate::write::write_records;
use crate::{Error, constants, integer, tables, text};

const LEDGER: &str = "restore-ledger";

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    /// The time of the last audit entry of each incarnation that a restore replaced.
    replaced: BTreeMap<String, i64>,
    /// The store lacks these credentials only because a restore went back to before they were made.
    dropped: BTreeSet<String>,
}

/// What became of a backup's credentials.
#[derive(Debug, Default)]
pub struct Revocations {
    /// The replaced store had revoked these, and they stay revoked.
    pub carried: Vec<Credential>,
    /// These work, and nothing shows whether they were revoked after the backup.
    pub unchecked: Vec<Credential>,
}

/// The credentials of one store, with what shows how recent they are.
pub(crate) struct StoredCredentials {
    identity: StoreIdentity,
    holders: Vec<Holder>,
    constants: BTreeMap<String, String>,
    /// The times of its audit entries, in order.
    history: Vec<i64>,
    ledger: Ledger,
}

impl StoredCredentials {
    pub(crate) fn read(sql: &mut dyn Sql) -> Result<Self, Error> {
        let (mut constants, mut history) = (BTreeMap::new(), Vec::new());
        for row in sql.query("SELECT name, value FROM constants", &[])? {
            constants.insert(text(&row, 0)?.to_owned(), text(&row, 1)?.to_owned());
        }
        sql.scan("SELECT at FROM audit", &[], &mut |row| integer(&row, 0).map(|at| history.push(at)))?;
        history.sort_unstable();
        let ledger = constants.get(LEDGER).map(|text| serde_json::from_str(text)).transpose()?;
        let (identity, holders) = (identity(sql)?, credentials::holders(sql)?);
        Ok(Self { identity, holders, constants, history, ledger: ledger.unwrap_or_default() })
    }

    fn ids(&self, now: Timestamp) -> impl Iterator<Item = String> {
        self.holders
            .iter()
            .flat_map(move |holder| credentials::of(holder, now))
            .map(|credential| credential.id)
    }

    /// Returns a time that is no earlier than the last change to a credential.
    fn end(&self) -> i64 {
        self.history.last().copied().unwrap_or_default()
    }

    /// Returns the time up to which this store has had all that the backup has.
    fn shared_until(&self, backup: &Self) -> i64 {
        let is_pruned = self.history.first().is_none_or(|&oldest| oldest > backup.end());
        if is_pruned && self.identity == backup.identity {
            return backup.end();
        }
        let shared = backup.history.iter().rfind(|at| self.history.binary_search(at).is_ok());
        shared.max(self.ledger.replaced.get(&backup.identity.incarnation)).copied().unwrap_or(i64::MIN)
    }
}

/// Revokes in the backup what the replaced store had revoked. `sql` holds the backup, still under its own
/// incarnation. `replaced` is `None` if no store could be read.
pub(super) fn carry_over(
    sql: &mut dyn Sql,
    replaced: Option<StoredCredentials>,
    renewal: &Renewal<'_>,
) -> Result<Revocations, Error> {
    let (backup, now) = (StoredCredentials::read(sql)?, renewal.now);
    let replaced = replaced.filter(|store| store.identity.id == backup.identity.id);
    let (shared_until, end) =
        (replaced.as_ref().map_or(i64::MIN, |store| store.shared_until(&backup)), backup.end());
    let unrevoked: BTreeSet<_> =
        replaced.iter().flat_map(|store| store.ids(now).chain(store.ledger.dropped.clone())).collect();
    let uses: BTreeMap<_, _> = (replaced.iter().flat_map(|store| &store.holders))
        .filter_map(|holder| match holder {
            Holder::Record(Record::JoinToken(token)) => Some((&token.digest, token.uses)),
            _ => None,
        })
        .collect();

    let (mut outcome, mut changes) = (Revocations::default(), Changes::default());
    for mut holder in backup.holders.clone() {
        if let Holder::Record(Record::JoinToken(token)) = &mut holder
            && let Some(&later) = uses.get(&token.digest).filter(|&&later| later > token.uses)
        {
            token.uses = later;
            changes
                .records
                .push((RecordKey::JoinToken(token.digest.clone()), Some(Record::JoinToken(token.clone()))));
        }
        let (known, unknown): (Vec<_>, _) = credentials::of(&holder, now)
            .into_iter()
            .partition(|credential| credential.made_at.map_or(end, |at| at.0.min(end)) <= shared_until);
        let revoked: Vec<_> =
            known.into_iter().filter(|credential| !unrevoked.contains(&credential.id)).collect();
        credentials::revoke(holder, &revoked, now, &mut changes);
        outcome.carried.extend(revoked);
        outcome.unchecked.extend(unknown);
    }
    write_records(sql, &changes.records)?;
    tables::write(sql, &changes.tables)?;

    let later = replaced.as_ref().filter(|_| shared_until >= end);
    for &(id, kind, name) in renewal.credential_constants {
        match later.and_then(|store| store.constants.get(id)) {
            Some(value) => constants::put(sql, id, value)?,
            None if backup.constants.contains_key(id) => {
                outcome.unchecked.push(Credential { kind, name: name.into(), id: id.into(), made_at: None });
            }
            None => {}
        }
    }

    let mut ledger = Ledger { replaced: BTreeMap::new(), dropped: unrevoked };
    // A store that shares the backup's whole history has a later word on all that is in the backup's ledger.
    if later.is_none() {
        ledger.replaced.extend(backup.ledger.replaced.clone());
        ledger.dropped.extend(backup.ledger.dropped.clone());
    }
    if let Some(store) = &replaced {
        ledger.replaced.extend(store.ledger.replaced.clone());
        ledger.replaced.insert(store.identity.incarnation.clone(), store.end());
    }
    backup.ids(now).for_each(|id| _ = ledger.dropped.remove(&id));
    constants::put(sql, LEDGER, &serde_json::to_string(&ledger)?)?;
    Ok(outcome)
}
