//! Port mappings for host processes. Where a host port is not the port that the program listens on, the
//! agent holds it and forwards connections, for as long as the process runs.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use stowline_model::observation::Binding;
use stowline_model::resources::{PortRange, Protocol};
use stowline_model::spec::{NetworkMode, PortMapping};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::ports::{BoundPort, on_all_addresses};
use crate::{Error, toolbox};

/// The most connections that one host port forwards at once. Further connections wait in the listener's
/// queue.
const MAX_CONNECTIONS: usize = 256;

/// The host ports of one process, which are freed when this is dropped.
#[derive(Default)]
pub(super) struct Published {
    pub(super) bindings: Vec<Binding>,
    forwarders: JoinSet<()>,
    /// The toolbox serves no UDP, so these are only kept from others.
    idle: Vec<BoundPort>,
}

impl Published {
    /// `private` is the directory of a toolbox process's private ports, and `blocks` has the host ports of
    /// each of its mappings that names none.
    pub(super) fn open(
        mode: NetworkMode,
        mappings: &[PortMapping],
        private: Option<&PathBuf>,
        blocks: Vec<PortRange>,
    ) -> Result<Self, Error> {
        let (mut published, mut blocks) = (Self::default(), blocks.into_iter());
        for mapping in mappings {
            let moved = mapping.host.is_some_and(|host| host != mapping.container.first);
            let host = match mode {
                NetworkMode::None | NetworkMode::Awsvpc => continue,
                NetworkMode::Bridge if private.is_some() || moved => {
                    let Some(hosts) = mapping.host.map(PortRange::single).or_else(|| blocks.next()) else {
                        continue;
                    };
                    published.forward(mapping, private, hosts)?;
                    hosts
                }
                NetworkMode::Bridge | NetworkMode::Host => mapping.container,
            };
            published.bindings.push(on_all_addresses(mapping, host));
        }
        Ok(published)
    }

    fn forward(
        &mut self,
        mapping: &PortMapping,
        private: Option<&PathBuf>,
        hosts: PortRange,
    ) -> Result<(), Error> {
        let protocol = mapping.protocol;
        if protocol == Protocol::Udp && private.is_none() {
            return Err(Error::Unsupported("a host process cannot map a UDP port to another".to_owned()));
        }
        for (host, port) in (hosts.first..=hosts.last).zip(mapping.container.first..=u16::MAX) {
            self.hold(protocol, host, port, private.cloned()).map_err(|error| {
                Error::Refused(format!("cannot bind host port {host}/{protocol}: {error}"))
            })?;
        }
        Ok(())
    }

    fn hold(&mut self, protocol: Protocol, host: u16, port: u16, private: Option<PathBuf>) -> io::Result<()> {
        let held = BoundPort::bind(protocol, host)?;
        match held {
            BoundPort::Tcp(listener) => {
                listener.set_nonblocking(true)?;
                self.forwarders.spawn(relay(TcpListener::from_std(listener)?, port, private));
            }
            BoundPort::Udp(_) => self.idle.push(held),
        }
        Ok(())
    }

    /// Returns once the ports are free, so that a restart can take them again.
    pub(super) async fn close(mut self) {
        self.forwarders.shutdown().await;
    }
}

async fn relay(listener: TcpListener, port: u16, private: Option<PathBuf>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((mut outer, _)) = listener.accept().await else {
            // Out of descriptors, most likely, which retrying at once would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let real = private.as_ref().map_or(Some(port), |directory| toolbox::real_port(directory, port));
        connections.spawn(async move {
            let mut inner = TcpStream::connect((Ipv4Addr::LOCALHOST, real?)).await.ok()?;
            inner.set_nodelay(true).and(outer.set_nodelay(true)).ok()?;
            tokio::io::copy_bidirectional(&mut outer, &mut inner).await.ok()
        });
    }
}
