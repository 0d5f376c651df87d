//! One connection, with a deadline on every call. After any failure it is closed and never used again.

use std::collections::HashMap;
use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config, RowStream, SimpleQueryMessage, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::hosts::block_on;
use super::values::type_of;
use crate::Error;
use crate::database::Session;
use crate::sql::{Dialect, Sql, Value, Visitor};

const TIMEOUT: Duration = Duration::from_secs(15);
const CACHED_STATEMENTS: usize = 128;
/// Work is cut into pieces of these sizes, and each piece has the deadline to itself.
const PIECE_BYTES: usize = 1 << 20;
const PIECE_ROWS: usize = 1000;

/// The timeouts free what a vanished client leaves behind. The fence relies on read committed.
const SETTINGS: &str = "
    SET statement_timeout = '20s'; SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '20s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning;
    SET plan_cache_mode = force_custom_plan; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";

type DriverError = tokio_postgres::Error;

pub(super) fn explain(error: &DriverError) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub(super) fn classify(error: DriverError) -> Error {
    // These codes stand for connections, rollbacks, resources, shutdowns and timeouts, I/O, a read-only host, an
    // idle transaction and a wait for a lock.
    const TRANSIENT: [&str; 8] = ["08", "40", "53", "57", "58", "25006", "25P03", "55P03"];
    let is_transient =
        match (error.code(), error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>())) {
            (Some(state), _) => TRANSIENT.iter().any(|prefix| state.code().starts_with(prefix)),
            (None, Some(cause)) => !cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
            (None, None) => error.is_closed(),
        };
    if is_transient { Error::Away(explain(&error)) } else { Error::Refused(explain(&error)) }
}

pub(super) struct Driver {
    client: Arc<Client>,
    task: AbortHandle,
    /// When its wait for a standby is cancelled, PostgreSQL only warns, and calls the commit a success.
    unreplicated: Arc<AtomicBool>,
}

impl Driver {
    pub(super) async fn open(config: &Config, tls: MakeRustlsConnect) -> Result<Self, DriverError> {
        let (client, mut connection) = config.connect(tls).await?;
        let unreplicated = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&unreplicated);
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                // Unlike its text, the source of a notice is the same in every language.
                if matches!(message, AsyncMessage::Notice(notice) if notice.file() == Some("syncrep.c")) {
                    flag.store(true, Ordering::SeqCst);
                }
            }
        });
        let driver = Self { client: Arc::new(client), task: task.abort_handle(), unreplicated };
        driver.client.batch_execute(SETTINGS).await?;
        Ok(driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) struct Connection {
    driver: Option<Driver>,
    host: usize,
    primary: watch::Receiver<usize>,
    statements: HashMap<(String, Vec<Type>), Statement>,
    pub(super) timeout: Duration,
}

impl Connection {
    pub(super) fn new(driver: Driver, host: usize, primary: watch::Receiver<usize>) -> Self {
        Self { driver: Some(driver), host, primary, statements: HashMap::new(), timeout: TIMEOUT }
    }

    fn call<T, F>(&mut self, call: impl FnOnce(Arc<Client>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, DriverError>> + Send + 'static,
    {
        let away = |why: &str| Error::Away(why.to_owned());
        let driver = self.driver.take().ok_or_else(|| away("the connection was lost"))?;
        let (answer, timeout) = (call(Arc::clone(&driver.client)), self.timeout);
        let (host, mut primary) = (self.host, self.primary.clone());
        let value = block_on(async move {
            tokio::select! {
                biased;
                answer = answer => answer.map_err(classify),
                true = async { primary.wait_for(|now| *now != host).await.is_ok() } => {
                    Err(away("another host has become the primary"))
                }
                () = tokio::time::sleep(timeout) => Err(away(&format!("no answer in {timeout:?}"))),
            }
        })?;
        if driver.unreplicated.load(Ordering::SeqCst) {
            return Err(away("a commit was not confirmed by the synchronous standby"));
        }
        self.driver = Some(driver);
        Ok(value)
    }

    fn prepare(&mut self, statement: &str, parameters: &[Value]) -> Result<Statement, Error> {
        let key = (statement.to_owned(), parameters.iter().map(type_of).collect::<Vec<_>>());
        if let Some(prepared) = self.statements.get(&key) {
            return Ok(prepared.clone());
        }
        let (text, types) = key.clone();
        let prepared = self.call(|client| async move { client.prepare_typed(&text, &types).await })?;
        if self.statements.len() == CACHED_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(key, prepared.clone());
        Ok(prepared)
    }

    /// Sends the statements as one message, and gives whether the last one changed a row.
    pub(super) fn changes(&mut self, statements: &str) -> Result<bool, Error> {
        let statements = statements.to_owned();
        let answers = self.call(|client| async move { client.simple_query(&statements).await })?;
        Ok(matches!(answers.last(), Some(SimpleQueryMessage::CommandComplete(1..))))
    }
}

fn size(row: &[Value]) -> usize {
    row.iter().map(Value::size).sum()
}

fn pieces(rows: Vec<Vec<Value>>) -> impl Iterator<Item = Vec<Vec<Value>>> {
    let mut rows = rows.into_iter();
    std::iter::from_fn(move || {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        while bytes < PIECE_BYTES
            && piece.len() < PIECE_ROWS
            && let Some(row) = rows.next()
        {
            bytes += size(&row);
            piece.push(row);
        }
        (!piece.is_empty()).then_some(piece)
    })
}

type Rows = Pin<Box<RowStream>>;

/// Returns the next rows, and the stream unless it has ended.
async fn next_piece(mut stream: Rows) -> Result<(Vec<Vec<Value>>, Option<Rows>), DriverError> {
    let (mut piece, mut bytes) = (Vec::new(), 0);
    while bytes < PIECE_BYTES {
        let Some(row) = stream.try_next().await? else { return Ok((piece, None)) };
        let row: Vec<Value> = (0..row.len()).map(|at| row.try_get(at)).collect::<Result<_, _>>()?;
        bytes += size(&row);
        piece.push(row);
    }
    Ok((piece, Some(stream)))
}

impl Sql for Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64, Error> {
        let (statement, parameters) = (self.prepare(statement, parameters)?, parameters.to_vec());
        self.call(|client| async move { client.execute_raw(&statement, parameters).await })
    }

    fn execute_each(&mut self, statement: &str, lists: Vec<Vec<Value>>) -> Result<(), Error> {
        for piece in pieces(lists) {
            let prepared = piece.into_iter().map(|list| Ok((self.prepare(statement, &list)?, list)));
            let prepared: Vec<_> = prepared.collect::<Result<_, Error>>()?;
            self.call(|client| async move {
                let mut sent = FuturesOrdered::new();
                for (statement, list) in &prepared {
                    sent.push_back(client.execute_raw(statement, list));
                }
                while sent.try_next().await?.is_some() {}
                Ok(())
            })?;
        }
        Ok(())
    }

    fn insert(
        &mut self,
        table: &str,
        columns: &str,
        rows: Vec<Vec<Value>>,
        on_conflict: &str,
    ) -> Result<(), Error> {
        for piece in pieces(rows) {
            let shape = self.prepare(&format!("SELECT {columns} FROM {table}"), &[])?;
            let arrays =
                shape.columns().iter().zip(1..).map(|(column, n)| format!("${n}::{}[]", column.type_()));
            let arrays = arrays.collect::<Vec<_>>().join(", ");
            let statement =
                format!("INSERT INTO {table} ({columns}) SELECT * FROM unnest({arrays}) {on_conflict}");
            let statement = self.prepare(&statement, &[])?;
            let mut arrays = vec![Vec::new(); shape.columns().len()];
            for row in piece {
                arrays.iter_mut().zip(row).for_each(|(array, value)| array.push(value));
            }
            self.call(|client| async move { client.execute_raw(&statement, arrays).await })?;
        }
        Ok(())
    }

    fn scan(&mut self, statement: &str, parameters: &[Value], visit: Visitor<'_>) -> Result<(), Error> {
        let (statement, parameters) = (self.prepare(statement, parameters)?, parameters.to_vec());
        let (mut piece, mut rest) = self.call(|client| async move {
            next_piece(Box::pin(client.query_raw(&statement, parameters).await?)).await
        })?;
        loop {
            if let Err(error) = piece.into_iter().try_for_each(&mut *visit) {
                // Rolling back would mean reading the remaining rows first.
                self.driver.take_if(|_| rest.is_some());
                return Err(error);
            }
            let Some(stream) = rest else { return Ok(()) };
            (piece, rest) = self.call(|_| next_piece(stream))?;
        }
    }
}

impl Session for Connection {
    fn batch(&mut self, statements: &str) -> Result<(), Error> {
        self.changes(statements).map(drop)
    }

    fn columns(&mut self, table: &str) -> Result<Vec<String>, Error> {
        let shape = self.prepare(&format!("SELECT * FROM {table}"), &[])?;
        Ok(shape.columns().iter().map(|column| column.name().to_owned()).collect())
    }

    fn is_reusable(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| !driver.client.is_closed())
            && *self.primary.borrow() == self.host
    }
}
