//! Look-ups of what is only on disk.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use stowline_model::id::{StoreIdentity, TaskId};
use stowline_model::record::{LaunchedTask, Receipt, Task, TaskFilter};
use stowline_model::time::Timestamp;

use crate::database::Database;
use crate::logs::LogFile;
use crate::sql::{Sql, Value};
use crate::{Error, decode, key, text};

pub(crate) fn bodies<T: DeserializeOwned>(
    sql: &mut dyn Sql,
    query: &str,
    parameters: &[Value],
) -> Result<Vec<T>, Error> {
    let mut bodies = Vec::new();
    sql.scan(query, parameters, &mut |row| decode(&row, 0).map(|body| bodies.push(body)))?;
    Ok(bodies)
}

pub(crate) fn identity(sql: &mut dyn Sql) -> Result<StoreIdentity, Error> {
    let rows = sql.query("SELECT id, incarnation FROM identity", &[])?;
    let row = rows.first().ok_or(Error::Missing("its identity"))?;
    Ok(StoreIdentity { id: text(row, 0)?.to_owned(), incarnation: text(row, 1)?.to_owned() })
}

/// A reader works beside the writer, from any thread. Its calls block.
pub struct Reader {
    pub(crate) state: Arc<Database>,
    /// The file of stored logs, or `None` if they are in the same database.
    pub(crate) logs_file: Option<Arc<LogFile>>,
}

impl Reader {
    pub fn task(&self, id: TaskId) -> Result<Option<LaunchedTask>, Error> {
        let query = "SELECT tasks.body, launches.body FROM tasks JOIN launches ON launches.key = launch WHERE tasks.key = $1";
        let Some(row) = self.state.read(|sql| sql.query(query, &[key(id.sequence())]))?.pop() else {
            return Ok(None);
        };
        let task: Task = decode(&row, 0)?;
        if task.id != id {
            return Ok(None);
        }
        Ok(Some(LaunchedTask { task, launch: Arc::new(decode(&row, 1)?) }))
    }

    /// Lists the tasks that are stopping or have stopped, oldest first.
    pub fn unwanted_tasks(
        &self,
        filter: &TaskFilter,
        after: Option<TaskId>,
        limit: u32,
    ) -> Result<Vec<TaskId>, Error> {
        self.unwanted_in_order(filter, (">", "ASC"), after.map_or(0, TaskId::sequence), limit)
    }

    /// Lists the tasks that are stopping or have stopped, newest first.
    pub fn latest_unwanted_tasks(
        &self,
        filter: &TaskFilter,
        before: Option<TaskId>,
        limit: u32,
    ) -> Result<Vec<TaskId>, Error> {
        let start = before.map_or(i64::MAX.cast_unsigned(), TaskId::sequence);
        self.unwanted_in_order(filter, ("<", "DESC"), start, limit)
    }

    fn unwanted_in_order(
        &self,
        filter: &TaskFilter,
        (beyond, order): (&str, &str),
        start: u64,
        limit: u32,
    ) -> Result<Vec<TaskId>, Error> {
        #[derive(Deserialize)]
        struct Row {
            id: TaskId,
        }
        let TaskFilter { cluster, instance, family, group, started_by, launch_type } = filter;
        let parameters = [
            key(start),
            cluster.as_str().into(),
            instance.map(|id| key(id.sequence())).into(),
            family.as_deref().into(),
            group.as_deref().into(),
            started_by.as_deref().into(),
            launch_type.as_deref().into(),
            i64::from(limit).into(),
        ];
        // Launches and their tasks are numbered in the same order, so an index of launches gives tasks in turn.
        let labels = [("started_by = $6", started_by), ("task_group = $5", group), ("family = $4", family)];
        let (tables, narrowing, first) = match labels.into_iter().find(|(_, value)| value.is_some()) {
            None => ("tasks CROSS JOIN launches", String::new(), String::new()),
            Some((label, _)) => {
                let end = if order == "ASC" { 0 } else { i64::MAX };
                let start = format!("coalesce((SELECT launch FROM tasks WHERE key = $1), {end})");
                let narrowing = format!("AND {label} AND launches.key {beyond}= {start}");
                ("launches CROSS JOIN tasks", narrowing, format!("launches.key {order},"))
            }
        };
        // PostgreSQL learns the type of a NULL from its first use, so each comparison comes first.
        let query = format!(
            "SELECT tasks.body FROM {tables}
             WHERE launches.key = launch AND tasks.key {beyond} $1 AND unwanted = 1 AND cluster = $2
               AND (instance = $3 OR $3 IS NULL) AND (family = $4 OR $4 IS NULL)
               AND (task_group = $5 OR $5 IS NULL) AND (started_by = $6 OR $6 IS NULL)
               AND (launch_type = $7 OR $7 IS NULL) {narrowing}
             ORDER BY {first} tasks.key {order} LIMIT $8"
        );
        let rows: Vec<Row> = self.state.read(|sql| bodies(sql, &query, &parameters))?;
        Ok(rows.into_iter().map(|row| row.id).collect())
    }

    pub fn receipt(
        &self,
        cluster: &str,
        client_token: &str,
        now: Timestamp,
    ) -> Result<Option<Receipt>, Error> {
        let query = "SELECT body FROM receipts WHERE cluster = $1 AND client_token = $2 AND expires_at > $3";
        let parameters = [cluster.into(), client_token.into(), now.0.into()];
        Ok(self.state.read(|sql| bodies(sql, query, &parameters))?.pop())
    }
}
