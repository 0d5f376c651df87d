//! The store as a PostgreSQL database that several servers share.

mod fence;
mod hosts;
mod lease;
mod migrate;
mod password_file;
mod restore;
mod session;
mod settings;
mod target;
mod tls;
mod url;
mod values;
mod writes;

use std::fmt;
use std::sync::Arc;

use fence::{Fence, Writer};
use hosts::Hosts;
pub use lease::{Claim, Lease};
pub use restore::restore_postgres;
use session::Connection;
pub use settings::Environment;
use stowline_model::id::StoreIdentity;
use writes::WriteCount;

use crate::database::{Access, Connector, Database, Session, finish};
use crate::pool::Pool;
use crate::{Backend, Constants, Error, Store};

/// Lifts the session's timeouts for a transaction whose length grows with the store.
pub(crate) const LONG_TRANSACTION: &str =
    "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '5min'";

/// A shared PostgreSQL database. Its calls are bounded in time whatever the database does, and reconnect by
/// themselves.
#[derive(Clone)]
pub struct Postgres {
    hosts: Arc<Hosts>,
    /// The lease has connections of its own, so that a renewal waits for nothing.
    lease: Arc<Pool<Box<Connection>>>,
    constants: Constants,
    writes: Arc<WriteCount>,
}

impl Postgres {
    /// Brings the database to the current format. `fresh` becomes its identity if it has none yet.
    pub fn connect(url: &str, environment: Environment, fresh: &StoreIdentity) -> Result<Self, Error> {
        let hosts = Hosts::new(url, environment)?;
        let mut session = hosts.connect()?;
        let migrated = migrate::prepare(&mut session, &hosts, fresh);
        finish(&mut session, migrated)?;
        Ok(Self {
            lease: Arc::new(Pool::new(2, vec![Box::new(session)])),
            constants: Constants(database(&hosts, None, None)),
            writes: Arc::default(),
            hosts,
        })
    }

    /// Reads a constant of a database that [`Postgres::connect`] would upgrade, and changes nothing. A database of
    /// the current format gives `None`.
    pub fn constant_before_upgrade(
        url: &str,
        environment: Environment,
        name: &str,
    ) -> Result<Option<String>, Error> {
        let hosts = Hosts::new(url, environment)?;
        let mut session = hosts.connect()?;
        let found = migrate::constant_before_upgrade(&mut session, &hosts, name);
        finish(&mut session, found)
    }

    /// Opens the store for an epoch, which has one store at a time. Once another epoch has begun, the store's
    /// writes, its logs' writes and `load` give [`Error::Deposed`].
    pub fn store(&self, epoch: u64) -> Result<Store, Error> {
        let fenced = |writer, writes| database(&self.hosts, Some(Fence { epoch, writer }), writes);
        let backend = Backend::Postgres { logs: fenced(Writer::Logs, None), constants: self.constants() };
        Ok(Store { state: fenced(Writer::State, Some(Arc::clone(&self.writes))), backend })
    }

    pub fn constants(&self) -> Constants {
        self.constants.clone()
    }
}

/// Shows the hosts and the database, and never the password.
impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hosts.fmt(f)
    }
}

fn database(hosts: &Arc<Hosts>, fence: Option<Fence>, writes: Option<Arc<WriteCount>>) -> Arc<Database> {
    Arc::new(Database::new(Sessions { hosts: Arc::clone(hosts), fence, writes }, None))
}

struct Sessions {
    hosts: Arc<Hosts>,
    fence: Option<Fence>,
    writes: Option<Arc<WriteCount>>,
}

impl Connector for Sessions {
    fn connect(&self, _: Access) -> Result<Box<dyn Session>, Error> {
        Ok(Box::new(self.hosts.connect()?))
    }

    fn begin(&self, session: &mut dyn Session, access: Access) -> Result<(), Error> {
        match (access, self.fence) {
            (Access::Read, _) => session.batch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            (Access::Write, None) => session.batch("BEGIN"),
            (Access::Write, Some(fence)) => {
                fence.begin(session)?;
                self.writes.as_ref().map_or(Ok(()), |writes| writes.begin(session))
            }
        }
    }

    fn written(&self) {
        self.writes.iter().for_each(|writes| writes.acknowledge());
    }
}
