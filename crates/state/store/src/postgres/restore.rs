//! Restores into a database, in one transaction.

use std::io::BufRead;
use std::sync::Arc;

use super::hosts::Hosts;
use super::migrate::{self, Formats};
use super::{fence, lease};
use crate::backup::{Import, Renewal, Revocations, StoredCredentials, renew};
use crate::database::{Session, finish};
use crate::{Error, key, logs, schema};

/// Restores a backup into a database, and returns the database's address without the password.
pub fn restore_postgres(
    backup: impl BufRead,
    url: &str,
    environment: super::Environment,
    replace: bool,
    renewal: &Renewal<'_>,
) -> Result<(String, Revocations), Error> {
    let import = Import::begin(backup)?;
    let hosts = Hosts::new(url, environment)?;
    let session: &mut dyn Session = &mut hosts.connect()?;
    let restore = || {
        let (epoch, replaced) = match migrate::inspect(session, &hosts)? {
            Some(found) => clear(session, &hosts, found, replace)?,
            None => (0, None),
        };
        let header = &import.header;
        let formats =
            Formats { store: header.store_format as usize, logs: header.logs_format.unwrap_or(0) as usize };
        migrate::upgrade(session, None, formats)?;
        import.fill(session, None)?;
        migrate::upgrade(session, Some(formats), Formats::current())?;
        // A frozen leader of the old store must not write to this one.
        session.execute("UPDATE lease SET epoch = $1", &[key(epoch + 1)])?;
        renew(session, replaced, renewal)
    };
    let restored = restore();
    finish(session, restored).map(|revocations| (hosts.to_string(), revocations))
}

/// Drops the store that is there, and gives its last epoch and its credentials.
fn clear(
    session: &mut dyn Session,
    place: &Arc<Hosts>,
    found: Formats,
    replace: bool,
) -> Result<(u64, Option<StoredCredentials>), Error> {
    let unused = |session: &mut dyn Session| match lease::read(session)?.0 {
        lease if lease.remaining.is_zero() => Ok(lease.epoch),
        lease => Err(Error::Led { place: place.to_string(), seconds: lease.remaining.as_secs() + 1 }),
    };
    let epoch = unused(session)?;
    if !replace && !session.query("SELECT 1 FROM records LIMIT 1", &[])?.is_empty() {
        return Err(Error::Occupied(place.to_string()));
    }
    session.batch(&format!("{}; LOCK TABLE lease", fence::block_writes(epoch)))?;
    let epoch = unused(session)?;
    session.batch(super::LONG_TRANSACTION)?;
    // The store may be damaged, so it is read on a connection whose failure does not end the restore.
    let read =
        crate::migrate::preview(&mut place.connect()?, found.store, |old| StoredCredentials::read(old));
    let replaced = match read {
        Err(error) if error.is_transient() => return Err(error),
        read => read.ok(),
    };
    let tables = [schema::TABLES, logs::TABLES, &["lease", "stowline_format"]].concat().join(", ");
    session.batch(&format!("DROP TABLE IF EXISTS {tables}"))?;
    Ok((epoch, replaced))
}
