//! One way to talk to either database. Statements name their parameters `$1`, `$2` and so on.

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

/// A value in a row. PostgreSQL stores these as `BIGINT`, `TEXT` and `BYTEA`. Text may hold NUL on both databases.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    /// Estimates how many bytes the value takes in memory.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Null | Self::Integer(_) => 0,
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
            }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub type Visitor<'a> = &'a mut dyn FnMut(Vec<Value>) -> Result<(), Error>;

pub trait Sql {
    fn dialect(&self) -> Dialect;

    /// Runs a statement, and returns the number of rows that changed.
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error>;

    /// Runs the statement once for each list of parameters, in order and in few round trips.
    fn execute_each(&mut self, statement: &str, lists: Vec<Vec<Value>>) -> Result<(), Error>;

    /// Inserts many rows in few statements. `on_conflict` is empty or an `ON CONFLICT` clause, which
    /// must not meet one row twice.
    fn insert(
        &mut self,
        table: &str,
        columns: &str,
        rows: Vec<Vec<Value>>,
        on_conflict: &str,
    ) -> Result<(), Error>;

    /// Hands over rows as they come, so that few are in memory at once.
    fn scan(&mut self, statement: &str, parameters: &[Value], visit: Visitor<'_>) -> Result<(), Error>;

    fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>, Error> {
        let mut rows = Vec::new();
        self.scan(statement, parameters, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }
}

/// Returns `$first, $first + 1, ...` for `count` parameters.
pub(crate) fn placeholders(first: usize, count: usize) -> String {
    Vec::from_iter((first..first + count).map(|number| format!("${number}"))).join(", ")
}
