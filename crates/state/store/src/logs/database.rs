//! Transactions on stored logs, which keep them within their size limit and their share of the disk.

use std::sync::Arc;

use super::file::LogFile;
use super::query::Query;
use super::{prune, stored_bytes};
use crate::Error;
use crate::database::Database;
use crate::sql::Sql;
use crate::sqlite::PAGE_BYTES;

/// This statement lets the next write use the write-ahead log from its start, in room that the file already has.
const REUSE_LOG: &str = "PRAGMA wal_checkpoint(PASSIVE)";
/// Each page that is moved passes through the write-ahead log.
const PAGES_AT_ONCE: usize = 256;
const PAGES_ON_FULL_DISK: usize = 24;

#[derive(Clone)]
enum Backend {
    File(Arc<LogFile>),
    Postgres(Arc<Database>),
}

/// The database of stored logs. Its calls block, and may come from any thread.
#[derive(Clone)]
pub struct LogDatabase(Backend);

impl LogDatabase {
    pub(crate) fn in_file(file: Arc<LogFile>) -> Self {
        Self(Backend::File(file))
    }

    pub(crate) fn in_postgres(database: Arc<Database>) -> Self {
        Self(Backend::Postgres(database))
    }

    fn file(&self) -> Option<&LogFile> {
        if let Backend::File(file) = &self.0 { Some(file) } else { None }
    }

    /// Sees one moment of the database, and runs beside the writer.
    pub fn read<T>(&self, read: impl FnOnce(&mut dyn Sql) -> Result<T, Error>) -> Result<T, Error> {
        let read = |database: &Database| database.read(|session| read(session));
        match &self.0 {
            Backend::File(file) => file.with(read),
            Backend::Postgres(database) => read(database),
        }
    }

    /// Runs one transaction, which is durable on return. Writes run one at a time.
    pub fn write<T>(&self, write: impl FnOnce(&mut dyn Sql) -> Result<T, Error>) -> Result<T, Error> {
        let write = |database: &Database| database.write(|session| write(session));
        match &self.0 {
            Backend::File(file) => file.writing(write),
            Backend::Postgres(database) => write(database),
        }
    }

    /// Runs a write that adds events, and makes their room in the same commit, so that no flood can outrun pruning.
    pub fn add<T>(
        &self,
        max_bytes: i64,
        now: i64,
        add: impl FnOnce(&mut dyn Sql) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Some(file) = self.file().filter(|file| file.disk.space().is_some_and(|space| space.is_full()))
        {
            return Err(Error::DiskFull(file.disk.directory.clone()));
        }
        self.write(|sql| {
            // An excess from before is left to `trim`, which keeps this commit small.
            let cap = self.cap(sql, max_bytes)?.max(stored_bytes(sql)?);
            let added = add(sql)?;
            while prune::excess(sql, cap, now)? {}
            Ok(added)
        })
    }

    /// Runs a small write that leads to less being stored, even on a full disk.
    pub fn free<T>(&self, free: impl Fn(&mut dyn Sql) -> Result<T, Error>) -> Result<T, Error> {
        let Some(file) = self.file() else { return self.write(free) };
        loop {
            if self.is_short_of_room() {
                // If this fails, the write does too, or else has no need of it.
                let _ = file.with(|database| database.maintain(REUSE_LOG));
            }
            match self.write(&free) {
                Err(error) if error.may_lack_room() && file.disk.release() => {}
                result => return result,
            }
        }
    }

    /// Makes room for a small commit of the cluster state, even on a full disk.
    pub fn spare_room(&self) {
        self.file().into_iter().for_each(LogFile::spare_room);
    }

    /// Takes one step towards the size limit and the disk's margin. Tells whether to call again.
    pub fn trim(&self, max_bytes: i64, now: i64) -> Result<bool, Error> {
        self.free(|sql| self.cap(sql, max_bytes).and_then(|cap| prune::excess(sql, cap, now)))
    }

    /// Gives some freed room back to the file system. Tells whether to call again. PostgreSQL reuses its own room.
    pub fn shrink(&self) -> Result<bool, Error> {
        let Some(file) = self.file() else { return Ok(false) };
        let is_full = file.disk.space().is_some_and(|space| space.is_full());
        let pages = if is_full { PAGES_ON_FULL_DISK } else { PAGES_AT_ONCE };
        let has_more = self.free(|sql| prune::shrink(sql, pages))?;
        if !has_more {
            // The file gets shorter only at a checkpoint.
            file.writing(|database| database.maintain(REUSE_LOG))?;
        }
        file.disk.refill();
        Ok(has_more)
    }

    /// Tells whether less of the disk is free than logs should leave. Only the file system is asked.
    pub fn is_short_of_room(&self) -> bool {
        self.file().and_then(|file| file.disk.space()).is_some_and(|space| space.is_short())
    }

    /// Returns the most bytes that may be stored just now. PostgreSQL does not tell how full its disk is.
    fn cap(&self, sql: &mut dyn Sql, max_bytes: i64) -> Result<i64, Error> {
        let Some((file, space)) = self.file().and_then(|file| Some((file, file.disk.space()?))) else {
            return Ok(max_bytes);
        };
        let mut pages = |pragma| Query::new(pragma, &[]).number(sql);
        let used = (pages("PRAGMA page_count")? - pages("PRAGMA freelist_count")?) * PAGE_BYTES.cast_signed();
        let length = file.path.metadata().map_or(0, |file| file.len());
        let usable = length.saturating_add(space.free).saturating_sub(space.margin());
        let fitting = (stored_bytes(sql)? - used).saturating_add_unsigned(usable);
        Ok(fitting.max(space.least_for_logs().cast_signed()).min(max_bytes))
    }
}
