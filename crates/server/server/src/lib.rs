//! The control plane: the ECS API over HTTP, and the links to agents.
//!
//! Requests are verified, parsed and validated here, decided by the control core, and answered once
//! the store has committed what the answer rests on.

pub mod access;
mod admission;
mod api;
pub mod backup;
mod config;
pub mod console;
mod credentials;
pub mod data_dir;
mod engine;
mod error;
pub mod exec;
pub mod extension;
mod feeds;
mod forward;
mod gate;
pub mod groups;
mod hub;
pub mod insight;
mod leadership;
mod link;
mod listener;
pub mod logs;
pub mod metrics;
pub mod programs;
mod relay;
mod routes;
mod secret;
pub mod secrets;
pub mod sigv4;
mod sts;
mod tenure;
mod tls;
mod trace;
pub mod vault;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use stowline_control::Limits;
use stowline_model::id::StoreIdentity;
use stowline_model::time::Timestamp;
use stowline_store::{Postgres, Store};
use stowline_trust::certificate::{Certificate, FileError};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
pub use crate::admission::ClientLimits;
use crate::api::Fixtures;
pub use crate::api::table::operations;
pub use crate::config::{Config, StoreUrl};
use crate::console::Hosts;
use crate::credentials::Credentials;
pub use crate::feeds::refused_labels;
use crate::gate::Gate;
use crate::leadership::{Candidate, Holder, Seat, Term, blocking};
use crate::listener::Listener;
use crate::programs::Programs;
use crate::tenure::Tenure;
pub use crate::tls::CertificateFiles;
use crate::tls::Tls;
pub use crate::trace::REQUEST_LOG;

/// How long requests that are under way get to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0} is already in use; stop what listens there, or choose another address with --listen")]
    AddressInUse(SocketAddr),
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Program(#[from] FileError),
    #[error(transparent)]
    DataDir(#[from] data_dir::Error),
    #[error(transparent)]
    Credentials(#[from] credentials::Error),
    #[error(transparent)]
    Store(#[from] stowline_store::Error),
    #[error("the store is damaged: {0}")]
    Damaged(#[from] stowline_control::Orphan),
    #[error("cannot bring the store up to date: {0}")]
    Migration(String),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// What a node needs in order to find the server and know it.
pub(crate) struct Front {
    pub(crate) url: String,
    pub(crate) ca: Option<Certificate>,
}

/// A running server. It serves until [`Server::shutdown`].
pub struct Server {
    url: String,
    public_url: String,
    data_dir: PathBuf,
    seat: watch::Receiver<Seat>,
    /// Ends the listening, and `stopping` the leadership.
    closing: CancellationToken,
    serving: JoinHandle<()>,
    stopping: CancellationToken,
    leading: JoinHandle<()>,
}

enum Database {
    Sqlite(Box<Store>),
    /// With the lock on the data directory.
    Postgres(Postgres, File),
}

/// Everything of a start that blocks.
fn open(config: &Config) -> Result<(Database, Credentials, Option<Arc<Tls>>), StartError> {
    data_dir::create(&config.data_dir)?;
    let fresh = StoreIdentity { id: secret::random_hex::<16>(), incarnation: secret::random_hex::<16>() };
    let (constants, database) = match &config.store {
        None => {
            let store = Store::open(&config.data_dir, &fresh)?;
            (store.constants(), Database::Sqlite(Box::new(store)))
        }
        Some(url) => {
            let lock = data_dir::lock(&config.data_dir)?;
            let lock = lock.ok_or_else(|| stowline_store::Error::InUse(config.data_dir.clone()))?;
            let database = Postgres::connect(&url.0, &fresh)?;
            (database.constants(), Database::Postgres(database, lock))
        }
    };
    let credentials = Credentials::open(config, constants)?;
    credentials.admin_key()?;
    let tls = Tls::open(config, || credentials.authority())?;
    Ok((database, credentials, tls))
}

impl Server {
    /// On PostgreSQL it returns before it is known who leads, and requests wait for that.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let programs = Arc::new(Programs::open(&config.data_dir, &config.programs)?);
        let (opened, config) = blocking(|| (open(&config), config)).await;
        let (database, credentials, tls) = opened?;
        let credentials = Arc::new(credentials);
        let shared = Arc::clone(&credentials);
        let metrics_tokens = Arc::new(blocking(|| metrics::Tokens::open(shared)).await?);
        let acceptor = tls.as_ref().map(|tls| tls.acceptor()).transpose()?;
        let listener = Listener::bind(config.listen)?;
        let local = listener.local;
        let (url, guessed_url) = match &tls {
            Some(tls) => (tls.local_url(local), tls.public_url(local)),
            None => (format!("http://{local}"), format!("http://{local}")),
        };
        let public_url = config.advertise_url.as_ref().map_or(guessed_url, ToString::to_string);
        let announced = data_dir::Announcement {
            url: url.clone(),
            region: config.region.clone(),
            address: Some(local),
            ca_file: tls.as_ref().and_then(|tls| tls.ca_file.as_ref()?.file_name()).map(PathBuf::from),
        };
        let holder = Holder {
            url: if tls.is_some() { public_url.clone() } else { url.clone() },
            address: config.peer_address.or((!config.listen.ip().is_unspecified()).then_some(local)),
        };
        let (data_dir, clients) = (config.data_dir.clone(), config.clients.clone());
        let advertised = config.advertise_url.as_ref().map(|url| url.name().to_str().into_owned());
        let hosts = Hosts { advertised, tls: tls.clone() };
        let fixtures = Arc::new(Fixtures {
            front: Arc::new(Front {
                url: public_url.clone(),
                ca: tls.as_ref().and_then(|tls| tls.ca.clone()),
            }),
            credentials,
            metrics_tokens,
            admission: Arc::new(Admission::new(clients.clone())),
            programs: Arc::clone(&programs),
            config,
        });

        let (closing, stopping) = (CancellationToken::new(), CancellationToken::new());
        let (seat, leading) = take_seat(Arc::clone(&fixtures), database, holder, stopping.clone()).await?;
        if let Some(tls) = tls {
            tokio::spawn(closing.clone().run_until_cancelled_owned(tls.keep_renewed()));
        }
        let router = Gate { fixtures, hosts, seat: seat.clone(), closing: closing.clone() }
            .router()
            .merge(programs.router());
        let serving = tokio::spawn(listener.serve(acceptor, router, clients, closing.clone()));
        let server = Self { url, public_url, data_dir, seat, closing, serving, stopping, leading };
        if let Err(error) = data_dir::announce(&server.data_dir, &announced) {
            server.shutdown().await;
            return Err(error.into());
        }
        Ok(server)
    }

    /// For clients on this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// For other machines.
    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// Lets requests finish, commits what is pending, hands on the lease and frees the data directory.
    pub async fn shutdown(mut self) {
        data_dir::withdraw(&self.data_dir);
        self.closing.cancel();
        // Requests that wait for news, and streams, end with this.
        if let Seat::Own(term) = &*self.seat.borrow() {
            term.api.closing.cancel();
        }
        if tokio::time::timeout(SHUTDOWN_GRACE, &mut self.serving).await.is_err() {
            self.serving.abort();
        }
        self.stopping.cancel();
        let _ = self.leading.await;
    }
}

/// Begins to lead, or to stand for it. The task ends after `stopping`, when the store has been let go.
async fn take_seat(
    fixtures: Arc<Fixtures>,
    database: Database,
    holder: Holder,
    stopping: CancellationToken,
) -> Result<(watch::Receiver<Seat>, JoinHandle<()>), StartError> {
    let (seat, seen) = watch::channel(Seat::Vacant("this server has only just started".into()));
    let task = match database {
        Database::Sqlite(store) => {
            let term = Term::begin(fixtures, || Ok(*store), Tenure::permanent()).await?;
            seat.send_replace(Seat::Own(term.clone()));
            tokio::spawn(async move {
                stopping.cancelled().await;
                term.end().await;
                drop(seat);
            })
        }
        Database::Postgres(database, lock) => tokio::spawn(async move {
            tracing::info!("the store is {database}");
            let follow =
                vault::rotation::follow(Arc::clone(&fixtures.credentials.keyring), holder.url.clone());
            tokio::spawn(stopping.clone().run_until_cancelled_owned(follow));
            Candidate { fixtures, database, holder, seat }.run(stopping).await;
            drop(lock);
        }),
    };
    Ok((seen, task))
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
