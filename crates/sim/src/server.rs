//! The server around the real `Control`, after `engine.rs`, `link.rs`, `hub.rs` and `groups/` of `stowline-server`.
//!
//! A decision waits for the batch that holds the state it saw. One batch commits at a time while the
//! next fills, and its replies and effects follow. A failed commit drops the core, which is loaded again.

use std::collections::BTreeMap;
use std::mem;

use stowline_control::{Batch, Control, DriverJob, Effect, Greeting, Limits, LinkId};
use stowline_model::id::InstanceId;
use stowline_model::link::{
    AgentMessage, Hello, MISSED_HEARTBEATS, PROTOCOL_VERSION, Refusal, RefusalCode, ServerMessage, Welcome,
};
use stowline_model::observation::{TaskReport, TaskStatus};
use stowline_model::time::Timestamp;

use crate::Sabotage;
use crate::cloud::{self, Answer};
use crate::judge::{self, Check, Claim, Ticket};
use crate::network::{ConnectionId, Frame};
use crate::scene::{self, Clock, MINUTE, Name, SECOND, Scene, trace};
use crate::tally::{Fault, Path};

pub(crate) const HEARTBEAT: u64 = 10 * SECOND;
const SILENCE: u64 = HEARTBEAT * MISSED_HEARTBEATS as u64;
const HELLO_TIMEOUT: u64 = 10 * SECOND;
/// The writer wakes this often to prune, and so notices a change of the wall clock.
const LONGEST_SLEEP: u64 = MINUTE;
const WHO: &str = "server";

pub(crate) enum Event {
    Start,
    /// These belong to one term, and mean nothing in a later one.
    Load(u64),
    Wake(u64),
    Committed(u64),
    Silence(ConnectionId),
    /// From a driver, for the server process that ran it.
    Answer(u64, Box<Answer>),
}

/// Someone who is answered once a batch is durable.
enum Waiter {
    Client(Ticket),
    Jobs(Vec<DriverJob>),
    /// With the join token that has been stored for it.
    Launch(Box<DriverJob>, String),
    Agent(ConnectionId, Result<Welcome, Refusal>, Ticket),
}

struct Flight {
    batch: Batch,
    waiters: Vec<Waiter>,
}

struct Session {
    stage: Stage,
    heard: u64,
    /// Messages from the hub, which wait until the agent has been welcomed.
    inbox: Vec<ServerMessage>,
    /// The hub or the agent has closed it while it was being admitted.
    is_closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Greeting,
    Admitting,
    Relaying(InstanceId),
}

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) clock: Clock,
    /// `None` while the server is down or loading.
    pub(crate) control: Option<Control>,
    is_up: bool,
    /// Rises with each process, and `term` with each core that a process loads too.
    process: u64,
    term: u64,
    open: Vec<Waiter>,
    flight: Option<Flight>,
    wake_at: Option<u64>,
    sessions: BTreeMap<ConnectionId, Session>,
}

fn link(connection: ConnectionId) -> LinkId {
    LinkId(connection.0 as u64)
}

impl Server {
    pub(crate) fn handle(&mut self, scene: &mut Scene, event: Event) {
        match event {
            Event::Start => {
                self.is_up = true;
                self.load(scene);
            }
            Event::Load(term) if term == self.term => self.load(scene),
            Event::Wake(term) if term == self.term && self.wake_at == Some(scene.now) => self.write(scene),
            Event::Committed(term) if term == self.term => self.committed(scene),
            Event::Silence(connection) => self.check_silence(scene, connection),
            Event::Answer(process, answer) if process == self.process => self.hear_driver(scene, *answer),
            Event::Load(_) | Event::Wake(_) | Event::Committed(_) | Event::Answer(..) => {}
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up
    }

    /// The core, if all that it holds has been committed.
    pub(crate) fn at_rest(&self) -> Option<&Control> {
        self.control.as_ref().filter(|control| self.flight.is_none() && !control.has_changes())
    }

    fn load(&mut self, scene: &mut Scene) {
        trace!(scene, "{WHO} loads the store");
        if self.term > 0 {
            scene.saw(Path::Reload);
        }
        judge::audit_ledger(scene);
        match Control::load(scene.store.load(), Limits::default(), scene.rng.u64(..), scene.date(self.clock))
        {
            Ok(control) => self.control = Some(control),
            Err(orphan) => scene.fail(Check::Durability, format!("the store cannot be loaded: {orphan}")),
        }
        self.wake(scene, 0);
    }

    /// A client's request. `decide` returns what its reply promises. Without a core, nothing is decided.
    pub(crate) fn request(
        &mut self,
        scene: &mut Scene,
        decide: impl FnOnce(&mut Scene, &mut Control, Timestamp) -> Vec<Claim>,
    ) {
        if let Some(claims) = self.decide(scene, decide) {
            let ticket = judge::decided(scene, claims);
            self.wait(scene, Waiter::Client(ticket));
        }
    }

    fn decide<T>(
        &mut self,
        scene: &mut Scene,
        decide: impl FnOnce(&mut Scene, &mut Control, Timestamp) -> T,
    ) -> Option<T> {
        let control = self.control.as_mut()?;
        let deadline = control.next_deadline();
        let result = decide(scene, control, scene.date(self.clock));
        if control.has_batch() || control.next_deadline() != deadline {
            let delay = scene.rng.u64(0..=2);
            self.wake(scene, delay);
        }
        Some(result)
    }

    fn wait(&mut self, scene: &mut Scene, waiter: Waiter) {
        if matches!(
            (scene.sabotage, &waiter),
            (Some(Sabotage::ReplyBeforeCommit), Waiter::Client(_))
                | (Some(Sabotage::LaunchBeforeCommit), Waiter::Jobs(_) | Waiter::Launch(..))
        ) {
            self.answer(scene, waiter, true);
        } else if self.control.as_ref().is_some_and(Control::has_changes) {
            self.open.push(waiter);
        } else if let Some(flight) = &mut self.flight {
            flight.waiters.push(waiter);
        } else {
            self.answer(scene, waiter, true);
        }
    }

    fn answer(&mut self, scene: &mut Scene, waiter: Waiter, durable: bool) {
        match waiter {
            Waiter::Client(ticket) if durable => judge::acknowledged(scene, ticket),
            Waiter::Client(_) => scene.saw(Path::Unanswered),
            Waiter::Jobs(jobs) if durable => jobs.into_iter().for_each(|job| self.run_job(scene, job)),
            Waiter::Jobs(_) => {}
            Waiter::Launch(job, token) if durable => cloud::call(scene, self.process, *job, token),
            // The failure is told to a core that has been dropped.
            Waiter::Launch(..) => {}
            Waiter::Agent(connection, Ok(welcome), ticket) if durable => {
                judge::acknowledged(scene, ticket);
                self.welcome(scene, connection, welcome);
            }
            Waiter::Agent(connection, Err(refusal), _) if durable => self.refuse(scene, connection, refusal),
            Waiter::Agent(connection, ..) => self.refuse(scene, connection, unavailable()),
        }
    }

    fn wake(&mut self, scene: &mut Scene, delay: u64) {
        let at = scene.now + delay;
        if self.flight.is_none() && self.wake_at.is_none_or(|planned| at < planned) {
            self.wake_at = Some(at);
            scene.at(at, scene::Event::Server(Event::Wake(self.term)));
        }
    }

    /// One turn of the writer.
    fn write(&mut self, scene: &mut Scene) {
        self.wake_at = None;
        let now = scene.date(self.clock);
        let Some(control) = &mut self.control else { return };
        control.tick(now);
        if !control.has_batch() {
            let pause = control.next_deadline().map_or(LONGEST_SLEEP, |at| at.since(now).as_millis() as u64);
            return self.wake(scene, pause.min(LONGEST_SLEEP));
        }
        let batch = control.take_batch();
        judge::taken(scene, control, &batch.changes);
        let delay = if batch.changes.is_empty() {
            0
        } else if scene.strikes(Fault::SlowCommit, WHO) {
            scene.span(100, 8 * SECOND)
        } else {
            scene.rng.u64(1..=20)
        };
        self.flight = Some(Flight { batch, waiters: mem::take(&mut self.open) });
        scene.after(delay, scene::Event::Server(Event::Committed(self.term)));
    }

    fn committed(&mut self, scene: &mut Scene) {
        let Some(Flight { batch, waiters }) = self.flight.take() else { return };
        if !batch.changes.is_empty() {
            if scene.strikes(Fault::FailedCommit, WHO) {
                return self.reload(scene, waiters);
            }
            judge::commit(scene, batch.changes);
            if scene.strikes(Fault::DoubtfulCommit, WHO) {
                return self.reload(scene, waiters);
            }
            if scene.strikes(Fault::CrashAfterCommit, WHO) {
                self.open.extend(waiters);
                return self.crash(scene);
            }
        }
        self.publish(scene, waiters, batch.effects);
        let jobs = self.decide(scene, |_, control, now| control.take_driver_jobs(now));
        if let Some(jobs) = jobs.filter(|jobs| !jobs.is_empty()) {
            self.wait(scene, Waiter::Jobs(jobs));
        }
        self.wake(scene, 0);
    }

    fn run_job(&mut self, scene: &mut Scene, job: DriverJob) {
        let DriverJob::Launch { machine, .. } = &job else {
            return cloud::call(scene, self.process, job, String::new());
        };
        let token = format!("{:016x}", scene.rng.u64(..));
        match self.decide(scene, |_, control, _| control.add_launch_token(machine, token.clone())) {
            Some(Ok(())) => self.wait(scene, Waiter::Launch(Box::new(job), token)),
            Some(Err(error)) => {
                self.hear_driver(scene, Answer::Launched(machine.clone(), Err(error.to_string())))
            }
            None => {}
        }
    }

    fn hear_driver(&mut self, scene: &mut Scene, answer: Answer) {
        self.decide(scene, |_, control, now| match answer {
            Answer::Launched(machine, outcome) => control.machine_launched(&machine, outcome, now),
            Answer::Terminated(machine, outcome) => control.machine_terminated(&machine, outcome, now),
            Answer::Listed(listing, outcome) => control.machines_listed(&listing, outcome, now),
        });
    }

    fn publish(&mut self, scene: &mut Scene, waiters: Vec<Waiter>, effects: Vec<Effect>) {
        for effect in effects {
            let (LinkId(id), message, closes) = match effect {
                Effect::Send(link, desired) => (link, Some(ServerMessage::Desired(desired)), false),
                Effect::Close(link, refusal) => (link, refusal.map(ServerMessage::Refused), true),
            };
            if matches!(message, Some(ServerMessage::Refused(Refusal { code: RefusalCode::Displaced, .. }))) {
                scene.saw(Path::Displaced);
            }
            let connection = ConnectionId(id as usize);
            if let Some(session) = self.sessions.get_mut(&connection).filter(|session| !session.is_closed) {
                session.inbox.extend(message);
                session.is_closed = closes;
                self.relay(scene, connection);
            }
        }
        waiters.into_iter().for_each(|waiter| self.answer(scene, waiter, true));
    }

    fn reload(&mut self, scene: &mut Scene, mut waiters: Vec<Waiter>) {
        waiters.append(&mut self.open);
        self.forget_core();
        waiters.into_iter().for_each(|waiter| self.answer(scene, waiter, false));
        for connection in Vec::from_iter(self.sessions.keys().copied()) {
            self.end(scene, connection);
        }
        scene.within(1..=2 * SECOND, scene::Event::Server(Event::Load(self.term)));
    }

    fn forget_core(&mut self) {
        (self.control, self.wake_at) = (None, None);
        self.term += 1;
    }

    /// A commit that is under way may or may not have reached the disk.
    pub(crate) fn crash(&mut self, scene: &mut Scene) {
        if let Some(Flight { batch, waiters }) = self.flight.take() {
            self.open.extend(waiters);
            if scene.rng.bool() {
                judge::commit(scene, batch.changes);
            }
        }
        // A process that is killed has its connections reset, and a machine that loses power has not.
        let resets = !scene.one_in(4);
        let downtime = scene.span(100, 100 * SECOND);
        self.leave(scene, resets, downtime);
    }

    /// The leader stalls, and a server with a clock of its own takes over. What the old one was committing
    /// is fenced off, or else it gets through and is answered.
    pub(crate) fn depose(&mut self, scene: &mut Scene) {
        if let Some(Flight { batch, waiters }) = self.flight.take() {
            if scene.rng.bool() {
                judge::commit(scene, batch.changes);
                self.publish(scene, waiters, batch.effects);
            } else {
                self.open.extend(waiters);
            }
        }
        self.clock.0 += scene.rng.i64(-5000..=5000);
        let (resets, downtime) = (scene.rng.bool(), scene.rng.u64(SECOND..=5 * SECOND));
        self.leave(scene, resets, downtime);
    }

    fn leave(&mut self, scene: &mut Scene, resets: bool, downtime: u64) {
        self.is_up = false;
        self.process += 1;
        self.forget_core();
        for connection in mem::take(&mut self.sessions).into_keys() {
            if resets {
                scene.send_down(connection, Frame::Close);
            }
            scene.network.cut(connection);
        }
        for _ in self.open.drain(..).filter(|waiter| matches!(waiter, Waiter::Client(_))) {
            scene.saw(Path::Unanswered);
        }
        scene.after(downtime, scene::Event::Server(Event::Start));
    }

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
                    Frame::Beat => scene.send_down(connection, Frame::Beat),
                    Frame::Message(_) | Frame::Close => {}
                }
            }
        }
    }

    fn admit(&mut self, scene: &mut Scene, connection: ConnectionId, hello: Hello) {
        let Hello { key, token, cluster, store, seen, session, health, facts, .. } = hello;
        let greeting =
            Greeting { key_digest: key, token_digest: token, cluster, store, seen, session, health, facts };
        let epoch = self.term;
        let verdict = self.decide(scene, |_, control, now| {
            let store = control.identity().clone();
            let stowline_control::Admission { instance, rewound } =
                control.connect(link(connection), greeting, now)?;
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
        if verdict.is_ok() {
            judge::admitted(scene, connection);
        }
        let ticket = judge::decided(scene, verdict.iter().map(|it| Claim::Joined(it.instance)).collect());
        self.wait(scene, Waiter::Agent(connection, verdict, ticket));
    }

    fn refuse(&mut self, scene: &mut Scene, connection: ConnectionId, refusal: Refusal) {
        scene.send_down(connection, Frame::Message(ServerMessage::Refused(refusal)));
        self.end(scene, connection);
    }

    fn welcome(&mut self, scene: &mut Scene, connection: ConnectionId, welcome: Welcome) {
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

    fn relay(&mut self, scene: &mut Scene, connection: ConnectionId) {
        let relaying = self.sessions.get_mut(&connection).filter(|it| matches!(it.stage, Stage::Relaying(_)));
        let Some(session) = relaying else { return };
        session.inbox.drain(..).for_each(|message| scene.send_down(connection, Frame::Message(message)));
        if session.is_closed {
            self.end(scene, connection);
        }
    }

    fn check_silence(&mut self, scene: &mut Scene, connection: ConnectionId) {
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

    fn end(&mut self, scene: &mut Scene, connection: ConnectionId) {
        let Some(session) = self.sessions.remove(&connection) else { return };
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

fn unavailable() -> Refusal {
    Refusal { code: RefusalCode::Unavailable, message: "the server cannot use its store".to_owned() }
}

fn take_stopping_for_stopped(report: &mut TaskReport) {
    if report.observation.status == TaskStatus::Stopping {
        report.observation.status = TaskStatus::Stopped;
    }
}
