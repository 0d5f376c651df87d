//! Finding tasks, live or ended, by the start of their ids.

use serde::Deserialize;
use stowline_model::id::TaskId;
use stowline_model::short_id::{Candidates, ShortIds};

use crate::read::{bodies, identity};
use crate::sql::Value;
use crate::{Error, Reader, key};

/// This query tries every `$2`th key from `$1` down, for tasks of the cluster `$3`.
const CANDIDATES: &str = "
    WITH RECURSIVE tried (k) AS (
        SELECT CAST($1 AS BIGINT) UNION ALL
        SELECT k - $2 FROM tried WHERE k - $2 >= (SELECT MIN(key) FROM tasks))
    SELECT body FROM (
        SELECT (SELECT body FROM tasks
                WHERE key = k AND (SELECT cluster FROM launches WHERE launches.key = launch) = $3) AS body
        FROM tried) AS hits
    WHERE body IS NOT NULL LIMIT $4";

#[derive(Deserialize)]
struct Row {
    id: TaskId,
}

impl Reader {
    /// Returns at most `limit` of the cluster's tasks whose ids begin with `prefix`, newest first.
    pub fn tasks_by_prefix(&self, cluster: &str, prefix: &str, limit: u32) -> Result<Vec<TaskId>, Error> {
        self.state.read(|sql| {
            let candidates = ShortIds::of(&identity(sql)?).candidates(prefix);
            let last = bodies::<Row>(sql, "SELECT body FROM tasks ORDER BY key DESC LIMIT 1", &[])?.pop();
            let (Some(Candidates { remainder, step }), Some(last)) = (candidates, last) else {
                return Ok(Vec::new());
            };
            let Some(span) = last.id.sequence().checked_sub(remainder) else { return Ok(Vec::new()) };
            let newest = last.id.sequence() - span % step;
            let parameters = [key(newest), key(step), cluster.into(), Value::Integer(limit.into())];
            let found = bodies::<Row>(sql, CANDIDATES, &parameters)?.into_iter().map(|row| row.id);
            // A key settles only the first eight digits.
            Ok(found.filter(|id| id.to_string().starts_with(prefix)).collect())
        })
    }
}
