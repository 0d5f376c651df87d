//! The events, rollouts and revisions of services.

use std::collections::BTreeSet;

use rusqlite::Connection;
use serde::de::DeserializeOwned;
use serde_json::to_string as encode;
use stowline_model::service::{Event, HISTORY_KEPT, History, Rollout, ServiceKey, ServiceRevision};

use crate::read::bodies;
use crate::{Error, Reader, key};

const EVENT: &str = "event";
const ROLLOUT: &str = "rollout";
const REVISION: &str = "revision";

pub(crate) fn write(connection: &Connection, entries: &[(ServiceKey, History)]) -> Result<(), Error> {
    let mut grown = BTreeSet::new();
    for (service, entry) in entries {
        let service = key(service.0);
        let (kind, sequence, body) = match entry {
            History::Event(event) => (EVENT, event.sequence, encode(event)?),
            History::Rollout(rollout) => (ROLLOUT, rollout.sequence, encode(rollout)?),
            History::Revision(sequence, revision) => (REVISION, *sequence, encode(revision)?),
            History::Forget => {
                connection.prepare_cached("DELETE FROM history WHERE service = ?")?.execute([service])?;
                continue;
            }
        };
        let mut put = connection.prepare_cached("REPLACE INTO history VALUES (?, ?, ?, ?)")?;
        put.execute((service, kind, key(sequence), body))?;
        grown.insert((service, kind));
    }
    for (service, kind) in grown {
        let mut trim = connection.prepare_cached(
            "DELETE FROM history WHERE service = ?1 AND kind = ?2 AND sequence <= (
                 SELECT sequence FROM history WHERE service = ?1 AND kind = ?2
                 ORDER BY sequence DESC LIMIT 1 OFFSET ?3)",
        )?;
        trim.execute((service, kind, HISTORY_KEPT))?;
    }
    Ok(())
}

/// Each gives the newest first.
impl Reader {
    fn history<T: DeserializeOwned>(&self, service: ServiceKey, kind: &str) -> Result<Vec<T>, Error> {
        let query = "SELECT body FROM history WHERE service = ? AND kind = ? ORDER BY sequence DESC";
        self.with(|connection| bodies(connection, query, (key(service.0), kind)))
    }

    pub fn events(&self, service: ServiceKey) -> Result<Vec<Event>, Error> {
        self.history(service, EVENT)
    }

    pub fn rollouts(&self, service: ServiceKey) -> Result<Vec<Rollout>, Error> {
        self.history(service, ROLLOUT)
    }

    pub fn service_revisions(&self, service: ServiceKey) -> Result<Vec<ServiceRevision>, Error> {
        self.history(service, REVISION)
    }
}
