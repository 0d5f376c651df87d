//! Picks dynamic host ports from the node's range, for both runtimes.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::time::Duration;

use parking_lot::Mutex;
use stowline_model::id::TaskId;
use stowline_model::observation::Binding;
use stowline_model::resources::{PortRange, Protocol};
use stowline_model::spec::PortMapping;
use tokio::time::{Instant, sleep};

use crate::{Error, Runtimes};

/// An outgoing connection can take a port of the kernel's ephemeral range between its pick and its bind.
const SPARES: u32 = 3;
/// In a smaller range, one task's spare port would soon be picked for another.
const MIN_RANGE_FOR_SPARES: u32 = 4096;
/// A task that has just stopped frees the ports of its pause container a moment later.
const FREE_PORT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// A host port that is ours for as long as this lives.
pub(crate) enum BoundPort {
    Tcp(TcpListener),
    Udp(#[expect(dead_code, reason = "it is only held")] UdpSocket),
}

impl BoundPort {
    pub(crate) fn bind(protocol: Protocol, port: u16) -> io::Result<Self> {
        match protocol {
            Protocol::Tcp => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map(Self::Tcp),
            Protocol::Udp => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).map(Self::Udp),
        }
    }
}

/// A task, and one of its containers or `None` for the ports that the task itself names.
type Owner = (TaskId, Option<String>);

/// The node's range of dynamic host ports.
pub(crate) struct DynamicPorts {
    range: PortRange,
    state: Mutex<State>,
}

struct State {
    /// The next offset to try goes round the range from a random start, which keeps agents that share a
    /// machine apart.
    next: u32,
    /// A port is bound some time after it is picked, and is unbound while its container restarts.
    kept: BTreeMap<Owner, Vec<(Protocol, PortRange)>>,
}

impl State {
    fn is_free(&self, protocol: Protocol, port: u16) -> bool {
        let holds = |(kind, ports): &(Protocol, PortRange)| {
            *kind == protocol && (ports.first..=ports.last).contains(&port)
        };
        port != 0 && !self.kept.values().flatten().any(holds) && BoundPort::bind(protocol, port).is_ok()
    }
}

impl DynamicPorts {
    pub(crate) fn new(range: PortRange) -> Self {
        let state = State { next: fastrand::u32(..range.count().max(1)), kept: BTreeMap::new() };
        Self { range, state: Mutex::new(state) }
    }

    /// Returns a block for each mapping that names no host port, in place of those that the container had.
    /// With `spares`, a single port's block may hold a few more for the engine to fall back on.
    pub(crate) async fn pick(
        &self,
        (task, container): (TaskId, &str),
        mappings: &[PortMapping],
        spares: bool,
    ) -> Result<Vec<PortRange>, Error> {
        let (owner, deadline) = ((task, Some(container.to_owned())), Instant::now() + FREE_PORT_TIMEOUT);
        loop {
            match self.pick_now(&owner, mappings, spares) {
                Err(_) if Instant::now() < deadline => sleep(RETRY_DELAY).await,
                outcome => return outcome,
            }
        }
    }

    fn pick_now(
        &self,
        owner: &Owner,
        mappings: &[PortMapping],
        spares: bool,
    ) -> Result<Vec<PortRange>, Error> {
        let (mut state, mut blocks) = (self.state.lock(), Vec::new());
        state.kept.remove(owner);
        for &PortMapping { container, protocol, .. } in
            mappings.iter().filter(|mapping| mapping.host.is_none())
        {
            let count = container.count().max(1);
            let Some(mut block) = self.find(&mut state, protocol, count) else {
                state.kept.remove(owner);
                let wanted = match count {
                    1 => format!("is no free {protocol} port"),
                    _ => format!("are no {count} free {protocol} ports in a row"),
                };
                return Err(Error::Refused(format!("there {wanted} in {}", self.range)));
            };
            state.kept.entry(owner.clone()).or_default().push((protocol, block));
            let has_spares = spares && count == 1 && self.range.count() >= MIN_RANGE_FOR_SPARES;
            // The next offset is 0 once the end of the range has been reached.
            while has_spares
                && block.count() <= SPARES
                && state.next > 0
                && state.is_free(protocol, block.last + 1)
            {
                block.last += 1;
                state.next = (state.next + 1) % self.range.count();
            }
            blocks.push(block);
        }
        Ok(blocks)
    }

    fn find(&self, state: &mut State, protocol: Protocol, count: u32) -> Option<PortRange> {
        let (size, mut free) = (self.range.count(), 0);
        for _ in 0..size + count.min(size) {
            let offset = state.next;
            state.next = (offset + 1) % size;
            let port = self.range.first + offset as u16;
            let before = if offset == 0 { 0 } else { free };
            free = if state.is_free(protocol, port) { before + 1 } else { 0 };
            if free == count {
                return Some(PortRange { first: port - (free - 1) as u16, last: port });
            }
        }
        None
    }

    fn reserve(&self, task: TaskId, ports: impl Iterator<Item = (Protocol, PortRange)>) {
        let in_range =
            ports.filter(|(_, ports)| ports.first <= self.range.last && self.range.first <= ports.last);
        self.state.lock().kept.insert((task, None), in_range.collect());
    }

    pub(crate) fn free(&self, task: TaskId) {
        self.state.lock().kept.retain(|(owner, _), _| *owner != task);
    }
}

impl Runtimes {
    /// Keeps these host ports from being picked as dynamic ones, even while nothing has bound them.
    pub fn reserve_ports(&self, task: TaskId, ports: impl Iterator<Item = (Protocol, PortRange)>) {
        self.dynamic_ports.reserve(task, ports);
    }

    /// Releases what was reserved or picked for a task that has stopped. Removing the task does that too.
    pub fn free_ports(&self, task: TaskId) {
        self.dynamic_ports.free(task);
    }
}

/// Returns a mapping that is reached on every IPv4 address of the node.
pub(crate) fn on_all_addresses(mapping: &PortMapping, host: PortRange) -> Binding {
    let address = Ipv4Addr::UNSPECIFIED.to_string();
    Binding { address, container: mapping.container, host, protocol: mapping.protocol }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(blocks: &DynamicPorts, task: u64, count: u16) -> Result<Vec<PortRange>, Error> {
        let container = PortRange { first: 1, last: count };
        let mapping = PortMapping { container, host: None, protocol: Protocol::Tcp };
        blocks.pick_now(&(TaskId::new(task, task), Some("app".to_owned())), &[mapping], true)
    }

    #[test]
    fn a_block_never_holds_a_taken_port() {
        let taken = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
        let port = taken.local_addr().unwrap().port();
        let blocks = DynamicPorts::new(PortRange { first: port - 2, last: port.saturating_add(2) });
        let error = pick(&blocks, 1, 3).unwrap_err();
        assert!(error.to_string().contains("no 3 free tcp ports in a row"), "{error}");
    }

    #[test]
    fn a_port_that_is_picked_or_reserved_is_kept_until_its_task_frees_it() {
        let (only, first) = (PortRange::single(stowline_testkit::free_port()), TaskId::new(1, 1));
        let blocks = DynamicPorts::new(only);
        blocks.reserve(first, [(Protocol::Tcp, only)].into_iter());
        assert!(pick(&blocks, 2, 1).is_err());
        blocks.free(first);
        assert_eq!([pick(&blocks, 2, 1), pick(&blocks, 2, 1)], [Ok(vec![only]), Ok(vec![only])]);
        assert!(pick(&blocks, 3, 1).is_err());
    }

    #[test]
    fn an_empty_range_has_no_block() {
        assert!(pick(&DynamicPorts::new(PortRange { first: 9, last: 1 }), 1, 2).is_err());
    }
}
