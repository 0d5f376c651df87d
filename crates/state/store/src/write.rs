//! Commits and retention.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowline_model::record::{Changes, Launch, Receipt, Record, RecordKey, Task};
use stowline_model::time::Timestamp;

use crate::sql::{Sql, Value};
use crate::{Error, Store, audit, encode, history, integer, key, tables};

/// One pass of pruning deletes at most this many rows, since it shares the writer with commits.
pub(crate) const PRUNED_PER_PASS: i64 = 1000;

impl Store {
    /// Returns once the changes would survive a power cut. After an error they may or may not have
    /// been applied, but never in part, and [`Store::load`] tells which.
    pub fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        self.state.write(|sql| {
            write_records(sql, &changes.records)?;
            tables::write(sql, &changes.tables)?;
            write_launches(sql, &changes.launches)?;
            write_tasks(sql, &changes.tasks)?;
            write_receipts(sql, &changes.receipts)?;
            history::write(sql, &changes.history)?;
            audit::write(sql, &changes.audit)
        })
    }

    /// Deletes some of the tasks that ended before `ended_before`, and of the receipts that have
    /// expired. Returns whether more may remain.
    pub fn prune(&mut self, ended_before: Timestamp, now: Timestamp) -> Result<bool, Error> {
        self.state.write(|sql| {
            let tasks = sql.query(
                "DELETE FROM tasks WHERE key IN (SELECT key FROM tasks WHERE ended_at < $1 LIMIT $2) RETURNING launch",
                &[ended_before.0.into(), PRUNED_PER_PASS.into()],
            )?;
            let launches: BTreeSet<_> = tasks.iter().map(|row| integer(row, 0)).collect::<Result<_, _>>()?;
            sql.execute_each(
                "DELETE FROM launches WHERE key = $1 AND NOT EXISTS (SELECT 1 FROM tasks WHERE launch = $1)",
                launches.into_iter().map(|launch| vec![launch.into()]).collect(),
            )?;
            let receipts = sql.execute(
                "DELETE FROM receipts WHERE (cluster, client_token) IN (
                     SELECT cluster, client_token FROM receipts WHERE expires_at <= $1 LIMIT $2)",
                &[now.0.into(), PRUNED_PER_PASS.into()],
            )?;
            Ok(receipts.max(tasks.len() as u64) == PRUNED_PER_PASS as u64)
        })
    }
}

/// Makes one row for each key, from the last item that has that key.
fn rows<K: Ord, T>(
    items: impl Iterator<Item = (K, T)>,
    row: impl Fn(T) -> Result<Vec<Value>, Error>,
) -> Result<Vec<Vec<Value>>, Error> {
    let mut last = BTreeMap::new();
    last.extend(items);
    last.into_values().map(row).collect()
}

pub(crate) fn write_records(sql: &mut dyn Sql, records: &[(RecordKey, Option<Record>)]) -> Result<(), Error> {
    let rows = rows(records.iter().map(|change| (&change.0, change)), |(key, record)| {
        Ok(vec![Value::Text(key.text()), record.as_ref().map(encode).transpose()?.into()])
    })?;
    replace_rows(sql, "records", rows)
}

/// Writes rows that each have a key and a body. A null body deletes the row.
pub(crate) fn replace_rows(sql: &mut dyn Sql, table: &str, mut rows: Vec<Vec<Value>>) -> Result<(), Error> {
    let keys = rows.iter().map(|row| row[..1].to_vec()).collect();
    sql.execute_each(&format!("DELETE FROM {table} WHERE key = $1"), keys)?;
    rows.retain(|row| row[1] != Value::Null);
    sql.insert(table, "key, body", rows, "")
}

fn write_launches(sql: &mut dyn Sql, launches: &[Arc<Launch>]) -> Result<(), Error> {
    let rows = launches.iter().map(|launch| {
        Ok(vec![
            key(launch.key),
            launch.cluster.as_str().into(),
            launch.spec.family.as_str().into(),
            launch.group.as_str().into(),
            launch.started_by.as_deref().into(),
            launch.launch_type.as_str().into(),
            encode(launch)?,
        ])
    });
    let columns = "key, cluster, family, task_group, started_by, launch_type, body";
    sql.insert("launches", columns, rows.collect::<Result<_, Error>>()?, "")
}

pub(crate) fn write_tasks(sql: &mut dyn Sql, tasks: &[Task]) -> Result<(), Error> {
    const ENDED_AT: usize = 4;
    let rows = rows(tasks.iter().map(|task| (task.id.sequence(), task)), |task| {
        Ok(vec![
            key(task.id.sequence()),
            key(task.launch),
            key(task.instance.sequence()),
            i64::from(task.stop.is_some()).into(),
            task.ended_at.map(|at| at.0).into(),
            encode(task)?,
        ])
    })?;
    // SQLite rewrites the index of every column that is set, changed or not. A task keeps its launch for good.
    let (live, ended): (Vec<_>, _) = rows.into_iter().partition(|row| row[ENDED_AT] == Value::Null);
    for (rows, end) in [(ended, ", ended_at = excluded.ended_at"), (live, "")] {
        let update = format!(
            "ON CONFLICT (key) DO UPDATE SET instance = excluded.instance, unwanted = excluded.unwanted,
                 body = excluded.body{end}"
        );
        sql.insert("tasks", "key, launch, instance, unwanted, ended_at, body", rows, &update)?;
    }
    Ok(())
}

fn write_receipts(sql: &mut dyn Sql, receipts: &[Receipt]) -> Result<(), Error> {
    let rows = rows(
        receipts.iter().map(|receipt| ((&receipt.cluster, &receipt.client_token), receipt)),
        |receipt| {
            Ok(vec![
                receipt.cluster.as_str().into(),
                receipt.client_token.as_str().into(),
                receipt.expires_at.0.into(),
                encode(receipt)?,
            ])
        },
    )?;
    sql.insert(
        "receipts",
        "cluster, client_token, expires_at, body",
        rows,
        "ON CONFLICT (cluster, client_token) DO UPDATE SET expires_at = excluded.expires_at, body = excluded.body",
    )
}
