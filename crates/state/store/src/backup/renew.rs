//! Marks a store as having gone back in time.

use stowline_model::id::InstanceId;
use stowline_model::record::{Record, RecordKey, Task};
use stowline_model::time::Timestamp;

use super::Kind;
use super::revocations::{self, Revocations, StoredCredentials};
use crate::sql::Sql;
use crate::write::{write_records, write_tasks};
use crate::{Error, constants, key, load};

const TASKS_PER_PAGE: i64 = 5000;

pub struct Renewal<'a> {
    /// The store's new incarnation. Agents leave alone the tasks that they were given under another one.
    pub incarnation: &'a str,
    pub now: Timestamp,
    /// These constants are stored beside those of the backup.
    pub constants: &'a [(&'a str, &'a str)],
    /// These constants hold credentials, and each has the kind and the name to list it under. Those of a replaced
    /// store win over the backup's older ones.
    pub credential_constants: &'a [(&'a str, Kind, &'a str)],
}

pub(crate) fn renew(
    sql: &mut dyn Sql,
    replaced: Option<StoredCredentials>,
    renewal: &Renewal<'_>,
) -> Result<Revocations, Error> {
    // This comes first, since it refuses a record with an unknown member before anything can rewrite that.
    renew_records(sql, renewal.now)?;
    let revocations = revocations::carry_over(sql, replaced, renewal)?;
    sql.execute("UPDATE identity SET incarnation = $1", &[renewal.incarnation.into()])?;
    for (name, value) in renewal.constants {
        constants::put(sql, name, value)?;
    }
    mark_tasks(sql).map(|()| revocations)
}

fn renew_records(sql: &mut dyn Sql, now: Timestamp) -> Result<(), Error> {
    let mut changed = Vec::new();
    for record in load::records(sql)?.0 {
        match record {
            Record::Counters(counters) => {
                changed.push((RecordKey::Counters, Some(Record::Counters(counters.after_restore(now)))));
            }
            Record::NodeGroup(mut group) => {
                group.held = true;
                changed.push((RecordKey::NodeGroup(group.spec.name.clone()), Some(Record::NodeGroup(group))));
            }
            _ => {}
        }
    }
    write_records(sql, &changed)
}

/// Marks each task that was on a node, since it may have ended and must not be started again.
fn mark_tasks(sql: &mut dyn Sql) -> Result<(), Error> {
    let query = "SELECT key, body FROM tasks WHERE ended_at IS NULL AND key > $1 ORDER BY key LIMIT $2";
    let mut after = 0;
    loop {
        let mut tasks: Vec<Task> = load::numbered(sql, "task", query, &[key(after), TASKS_PER_PAGE.into()])?;
        let Some(last) = tasks.last().filter(|last| last.id.sequence() > after) else { return Ok(()) };
        after = last.id.sequence();
        tasks.iter_mut().for_each(|task| task.restored = task.instance != InstanceId::UNPLACED);
        write_tasks(sql, &tasks)?;
    }
}
