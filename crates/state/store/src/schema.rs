//! The tables, and the way from every earlier format to the current one.
//!
//! Entry N of each list leads from format N to format N + 1. A released entry is never edited. Both
//! databases have the same tables and columns, so that a backup of one can fill the other.

pub const FORMAT_VERSION: u32 = SQLITE.len() as u32;
const _: () = assert!(SQLITE.len() == POSTGRES.len());

/// A backup holds these tables, besides those of the stored logs.
pub(crate) const TABLES: &[&str] =
    &["identity", "constants", "records", "launches", "tasks", "receipts", "history", "cold_rows", "audit"];

pub(crate) const SQLITE: &[&str] = &[
    "
    CREATE TABLE identity (id TEXT NOT NULL, incarnation TEXT NOT NULL) STRICT;
    CREATE TABLE records (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
    CREATE TABLE launches (
        key INTEGER PRIMARY KEY,
        cluster TEXT NOT NULL,
        family TEXT NOT NULL,
        task_group TEXT NOT NULL,
        started_by TEXT,
        launch_type TEXT NOT NULL,
        body TEXT NOT NULL
    ) STRICT;
    CREATE TABLE tasks (
        key INTEGER PRIMARY KEY,
        launch INTEGER NOT NULL,
        instance INTEGER NOT NULL,
        unwanted INTEGER NOT NULL,
        ended_at INTEGER,
        body TEXT NOT NULL
    ) STRICT;
    CREATE INDEX tasks_by_launch ON tasks (launch);
    CREATE INDEX tasks_by_end ON tasks (ended_at);
    CREATE TABLE receipts (
        cluster TEXT NOT NULL,
        client_token TEXT NOT NULL,
        expires_at INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (cluster, client_token)
    ) STRICT;
    CREATE INDEX receipts_by_expiry ON receipts (expires_at);
    CREATE TABLE history (
        service INTEGER NOT NULL,
        kind TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (service, kind, sequence)
    ) STRICT;
",
    "
    CREATE TABLE audit (key INTEGER PRIMARY KEY, at INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
    CREATE INDEX audit_by_time ON audit (at);
    CREATE TABLE constants (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE INDEX tasks_unwanted ON tasks (key) WHERE unwanted = 1;
    CREATE INDEX launches_by_family ON launches (family);
    CREATE INDEX launches_by_group ON launches (task_group);
    CREATE INDEX launches_by_starter ON launches (started_by) WHERE started_by IS NOT NULL;
",
    "CREATE TABLE cold_rows (key INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT",
];

/// A record's key has a hash index because a B-tree refuses keys of a few thousand bytes.
pub(crate) const POSTGRES: &[&str] = &[
    r#"
    CREATE TABLE identity (id TEXT PRIMARY KEY, incarnation TEXT NOT NULL);
    CREATE TABLE records (key TEXT COLLATE "C" NOT NULL, body TEXT NOT NULL, EXCLUDE USING hash (key WITH =));
    CREATE TABLE launches (
        key BIGINT PRIMARY KEY,
        cluster TEXT NOT NULL,
        family TEXT NOT NULL,
        task_group TEXT NOT NULL,
        started_by TEXT,
        launch_type TEXT NOT NULL,
        body TEXT NOT NULL
    );
    CREATE TABLE tasks (
        key BIGINT PRIMARY KEY,
        launch BIGINT NOT NULL,
        instance BIGINT NOT NULL,
        unwanted BIGINT NOT NULL,
        ended_at BIGINT,
        body TEXT NOT NULL
    );
    CREATE INDEX tasks_by_launch ON tasks (launch);
    CREATE INDEX tasks_by_end ON tasks (ended_at);
    CREATE TABLE receipts (
        cluster TEXT COLLATE "C" NOT NULL,
        client_token TEXT COLLATE "C" NOT NULL,
        expires_at BIGINT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (cluster, client_token)
    );
    CREATE INDEX receipts_by_expiry ON receipts (expires_at);
    CREATE TABLE history (
        service BIGINT NOT NULL,
        kind TEXT COLLATE "C" NOT NULL,
        sequence BIGINT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (service, kind, sequence)
    );
"#,
    r#"
    CREATE TABLE audit (key BIGINT PRIMARY KEY, at BIGINT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX audit_by_time ON audit (at);
    CREATE TABLE constants (name TEXT COLLATE "C" PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE lease (epoch BIGINT NOT NULL, holder BYTEA NOT NULL, expires_at TIMESTAMPTZ);
    INSERT INTO lease VALUES (0, '', NULL);
    CREATE INDEX tasks_unwanted ON tasks (key) WHERE unwanted = 1;
    CREATE INDEX launches_by_family ON launches (family, key);
    CREATE INDEX launches_by_group ON launches (task_group, key);
    CREATE INDEX launches_by_starter ON launches (started_by, key) WHERE started_by IS NOT NULL;
"#,
    "CREATE TABLE cold_rows (key BIGINT PRIMARY KEY, body TEXT NOT NULL)",
];
