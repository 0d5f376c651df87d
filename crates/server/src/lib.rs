//! The control plane: the ECS API over HTTP, and the links to agents.
//!
//! Requests are verified, parsed and validated here, decided by the control core, and answered once
//! the store has committed what the answer rests on.

mod api;
pub mod data_dir;
mod engine;
mod error;
pub mod extension;
mod feeds;
mod hub;
mod link;
mod listener;
mod logs;
pub mod programs;
mod routes;
mod secret;
pub mod sigv4;
mod sts;
mod tls;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use stowline_control::Limits;
use stowline_model::id::StoreIdentity;
use stowline_model::time::Timestamp;
use stowline_store::Store;
use stowline_trust::ServerUrl;
use stowline_trust::certificate::{Certificate, FileError};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::engine::Engine;
pub use crate::feeds::refused_labels;
use crate::listener::Listener;
use crate::programs::Programs;
pub use crate::tls::CertificateFiles;
use crate::tls::Tls;

/// How long requests that are under way get to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// A whole fleet dials at once after a restart.
const BACKLOG: u32 = 4096;

#[derive(Debug, Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    /// Asks for TLS on a loopback address. Any other always has it.
    pub tls: bool,
    /// Shown in place of one from the server's own CA.
    pub certificate: Option<CertificateFiles>,
    /// Where other machines reach the server.
    pub advertise_url: Option<ServerUrl>,
    /// Platforms and their executables, handed out beside or in place of the server's own.
    pub programs: Vec<(String, PathBuf)>,
    pub account_id: String,
    pub region: String,
    pub keep_stopped: Duration,
    /// Refuses to register a definition whose constraints no node could meet.
    pub strict_constraints: bool,
    pub limits: Limits,
}

impl Config {
    pub fn new(data_dir: PathBuf, listen: SocketAddr) -> Self {
        Self {
            data_dir,
            listen,
            tls: false,
            certificate: None,
            advertise_url: None,
            programs: Vec::new(),
            account_id: "000000000000".to_owned(),
            region: "us-east-1".to_owned(),
            keep_stopped: Duration::from_secs(7 * 24 * 3600),
            strict_constraints: false,
            limits: Limits::default(),
        }
    }
}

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
    Store(#[from] stowline_store::Error),
    #[error("the store is damaged: {0}")]
    Damaged(#[from] stowline_control::Orphan),
    #[error("cannot start the store's thread: {0}")]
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
    engine: Arc<Engine>,
    closing: CancellationToken,
    serving: JoinHandle<()>,
}

impl Server {
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let address = config.listen;
        let programs = Programs::open(&config.data_dir, &config.programs)?;
        data_dir::create(&config.data_dir)?;
        let fresh = StoreIdentity { id: secret::random_hex::<16>(), incarnation: secret::random_hex::<16>() };
        let store = Store::open(&config.data_dir, &fresh)?;
        let admin = data_dir::ensure_admin_key(&config.data_dir)?;
        let tls = Tls::open(&config)?;
        let acceptor = tls.as_ref().map(|tls| tls.acceptor()).transpose()?;
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // On Windows this option would let a second program take the port.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (mut local, listener) = listen().map_err(|cause: io::Error| match cause.kind() {
            io::ErrorKind::AddrInUse => StartError::AddressInUse(address),
            _ => StartError::Listen { address, cause },
        })?;
        if local.ip().is_unspecified() {
            local.set_ip(if local.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let (url, guessed_url) = match &tls {
            Some(tls) => (tls.local_url(local), tls.public_url(local)),
            None => (format!("http://{local}"), format!("http://{local}")),
        };
        let public_url = config.advertise_url.as_ref().map_or(guessed_url, ToString::to_string);
        let engine = Engine::start(store, config.limits.clone(), config.keep_stopped)?;
        let announced = data_dir::Announcement {
            url: url.clone(),
            region: config.region.clone(),
            address: Some(local),
            ca_file: tls.as_ref().and_then(|tls| tls.ca_file.as_ref()?.file_name()).map(PathBuf::from),
        };
        if let Err(error) = data_dir::announce(&config.data_dir, &announced) {
            engine.stop().await;
            return Err(error.into());
        }

        let closing = CancellationToken::new();
        let front = Front { url: public_url.clone(), ca: tls.as_ref().and_then(|tls| tls.ca.clone()) };
        let api = Arc::new(Api::new(&config, Arc::clone(&engine), admin, front, closing.clone()));
        if let Some(tls) = tls {
            tokio::spawn(closing.clone().run_until_cancelled_owned(tls.keep_renewed()));
        }
        let serve =
            axum::serve(Listener::new(listener, acceptor), routes::router(api).merge(programs.router()))
                .with_graceful_shutdown(closing.clone().cancelled_owned());
        let serving = tokio::spawn(async move {
            if let Err(error) = serve.await {
                tracing::error!("stopped serving: {error}");
            }
        });
        Ok(Self { url, public_url, data_dir: config.data_dir, engine, closing, serving })
    }

    /// For clients on this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// For other machines.
    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// Lets requests finish, commits what is pending and frees the data directory.
    pub async fn shutdown(mut self) {
        data_dir::withdraw(&self.data_dir);
        self.closing.cancel();
        if tokio::time::timeout(SHUTDOWN_GRACE, &mut self.serving).await.is_err() {
            self.serving.abort();
        }
        self.engine.stop().await;
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}
