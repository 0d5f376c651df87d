//! Contiguous blocks of host ports, which no system call hands out.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use parking_lot::Mutex;
use stowline_model::observation::Binding;
use stowline_model::resources::{PortRange, Protocol};
use stowline_model::spec::PortMapping;

use crate::Error;

/// A host port that is ours for as long as this lives.
pub(crate) enum Held {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

impl Held {
    /// Port 0 leaves the choice to the system.
    pub(crate) fn bind(protocol: Protocol, port: u16) -> io::Result<Self> {
        match protocol {
            Protocol::Tcp => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map(Self::Tcp),
            Protocol::Udp => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).map(Self::Udp),
        }
    }

    pub(crate) fn port(&self) -> io::Result<u16> {
        match self {
            Self::Tcp(listener) => Ok(listener.local_addr()?.port()),
            Self::Udp(socket) => Ok(socket.local_addr()?.port()),
        }
    }
}

/// Goes round the range from a random start. A block is bound some time after it is picked, and this keeps
/// it from being picked again meanwhile, here or by another agent.
pub(crate) struct Blocks {
    range: PortRange,
    next: Mutex<u32>,
}

impl Blocks {
    pub(crate) fn new(range: PortRange) -> Self {
        Self { range, next: Mutex::new(fastrand::u32(..range.count().max(1))) }
    }

    /// A block of `count` ports that are all free just now.
    pub(crate) fn pick(&self, protocol: Protocol, count: u32) -> Result<PortRange, Error> {
        let mut next = self.next.lock();
        let size = self.range.count();
        let mut free = 0;
        for _ in 0..size + count.min(size) {
            let offset = *next;
            *next = (offset + 1) % size;
            let port = self.range.first + offset as u16;
            let before = if offset == 0 { 0 } else { free };
            free = if port != 0 && Held::bind(protocol, port).is_ok() { before + 1 } else { 0 };
            if free == count.max(1) {
                return Ok(PortRange { first: port - (free - 1) as u16, last: port });
            }
        }
        Err(Error::Refused(format!("there are no {count} free {protocol} ports in a row in {}", self.range)))
    }
}

/// A mapping that is reached on every IPv4 address of the node.
pub(crate) fn on_all_addresses(mapping: &PortMapping, host: PortRange) -> Binding {
    let address = Ipv4Addr::UNSPECIFIED.to_string();
    Binding { address, container: mapping.container, host, protocol: mapping.protocol }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_never_holds_a_taken_port() {
        let taken = Held::bind(Protocol::Tcp, 0).unwrap();
        let port = taken.port().unwrap();
        let blocks = Blocks::new(PortRange { first: port - 2, last: port.saturating_add(2) });
        let error = blocks.pick(Protocol::Tcp, 3).unwrap_err();
        assert!(error.to_string().contains("no 3 free tcp ports in a row"), "{error}");
    }

    #[test]
    fn an_empty_range_has_no_block() {
        assert!(Blocks::new(PortRange { first: 9, last: 1 }).pick(Protocol::Udp, 2).is_err());
    }
}
