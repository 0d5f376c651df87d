//! The server's end of each link, after `link/mod.rs` of `stowline-server`.

use stowline_control::{Admission, Greeting, LinkId};
use stowline_model::id::InstanceId;
use stowline_model::link::{
    AgentMessage, Hello, MISSED_HEARTBEATS, PROTOCOL_VERSION, Refusal, RefusalCode, ServerMessage, Welcome,
};
use stowline_model::observation::{TaskReport, TaskStatus};
use stowline_model::time::Timestamp;

use super::{Event, Server, WHO, Waiter};
use crate::Sabotage;
use crate::judge::{self, Claim};
use crate::network::{ConnectionId, Frame};
use crate::scene::{self, Name, SECOND, Scene, trace};
use crate::tally::Path;

pub(crate) const HEARTBEAT: u64 = 10 * SECOND;
const SILENCE: u64 = HEARTBEAT * MISSED_HEARTBEATS as u64;
const HELLO_TIMEOUT: u64 = 10 * SECOND;

pub(super) struct Session {
    stage: Stage,
    heard: u64,
    /// Messages from the hub, which wait until the agent has been welcomed.
    pub(super) inbox: Vec<ServerMessage>,
    /// The hub or the agent has closed it while it was being admitted.
    pub(super) is_closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Greeting,
    Admitting,
    Relaying(InstanceId),
}

fn link(connection: ConnectionId) -> LinkId {
    LinkId(connection.0 as u64)
}

impl Server {
    /// Returns whether anything listens.
    pub(crate) fn accept(&mut self, scene: &mut Scene, connection: ConnectionId) -> bool {
        if self.is_up {
            let session =
                Session { stage: Stage::Greeting, heard: scene.now, inbox: Vec::new(), is_closed: false };
            self.sessions.insert(connection, session);
            scene.after(HELLO_TIMEOUT, scene::Event::Server(Event::Silence(connection)));
        }
        self.is_up
    }

    pub(crate) fn receive(
        &mut self,
        scene: &mut Scene,
        connection: ConnectionId,
        frame: Frame<AgentMessage>,
    ) {
        let Some(session) = self.sessions.get_mut(&connection) else { return };
        match (session.stage, frame) {
            (Stage::Greeting, Frame::Message(AgentMessage::Hello(hello))) => {
                session.stage = Stage::Admitting;
                self.admit(scene, connection, *hello);
            }
            (Stage::Admitting, frame) => session.is_closed |= matches!(frame, Frame::Close),
            (Stage::Greeting, _) | (_, Frame::Close) => self.end(scene, connection),
            (Stage::Relaying(instance), frame) => {
                session.heard = scene.now;
                judge::heard(scene, connection);
                match frame {
                    Frame::Message(AgentMessage::Reports { mut reports }) => {
                        if scene.sabotage == Some(Sabotage::FreeResourcesEarly) {
                            reports.iter_mut().for_each(take_stopping_for_stopped);
                        }
                        self.decide(scene, |_, control, now| {
                            control.report(link(connection), instance, reports, now);
                        });
                    }
                    Frame::Message(AgentMessage::Stranded { tasks }) => {
                        self.decide(scene, |_, control, _| {
                            control.report_stranded(link(connection), instance, tasks)
                        });
                    }
                    Frame::Message(AgentMessage::Health(health)) => {
                        judge::heard_health(scene, connection, &health);
                        self.decide(scene, |_, control, now| {
                            control.report_health(link(connection), instance, health, now)
                        });
                    }
                    Frame::Beat => scene.send_down(connection, Frame::Beat),
                    Frame::Message(_) | Frame::Close => {}
                }
            }
        }
    }

    fn admit(&mut self, scene: &mut Scene, connection: ConnectionId, hello: Hello) {
        let Hello { key, token, cluster, store, seen, session, health, facts, .. } = hello;
        // With the original away, a copy looks just like the original after a restart, so none dials then.
        if scene.network.is_copy(connection) && !scene.judge.is_linked(scene.network.node(connection)) {
            return self.end(scene, connection);
        }
        let session = session.filter(|_| scene.sabotage != Some(Sabotage::IgnoreSessions));
        let (said, token_digest) = (health.clone(), token.clone());
        let greeting =
            Greeting { key_digest: key, token_digest, cluster, store, seen, session, health, facts };
        let epoch = scene.store.epoch;
        let verdict = self.decide(scene, |_, control, now| -> Result<Welcome, Refusal> {
            let store = control.identity().clone();
            let Admission { instance, rewound } = control.connect(link(connection), greeting, now)?;
            Ok(Welcome {
                protocol: PROTOCOL_VERSION,
                store,
                instance: instance.id,
                cluster: instance.cluster.clone(),
                region: String::new(),
                task_arn_prefix: String::new(),
                heartbeat_milliseconds: HEARTBEAT,
                epoch,
                rewound,
            })
        });
        let Some(verdict) = verdict else { return self.refuse(scene, connection, unavailable()) };
        match &verdict {
            Ok(_) => judge::admitted(scene, connection, &said),
            Err(refusal) if refusal.code == RefusalCode::OtherStore => {
                judge::turned_away(scene, connection, token)
            }
            Err(_) => {}
        }
        let ticket = judge::decided(scene, verdict.iter().map(|it| Claim::Joined(it.instance)).collect());
        self.wait(scene, Waiter::Agent(connection, verdict, ticket));
    }

    pub(super) fn refuse(&mut self, scene: &mut Scene, connection: ConnectionId, refusal: Refusal) {
        scene.send_down(connection, Frame::Message(ServerMessage::Refused(refusal)));
        self.end(scene, connection);
    }

    pub(super) fn welcome(&mut self, scene: &mut Scene, connection: ConnectionId, welcome: Welcome) {
        let Some(session) = self.sessions.get_mut(&connection) else { return };
        (session.stage, session.heard) = (Stage::Relaying(welcome.instance), scene.now);
        trace!(
            scene,
            "{WHO} welcomes {} on link {}",
            Name::Node(scene.network.node(connection)),
            connection.0
        );
        scene.send_down(connection, Frame::Message(ServerMessage::Welcome(welcome)));
        self.relay(scene, connection);
    }

    pub(super) fn relay(&mut self, scene: &mut Scene, connection: ConnectionId) {
        let relaying = self.sessions.get_mut(&connection).filter(|it| matches!(it.stage, Stage::Relaying(_)));
        let Some(session) = relaying else { return };
        session.inbox.drain(..).for_each(|message| scene.send_down(connection, Frame::Message(message)));
        if session.is_closed {
            self.end(scene, connection);
        }
    }

    pub(super) fn check_silence(&mut self, scene: &mut Scene, connection: ConnectionId) {
        let Some(session) = self.sessions.get(&connection) else { return };
        let again = scene::Event::Server(Event::Silence(connection));
        match session.stage {
            Stage::Greeting => self.end(scene, connection),
            Stage::Admitting => scene.after(HELLO_TIMEOUT, again),
            Stage::Relaying(_) if scene.now < session.heard + SILENCE => {
                scene.at(session.heard + SILENCE, again)
            }
            Stage::Relaying(_) => {
                scene.saw(Path::SilentLink);
                self.end(scene, connection);
            }
        }
    }

    pub(super) fn end(&mut self, scene: &mut Scene, connection: ConnectionId) {
        let Some(session) = self.sessions.remove(&connection) else { return };
        judge::unlinked(scene, connection);
        if let Stage::Relaying(instance) = session.stage {
            trace!(
                scene,
                "{WHO} ends link {} of {}",
                connection.0,
                Name::Node(scene.network.node(connection))
            );
            self.decide(scene, |scene, control, now| {
                let last_heard = Timestamp(now.0 - (scene.now - session.heard).cast_signed());
                control.disconnect(link(connection), instance, last_heard);
            });
        }
        scene.send_down(connection, Frame::Close);
    }
}

pub(super) fn unavailable() -> Refusal {
    Refusal { code: RefusalCode::Unavailable, message: "the server cannot use its store".to_owned() }
}

fn take_stopping_for_stopped(report: &mut TaskReport) {
    if report.observation.status == TaskStatus::Stopping {
        report.observation.status = TaskStatus::Stopped;
    }
}
