//! Keeps the writes of an old epoch out, and settles those left in doubt.
//!
//! Every write takes its epoch's advisory lock, shared, and only then reads the lease. A claim takes
//! that lock alone before it raises the epoch. So a write either ends before the claim commits, or
//! sees the new epoch. Renewals take no such lock, and never wait for a write.
//!
//! A write also takes the lock of its [`Writer`]. The writer works on one thing at a time, so whoever
//! else holds that lock is a transaction that it gave up on, whose `COMMIT` may still be on its way.

use crate::database::Session;
use crate::{Error, integer, key};

/// This is the first half of every lock's key, which keeps stores in different schemas apart.
const LOCK_SPACE: &str = "'lease'::regclass::oid::int4";

/// A writer's number is the second half of its lock's key. Those of epochs begin above these.
#[derive(Clone, Copy)]
pub(super) enum Writer {
    State = 0,
    Logs = 1,
}

fn epoch_lock(epoch: u64) -> u64 {
    2 + epoch % (1 << 30)
}

/// Ends the sessions that hold a lock. A timeout would not do: none runs while a frozen client is
/// halfway through sending a statement.
fn evict(lock: u64, mode: &str) -> String {
    format!(
        "SELECT pg_terminate_backend(pid) FROM pg_locks
         WHERE locktype = 'advisory' AND granted AND mode = '{mode}' AND pid <> pg_backend_pid()
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
           AND classid = 'lease'::regclass AND objid = {lock} AND objsubid = 2"
    )
}

/// Returns statements after which no write of `epoch` is open, and none begins until this transaction ends.
pub(super) fn block_writes(epoch: u64) -> String {
    let lock = epoch_lock(epoch);
    format!("{}; SELECT pg_advisory_xact_lock({LOCK_SPACE}, {lock})", evict(lock, "ShareLock"))
}

#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub(super) epoch: u64,
    pub(super) writer: Writer,
}

impl Fence {
    pub(super) fn begin(self, session: &mut dyn Session) -> Result<(), Error> {
        let (shared, own) = (epoch_lock(self.epoch), self.writer as u64);
        session.batch(&format!("BEGIN; SELECT pg_advisory_xact_lock_shared({LOCK_SPACE}, {shared})"))?;
        let check =
            format!("SELECT pg_try_advisory_xact_lock({LOCK_SPACE}, {own}) FROM lease WHERE epoch = $1");
        let row = session.query(&check, &[key(self.epoch)])?.pop().ok_or(Error::Deposed)?;
        if integer(&row, 0)? == 0 {
            let evict = evict(own, "ExclusiveLock");
            session.batch(&format!("{evict}; SELECT pg_advisory_xact_lock({LOCK_SPACE}, {own})"))?;
        }
        Ok(())
    }
}
