//! Which server leads: one row, judged by the database's clock.
//!
//! Each change is one message that PostgreSQL runs and commits by itself, so a server that freezes
//! never holds the row.

use std::time::Duration;

use super::session::Connection;
use super::{Postgres, fence};
use crate::error::refuse_newer;
use crate::sql::{Sql, Value};
use crate::{Error, FORMAT_VERSION, integer};

const SHORT_WAITS: &str = "SET LOCAL lock_timeout = 500";
const MIN_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Claim {
    Won { epoch: u64 },
    Held(Lease),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub holder: String,
    pub epoch: u64,
    pub remaining: Duration,
}

fn expiry(ttl: Duration) -> String {
    format!("clock_timestamp() + interval '{} milliseconds'", ttl.as_millis())
}

/// Reads the lease and the store's format. A lease that was released has no time remaining.
pub(super) fn read(sql: &mut dyn Sql) -> Result<(Lease, u32), Error> {
    let query = "SELECT holder, epoch,
             greatest(ceil(extract(epoch FROM expires_at - clock_timestamp()) * 1000), 0)::bigint, store
         FROM lease, stowline_format";
    let row = sql.query(query, &[])?.concat();
    let Some(Value::Bytes(holder)) = row.first() else { return Err(Error::Missing("its lease")) };
    let lease = Lease {
        holder: String::from_utf8_lossy(holder).into_owned(),
        epoch: integer(&row, 1)?.cast_unsigned(),
        remaining: Duration::from_millis(integer(&row, 2)?.cast_unsigned()),
    };
    Ok((lease, integer(&row, 3)? as u32))
}

impl Postgres {
    /// Takes the lease if it has run out or was released, raising the epoch. By then every write of
    /// an earlier epoch has committed or never will. `holder` is shown to the others.
    pub fn claim(&self, holder: &str, ttl: Duration) -> Result<Claim, Error> {
        self.on_lease(ttl, |session| {
            let (lease, format) = read(session)?;
            refuse_newer(self, format, FORMAT_VERSION as usize)?;
            if !lease.remaining.is_zero() {
                return Ok(Claim::Held(lease));
            }
            let (old, epoch) = (lease.epoch, lease.epoch + 1);
            let won = session.changes(&format!(
                "{SHORT_WAITS}; {};
                 UPDATE lease SET epoch = {epoch}, holder = decode('{}', 'hex'), expires_at = {}
                 WHERE epoch = {old} AND (expires_at IS NULL OR expires_at <= clock_timestamp())",
                fence::block_writes(old),
                hex::encode(holder),
                expiry(ttl),
            ))?;
            if won {
                self.writes.reset();
            }
            Ok(if won { Claim::Won { epoch } } else { Claim::Held(read(session)?.0) })
        })
    }

    /// Renews the lease, even if it has run out. Returns `false` if it was released, another server has taken it,
    /// or the database has lost writes.
    pub fn renew(&self, epoch: u64, ttl: Duration) -> Result<bool, Error> {
        self.on_lease(ttl, |session| set_expiry(session, epoch, &expiry(ttl), &self.writes.is_intact()))
    }

    /// Lets another server lead at once.
    pub fn release(&self, epoch: u64) -> Result<(), Error> {
        self.on_lease(Duration::ZERO, |session| set_expiry(session, epoch, "NULL", "true")).map(drop)
    }

    /// Runs `work` with a timeout that leaves time to ask again within the lease.
    fn on_lease<T>(
        &self,
        ttl: Duration,
        work: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.lease.with(
            || self.hosts.connect().map(Box::new),
            |session| {
                session.timeout = (ttl / 2).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
                work(session)
            },
        )
    }
}

fn set_expiry(session: &mut Connection, epoch: u64, expiry: &str, condition: &str) -> Result<bool, Error> {
    session.changes(&format!(
        "{SHORT_WAITS}; UPDATE lease SET expires_at = {expiry}
         WHERE epoch = {epoch} AND expires_at IS NOT NULL AND {condition}"
    ))
}
