//! `logs.db`, which is opened when it is first needed, and started afresh if it is damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;
use rusqlite::{Connection, OpenFlags};
use stowline_files::Damage;
use stowline_model::time::Timestamp;

use super::disk::Disk;
use super::{RESET_AT, count, groups};
use crate::Error;
use crate::database::Database;
use crate::error::cannot_open;
use crate::sql::Sql;
use crate::sqlite::{self, LOGS_FILE, SIDE_FILES, side_file};

/// A backup can hold the file for long, and nobody should queue behind that.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct LogFile {
    pub(super) path: PathBuf,
    pub(super) disk: Disk,
    database: RwLock<Option<Database>>,
    replacements: AtomicU64,
}

impl LogFile {
    pub(crate) fn new(directory: &Path) -> Self {
        Self {
            path: directory.join(LOGS_FILE),
            disk: Disk::new(directory),
            database: RwLock::default(),
            replacements: AtomicU64::new(0),
        }
    }

    /// Lets a server start on a full disk, so that it can be asked to delete logs.
    pub(crate) fn spare_room(&self) {
        self.disk.spare_room();
    }

    pub(crate) fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, Error> {
        loop {
            if let Some(database) = &*self.database.read() {
                return work(database);
            }
            if let Some(mut place) = self.database.try_write_for(LOCK_TIMEOUT).filter(|place| place.is_none())
            {
                *place = Some(match sqlite::open_logs(&self.path) {
                    Err(Error::DamagedFile(damage)) => self.replace(&damage)?,
                    opened => opened?,
                });
                self.disk.refill();
            }
        }
    }

    /// Works as [`Self::with`] does, and replaces the file if the write meets damage, which would stop all logging
    /// for good.
    pub(super) fn writing<T>(&self, work: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, Error> {
        let replacements = self.replacements.load(Ordering::SeqCst);
        let result = self.with(work);
        if let Err(Error::DamagedFile(damage)) = &result
            && let Some(mut place) = self.database.try_write_for(LOCK_TIMEOUT)
            // Another writer may have met the same damage first.
            && self.replacements.load(Ordering::SeqCst) == replacements
        {
            *place = None;
            *place = Some(self.replace(damage)?);
        }
        result
    }

    fn replace(&self, damage: &Damage) -> Result<Database, Error> {
        let aside =
            stowline_files::set_aside(damage, "stored logs start afresh").map_err(cannot_open(&self.path))?;
        self.replacements.fetch_add(1, Ordering::SeqCst);
        for ending in SIDE_FILES {
            // Side files exist only after a crash, and matter only to someone who salvages the file.
            let _ = fs::rename(side_file(&self.path, ending), side_file(&aside, ending));
        }
        let database = sqlite::open_logs(&self.path)?;
        let now = Timestamp::from(SystemTime::now()).0;
        database.write(|sql| count(sql, RESET_AT, now).and_then(|_| salvage_groups(&aside, sql, now)))?;
        Ok(database)
    }

    pub(crate) fn close(&self) {
        self.database.read().iter().for_each(Database::close);
        self.disk.refill();
    }
}

/// Keeps each group's retention, tags and protection, if the damage has spared them.
fn salvage_groups(damaged: &Path, sql: &mut dyn Sql, now: i64) -> Result<(), Error> {
    let read = || -> rusqlite::Result<Vec<(String, String, Option<i64>)>> {
        let connection = Connection::open_with_flags(damaged, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let select =
            "SELECT name, details, retention_days FROM log_groups WHERE name IS NOT NULL GROUP BY name";
        connection.prepare(select)?.query_map([], |row| row.try_into())?.collect()
    };
    // SQLite would delete the write-ahead log of an empty file.
    let is_empty = fs::metadata(damaged).is_ok_and(|file| file.len() < sqlite::PAGE_BYTES);
    for (name, details, days) in if is_empty { Vec::new() } else { read().unwrap_or_default() } {
        let id = groups::create(sql, &name, &details, now)?;
        groups::set_retention(sql, id, days)?;
    }
    Ok(())
}
