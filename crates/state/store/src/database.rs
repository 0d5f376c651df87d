//! Transactions, on either database.

use crate::Error;
use crate::pool::Pool;
use crate::sql::Sql;

/// Enough that a long listing holds up no look-up, and few enough for a small PostgreSQL server.
const READERS: usize = 6;

/// One connection.
pub(crate) trait Session: Sql + Send + 'static {
    /// Runs statements that have no parameters.
    fn batch(&mut self, statements: &str) -> Result<(), Error>;
    fn columns(&mut self, table: &str) -> Result<Vec<String>, Error>;
    fn is_reusable(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Where sessions come from, and how their transactions begin.
pub(crate) trait Source: Send + Sync {
    fn connect(&self, access: Access) -> Result<Box<dyn Session>, Error>;
    fn begin(&self, session: &mut dyn Session, access: Access) -> Result<(), Error>;
    /// Hears that a write has committed, before the next one begins.
    fn written(&self) {}
    /// Adds to an error what only the source knows, such as the name of its file.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

pub(crate) struct Database {
    source: Box<dyn Source>,
    /// Dropped before the writer, since only a writer that closes last folds SQLite's log into its file.
    readers: Pool<Box<dyn Session>>,
    writer: Pool<Box<dyn Session>>,
}

impl Database {
    pub(crate) fn new(source: impl Source + 'static, writer: Option<Box<dyn Session>>) -> Self {
        Self {
            source: Box::new(source),
            readers: Pool::new(READERS, Vec::new()),
            writer: Pool::new(1, Vec::from_iter(writer)),
        }
    }

    /// Does what dropping would, although others still hold the database.
    pub(crate) fn close(&self) {
        self.readers.close();
        self.writer.close();
    }

    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(&mut dyn Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.transact(&self.readers, Access::Read, read)
    }

    pub(crate) fn write<T>(
        &self,
        write: impl FnOnce(&mut dyn Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.transact(&self.writer, Access::Write, write)
    }

    /// Runs statements on the writer's connection, outside any transaction.
    pub(crate) fn maintain(&self, statements: &str) -> Result<(), Error> {
        let done =
            self.writer.with(|| self.source.connect(Access::Write), |session| session.batch(statements));
        done.map_err(|error| self.source.explain(error))
    }

    fn transact<T>(
        &self,
        pool: &Pool<Box<dyn Session>>,
        access: Access,
        work: impl FnOnce(&mut dyn Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        pool.with(
            || self.source.connect(access),
            |session| {
                let result = self.source.begin(session, access).and_then(|()| work(session));
                let value = finish(session, result)?;
                if access == Access::Write {
                    self.source.written();
                }
                Ok(value)
            },
        )
        .map_err(|error| self.source.explain(error))
    }
}

/// Ends the open transaction as its result asks.
pub(crate) fn finish<T>(session: &mut dyn Session, result: Result<T, Error>) -> Result<T, Error> {
    let result = result.and_then(|value| session.batch("COMMIT").map(|()| value));
    if result.is_err() {
        // A session that cannot roll back is not reusable, and closing it rolls back.
        let _ = session.batch("ROLLBACK");
    }
    result
}
