//! Commits and retention.

use std::collections::BTreeSet;

use rusqlite::TransactionBehavior;
use serde_json::to_string as encode;
use stowline_model::record::{Changes, RecordKey};
use stowline_model::time::Timestamp;

use crate::{Error, Store, history, key};

/// Bounds one pass of [`Store::prune`], which shares the writer with commits.
const PRUNED_PER_PASS: u32 = 1000;

fn record_key(key: &RecordKey) -> String {
    match key {
        RecordKey::Counters => "counters".to_owned(),
        RecordKey::Cluster(name) => format!("cluster/{name}"),
        RecordKey::Family(name) => format!("family/{name}"),
        RecordKey::Revision(family, number) => format!("revision/{family}/{number}"),
        RecordKey::Instance(id) => format!("instance/{}", id.sequence()),
        RecordKey::Service(key) => format!("service/{}", key.0),
        RecordKey::JoinToken(digest) => format!("token/{digest}"),
        RecordKey::AccountSetting(None, name) => format!("setting/{name}"),
        RecordKey::AccountSetting(Some(principal), name) => format!("setting/{name}/{principal}"),
    }
}

impl Store {
    /// Returns once the changes would survive a power cut. After an error they may or may not have
    /// been applied, but never in part.
    pub fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        {
            let mut put = transaction.prepare_cached("REPLACE INTO records VALUES (?, ?)")?;
            let mut delete = transaction.prepare_cached("DELETE FROM records WHERE key = ?")?;
            for (key, record) in &changes.records {
                match record {
                    Some(record) => put.execute((record_key(key), encode(record)?))?,
                    None => delete.execute([record_key(key)])?,
                };
            }
            let mut put = transaction.prepare_cached("INSERT INTO launches VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            for launch in &changes.launches {
                put.execute((
                    key(launch.key),
                    &launch.cluster,
                    &launch.spec.family,
                    &launch.group,
                    &launch.started_by,
                    &launch.launch_type,
                    encode(launch)?,
                ))?;
            }
            let mut put = transaction.prepare_cached(
                "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT (key) DO UPDATE SET unwanted = ?4, ended_at = ?5, body = ?6",
            )?;
            for task in &changes.tasks {
                put.execute((
                    key(task.id.sequence()),
                    key(task.launch),
                    key(task.instance.sequence()),
                    task.stop.is_some(),
                    task.ended_at.map(|at| at.0),
                    encode(task)?,
                ))?;
            }
            let mut put = transaction.prepare_cached("REPLACE INTO receipts VALUES (?, ?, ?, ?)")?;
            for receipt in &changes.receipts {
                put.execute((
                    &receipt.cluster,
                    &receipt.client_token,
                    receipt.expires_at.0,
                    encode(receipt)?,
                ))?;
            }
        }
        history::write(&transaction, &changes.history)?;
        Ok(transaction.commit()?)
    }

    /// Deletes some of the tasks that ended before `ended_before`, and of the receipts that have
    /// expired. Returns whether more may remain.
    pub fn prune(&mut self, ended_before: Timestamp, now: Timestamp) -> Result<bool, Error> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let launches: Vec<i64> = transaction
            .prepare_cached(
                "DELETE FROM tasks WHERE key IN (SELECT key FROM tasks WHERE ended_at < ? LIMIT ?) RETURNING launch",
            )?
            .query_map((ended_before.0, PRUNED_PER_PASS), |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for launch in BTreeSet::from_iter(&launches) {
            transaction
                .prepare_cached("DELETE FROM launches WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM tasks WHERE launch = ?1)")?
                .execute([launch])?;
        }
        let receipts = transaction
            .prepare_cached("DELETE FROM receipts WHERE rowid IN (SELECT rowid FROM receipts WHERE expires_at <= ? LIMIT ?)")?
            .execute((now.0, PRUNED_PER_PASS))?;
        transaction.commit()?;
        Ok(launches.len().max(receipts) == PRUNED_PER_PASS as usize)
    }
}
