//! Settles which node a data directory stands for, before the agent touches any container.
//!
//! `node.json` holds a spare copy of the identity, so that the node outlives its journal. `location.json`
//! tells a copy of the directory from the node itself.

mod location;

use std::fs;
use std::path::Path;

use stowline_model::link::{Hello, RefusalCode};

use self::location::{KEY_IN_USE, Provenance};
pub(crate) use self::location::{KnownEngine, LOCATION_FILE, Location};
use crate::journal::{Database, Identity};
use crate::link::{self, Endpoint, Greeted};
use crate::status::Publisher;
use crate::{Config, Error, blocking, facts, files};

const SPARE_FILE: &str = "node.json";
/// A copy holds the original's tasks in these files.
const TASK_FILES: [&str; 5] =
    ["runtime", "metadata.json", "log-spool.db", "log-spool.db-wal", "log-spool.db-shm"];

pub(crate) fn spare(data_dir: &Path) -> Result<Option<Identity>, Error> {
    let remedy =
        "the agent writes it again from a sound journal, and without one, delete it to join as a new node";
    files::read_json(&data_dir.join(SPARE_FILE), remedy)
}

pub(crate) fn write_spare(data_dir: &Path, identity: &Identity) -> Result<(), Error> {
    let mut identity = identity.clone();
    identity.membership.iter_mut().for_each(|membership| membership.seen = None);
    files::write_json(&data_dir.join(SPARE_FILE), &identity)
}

fn provenance_of(data_dir: &Path) -> Result<Provenance, Error> {
    let agent_id = |directory: &Path| Some(spare(directory).ok()??.agent_id);
    Ok(Location::recorded(data_dir)?.map_or(Provenance::Original, |recorded| {
        let holds_node = |other: &Path| agent_id(other).is_some_and(|id| Some(id) == agent_id(data_dir));
        recorded.provenance_of(&Location::here(data_dir), |other| holds_node(&other))
    }))
}

/// Returns whether the directory may be a copy, which needs a token.
pub(crate) fn may_be_copy(data_dir: &Path) -> bool {
    provenance_of(data_dir).is_ok_and(|provenance| provenance != Provenance::Original)
}

/// Records that this directory is a copy, so that no later start can take the node over.
pub(crate) fn mark_as_duplicate(data_dir: &Path) -> Error {
    Location::amend(data_dir, |location| location.is_duplicate = true).err().unwrap_or_else(|| {
        let cause = KEY_IN_USE.to_owned();
        Error::Copy { data_dir: data_dir.to_owned(), cause }
    })
}

/// Records that the server has welcomed this directory as the node.
pub(crate) fn confirm(data_dir: &Path) -> Result<(), Error> {
    Location::amend(data_dir, |location| location.is_unconfirmed = false)
}

/// A data directory whose node is settled.
pub(crate) struct Resolved {
    pub(crate) database: Database,
    pub(crate) identity: Identity,
    /// The node has joined, and its journal says nothing of that.
    pub(crate) journal_was_lost: bool,
    /// The node has joined, and only the server can tell whether this directory is a copy.
    pub(crate) is_unconfirmed: bool,
    pub(crate) engine: Option<KnownEngine>,
    pub(crate) endpoint: Endpoint,
    /// The connection on which the server was asked, if it had to be.
    pub(crate) greeted: Option<Greeted>,
}

/// `hello` holds all but the identity. A directory that was moved or copied waits here for the server.
pub(crate) async fn resolve(
    config: &Config,
    database: Database,
    mut hello: Hello,
    publisher: &mut Publisher,
) -> Result<Resolved, Error> {
    let data_dir = config.data_dir.clone();
    let (mut node, mut provenance) = blocking(move || open(&data_dir, database)).await?;
    let endpoint = Endpoint::for_agent(config, node.identity.membership.is_some())?;
    let mut greeted = None;
    if provenance != Provenance::Original {
        let engine = stowline_runtime::examine(config.docker_host.as_deref()).await;
        if let Ok(found) = &engine {
            facts::add_engine(&mut hello.facts, &found.engine.version, !config.disable_privileged);
        }
        let known = node.engine.as_ref().and_then(|engine| engine.id.as_ref());
        if provenance == Provenance::Moved
            && let Some(known) = known
            && engine.map_err(engine_needed)?.id.as_ref() != Some(known)
        {
            provenance =
                Provenance::Copy("it was last used in another place, with another engine".to_owned());
        }
    }
    if provenance == Provenance::Moved {
        match link::introduce(&endpoint, link::hello_as(&node.identity, hello.clone()), publisher).await {
            Ok(welcomed) => greeted = Some(welcomed),
            Err(Error::Refused(refusal)) if refusal.code == RefusalCode::InUse => {
                provenance = Provenance::Copy(KEY_IN_USE.to_owned());
                mark_as_duplicate(&config.data_dir);
            }
            // The link meets such a refusal again, and deals with it as for any node.
            Err(_) => {}
        }
    }
    let is_copy = matches!(provenance, Provenance::Copy(_));
    if let Provenance::Copy(cause) = provenance {
        if let Some(containers) = old_containers(config, &node.identity.agent_id, node.engine.is_some()).await
        {
            return Err(Error::CopyWithContainers { data_dir: config.data_dir.clone(), cause, containers });
        }
        let refused = |cause| Error::Copy { data_dir: config.data_dir.clone(), cause };
        if config.token.is_none() {
            return Err(refused(cause));
        }
        node.identity = Identity::random()?;
        greeted = match link::introduce(&endpoint, link::hello_as(&node.identity, hello), publisher).await {
            Err(Error::Refused(refusal)) if refusal.code == RefusalCode::Token => {
                return Err(refused(format!("{cause}, and {}", refusal.message.trim_end_matches('.'))));
            }
            other => Some(other?),
        };
        tracing::warn!("{} is a copy ({cause}), so it has joined as a new node", config.data_dir.display());
    }
    let data_dir = config.data_dir.clone();
    blocking(move || {
        if is_copy {
            node.start_afresh(&data_dir)?;
        }
        let Opened { database, identity, journal_was_lost, engine } = node;
        write_spare(&data_dir, &identity)?;
        let mut location = Location::here(&data_dir);
        let is_unconfirmed = identity.membership.is_some()
            && Location::recorded(&data_dir)?.is_none_or(|recorded| recorded.is_unconfirmed);
        (location.engine, location.is_unconfirmed) = (engine.clone(), is_unconfirmed);
        location.record(&data_dir)?;
        Ok(Resolved { database, identity, journal_was_lost, is_unconfirmed, engine, endpoint, greeted })
    })
    .await
}

/// Says why a new identity could leave containers on this engine that no agent manages.
async fn old_containers(config: &Config, agent_id: &str, had_engine: bool) -> Option<&'static str> {
    match stowline_runtime::has_containers(config.docker_host.as_deref(), agent_id).await {
        Ok(found) => found.then_some("this engine has that node's containers"),
        Err(_) => had_engine.then_some("the engine does not answer and may have that node's containers"),
    }
}

fn engine_needed(problem: String) -> Error {
    let problem = format!("only the engine can tell a moved data directory from a copy, and {problem}");
    Error::Runtime(stowline_runtime::Error::Unreachable(problem))
}

struct Opened {
    database: Database,
    identity: Identity,
    journal_was_lost: bool,
    engine: Option<KnownEngine>,
}

fn open(data_dir: &Path, database: Database) -> Result<(Opened, Provenance), Error> {
    let mut identity = database.identity()?;
    let spare: Option<Identity> =
        files::read_cache(&data_dir.join(SPARE_FILE), "it is written again from the journal")?;
    if spare.is_none() {
        // A copy of the directory is told from a moved one by this file.
        write_spare(data_dir, &identity)?;
    }
    let spare = spare.filter(|spare| spare.key == identity.key).and_then(|spare| spare.membership);
    let journal_was_lost = identity.membership.is_none() && spare.is_some();
    identity.membership = identity.membership.or(spare);
    let engine = Location::recorded(data_dir)?.and_then(|location| location.engine);
    let (mut node, mut provenance) =
        (Opened { database, identity, journal_was_lost, engine }, provenance_of(data_dir)?);
    // A node that has not joined has nothing to lose, and must not share its key.
    if provenance != Provenance::Original
        && node.identity.membership.is_none()
        && node.database.tasks()?.is_empty()
    {
        node.identity = Identity::random()?;
        node.start_afresh(data_dir)?;
        provenance = Provenance::Original;
    }
    Ok((node, provenance))
}

impl Opened {
    /// Drops all that the directory holds of the original, and stores the identity.
    fn start_afresh(&mut self, data_dir: &Path) -> Result<(), Error> {
        for path in TASK_FILES.map(|name| data_dir.join(name)).iter().filter(|path| path.exists()) {
            let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.map_err(|error| files::storage(path, &error))?;
        }
        (self.journal_was_lost, self.engine) = (false, None);
        self.database.replace_node(&self.identity)
    }
}
