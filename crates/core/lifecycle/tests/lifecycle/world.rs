//! A driver and a runtime on a virtual clock.
//!
//! The runtime is naive: it starts whatever it is told to, even a container that has run. What it
//! really did is kept in [`Truth`], apart from what the lifecycle believes.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use stowline_lifecycle::{
    Action, ContainerFailure, Event, Exit, Found, Lifecycle, Operation, Outcome, ProbeResult, Started, State,
};
use stowline_model::observation::{
    ContainerObservation, Fault, RuntimeKind, Stop, StopCode, TaskObservation,
};
use stowline_model::time::Timestamp;

use crate::script::Script;

/// A probe that begins this shortly before the container turns healthy lasts until then, and passes.
const PROBE_REACH: i64 = 750;

/// A container that fails its kills gives way after this many signals and kills.
const REFUSED_KILLS: usize = 8;

#[derive(Debug, Clone, Default)]
pub(crate) struct Truth {
    pub(crate) created_at: Option<i64>,
    pub(crate) starts: Vec<i64>,
    pub(crate) exits: Vec<(i64, Option<i32>)>,
    pub(crate) probes: Vec<(i64, bool)>,
    /// The number of signals and kills.
    pub(crate) stops: Vec<i64>,
    /// The driver's waits for the exit.
    watchers: Vec<Action>,
}

impl Truth {
    pub(crate) fn is_running(&self) -> bool {
        self.starts.len() > self.exits.len()
    }

    fn last_exit(&self) -> Option<Exit> {
        let &(at, code) = self.exits.last().filter(|_| !self.is_running())?;
        Some(Exit { code, out_of_memory: false, at: Some(Timestamp(at)) })
    }
}

#[derive(Debug, Clone)]
enum Step {
    Act(Action),
    Deliver(Event),
    /// The given run of a container, counted from 1, ends if that is still under way.
    Exit {
        container: usize,
        run: usize,
        code: Option<i32>,
    },
    StopTask,
    Handover,
    Crash {
        down_for: i64,
    },
    Boot,
}

pub(crate) struct World {
    pub(crate) script: Script,
    pub(crate) truth: Vec<Truth>,
    /// Each durable observation, in order.
    pub(crate) reports: Vec<TaskObservation>,
    /// With a seed, calls take time, answers come late and twice, and commits lag.
    chaos: Option<Rng>,
    now: i64,
    steps: BTreeMap<(i64, u64), Step>,
    serial: u64,
    lifecycle: Option<Lifecycle>,
    journal: State,
    stop_ordered: bool,
}

impl World {
    pub(crate) fn new(script: Script, chaos: Option<Rng>) -> Self {
        let mut world = Self {
            truth: vec![Truth::default(); script.behaviours.len()],
            script,
            reports: Vec::new(),
            chaos,
            now: 0,
            steps: BTreeMap::new(),
            serial: 0,
            lifecycle: None,
            journal: State::default(),
            stop_ordered: false,
        };
        world.schedule(0, Step::Boot);
        if let Some(at) = world.script.stop_at {
            world.schedule(at, Step::StopTask);
        }
        world
    }

    pub(crate) fn crash(&mut self, at: i64, down_for: i64) {
        self.schedule(at - self.now, Step::Crash { down_for });
    }

    pub(crate) fn run_until(&mut self, end: i64) -> TaskObservation {
        loop {
            let step = self.steps.first_key_value().map(|(&(at, _), _)| at);
            let deadline = self.lifecycle.as_ref().and_then(Lifecycle::deadline).map(|at| at.0);
            let Some(next) = step.into_iter().chain(deadline).min().filter(|&next| next <= end) else {
                break;
            };
            self.now = next;
            if step == Some(next) {
                let (_, step) = self.steps.pop_first().unwrap();
                self.take(step);
            } else {
                self.deliver(Event::Tick);
            }
        }
        self.now = end;
        self.commit();
        self.reports.last().unwrap().clone()
    }

    pub(crate) fn seen(&self, name: &str) -> &ContainerObservation {
        &self.reports.last().unwrap().containers[self.script.spec.position(name).unwrap()]
    }

    pub(crate) fn truth_of(&self, name: &str) -> &Truth {
        &self.truth[self.script.spec.position(name).unwrap()]
    }

    fn schedule(&mut self, delay: i64, step: Step) {
        self.serial += 1;
        self.steps.insert((self.now + delay, self.serial), step);
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.chaos.as_mut().is_some_and(|rng| rng.u32(..one_in) == 0)
    }

    fn lag(&mut self) -> i64 {
        let longest = if self.chance(6) { 3000 } else { 200 };
        self.chaos.as_mut().map_or(0, |rng| rng.i64(1..longest))
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Act(action) => self.act(action),
            Step::Deliver(event) => self.deliver(event),
            Step::Exit { container, run, code } => self.exit(container, run, code),
            Step::StopTask => {
                self.stop_ordered = true;
                let stop = Stop { code: StopCode::UserInitiated, reason: "Task stopped by user".to_owned() };
                self.deliver(Event::Stop(stop));
            }
            Step::Handover => self.deliver(Event::Handover),
            Step::Crash { down_for } if self.lifecycle.take().is_some() => {
                // Of the calls in flight some had reached the runtime. All answers are lost.
                let in_flight = self.steps.extract_if(.., |_, step| matches!(step, Step::Act(_)));
                for (_, step) in in_flight.collect::<Vec<_>>() {
                    if self.chance(2) {
                        self.take(step);
                    }
                }
                self.steps.retain(|_, step| !matches!(step, Step::Deliver(_)));
                self.truth.iter_mut().for_each(|truth| truth.watchers.clear());
                self.schedule(down_for, Step::Boot);
            }
            Step::Crash { .. } => {}
            Step::Boot => {
                let state = serde_json::from_str(&serde_json::to_string(&self.journal).unwrap()).unwrap();
                let (spec, now) = (Arc::new(self.script.spec.clone()), Timestamp(self.now));
                let (lifecycle, actions) = Lifecycle::restore(spec, self.script.settings, state, now);
                if let Some(at) = self.script.handover_at.filter(|_| lifecycle.awaits_handover()) {
                    self.schedule((at - self.now).max(0), Step::Handover);
                }
                self.lifecycle = Some(lifecycle);
                self.carry_out(actions);
                if self.stop_ordered {
                    let lag = self.lag();
                    self.schedule(lag, Step::StopTask);
                }
            }
        }
    }

    fn deliver(&mut self, event: Event) {
        if let Some(lifecycle) = &mut self.lifecycle {
            let actions = lifecycle.handle(event, Timestamp(self.now));
            self.carry_out(actions);
        }
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        let deadline = self.lifecycle.as_ref().unwrap().deadline();
        assert!(deadline.is_none_or(|at| at.0 > self.now), "a deadline in the past would spin the driver");
        if actions.iter().any(|action| action.operation.needs_commit()) || !self.chance(2) {
            self.commit();
        }
        for action in actions {
            let pull = self.script.behaviours[action.container].pull_delay;
            let delay = self.lag() + if action.operation == Operation::Pull { pull } else { 0 };
            self.schedule(delay, Step::Act(action));
        }
    }

    fn commit(&mut self) {
        if let Some(lifecycle) =
            self.lifecycle.as_ref().filter(|lifecycle| *lifecycle.state() != self.journal)
        {
            self.journal = lifecycle.state().clone();
            self.reports.push(lifecycle.observation());
        }
    }

    fn answer(&mut self, action: Action, outcome: Outcome, after: i64) {
        // A repeat of these would be a second, false statement rather than an echo.
        let repeatable = !matches!(outcome, Outcome::InDoubt | Outcome::Inspected(_));
        for _ in 0..=u8::from(repeatable && self.chance(5)) {
            let delay = after + self.lag();
            self.schedule(delay, Step::Deliver(action.answer(outcome.clone())));
        }
    }

    fn act(&mut self, action: Action) {
        let (container, now) = (action.container, self.now);
        let behaviour = self.script.behaviours[container].clone();
        let run = self.truth[container].starts.len();
        let failure = |name: &str| ContainerFailure {
            reason: format!("{name}: scripted failure"),
            fault: Some(Fault::Node),
        };
        let outcome = match action.operation {
            Operation::CancelPull => return,
            Operation::Discard => {
                self.exit(container, run, None);
                Outcome::Discarded
            }
            Operation::Pull if behaviour.fails("pull") => {
                Outcome::PullFailed(failure("CannotPullContainerError"))
            }
            Operation::Pull => Outcome::Pulled(Default::default()),
            Operation::Create if behaviour.fails("create") => {
                Outcome::CreateFailed(failure("CannotCreateContainerError"))
            }
            Operation::Create => {
                self.truth[container].created_at.get_or_insert(now);
                Outcome::Created { runtime: RuntimeKind::Simulated, id: container.to_string() }
            }
            Operation::Start if behaviour.fails(if run == 0 { "start" } else { "restart" }) => {
                Outcome::StartFailed(failure("CannotStartContainerError"))
            }
            Operation::Start if behaviour.fails("hang") => Outcome::Lost(failure("DockerTimeoutError")),
            Operation::Start => self.start(action),
            Operation::Inspect => Outcome::Inspected(self.inspect(action)),
            Operation::Probe { number } => return self.probe(action, number),
            Operation::Signal => {
                self.truth[container].stops.push(now);
                self.schedule(behaviour.stop_delay, Step::Exit { container, run, code: Some(0) });
                Outcome::Signalled
            }
            Operation::Kill => {
                self.truth[container].stops.push(now);
                let refused = behaviour.fails("kill") && self.truth[container].stops.len() <= REFUSED_KILLS;
                if !refused {
                    self.exit(container, run, Some(137));
                }
                Outcome::Killed { problem: refused.then(|| "permission denied".to_owned()) }
            }
        };
        self.answer(action, outcome, 0);
    }

    fn start(&mut self, action: Action) -> Outcome {
        let container = action.container;
        if self.chance(10) {
            return Outcome::InDoubt;
        }
        self.truth[container].starts.push(self.now);
        let run = self.truth[container].starts.len();
        if let Some(&(time, code)) = self.script.behaviours[container].runs.get(run - 1) {
            self.schedule(time, Step::Exit { container, run, code });
        }
        if self.chance(10) {
            return Outcome::InDoubt;
        }
        self.truth[container].watchers.push(action);
        Outcome::Started(Started::default())
    }

    fn inspect(&mut self, action: Action) -> Found {
        let truth = &mut self.truth[action.container];
        match truth.last_exit() {
            Some(Exit { code: None, .. }) => Found::Missing,
            Some(exit) => Found::Exited(exit),
            None if truth.is_running() => {
                truth.watchers.push(action);
                Found::Running(Started::default())
            }
            None => Found::NeverStarted,
        }
    }

    fn probe(&mut self, action: Action, number: u64) {
        let truth = &mut self.truth[action.container];
        let (verdict, takes) = match truth.starts.last().filter(|_| truth.is_running()) {
            None => (ProbeResult::Unknown, 0),
            Some(start) => {
                let (age, health) = (self.now - start, &self.script.behaviours[action.container].health);
                let soon =
                    health.iter().find(|&&(at, passes)| passes && (age..=age + PROBE_REACH).contains(&at));
                let passes = soon.or(health.iter().rfind(|(at, _)| *at <= age)).is_some_and(|entry| entry.1);
                truth.probes.push((self.now, passes));
                let verdict = if passes {
                    ProbeResult::Passed
                } else {
                    ProbeResult::Failed { output: "not ready".into() }
                };
                (verdict, soon.map_or(0, |(at, _)| at - age))
            }
        };
        self.answer(action, Outcome::Probed { number, verdict }, takes);
    }

    fn exit(&mut self, container: usize, run: usize, code: Option<i32>) {
        let truth = &mut self.truth[container];
        if truth.is_running() && truth.starts.len() == run {
            truth.exits.push((self.now, code));
            let exit = truth.last_exit().unwrap();
            for watcher in std::mem::take(&mut truth.watchers) {
                self.answer(watcher, Outcome::Exited(exit), 0);
            }
        }
    }
}
