//! The server around the real `Control`, after `engine.rs`, `link.rs`, `hub.rs` and `groups/` of `stowline-server`.
//!
//! A decision waits for the batch that holds the state it saw. One batch commits at a time while the
//! next fills, and its replies and effects follow. A failed commit drops the core, which is loaded again.

mod links;
mod outages;

use std::collections::BTreeMap;
use std::mem;

use stowline_control::{Batch, Control, DriverJob, Effect, Limits, LinkId};
use stowline_model::link::{Refusal, RefusalCode, ServerMessage, Welcome};
use stowline_model::time::Timestamp;

pub(crate) use self::links::HEARTBEAT;
use self::links::{Session, unavailable};
use self::outages::{Backup, Pause};
use crate::Sabotage;
use crate::cloud::{self, Answer};
use crate::judge::{self, Check, Claim, Ticket};
use crate::network::ConnectionId;
use crate::scene::{self, Clock, SECOND, Scene, trace};
use crate::tally::{Fault, Path};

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
    Resume,
    Rewind,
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
    pause: Option<Pause>,
    backup: Option<Backup>,
    /// The date of the latest step of the core.
    stepped_at: Timestamp,
}

/// Comes before every step of the core, and returns the date.
fn note_awake(scene: &mut Scene, control: &mut Control, clock: Clock) -> Timestamp {
    let now = scene.date(clock);
    if scene.sabotage != Some(Sabotage::IgnorePauses) && control.note_awake(now).is_some() {
        scene.saw(Path::PauseNoticed);
    }
    now
}

impl Server {
    pub(crate) fn handle(&mut self, scene: &mut Scene, event: Event) {
        match event {
            Event::Start => {
                self.is_up = true;
                scene.store.epoch += 1;
                judge::listens(scene, true);
                self.load(scene);
            }
            Event::Load(term) if term == self.term => self.load(scene),
            Event::Wake(term) if term == self.term && self.wake_at.is_some_and(|at| at <= scene.now) => {
                self.write(scene)
            }
            Event::Committed(term) if term == self.term => self.committed(scene),
            Event::Silence(connection) => self.check_silence(scene, connection),
            Event::Answer(process, answer) if process == self.process => self.hear_driver(scene, *answer),
            Event::Resume => self.resume(scene),
            Event::Rewind => self.rewind(scene),
            Event::Load(_) | Event::Wake(_) | Event::Committed(_) | Event::Answer(..) => {}
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up
    }

    /// The core, if all that it holds has been committed.
    pub(crate) fn at_rest(&self) -> Option<&Control> {
        self.control
            .as_ref()
            .filter(|control| self.flight.is_none() && self.pause.is_none() && !control.has_changes())
    }

    fn load(&mut self, scene: &mut Scene) {
        trace!(scene, "{WHO} loads the store");
        if self.term > 0 {
            scene.saw(Path::Reload);
        }
        judge::audit_ledger(scene);
        match Control::load(scene.store.load(), Limits::default(), scene.rng.u64(..), scene.date(self.clock))
        {
            Ok(control) => judge::review_services(scene, self.control.insert(control)),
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
        self.stepped_at = note_awake(scene, control, self.clock);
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
        self.stepped_at = note_awake(scene, control, self.clock);
        control.tick(now);
        if !control.has_batch() {
            let longest = control.awake_interval();
            let pause = control.next_deadline().map_or(longest, |at| at.since(now).min(longest));
            return self.wake(scene, pause.as_millis() as u64);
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
}
