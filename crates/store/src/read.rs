//! Loading, and look-ups of what is only on disk.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Params};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stowline_model::id::{StoreIdentity, TaskId};
use stowline_model::record::{LaunchedTask, Receipt, Snapshot, Task, TaskFilter};
use stowline_model::time::Timestamp;

use crate::{Error, Store, decode, key};

const IDLE_CONNECTIONS: usize = 4;

pub(crate) fn bodies<T: DeserializeOwned>(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
) -> Result<Vec<T>, Error> {
    connection.prepare_cached(query)?.query_and_then(parameters, |row| decode(row, 0))?.collect()
}

impl Store {
    pub fn load(&self) -> Result<Snapshot, Error> {
        let connection = &self.connection;
        Ok(Snapshot {
            identity: connection.query_row("SELECT id, incarnation FROM identity", [], |row| {
                Ok(StoreIdentity { id: row.get(0)?, incarnation: row.get(1)? })
            })?,
            records: bodies(connection, "SELECT body FROM records ORDER BY key", [])?,
            launches: bodies(
                connection,
                "SELECT body FROM launches WHERE key IN (SELECT launch FROM tasks WHERE ended_at IS NULL) ORDER BY key",
                [],
            )?,
            tasks: bodies(connection, "SELECT body FROM tasks WHERE ended_at IS NULL ORDER BY key", [])?,
        })
    }
}

/// Reads beside the writer, from any thread. Its calls block.
pub struct Reader {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Reader {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }

    /// Each call has a connection to itself, so a long listing holds up no look-up.
    pub(crate) fn with<T>(&self, read: impl FnOnce(&Connection) -> Result<T, Error>) -> Result<T, Error> {
        let idle = self.idle.lock().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?,
        };
        let result = read(&connection)?;
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok(result)
    }

    pub fn task(&self, id: TaskId) -> Result<Option<LaunchedTask>, Error> {
        self.with(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT tasks.body, launches.body FROM tasks JOIN launches ON launches.key = launch WHERE tasks.key = ?",
            )?;
            let mut rows = query.query([key(id.sequence())])?;
            let Some(row) = rows.next()? else { return Ok(None) };
            let task: Task = decode(row, 0)?;
            if task.id != id {
                return Ok(None);
            }
            Ok(Some(LaunchedTask { task, launch: Arc::new(decode(row, 1)?) }))
        })
    }

    /// The tasks that are stopping or have stopped, oldest first.
    pub fn unwanted_tasks(
        &self,
        filter: &TaskFilter,
        after: Option<TaskId>,
        limit: u32,
    ) -> Result<Vec<TaskId>, Error> {
        #[derive(Deserialize)]
        struct Row {
            id: TaskId,
        }
        let TaskFilter { cluster, instance, family, group, started_by, launch_type } = filter;
        let after = after.map_or(0, |id| key(id.sequence()));
        let instance = instance.map(|id| key(id.sequence()));
        let rows: Vec<Row> = self.with(|connection| {
            bodies(
                connection,
                "SELECT tasks.body FROM tasks CROSS JOIN launches ON launches.key = launch
                 WHERE tasks.key > ?1 AND unwanted AND cluster = ?2
                   AND (?3 IS NULL OR instance = ?3) AND (?4 IS NULL OR family = ?4)
                   AND (?5 IS NULL OR task_group = ?5) AND (?6 IS NULL OR started_by = ?6)
                   AND (?7 IS NULL OR launch_type = ?7)
                 ORDER BY tasks.key LIMIT ?8",
                (after, cluster, instance, family, group, started_by, launch_type, limit),
            )
        })?;
        Ok(rows.into_iter().map(|row| row.id).collect())
    }

    pub fn receipt(
        &self,
        cluster: &str,
        client_token: &str,
        now: Timestamp,
    ) -> Result<Option<Receipt>, Error> {
        let query = "SELECT body FROM receipts WHERE cluster = ? AND client_token = ? AND expires_at > ?";
        self.with(|connection| Ok(bodies(connection, query, (cluster, client_token, now.0))?.pop()))
    }
}
