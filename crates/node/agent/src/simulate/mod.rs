//! Nodes that speak the real link and run nothing, for trying placement without machines.

mod fleet;
mod node;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stowline_model::node::NodeFacts;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::fleet::{MAX_NODES, parse_fleet};
use self::node::Simulated;
use crate::Error;
use crate::link::Endpoint;

/// So many dials are enough for the server to commit joins in batches, and no more than a usual listen queue holds.
const CONCURRENT_DIALS: usize = 128;
/// [`Simulation::leave`] waits this long while no node gets through.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping a simulation disconnects the nodes without deregistering them.
pub struct Simulation {
    fleet: Arc<Fleet>,
    nodes: JoinSet<bool>,
}

/// The state that the nodes share.
struct Fleet {
    endpoint: Endpoint,
    token: String,
    size: usize,
    task_time: Option<Duration>,
    dials: Semaphore,
    leaving: CancellationToken,
    status: watch::Sender<FleetStatus>,
}

#[derive(Default)]
struct FleetStatus {
    joined: usize,
    deregistered: usize,
    failure: Option<Error>,
}

impl Simulation {
    /// Returns when every node has joined. If one cannot, those that did are deregistered.
    /// With a `task_time`, every task exits with 0 when it has run for so long.
    pub async fn start(
        server: &str,
        token: &str,
        ca_file: Option<&Path>,
        nodes: Vec<NodeFacts>,
        task_time: Option<Duration>,
    ) -> Result<Self, Error> {
        let fleet = Arc::new(Fleet {
            endpoint: Endpoint::for_new_node(server, Some(token), ca_file)?,
            token: token.to_owned(),
            size: nodes.len(),
            task_time,
            dials: Semaphore::new(CONCURRENT_DIALS),
            leaving: CancellationToken::new(),
            status: watch::Sender::default(),
        });
        #[cfg(unix)]
        allow_open_files(nodes.len())?;
        let nodes = nodes.into_iter().map(|facts| Simulated::new(Arc::clone(&fleet), facts));
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?.into_iter().map(Simulated::run).collect();
        let simulation = Self { fleet, nodes };
        match simulation.failure_unless(|status| status.joined == simulation.fleet.size).await {
            None => Ok(simulation),
            Some(error) => {
                if let Err(left_behind) = simulation.leave().await {
                    tracing::warn!("{left_behind}");
                }
                Err(error)
            }
        }
    }

    /// Resolves when a node is refused for good, or the last one has been deregistered by others.
    pub async fn failed(&self) -> Error {
        match self.failure_unless(|_| false).await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    /// Deregisters every node.
    pub async fn leave(mut self) -> Result<(), Error> {
        self.fleet.leaving.cancel();
        let mut remaining = self.fleet.size;
        while let Ok(Some(node)) = timeout(LEAVE_TIMEOUT, self.nodes.join_next()).await {
            remaining -= usize::from(node.unwrap_or(false));
        }
        if remaining == 0 { Ok(()) } else { Err(Error::NotLeft(remaining)) }
    }

    async fn failure_unless(&self, done: impl Fn(&FleetStatus) -> bool) -> Option<Error> {
        let mut status = self.fleet.status.subscribe();
        status.wait_for(|status| status.failure.is_some() || done(status)).await.ok()?.failure.clone()
    }
}

/// Raises the soft limit as far as is needed and allowed.
#[cfg(unix)]
fn allow_open_files(nodes: usize) -> Result<(), Error> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};

    const SPARE_FILES: u64 = 64;
    let needed = nodes as u64 + SPARE_FILES;
    match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((soft, hard)) if soft < needed => setrlimit(Resource::RLIMIT_NOFILE, needed, hard)
            .map_err(|_| Error::OpenFiles { nodes, needed, limit: hard }),
        _ => Ok(()),
    }
}
