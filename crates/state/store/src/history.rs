//! The events, rollouts and revisions of services.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use stowline_model::event::ServiceEvent;
use stowline_model::service::{HISTORY_KEPT, History, ServiceDeployment, ServiceKey, ServiceRevision};

use crate::read::bodies;
use crate::sql::{Sql, Value};
use crate::{Error, Reader, encode, key};

const EVENT: &str = "event";
const ROLLOUT: &str = "rollout";
const REVISION: &str = "revision";

pub(crate) fn write(sql: &mut dyn Sql, entries: &[(ServiceKey, History)]) -> Result<(), Error> {
    let mut forgotten = BTreeSet::new();
    let mut latest = BTreeMap::new();
    for (ServiceKey(service), entry) in entries.iter().rev() {
        let (kind, sequence, body) = match entry {
            _ if forgotten.contains(service) => continue,
            History::Event(event) => (EVENT, event.sequence, encode(event)?),
            History::ServiceDeployment(rollout) => (ROLLOUT, rollout.sequence, encode(rollout)?),
            History::Revision(sequence, revision) => (REVISION, *sequence, encode(revision)?),
            History::Forget => {
                forgotten.insert(*service);
                continue;
            }
        };
        latest.entry((*service, kind, sequence)).or_insert(body);
    }
    let grown: BTreeSet<_> = latest.keys().map(|&(service, kind, _)| (service, kind)).collect();
    let forgotten = forgotten.into_iter().map(|service| vec![key(service)]);
    sql.execute_each("DELETE FROM history WHERE service = $1", forgotten.collect())?;
    let rows = latest
        .into_iter()
        .map(|((service, kind, sequence), body)| vec![key(service), kind.into(), key(sequence), body]);
    sql.insert(
        "history",
        "service, kind, sequence, body",
        rows.collect(),
        "ON CONFLICT (service, kind, sequence) DO UPDATE SET body = excluded.body",
    )?;
    let kept = Value::Integer(HISTORY_KEPT.into());
    sql.execute_each(
        "DELETE FROM history WHERE service = $1 AND kind = $2 AND sequence <= (
             SELECT sequence FROM history WHERE service = $1 AND kind = $2
             ORDER BY sequence DESC LIMIT 1 OFFSET $3)",
        grown.into_iter().map(|(service, kind)| vec![key(service), kind.into(), kept.clone()]).collect(),
    )
}

/// Each of these lists has its newest entry first.
impl Reader {
    fn history<T: DeserializeOwned>(&self, service: ServiceKey, kind: &str) -> Result<Vec<T>, Error> {
        let query = "SELECT body FROM history WHERE service = $1 AND kind = $2 ORDER BY sequence DESC";
        self.state.read(|sql| bodies(sql, query, &[key(service.0), kind.into()]))
    }

    pub fn events(&self, service: ServiceKey) -> Result<Vec<ServiceEvent>, Error> {
        self.history(service, EVENT)
    }

    pub fn service_deployments(&self, service: ServiceKey) -> Result<Vec<ServiceDeployment>, Error> {
        self.history(service, ROLLOUT)
    }

    pub fn service_revisions(&self, service: ServiceKey) -> Result<Vec<ServiceRevision>, Error> {
        self.history(service, REVISION)
    }
}
