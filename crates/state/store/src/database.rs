//! Transactions, on either database.

use crate::Error;
use crate::pool::Pool;
use crate::sql::Sql;

/// This many readers keep a long listing from holding up look-ups, and still suit a small PostgreSQL server.
const READERS: usize = 6;

/// A session is one connection to a database.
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

/// A connector opens sessions and begins their transactions.
pub(crate) trait Connector: Send + Sync {
    fn connect(&self, access: Access) -> Result<Box<dyn Session>, Error>;
    fn begin(&self, session: &mut dyn Session, access: Access) -> Result<(), Error>;
    /// Is called when a write has committed, before the next one begins.
    fn written(&self) {}
    /// Adds to an error what only the connector knows, such as the name of its file.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

pub(crate) struct Database {
    connector: Box<dyn Connector>,
    /// The readers are dropped first, since only a writer that closes last folds SQLite's log into its file.
    readers: Pool<Box<dyn Session>>,
    writer: Pool<Box<dyn Session>>,
}

impl Database {
    pub(crate) fn new(connector: impl Connector + 'static, writer: Option<Box<dyn Session>>) -> Self {
        Self {
            connector: Box::new(connector),
            readers: Pool::new(READERS, Vec::new()),
            writer: Pool::new(1, Vec::from_iter(writer)),
        }
    }

    /// Closes every connection, although others still hold the database.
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
            self.writer.with(|| self.connector.connect(Access::Write), |session| session.batch(statements));
        done.map_err(|error| self.connector.explain(error))
    }

    fn transact<T>(
        &self,
        pool: &Pool<Box<dyn Session>>,
        access: Access,
        work: impl FnOnce(&mut dyn Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        pool.with(
            || self.connector.connect(access),
            |session| {
                let result = self.connector.begin(session, access).and_then(|()| work(session));
                let value = finish(session, result)?;
                if access == Access::Write {
                    self.connector.written();
                }
                Ok(value)
            },
        )
        .map_err(|error| self.connector.explain(error))
    }
}

/// Commits the open transaction if `result` is `Ok`, and otherwise rolls it back.
pub(crate) fn finish<T>(session: &mut dyn Session, result: Result<T, Error>) -> Result<T, Error> {
    let result = result.and_then(|value| session.batch("COMMIT").map(|()| value));
    if result.is_err() {
        // A session that cannot roll back is not reusable, and closing it rolls back.
        let _ = session.batch("ROLLBACK");
    }
    result
}
