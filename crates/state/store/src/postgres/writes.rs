//! Notices a database that loses writes under a leader that goes on running.
//!
//! A promoted asynchronous standby may hold the lease but not the newest commits. A leader that wrote on top
//! of it would hide the loss. So each write of the cluster state raises a count, and a count below the last
//! acknowledged one ends the epoch. The next leader then loads what the database really has.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::database::Session;
use crate::{Error, integer};

const RAISE: &str = "INSERT INTO constants VALUES ('writes', '1')
    ON CONFLICT (name) DO UPDATE SET value = (constants.value::bigint + 1)::text RETURNING value::bigint";

#[derive(Default)]
pub(super) struct WriteCount {
    /// The count of the open transaction. There is only one at a time.
    open: AtomicI64,
    acknowledged: AtomicI64,
}

impl WriteCount {
    pub(super) fn begin(&self, session: &mut dyn Session) -> Result<(), Error> {
        let count = integer(&session.query(RAISE, &[])?.concat(), 0)?;
        if count <= self.acknowledged.load(Ordering::SeqCst) {
            return Err(Error::LostWrites);
        }
        self.open.store(count, Ordering::SeqCst);
        Ok(())
    }

    pub(super) fn acknowledge(&self) {
        self.acknowledged.store(self.open.load(Ordering::SeqCst), Ordering::SeqCst);
    }

    /// Forgets the count, since a new epoch starts from whatever the database has.
    pub(super) fn reset(&self) {
        self.acknowledged.store(0, Ordering::SeqCst);
    }

    /// Returns an SQL condition that holds while the database has every acknowledged write.
    pub(super) fn is_intact(&self) -> String {
        let least = self.acknowledged.load(Ordering::SeqCst);
        format!("coalesce((SELECT value::bigint FROM constants WHERE name = 'writes'), 0) >= {least}")
    }
}
