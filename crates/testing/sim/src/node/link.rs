//! The agent's end of the link, after `link/mod.rs` of `stowline-agent`.

use stowline_lifecycle::roster::{Membership, NewestLeader};
use stowline_model::link::{
    AgentMessage, Hello, MISSED_HEARTBEATS, PROTOCOL_VERSION, RefusalCode, ServerMessage, StrandedTask,
};
use stowline_model::node::NodeHealth;

use super::agent::{Agent, Event};
use super::{Exit, Host};
use crate::Sabotage;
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
    session: u64,
    newest: NewestLeader,
    health: NodeHealth,
    health_is_sent: bool,
    /// The latest on this connection.
    generation: u64,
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
    pub(super) fn new(scene: &mut Scene) -> Self {
        Self { session: scene.rng.u64(..), ..Self::default() }
    }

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

    pub(super) fn hello(&self, host: &Host) -> Hello {
        Hello {
            protocol: PROTOCOL_VERSION,
            key: host.facts.host_name.clone(),
            token: Some(host.token.clone()),
            cluster: None,
            store: self.membership.as_ref().map(|it| it.store.id.clone()),
            seen: self.membership.as_ref().and_then(|it| it.seen),
            session: Some(self.link.session),
            health: self.link.health.clone(),
            facts: host.facts.clone(),
        }
    }

    /// Pings the engine, and goes on until it answers, after `supervisor/health/` of `stowline-agent`.
    pub(super) fn examine(&mut self, scene: &mut Scene, host: &Host) {
        let away_for = host.engine.away_for(scene.now);
        let problem = (away_for > 0).then(|| "the engine does not answer".to_owned());
        if problem != self.link.health.engine {
            trace!(scene, "{} finds its engine's problem to be {problem:?}", host.name());
            (self.link.health.engine, self.link.health_is_sent) = (problem, false);
        }
        if away_for > 0 {
            let delay = away_for + scene.rng.u64(1..=500);
            host.after(scene, delay, Event::Examine);
        }
    }

    pub(super) fn dial(&mut self, scene: &mut Scene, host: &Host) {
        let (connection, passable_at) = scene.network.dial(host.index, false);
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
        let mut hello = self.hello(host);
        hello.seen.take_if(|_| scene.sabotage == Some(Sabotage::ForgetPosition));
        self.link.health_is_sent = true;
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
                self.refused(scene, host, connection, refusal.code);
            }
            Frame::Message(ServerMessage::Welcome(welcome)) if !self.is_connected() => {
                if !self.link.newest.admits(&welcome) {
                    trace!(scene, "{} has heard from a later epoch than {}", host.name(), welcome.epoch);
                    return self.hang_up(scene, host);
                }
                if welcome.rewound {
                    scene.saw(Path::RewindNoticed);
                }
                self.link.stage = Stage::Open { connection, since: scene.now, unanswered: 0 };
                (host.needs_token, self.link.generation) = (false, 0);
                let membership = Membership::after(self.membership.as_ref(), &welcome);
                self.roster.connect(&membership.incarnation());
                self.remember(scene, host, membership);
                host.after(scene, HEARTBEAT, Event::Beat(connection));
            }
            Frame::Message(ServerMessage::Desired(desired)) if self.is_connected() => {
                judge::ordered(scene, connection, &desired);
                // TCP would not deliver an old position again.
                let is_new = desired.generation > self.link.generation;
                self.link.generation = self.link.generation.max(desired.generation);
                if let Some(membership) = self.membership.clone().filter(|_| is_new) {
                    self.remember(
                        scene,
                        host,
                        Membership { seen: desired.position.or(membership.seen), ..membership },
                    );
                }
                for order in self.roster.handle(desired, scene.date(host.clock)) {
                    self.carry_out(scene, host, order);
                }
                self.drop_surplus(scene, host);
            }
            Frame::Message(_) | Frame::Beat => {}
        }
    }

    fn refused(&mut self, scene: &mut Scene, host: &mut Host, connection: ConnectionId, code: RefusalCode) {
        let is_outdated = scene.network.predates_rewind(connection);
        match code {
            RefusalCode::OtherStore if scene.judge.has_rewound => {
                host.needs_token = true;
                self.hang_up(scene, host);
            }
            RefusalCode::Unavailable | RefusalCode::InUse => self.hang_up(scene, host),
            // An earlier greeting of its own has arrived late. Twice in a row, it takes that for another agent.
            RefusalCode::Displaced => match self.link.displaced_at.replace(scene.now) {
                Some(at) if scene.now - at <= MINUTE => self.exit = Some(Exit::Crashed),
                _ => self.hang_up(scene, host),
            },
            RefusalCode::Deregistered => {
                scene.saw(Path::Deregistered);
                if !is_outdated {
                    judge::dismissed(scene, host.index);
                }
                self.exit = Some(Exit::Dismissed);
            }
            RefusalCode::Token if is_outdated || judge::is_spent(scene, &host.token) => {
                self.exit = Some(Exit::Dismissed)
            }
            RefusalCode::Token | RefusalCode::OtherStore | RefusalCode::Invalid => {
                scene.fail(Check::Durability, format!("{} was refused with {code:?}", host.name()));
            }
        }
    }

    pub(super) fn send_news(&mut self, scene: &mut Scene) {
        let Stage::Open { connection, .. } = self.link.stage else { return };
        let node = scene.network.node(connection);
        if !std::mem::replace(&mut self.link.health_is_sent, true) {
            scene.send_up(connection, Frame::Message(AgentMessage::Health(self.link.health.clone())));
        }
        if let Some(stranded) = self.roster.poll_stranded() {
            let describe = |task| {
                let service = self.tasks.get(&task).and_then(|it| it.record.origin.service.clone());
                StrandedTask { task, definition: None, service }
            };
            let tasks = stranded.into_iter().map(describe).collect();
            scene.send_up(connection, Frame::Message(AgentMessage::Stranded { tasks }));
        }
        while let Some(reports) = Some(self.roster.poll_reports()).filter(|reports| !reports.is_empty()) {
            reports.iter().for_each(|report| judge::reported(scene, node, report));
            scene.send_up(connection, Frame::Message(AgentMessage::Reports { reports }));
        }
    }
}
