//! The endpoint's sockets, and the file that lets a later agent open the same ones.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{Error, blocking, files, host};

pub(crate) const FILE: &str = "metadata.json";
/// These ports are above those that Linux and Docker hand out, so the agent's stays free while it is down. The port
/// is picked at random, since an agent that started meanwhile would take a usual one.
const PORTS: RangeInclusive<u16> = 61_000..=65_535;
const BIND_ATTEMPTS: usize = 20;
const MAX_REMEMBERED: usize = 16;
const REBIND_PAUSE: Duration = Duration::from_secs(1);
/// This pause follows a failed accept, which most likely ran out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Saved {
    secret: String,
    /// The addresses that were handed out, oldest first.
    addresses: Vec<SocketAddrV4>,
}

pub(super) struct Listeners {
    path: PathBuf,
    secret: String,
    fixed_port: Option<u16>,
    sockets: Arc<Mutex<Vec<Socket>>>,
    opened: mpsc::UnboundedSender<TcpListener>,
    unserved: Mutex<mpsc::UnboundedReceiver<TcpListener>>,
}

struct Socket {
    address: SocketAddrV4,
    is_open: bool,
}

fn bind(address: SocketAddrV4) -> std::io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

impl Listeners {
    /// Opens the remembered sockets, if `are_wanted`.
    pub(super) fn load(data_dir: &Path, fixed_port: Option<u16>, are_wanted: bool) -> Result<Self, Error> {
        let path = data_dir.join(FILE);
        let saved = files::read_cache(&path, "running containers lose their metadata URLs")?;
        let Saved { secret, mut addresses } = match saved {
            Some(saved) => saved,
            None => Saved { secret: host::random_hex::<32>()?, addresses: Vec::new() },
        };
        addresses.retain(|_| are_wanted);
        let (opened, unserved) = mpsc::unbounded_channel();
        let open = |address| {
            let warn = |error: &_| {
                tracing::warn!(
                    "cannot serve task metadata at {address} again: {error} (the agent keeps trying)"
                )
            };
            let is_open = bind(address).inspect_err(warn).map(|listener| opened.send(listener)).is_ok();
            Socket { address, is_open }
        };
        let sockets = Arc::new(Mutex::new(addresses.into_iter().map(open).collect()));
        Ok(Self { path, secret, fixed_port, sockets, opened, unserved: Mutex::new(unserved) })
    }

    pub(super) fn secret(&self) -> &str {
        &self.secret
    }

    /// Returns an open socket on this address, which is on disk by the time that it is given.
    pub(super) async fn on(&self, ip: Ipv4Addr) -> Result<SocketAddrV4, String> {
        let mut sockets = Arc::clone(&self.sockets).lock_owned().await;
        let suits = |address: &SocketAddrV4| {
            *address.ip() == ip && self.fixed_port.is_none_or(|port| port == address.port())
        };
        if let Some(socket) = sockets.iter().rfind(|socket| socket.is_open && suits(&socket.address)) {
            return Ok(socket.address);
        }
        let (address, listener) = self.bind_new(ip)?;
        let mut addresses: Vec<_> = sockets
            .iter()
            .map(|socket| socket.address)
            .filter(|&known| known != address)
            .chain([address])
            .collect();
        addresses.drain(..addresses.len().saturating_sub(MAX_REMEMBERED));
        let text = serde_json::to_string(&Saved { secret: self.secret.clone(), addresses });
        let (text, path, opened) =
            (text.map_err(|error| error.to_string())?, self.path.clone(), self.opened.clone());
        // The lock goes along, so that a caller who gives up cannot let two writes cross.
        let keep = move || {
            files::replace_durably(&path, &text)?;
            sockets.retain(|socket| socket.address != address);
            sockets.push(Socket { address, is_open: true });
            let _ = opened.send(listener);
            Ok(address)
        };
        blocking(keep).await.map_err(|error| error.to_string())
    }

    fn bind_new(&self, ip: Ipv4Addr) -> Result<(SocketAddrV4, TcpListener), String> {
        let mut problem = String::new();
        for _ in 0..BIND_ATTEMPTS {
            let address = SocketAddrV4::new(ip, self.fixed_port.unwrap_or_else(|| fastrand::u16(PORTS)));
            match bind(address) {
                Ok(listener) => return Ok((address, listener)),
                Err(error) => problem = format!("cannot listen on {address}: {error}"),
            }
        }
        Err(problem)
    }

    /// Hands each connection to `take`, for ever.
    pub(super) async fn accept(&self, take: mpsc::Sender<(TcpStream, IpAddr)>) {
        let (mut unserved, mut acceptors) = (self.unserved.lock().await, JoinSet::new());
        loop {
            let is_whole = self.reopen().await;
            tokio::select! {
                Some(listener) = unserved.recv() => drop(acceptors.spawn(accept_from(listener, take.clone()))),
                () = sleep(REBIND_PAUSE), if !is_whole => {}
            }
        }
    }

    /// The bridge may not have been up yet, or another program may have had the port.
    async fn reopen(&self) -> bool {
        let mut sockets = self.sockets.lock().await;
        for socket in sockets.iter_mut().filter(|socket| !socket.is_open) {
            socket.is_open = bind(socket.address).map(|listener| self.opened.send(listener)).is_ok();
        }
        sockets.iter().all(|socket| socket.is_open)
    }
}

async fn accept_from(listener: TcpListener, take: mpsc::Sender<(TcpStream, IpAddr)>) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => drop(take.send((stream, peer.ip())).await),
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}
