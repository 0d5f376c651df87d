//! Makes or upgrades the tables.

use std::time::Duration;

use stowline_model::id::StoreIdentity;

use super::hosts::Hosts;
use super::{fence, lease};
use crate::database::Session;
use crate::error::refuse_newer;
use crate::sql::Dialect;
use crate::{Error, integer, key, logs, migrate, schema, text};

/// Servers that start together take turns. The key is "Stowline" in ASCII.
const TRY_LOCK: &str = "SELECT 1 WHERE pg_try_advisory_xact_lock(x'53746f776c696e65'::bigint)";
const LOCK_POLL: Duration = Duration::from_millis(20);
/// The table of constants came with this format of the store.
const FIRST_WITH_CONSTANTS: usize = 2;

/// This query leaves out the tables that extensions bring, which are nobody's data.
const TABLES: &str = "
    SELECT relname::text FROM pg_class
    WHERE relkind IN ('r', 'p') AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = pg_class.oid AND deptype = 'e')
    ORDER BY relname";

/// The formats of the cluster state and of the stored logs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Formats {
    pub(super) store: usize,
    pub(super) logs: usize,
}

impl Formats {
    pub(super) fn current() -> Self {
        Self { store: schema::POSTGRES.len(), logs: logs::migrations(Dialect::Postgres).len() }
    }
}

/// Begins a transaction that no other migration runs beside. Gives `None` for an empty database, and
/// writes nothing.
pub(super) fn inspect(session: &mut dyn Session, place: &Hosts) -> Result<Option<Formats>, Error> {
    session.batch("BEGIN")?;
    // Another server's migration may outlast any timeout. The database ends its transaction if it stalls.
    while session.query(TRY_LOCK, &[])?.is_empty() {
        std::thread::sleep(LOCK_POLL);
    }
    let encoding = session.query("SELECT current_setting('server_encoding')", &[])?.concat();
    let encoding = text(&encoding, 0)?;
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        return Err(Error::Url(format!(
            "{place} has the encoding {encoding}; create it with ENCODING 'UTF8'"
        )));
    }
    let tables = session.query(TABLES, &[])?.concat();
    if tables.is_empty() {
        return Ok(None);
    }
    if !tables.contains(&"stowline_format".into()) {
        return Err(Error::ForeignTable { place: place.to_string(), table: text(&tables, 0)?.to_owned() });
    }
    let row = session.query("SELECT store, logs FROM stowline_format", &[])?.concat();
    let (store, logs) = (integer(&row, 0)? as u32, integer(&row, 1)? as u32);
    refuse_newer(place, store, Formats::current().store)?;
    refuse_newer(format!("the log store in {place}"), logs, Formats::current().logs)?;
    Ok(Some(Formats { store: store as usize, logs: logs as usize }))
}

pub(super) fn constant_before_upgrade(
    session: &mut dyn Session,
    place: &Hosts,
    name: &str,
) -> Result<Option<String>, Error> {
    if inspect(session, place)?
        .is_none_or(|found| found == Formats::current() || found.store < FIRST_WITH_CONSTANTS)
    {
        return Ok(None);
    }
    let rows = session.query("SELECT value FROM constants WHERE name = $1", &[name.into()])?;
    rows.first().map(|row| text(row, 0).map(str::to_owned)).transpose()
}

pub(super) fn upgrade(session: &mut dyn Session, from: Option<Formats>, to: Formats) -> Result<(), Error> {
    if from.is_none() {
        session.batch(
            "CREATE TABLE stowline_format (store BIGINT NOT NULL, logs BIGINT NOT NULL);
             INSERT INTO stowline_format VALUES (0, 0)",
        )?;
    }
    let from = from.unwrap_or_default();
    if from != to {
        migrate::state(session, from.store, to.store)?;
        migrate::logs(session, from.logs, to.logs)?;
        session.batch(&format!("UPDATE stowline_format SET store = {}, logs = {}", to.store, to.logs))?;
    }
    Ok(())
}

/// Ends the epoch of a leader of the earlier format, which would go on writing rows as that format had them.
/// Its lease is left to run out, since it answers reads until then.
fn depose_leader(session: &mut dyn Session) -> Result<(), Error> {
    loop {
        let epoch = lease::read(session)?.0.epoch;
        session.batch(&fence::block_writes(epoch))?;
        if session.execute("UPDATE lease SET epoch = epoch + 1 WHERE epoch = $1", &[key(epoch)])? == 1 {
            return Ok(());
        }
    }
}

/// Brings the database to the current format, and leaves the transaction open.
pub(super) fn prepare(session: &mut dyn Session, place: &Hosts, fresh: &StoreIdentity) -> Result<(), Error> {
    let found = inspect(session, place)?;
    if found.is_some_and(|found| found != Formats::current()) {
        depose_leader(session)?;
    }
    upgrade(session, found, Formats::current())?;
    if found.is_none() {
        let identity = [fresh.id.as_str().into(), fresh.incarnation.as_str().into()];
        session.execute("INSERT INTO identity VALUES ($1, $2)", &identity)?;
    }
    Ok(())
}
