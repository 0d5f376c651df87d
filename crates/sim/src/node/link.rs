//! The agent's end of the link, after `link/mod.rs` of `stowline-agent`.

use stowline_model::link::{
    AgentMessage, Hello, MISSED_HEARTBEATS, PROTOCOL_VERSION, RefusalCode, ServerMessage,
};

use super::agent::{Agent, Event};
use super::{Exit, Host};
use crate::judge::{self, Check};
use crate::network::{ConnectionId, Frame};
use crate::scene::{self, MINUTE, SECOND, Scene, trace};
use crate::server::HEARTBEAT;
use crate::tally::Path;

const GREETING_TIMEOUT: u64 = 30 * SECOND;
const FIRST_PAUSE: u64 = 50;
const LONGEST_PAUSE: u64 = 5 * SECOND;

#[derive(Default)]
pub(super) struct Link {
    stage: Stage,
    failures: u32,
    displaced_at: Option<u64>,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Pausing,
    Greeting(ConnectionId),
    Open {
        connection: ConnectionId,
        since: u64,
        unanswered: u32,
    },
}

impl Link {
    pub(super) fn connection(&self) -> Option<ConnectionId> {
        match self.stage {
            Stage::Pausing => None,
            Stage::Greeting(connection) | Stage::Open { connection, .. } => Some(connection),
        }
    }

    fn is_greeting_on(&self, connection: ConnectionId) -> bool {
        matches!(self.stage, Stage::Greeting(own) if own == connection)
    }
}

impl Agent {
    pub(super) fn is_connected(&self) -> bool {
        matches!(self.link.stage, Stage::Open { .. })
    }

    pub(super) fn dial(&mut self, scene: &mut Scene, host: &Host) {
        let (connection, passable_at) = scene.network.dial(host.index);
        self.link.stage = Stage::Greeting(connection);
        let at = passable_at.max(scene.now) + scene.rng.u64(1..=20);
        scene.at(at, scene::Event::Node(host.index, super::Event::Dialled(connection)));
        host.after(scene, GREETING_TIMEOUT, Event::GreetingTimeout(connection));
    }

    pub(super) fn dialled(
        &mut self,
        scene: &mut Scene,
        host: &Host,
        connection: ConnectionId,
        accept: impl FnOnce(&mut Scene, ConnectionId) -> bool,
    ) {
        if !self.link.is_greeting_on(connection) {
            return;
        }
        if !accept(scene, connection) {
            scene.network.cut(connection);
            return self.hang_up(scene, host);
        }
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            key: host.facts.host_name.clone(),
            token: Some(host.token.clone()),
            cluster: None,
            store: host.store.clone(),
            seen: None,
            session: None,
            health: Default::default(),
            facts: host.facts.clone(),
        };
        scene.send_up(connection, Frame::Message(AgentMessage::Hello(Box::new(hello))));
    }

    pub(super) fn greeting_timeout(&mut self, scene: &mut Scene, host: &Host, connection: ConnectionId) {
        if self.link.is_greeting_on(connection) {
            self.hang_up(scene, host);
        }
    }

    fn hang_up(&mut self, scene: &mut Scene, host: &Host) {
        self.link.connection().inspect(|&connection| scene.send_up(connection, Frame::Close));
        if let Stage::Open { connection, since, .. } = std::mem::take(&mut self.link.stage) {
            trace!(scene, "{} loses link {}", host.name(), connection.0);
            if scene.now - since >= LONGEST_PAUSE {
                self.link.failures = 0;
            }
        }
        let longest = (FIRST_PAUSE << self.link.failures.min(10)).min(LONGEST_PAUSE);
        self.link.failures += 1;
        let pause = scene.rng.u64(longest / 2..=longest);
        host.after(scene, pause, Event::Dial);
    }

    pub(super) fn beat(&mut self, scene: &mut Scene, host: &Host, on: ConnectionId) {
        let Stage::Open { connection, unanswered, .. } = &mut self.link.stage else { return };
        if *connection != on {
            return;
        }
        if *unanswered >= MISSED_HEARTBEATS {
            return self.hang_up(scene, host);
        }
        *unanswered += 1;
        scene.send_up(on, Frame::Beat);
        host.after(scene, HEARTBEAT, Event::Beat(on));
    }

    pub(super) fn receive(
        &mut self,
        scene: &mut Scene,
        host: &mut Host,
        connection: ConnectionId,
        frame: Frame<ServerMessage>,
    ) {
        if self.link.connection() != Some(connection) {
            return;
        }
        if let Stage::Open { unanswered, .. } = &mut self.link.stage {
            *unanswered = 0;
        }
        match frame {
            Frame::Close => self.hang_up(scene, host),
            Frame::Message(ServerMessage::Refused(refusal)) => {
                trace!(scene, "{} is refused: {}", host.name(), refusal.message);
                self.refused(scene, host, refusal.code);
            }
            Frame::Message(ServerMessage::Welcome(welcome)) if !self.is_connected() => {
                self.link.stage = Stage::Open { connection, since: scene.now, unanswered: 0 };
                self.roster.connect(&welcome.store.incarnation);
                host.store = Some(welcome.store.id);
                host.after(scene, HEARTBEAT, Event::Beat(connection));
            }
            Frame::Message(ServerMessage::Desired(desired)) if self.is_connected() => {
                judge::ordered(scene, host.index, &desired);
                for order in self.roster.handle(desired, scene.date(host.clock)) {
                    self.carry_out(scene, host, order);
                }
            }
            Frame::Message(_) | Frame::Beat => {}
        }
    }

    fn refused(&mut self, scene: &mut Scene, host: &Host, code: RefusalCode) {
        match code {
            RefusalCode::Unavailable | RefusalCode::InUse => self.hang_up(scene, host),
            // An earlier greeting of its own has arrived late. Twice in a row, it takes that for another agent.
            RefusalCode::Displaced => match self.link.displaced_at.replace(scene.now) {
                Some(at) if scene.now - at <= MINUTE => self.exit = Some(Exit::Crashed),
                _ => self.hang_up(scene, host),
            },
            RefusalCode::Deregistered => {
                scene.saw(Path::Deregistered);
                judge::dismissed(scene, host.index);
                self.exit = Some(Exit::Dismissed);
            }
            RefusalCode::Token if judge::is_spent(scene, &host.token) => self.exit = Some(Exit::Dismissed),
            RefusalCode::Token | RefusalCode::OtherStore | RefusalCode::Invalid => {
                scene.fail(Check::Durability, format!("{} was refused with {code:?}", host.name()));
            }
        }
    }

    pub(super) fn send_reports(&mut self, scene: &mut Scene, host: &Host) {
        let Stage::Open { connection, .. } = self.link.stage else { return };
        while let Some(reports) = Some(self.roster.poll_reports()).filter(|reports| !reports.is_empty()) {
            reports.iter().for_each(|report| judge::reported(scene, host.index, report));
            scene.send_up(connection, Frame::Message(AgentMessage::Reports { reports }));
        }
    }
}
