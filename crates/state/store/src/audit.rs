//! The audit log.

use stowline_model::audit::AuditEntry;
use stowline_model::time::Timestamp;

use crate::sql::Sql;
use crate::write::PRUNED_PER_PASS;
use crate::{Error, Reader, Store, decode, encode, integer};

pub(crate) fn write(sql: &mut dyn Sql, entries: &[AuditEntry]) -> Result<(), Error> {
    if entries.is_empty() {
        return Ok(());
    }
    let last = integer(&sql.query("SELECT coalesce(max(key), 0) FROM audit", &[])?.concat(), 0)?;
    let rows = entries.iter().zip(last + 1..);
    let rows = rows.map(|(entry, key)| Ok(vec![key.into(), entry.at.0.into(), encode(entry)?]));
    sql.insert("audit", "key, at, body", rows.collect::<Result<_, Error>>()?, "")
}

impl Store {
    /// Deletes some of the entries made before `before`. Returns whether more may remain.
    pub fn prune_audit(&mut self, before: Timestamp) -> Result<bool, Error> {
        let statement = "DELETE FROM audit WHERE key IN (SELECT key FROM audit WHERE at < $1 LIMIT $2)";
        let deleted =
            self.state.write(|sql| sql.execute(statement, &[before.0.into(), PRUNED_PER_PASS.into()]))?;
        Ok(deleted == PRUNED_PER_PASS as u64)
    }
}

impl Reader {
    /// Returns the entries made at or after `since`, newest first. The last key of a page is `before_key` for the
    /// next.
    pub fn audit(
        &self,
        since: Option<Timestamp>,
        before_key: Option<u64>,
        limit: u32,
    ) -> Result<Vec<(u64, AuditEntry)>, Error> {
        let since = since.map_or(i64::MIN, |at| at.0);
        let before = before_key.and_then(|key| key.try_into().ok()).unwrap_or(i64::MAX);
        let query = "SELECT key, body FROM audit WHERE key < $1 AND at >= $2 ORDER BY key DESC LIMIT $3";
        let rows = self
            .state
            .read(|sql| sql.query(query, &[before.into(), since.into(), i64::from(limit).into()]))?;
        rows.iter().map(|row| Ok((integer(row, 0)?.cast_unsigned(), decode(row, 1)?))).collect()
    }
}
