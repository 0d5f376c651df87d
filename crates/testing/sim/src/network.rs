//! Connections between agents and the server.
//!
//! A link runs on TCP, so its messages arrive in order, and one is lost only with all that follow it.
//! A partition holds messages back until it heals. Beyond what TCP can do, an order or a report may arrive again later.

use stowline_model::link::{AgentMessage, ServerMessage};

use crate::scene::{Event, Name, SECOND, Scene};
use crate::tally::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId(pub(crate) usize);

#[derive(Clone)]
pub(crate) enum Frame<M> {
    Message(M),
    /// A ping, or the answer to one.
    Beat,
    Close,
}

#[derive(Clone, Copy)]
pub(crate) enum Way {
    Up,
    Down,
}

struct Connection {
    node: usize,
    is_cut: bool,
    /// A copy of the node's agent dialled the connection.
    is_copy: bool,
    /// The time at which the latest frame arrives, in each direction.
    busy_until: [u64; 2],
}

#[derive(Default)]
pub(crate) struct Network {
    connections: Vec<Connection>,
    /// The time until which each node is cut off, in each direction.
    blocked_until: Vec<[u64; 2]>,
    /// The number of connections that had been made when the store last went back in time.
    before_rewind: usize,
}

impl Network {
    pub(crate) fn add_node(&mut self) {
        self.blocked_until.push([0; 2]);
    }

    pub(crate) fn block(&mut self, node: usize, way: Way, until: u64) {
        let blocked = &mut self.blocked_until[node][way as usize];
        *blocked = until.max(*blocked);
    }

    pub(crate) fn dial(&mut self, node: usize, is_copy: bool) -> ConnectionId {
        self.connections.push(Connection { node, is_cut: false, is_copy, busy_until: [0; 2] });
        ConnectionId(self.connections.len() - 1)
    }

    /// Returns the time before which no handshake between the node and the server can finish.
    pub(crate) fn passable_at(&self, node: usize) -> u64 {
        let [up, down] = self.blocked_until[node];
        up.max(down)
    }

    pub(crate) fn node(&self, connection: ConnectionId) -> usize {
        self.connections[connection.0].node
    }

    pub(crate) fn is_copy(&self, connection: ConnectionId) -> bool {
        self.connections[connection.0].is_copy
    }

    pub(crate) fn note_rewind(&mut self) {
        self.before_rewind = self.connections.len();
    }

    /// Returns whether what arrives on the connection may rest on commits that the store has lost since.
    pub(crate) fn predates_rewind(&self, connection: ConnectionId) -> bool {
        connection.0 < self.before_rewind
    }

    /// Nothing more that is sent on the connection arrives, and neither side is told.
    pub(crate) fn cut(&mut self, connection: ConnectionId) {
        self.connections[connection.0].is_cut = true;
    }
}

impl Scene {
    pub(crate) fn send_up(&mut self, connection: ConnectionId, frame: Frame<AgentMessage>) {
        // These replace what was said before and have no sequence number, so they rely on TCP's order.
        let may_repeat =
            !matches!(frame, Frame::Message(AgentMessage::Health(_) | AgentMessage::Stranded { .. }));
        self.send(connection, Way::Up, frame, may_repeat, Event::ToServer);
    }

    pub(crate) fn send_down(&mut self, connection: ConnectionId, frame: Frame<ServerMessage>) {
        self.send(connection, Way::Down, frame, true, Event::ToNode);
    }

    fn send<M: Clone>(
        &mut self,
        id: ConnectionId,
        way: Way,
        frame: Frame<M>,
        may_repeat: bool,
        arrival: fn(ConnectionId, Frame<M>) -> Event,
    ) {
        let Connection { node, is_cut, busy_until, .. } = self.network.connections[id.0];
        let (who, is_message) = (Name::Node(node), matches!(frame, Frame::Message(_)));
        if is_cut {
            return;
        }
        if is_message && self.strikes(Fault::LostMessage, who) {
            self.network.cut(id);
            // Either side, both or neither may see the connection reset.
            for reset in [Event::ToServer(id, Frame::Close), Event::ToNode(id, Frame::Close)] {
                if self.rng.bool() {
                    self.within(1..=50, reset);
                }
            }
            return;
        }
        let late = is_message && self.strikes(Fault::LateMessage, who);
        let delay = if late { self.span(100, 45 * SECOND) } else { self.rng.u64(1..=10) };
        let leaves_at = self.now.max(self.network.blocked_until[node][way as usize]);
        let at = (leaves_at + delay).max(busy_until[way as usize]);
        self.network.connections[id.0].busy_until[way as usize] = at;
        if is_message && may_repeat && self.strikes(Fault::RepeatedMessage, who) {
            let again = at + self.span(1, 20 * SECOND);
            self.at(again, arrival(id, frame.clone()));
        }
        self.at(at, arrival(id, frame));
    }
}
