//! The store, on real SQLite files and a real PostgreSQL server.

#![allow(clippy::unwrap_used)]

mod backup;
mod both;
mod connections;
mod files;
mod lease;
mod relay;
mod unknown;

use std::sync::Arc;
use std::time::Duration;

use rusqlite::OptionalExtension;
use stowline_model::audit::AuditEntry;
use stowline_model::id::{InstanceId, StoreIdentity, TaskId};
use stowline_model::observation::{Stop, StopCode};
use stowline_model::record::{Changes, Counters, Launch, Record, RecordKey, Task};
use stowline_model::time::Timestamp;
use stowline_store::{Claim, Postgres, Store};
use stowline_testkit::postgres::Postgres as Server;
use tempfile::TempDir;

/// A lease of this length outlasts any test.
const LONG: Duration = Duration::from_secs(600);

fn identity(name: &str) -> StoreIdentity {
    StoreIdentity { id: name.into(), incarnation: name.into() }
}

fn connect(url: &str) -> Postgres {
    Postgres::connect(url, Default::default(), &identity("first")).unwrap()
}

/// Wins a lease that is free.
fn lead(postgres: &Postgres, ttl: Duration) -> (u64, Store) {
    let Claim::Won { epoch } = postgres.claim("leader", ttl).unwrap() else { panic!("the lease is held") };
    (epoch, postgres.store(epoch).unwrap())
}

/// A store is in one of these places.
enum Place {
    Directory(TempDir),
    Postgres(Server),
}

impl Place {
    fn sqlite() -> Option<Self> {
        Some(Self::Directory(TempDir::new().unwrap()))
    }

    fn postgres() -> Option<Self> {
        Server::start().map(Self::Postgres)
    }

    /// A new store takes `name` as its identity.
    fn open(&self, name: &str) -> Store {
        match self {
            Self::Directory(directory) => Store::open(directory.path(), &identity(name)).unwrap(),
            Self::Postgres(server) => {
                lead(
                    &Postgres::connect(&server.url(), Default::default(), &identity(name)).unwrap(),
                    Duration::ZERO,
                )
                .1
            }
        }
    }

    /// Runs a statement beside the store, and returns the one text that it selects, if any.
    fn sql(&self, statement: &str) -> String {
        match self {
            Self::Directory(directory) => {
                let database = rusqlite::Connection::open(directory.path().join("stowline.db")).unwrap();
                database.query_row(statement, [], |row| row.get(0)).optional().unwrap().unwrap_or_default()
            }
            Self::Postgres(server) => server.sql(statement),
        }
    }

    fn count(&self, table: &str) -> i64 {
        self.sql(&format!("SELECT CAST(count(*) AS TEXT) FROM {table}")).parse().unwrap()
    }
}

fn launch(key: u64, started_by: &str) -> Arc<Launch> {
    Arc::new(Launch {
        key,
        cluster: "default".into(),
        owner: None,
        spec: Arc::default(),
        demand: Default::default(),
        group: "group".into(),
        started_by: Some(started_by.into()),
        launch_type: "EC2".into(),
        tags: vec![],
        options: Default::default(),
    })
}

fn task(sequence: u64, launch: u64, ended_at: Option<i64>) -> Task {
    Task {
        stop: ended_at.map(|_| Stop { code: StopCode::UserInitiated, reason: "asked".into() }),
        ended_at: ended_at.map(Timestamp),
        ..Task::new(TaskId::new(sequence, 7), launch, InstanceId::new(1, 7), Timestamp(1))
    }
}

fn counters(task: u64) -> Record {
    Record::Counters(Counters { task, ..Counters::default() })
}

fn set_counter(task: u64) -> Changes {
    Changes { records: vec![(RecordKey::Counters, Some(counters(task)))], ..Changes::default() }
}

fn audit_entry(at: i64) -> AuditEntry {
    AuditEntry {
        at: Timestamp(at),
        actor: "key".into(),
        actor_name: "name\0".into(),
        operation: "ecs:RunTask".into(),
        subjects: vec![],
        source: "127.0.0.1".into(),
        request_id: at.to_string(),
    }
}
