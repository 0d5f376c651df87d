//! Moves what the first release left in its single spool, `log-spool.db`, into a spool for each container.

use std::path::Path;

use rusqlite::Connection;
use serde::Deserialize;
use stowline_files::Damage;
use stowline_model::stream::Batch;
use stowline_model::time::Timestamp;
use stowline_runtime::output::{Consumer, ImportState, Lines, Origin, Position, Spools};

const FILE: &str = "log-spool.db";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    position: Read,
    lines: u64,
    ended: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Read {
    stdout: Mark,
    stderr: Mark,
    gaps: u32,
}

/// The engine's time of a stream's last line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Mark {
    nanoseconds: i64,
}

type Fault = Box<dyn std::error::Error>;

pub(super) fn migrate(data_dir: &Path, spools: &Spools) {
    let path = data_dir.join(FILE);
    if !path.exists() {
        return;
    }
    match import(&path, spools) {
        Ok(()) => _ = std::fs::remove_file(&path),
        Err(fault) => {
            let _ = stowline_files::set_aside(&Damage::new(&path, fault, ""), "the output in it is lost");
        }
    }
}

fn import(path: &Path, spools: &Spools) -> Result<(), Fault> {
    let database = Connection::open(path)?;
    let all = "SELECT source, (SELECT body FROM progress WHERE source = it.source)
        FROM (SELECT source FROM progress UNION SELECT source FROM batches) AS it";
    let mut open_spools = database.prepare(all)?;
    let mut bodies = database.prepare("SELECT body FROM batches WHERE source = ? ORDER BY id")?;
    for row in open_spools.query_map([], |row| <(String, Option<String>)>::try_from(row))? {
        let (source, progress) = row?;
        let (task, container) = source.split_once('/').ok_or("a source has no container")?;
        let spool = spools.named(task.parse().map_err(|_| "a source has no task")?, container);
        let batches = bodies.query_map([&source], |row| row.get::<_, String>(0))?;
        let batches: Vec<Batch> =
            batches.map(|body| Ok(serde_json::from_str(&body?)?)).collect::<Result<_, Fault>>()?;
        // The progress was deleted with its task.
        let is_released = progress.is_none();
        let Progress { position: Read { stdout, stderr, gaps }, lines, ended } =
            serde_json::from_str(progress.as_deref().unwrap_or("{}"))?;
        let next = Position { epoch: gaps, line: lines };
        let import_state = match (is_released, ended) {
            (true, _) => ImportState::Released,
            (false, true) => ImportState::Ended,
            (false, false) => {
                ImportState::ReadUntil(Timestamp(stdout.nanoseconds.max(stderr.nanoseconds) / 1_000_000))
            }
        };
        spool.import(&batches, next, import_state)?;
        if let Some(Batch { task, container, runtime_id, first, gaps, .. }) = batches.into_iter().next() {
            spool.acknowledge(Consumer::Server, Position { epoch: gaps, line: first });
            spool.address(&Origin { task, container, runtime_id })?;
        } else {
            let sent = Lines { start: next, lines: Vec::new(), is_last: ended };
            spool.acknowledge(Consumer::Server, sent.receipt());
        }
    }
    Ok(())
}
