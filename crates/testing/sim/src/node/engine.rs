//! A container engine that keeps the contract of `stowline_runtime::Runtime`. What happens here is the
//! ground truth, and the judge is told all of it.
//!
//! A call takes effect when it arrives, whether or not its caller is still there.

use std::collections::BTreeMap;
use std::rc::Rc;

use stowline_lifecycle::{Exit, Found, Started};
use stowline_model::id::TaskId;
use stowline_model::observation;

use super::jobs::JobId;
use super::{Life, agent};
use crate::blueprint::{Blueprint, Program};
use crate::judge;
use crate::scene::{self, Clock, MINUTE, Name, SECOND, Scene, trace};
use crate::tally::{Fault, Path};

pub(super) const CREATE_TIMEOUT: u64 = 4 * MINUTE;
const START_TIMEOUT: u64 = 3 * MINUTE;
const CALL_TIMEOUT: u64 = 30 * SECOND;
/// How long a call can still take effect once its caller has stopped waiting.
const AFTERMATH: u64 = MINUTE;
pub(super) const KILLED: i32 = 137;

type Key = (TaskId, usize);
type Caller = (Life, JobId);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    Pull,
    Create,
    Start,
    Restart,
    Inspect,
    Wait,
    Probe(u64),
    Signal,
    Kill,
    /// Removes one container.
    Discard,
    Remove,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reply {
    Done,
    /// With the digest of the image.
    Pulled(String),
    /// The node can start nothing, and may know that.
    Broken(Option<observation::Fault>),
    Found(Found),
    /// The health check ran, and failed.
    Ill,
    Refused,
    Unreachable,
    TimedOut,
}

pub(crate) struct Request {
    pub(super) call: Call,
    pub(super) container: Key,
    /// For a create.
    pub(super) blueprint: Option<Rc<Blueprint>>,
    /// The image, for a pull or a create that does not go by the tag.
    pub(super) digest: Option<String>,
    pub(super) caller: Caller,
    pub(super) sent_at: u64,
}

pub(crate) enum Event {
    Arrive {
        request: Request,
        is_answered: bool,
    },
    /// The run that began at this time ends with this code.
    Exit(Key, u64, i32),
}

pub(crate) struct Container {
    program: Program,
    is_bad: bool,
    pub(crate) digest: String,
    port: Option<u16>,
    /// `NeverStarted`, `Running` or `Exited`.
    found: Found,
    started_at: u64,
    pub(crate) is_ill: bool,
    pub(super) wedged_until: u64,
    pub(super) waiters: Vec<Caller>,
}

impl Container {
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.found, Found::Running(_))
    }
}

pub(crate) struct Engine {
    pub(super) node: usize,
    pub(crate) containers: BTreeMap<Key, Container>,
    /// Whether an agent is up.
    pub(super) is_watched: bool,
    /// When it last went down, and when it is back.
    pub(super) outage: (u64, u64),
    /// Until then it takes calls, and answers none.
    pub(super) hung_until: u64,
    /// Until when it fails every create, and what it says of the cause.
    pub(super) broken: (u64, Option<observation::Fault>),
}

fn digest(build: u32) -> String {
    format!("sha256:{build}")
}

impl Call {
    /// How long its caller waits, and what it then concludes.
    const fn time_limit(self) -> (u64, Reply) {
        match self {
            Self::Pull | Self::Create => (CREATE_TIMEOUT, Reply::TimedOut),
            Self::Start | Self::Restart => (START_TIMEOUT, Reply::TimedOut),
            _ => (CALL_TIMEOUT, Reply::Unreachable),
        }
    }
}

impl Engine {
    pub(super) fn new(node: usize) -> Self {
        Self {
            node,
            containers: BTreeMap::new(),
            is_watched: false,
            outage: (0, 0),
            hung_until: 0,
            broken: (0, None),
        }
    }

    /// How much longer it will not answer.
    pub(crate) fn away_for(&self, now: u64) -> u64 {
        self.outage.1.max(self.hung_until).saturating_sub(now)
    }

    pub(super) fn runs(&self, task: TaskId) -> bool {
        self.containers.range((task, 0)..(task, usize::MAX)).any(|(_, container)| container.is_running())
    }

    pub(super) fn reply(&self, scene: &mut Scene, at: u64, (life, job): Caller, reply: Reply) {
        let event = super::Event::Agent(life, agent::Event::Reply(job, reply));
        scene.at(at, scene::Event::Node(self.node, event));
    }

    fn plan(&self, scene: &mut Scene, at: u64, event: Event) {
        scene.at(at, scene::Event::Node(self.node, super::Event::Engine(event)));
    }

    pub(super) fn send(&self, scene: &mut Scene, request: Request) {
        let Request { call, container: (task, index), caller, sent_at, .. } = request;
        let who = format_args!("{} {} {call:?}", Name::Node(self.node), Name::Container(task, index));
        let slow = matches!(call, Call::Pull | Call::Create | Call::Start | Call::Restart);
        let arrives_at = sent_at + if slow { scene.span(20, 2 * SECOND) } else { scene.rng.u64(1..=20) };
        if scene.strikes(Fault::RefusedCall, who) {
            self.reply(scene, arrives_at, caller, Reply::Refused);
        } else if scene.strikes(Fault::BrokenCall, who) {
            let broken_at = scene.rng.u64(sent_at..=arrives_at + 100);
            self.reply(scene, broken_at, caller, Reply::Unreachable);
            self.plan(scene, arrives_at, Event::Arrive { request, is_answered: false });
        } else if call != Call::Wait && scene.strikes(Fault::HungCall, who) {
            let (limit, reply) = call.time_limit();
            self.reply(scene, sent_at + limit, caller, reply);
            if scene.rng.bool() {
                let at = sent_at + scene.rng.u64(SECOND..=limit + AFTERMATH);
                self.plan(scene, at, Event::Arrive { request, is_answered: false });
            }
        } else {
            self.plan(scene, arrives_at, Event::Arrive { request, is_answered: true });
        }
    }

    /// `life` is that of the latest agent.
    pub(super) fn handle(&mut self, scene: &mut Scene, event: Event, clock: Clock, life: Life) {
        match event {
            Event::Exit(key, started_at, code) => {
                if self.containers.get(&key).is_some_and(|container| container.started_at == started_at) {
                    self.end(scene, clock, key, code);
                }
            }
            Event::Arrive { request, is_answered } if scene.now < self.hung_until => {
                let (limit, reply) = request.call.time_limit();
                let overdue_by = self.hung_until.saturating_sub(request.sent_at + limit);
                let times_out = overdue_by > 0 && request.call != Call::Wait;
                if times_out && is_answered {
                    self.reply(scene, request.sent_at + limit, request.caller, reply);
                }
                if !times_out || overdue_by <= AFTERMATH {
                    self.plan(
                        scene,
                        self.hung_until,
                        Event::Arrive { request, is_answered: is_answered && !times_out },
                    );
                }
            }
            Event::Arrive { request, is_answered } => {
                let (caller, orphaned) = (request.caller, request.caller.0 != life);
                let too_late = orphaned && scene.now > request.sent_at + AFTERMATH;
                // The engine is down, or has been since the call was made.
                let reply = if too_late || (request.sent_at < self.outage.1 && self.outage.0 <= scene.now) {
                    Some(Reply::Unreachable)
                } else if request.call == Call::Wait && !is_answered {
                    None
                } else {
                    self.carry_out(scene, request, orphaned || !is_answered)
                };
                if let Some(reply) = reply.filter(|_| is_answered) {
                    let at = scene.now + scene.rng.u64(1..=20);
                    self.reply(scene, at, caller, reply);
                }
            }
        }
    }

    fn carry_out(&mut self, scene: &mut Scene, request: Request, is_late: bool) -> Option<Reply> {
        let Request { call, container: key, blueprint, digest: pin, caller, sent_at } = request;
        let tagged = digest(scene.build);
        if call == Call::Pull {
            let digest = pin.unwrap_or_else(|| tagged.clone());
            if digest != tagged {
                scene.saw(Path::Pinned);
            }

            return Some(Reply::Pulled(digest));
        }
        let is_wedged = |container: &Container| scene.now < container.wedged_until;
        let Some(container) = self.containers.get_mut(&key).filter(|_| call != Call::Remove) else {
            return Some(match (call, blueprint) {
                (Call::Create, _) if scene.now < self.broken.0 => {
                    judge::failed_by_node(scene, self.node, key.0, self.broken.1.is_some());
                    Reply::Broken(self.broken.1)
                }
                (Call::Create, Some(blueprint)) => self.create(key, &blueprint, pin.unwrap_or(tagged)),
                (Call::Remove, _) if self.containers.iter().any(|(it, c)| it.0 == key.0 && is_wedged(c)) => {
                    Reply::Refused
                }
                (Call::Remove, _) => {
                    self.remove_tasks(scene, |task| task == key.0);
                    Reply::Done
                }
                (Call::Pull | Call::Signal | Call::Kill | Call::Discard, _) => Reply::Done,
                (Call::Inspect | Call::Wait, _) => Reply::Found(Found::Missing),
                (Call::Create | Call::Start | Call::Restart | Call::Probe(_), _) => Reply::Refused,
            });
        };
        let running = container.is_running();
        Some(match call {
            _ if is_wedged(container) => Reply::Refused,
            Call::Create if matches!(container.found, Found::NeverStarted) => {
                // The runtime makes a container again that has never started and is of another build.
                container.digest = pin.unwrap_or(tagged);
                Reply::Done
            }
            Call::Pull | Call::Create | Call::Remove => Reply::Done,
            Call::Discard => {
                self.remove(scene, |task, index| (task, index) == key);
                Reply::Done
            }
            Call::Start if container.found != Found::NeverStarted => Reply::Done,
            // The engine takes the starts of one container in turn, so none is overtaken by a later one.
            Call::Restart if running || container.started_at > sent_at => Reply::Done,
            Call::Start | Call::Restart => self.start(scene, key, is_late),
            Call::Wait if running => {
                container.waiters.push(caller);
                return None;
            }
            Call::Inspect | Call::Wait => Reply::Found(container.found.clone()),
            Call::Probe(_) if !running => Reply::Refused,
            Call::Probe(_) => {
                if container.is_ill || scene.now < container.started_at + container.program.healthy_after {
                    judge::failed_check(scene, self.node, key.0);
                    return Some(Reply::Ill);
                }
                judge::passed(scene, self.node, key.0, key.1);
                Reply::Done
            }
            Call::Signal | Call::Kill if !running => Reply::Done,
            Call::Signal | Call::Kill => {
                let (stops_in, code) =
                    if call == Call::Kill { (Some(10), KILLED) } else { (container.program.stops_in, 143) };
                let exit = Event::Exit(key, container.started_at, code);
                judge::signalled(scene, self.node, key.0, key.1);
                if let Some(delay) = stops_in {
                    self.plan(scene, scene.now + delay, exit);
                }
                Reply::Done
            }
        })
    }

    fn create(&mut self, key: Key, blueprint: &Blueprint, digest: String) -> Reply {
        let container = Container {
            digest,
            program: blueprint.programs[key.1],
            is_bad: blueprint.is_bad,
            port: blueprint.port.filter(|_| key.1 + 1 == blueprint.programs.len()),
            found: Found::NeverStarted,
            started_at: 0,
            is_ill: false,
            wedged_until: 0,
            waiters: Vec::new(),
        };
        self.containers.insert(key, container);
        Reply::Done
    }

    fn start(&mut self, scene: &mut Scene, key: Key, is_late: bool) -> Reply {
        let port = self.containers[&key].port;
        let holds = |other: &Container| port.is_some() && other.port == port && other.is_running();
        if let Some((&holder, _)) = self.containers.iter().find(|(_, other)| holds(other)) {
            judge::port_clash(scene, self.node, key, holder);
            return Reply::Refused;
        }
        let Some(container) = self.containers.get_mut(&key) else { return Reply::Refused };
        let name = Name::Container(key.0, key.1);
        trace!(scene, "{} {name} RUNS {}", Name::Node(self.node), container.digest);
        if is_late {
            scene.saw(Path::LateStart);
        }
        judge::started(scene, self.node, key.0, key.1, &container.digest);
        let fails = container.is_bad && scene.strikes(Fault::BadRelease, name);
        (container.found, container.started_at) = (Found::Running(Started::default()), scene.now);
        container.is_ill = fails && scene.rng.bool();
        let end = if fails && !container.is_ill {
            Some((scene.span(1, 12 * SECOND), 1))
        } else {
            container.program.job
        };
        if let Some((runs_for, code)) = end {
            self.plan(scene, scene.now + runs_for, Event::Exit(key, scene.now, code));
        }
        Reply::Done
    }

    pub(super) fn end(&mut self, scene: &mut Scene, clock: Clock, key: Key, code: i32) {
        let Some(container) = self.containers.get_mut(&key).filter(|it| it.is_running()) else { return };
        trace!(scene, "{} {} EXITS with {code}", Name::Node(self.node), Name::Container(key.0, key.1));
        judge::ended(scene, self.node, key.0, key.1, Some(code));
        if !self.is_watched {
            scene.saw(Path::DiedUnwatched);
        }
        container.found =
            Found::Exited(Exit { code: Some(code), out_of_memory: false, at: Some(scene.date(clock)) });
        let (found, waiters) = (container.found.clone(), std::mem::take(&mut container.waiters));
        self.tell(scene, waiters, &found);
    }

    fn tell(&self, scene: &mut Scene, waiters: Vec<Caller>, found: &Found) {
        for caller in waiters {
            let at = scene.now + self.away_for(scene.now) + scene.rng.u64(1..=100);
            self.reply(scene, at, caller, Reply::Found(found.clone()));
        }
    }

    /// The agent cleans up, which stops whatever still runs.
    fn remove_tasks(&mut self, scene: &mut Scene, which: impl Fn(TaskId) -> bool) {
        for (key, _) in self.containers.iter().filter(|(key, it)| which(key.0) && it.is_running()) {
            judge::check_cause(scene, self.node, key.0, key.1);
        }
        self.remove(scene, |task, _| which(task));
    }

    pub(super) fn remove(&mut self, scene: &mut Scene, which: impl Fn(TaskId, usize) -> bool) {
        let removed: Vec<_> = self.containers.extract_if(.., |key, _| which(key.0, key.1)).collect();

        for ((task, index), container) in removed {
            if container.is_running() {
                trace!(
                    scene,
                    "{} {} IS REMOVED as it runs",
                    Name::Node(self.node),
                    Name::Container(task, index)
                );
                judge::ended(scene, self.node, task, index, None);
            }
            self.tell(scene, container.waiters, &Found::Missing);
        }
    }

    /// Returns whether the engine answered.
    pub(super) fn sweep(&mut self, scene: &mut Scene, is_owned: impl Fn(TaskId) -> bool) -> bool {
        let answers = self.away_for(scene.now) == 0;
        if answers {
            self.remove_tasks(scene, |task| !is_owned(task));
        }
        answers
    }
}
