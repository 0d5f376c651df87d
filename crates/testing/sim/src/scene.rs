//! What every actor shares: true time, the one source of randomness, the queue of events, the network,
//! the disk of the store, the provider of machines, and the judge who watches.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::fmt::{self, Write};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use stowline_model::id::TaskId;
use stowline_model::link::{AgentMessage, ServerMessage};
use stowline_model::spec::TaskSpec;
use stowline_model::time::Timestamp;

use crate::blueprint::Blueprint;
use crate::cloud::{self, Cloud};
use crate::judge::{Check, Judge, Violation};
use crate::network::{ConnectionId, Frame, Network};
use crate::store::Store;
use crate::tally::{Fault, Path, Tally};
use crate::{Sabotage, copy, node, server};

/// True time and spans of it are milliseconds since the run began. No actor can read true time as a date.
pub(crate) const SECOND: u64 = 1000;
pub(crate) const MINUTE: u64 = 60 * SECOND;
const FIRST_DATE: i64 = 1_800_000_000_000;

pub(crate) const fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

pub(crate) enum Event {
    ToServer(ConnectionId, Frame<AgentMessage>),
    ToNode(ConnectionId, Frame<ServerMessage>),
    Server(server::Event),
    Node(usize, node::Event),
    Cloud(Box<cloud::Call>),
    Copy(Box<copy::Copy>),
    Request,
    Strike(Fault),
    /// The faults and the requests are over.
    Calm,
    Look,
}

/// The offset of a wall clock from the true date.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clock(pub(crate) i64);

pub(crate) struct Scene {
    pub(crate) now: u64,
    pub(crate) rng: fastrand::Rng,
    /// The number of times in a thousand that each fault strikes where it can.
    pub(crate) odds: [u32; Fault::ALL.len()],
    pub(crate) sabotage: Option<Sabotage>,
    /// The panic that is unwinding the server's step is an injected fault.
    pub(crate) expects_panic: bool,
    pub(crate) network: Network,
    pub(crate) store: Store,
    pub(crate) cloud: Cloud,
    pub(crate) blueprints: Vec<Rc<Blueprint>>,
    /// The build that the registry's one tag names now.
    pub(crate) build: u32,
    /// The copies of agents that have dialled, and wait for an answer.
    pub(crate) copies: BTreeMap<ConnectionId, copy::Copy>,
    pub(crate) judge: Judge,
    pub(crate) tally: Tally,
    pub(crate) trace: Option<String>,
    /// The first violation of each check.
    pub(crate) violations: Vec<Violation>,
    /// Each entry has the time, a number that keeps events of one time in order, and an index into `events`.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    events: Vec<Option<Event>>,
    vacant: Vec<usize>,
    overdue: VecDeque<Event>,
    scheduled: u64,
}

/// Adds a line to the trace. Its arguments are not evaluated unless there is one.
macro_rules! trace {
    ($scene:expr, $($line:tt)*) => {
        if $scene.trace.is_some() {
            let line = format!($($line)*);
            $scene.write(&line);
        }
    };
}
pub(crate) use trace;

impl Scene {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>, traced: bool) -> Self {
        Self {
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            odds: [0; Fault::ALL.len()],
            sabotage,
            expects_panic: false,
            network: Network::default(),
            store: Store::default(),
            cloud: Cloud::default(),
            blueprints: Vec::new(),
            build: 0,
            copies: BTreeMap::new(),
            judge: Judge::default(),
            tally: Tally::default(),
            trace: traced.then(String::new),
            violations: Vec::new(),
            queue: BinaryHeap::new(),
            events: Vec::new(),
            vacant: Vec::new(),
            overdue: VecDeque::new(),
            scheduled: 0,
        }
    }

    pub(crate) fn at(&mut self, time: u64, event: Event) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[place] = Some(event);
        self.scheduled += 1;
        self.queue.push(Reverse((time.max(self.now), self.scheduled, place)));
    }

    /// Has these events come next, ahead of any others of this instant.
    pub(crate) fn put_first(&mut self, events: Vec<Event>) {
        events.into_iter().rev().for_each(|event| self.overdue.push_front(event));
    }

    pub(crate) fn after(&mut self, delay: u64, event: Event) {
        self.at(self.now + delay, event);
    }

    pub(crate) fn within(&mut self, delays: RangeInclusive<u64>, event: Event) {
        let delay = self.rng.u64(delays);
        self.after(delay, event);
    }

    /// Moves time on to the next event.
    pub(crate) fn next(&mut self) -> Option<Event> {
        if let Some(event) = self.overdue.pop_front() {
            return Some(event);
        }
        let Reverse((time, _, place)) = self.queue.pop()?;
        self.now = time;
        self.tally.events += 1;
        self.vacant.push(place);
        self.events[place].take()
    }

    /// Reads a monotonic clock, which no fault moves.
    pub(crate) const fn uptime(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    pub(crate) fn date(&self, clock: Clock) -> Timestamp {
        Timestamp(FIRST_DATE + self.now.cast_signed() + clock.0)
    }

    pub(crate) fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    pub(crate) fn pick_any<T>(&mut self, mut choices: Vec<T>) -> Option<T> {
        (!choices.is_empty()).then(|| choices.swap_remove(self.index(choices.len())))
    }

    /// The index is drawn as 32 bits, so that a seed means the same on every platform.
    pub(crate) fn index(&mut self, length: usize) -> usize {
        self.rng.u32(..length as u32) as usize
    }

    /// Draws a span that is as likely to be of one order of magnitude as of another.
    pub(crate) fn span(&mut self, shortest: u64, longest: u64) -> u64 {
        let doublings = self.rng.u32(0..=(longest / shortest).ilog2());
        let least = shortest << doublings;
        self.rng.u64(least..=(least * 2).min(longest))
    }

    /// Returns whether the fault strikes at this chance.
    pub(crate) fn strikes(&mut self, fault: Fault, who: impl fmt::Display) -> bool {
        let odds = self.odds[fault as usize];
        let strikes = odds > 0 && self.rng.u32(..1000) < odds;
        if strikes {
            self.struck(fault, who);
        }
        strikes
    }

    pub(crate) fn struck(&mut self, fault: Fault, who: impl fmt::Display) {
        self.tally.fault(fault);
        trace!(self, "{who} FAULT: {}", fault.describe());
    }

    pub(crate) fn saw(&mut self, path: Path) {
        self.tally.path(path);
    }

    pub(crate) fn fail(&mut self, check: Check, description: String) {
        if self.violations.iter().all(|violation| violation.check != check) {
            trace!(self, "VIOLATION of {check:?}: {description}");
            self.violations.push(Violation { check, at_milliseconds: self.now, description });
        }
    }

    pub(crate) fn write(&mut self, line: &str) {
        if let Some(trace) = &mut self.trace {
            let _ = writeln!(trace, "{:>5}.{:03} {line}", self.now / SECOND, self.now % SECOND);
        }
    }

    pub(crate) fn blueprint(&self, spec: &TaskSpec) -> Rc<Blueprint> {
        let found = self.blueprints.iter().find(|blueprint| blueprint.spec.family == spec.family);
        Rc::clone(found.expect("every task comes from a blueprint"))
    }
}

/// Short names for the trace.
#[derive(Clone, Copy)]
pub(crate) enum Name {
    Node(usize),
    Task(TaskId),
    Container(TaskId, usize),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(f, "node{node}"),
            Self::Task(task) => write!(f, "task{}", task.sequence()),
            Self::Container(task, container) => write!(f, "task{}/c{container}", task.sequence()),
        }
    }
}
