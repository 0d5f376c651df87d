//! The agent around the real `Roster` and `Lifecycle`, after `supervisor/{mod,task}.rs` and `journal/`
//! of `stowline-agent`.
//!
//! A step is submitted to the journal, and its report and the actions that need a commit wait for that.
//! One transaction is written at a time, and takes all that was submitted meanwhile.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use stowline_lifecycle::roster::{Membership, Order, Roster};
use stowline_lifecycle::{self as lifecycle, Action, Lifecycle, Operation, Settings, State};
use stowline_model::id::TaskId;
use stowline_model::link::Origin;
use stowline_model::observation::{Stop, StopCode, TaskObservation, TaskReport, TaskStatus};
use stowline_model::spec::TaskSpec;

use super::engine::Reply;
use super::jobs::{JobId, Jobs};
use super::link::Link;
use super::{Exit, Host};
use crate::network::ConnectionId;
use crate::scene::{MINUTE, Name, SECOND, Scene, trace};
use crate::tally::{Fault, Path};
use crate::{Sabotage, judge};

pub(crate) const CLEANUP_WAIT: u64 = MINUTE;
const DEPENDENCY_DEADLINE: Duration = Duration::from_secs(180);
const LONGEST_SLEEP: u64 = MINUTE;
const HANDOVER_PAUSE: u64 = SECOND;

pub(crate) enum Event {
    Dial,
    GreetingTimeout(ConnectionId),
    Beat(ConnectionId),
    Written,
    Wake(TaskId),
    Reply(JobId, Reply),
    Sweep,
    Examine,
    Handover(TaskId),
}

#[derive(Clone)]
pub(crate) struct Record {
    spec: Arc<TaskSpec>,
    pub(super) origin: Origin,
    incarnation: String,
    released: bool,
    sequence: u64,
    state: State,
}

/// A change to the journal, and what waits for it.
enum Submission {
    Step(Box<Step>),
    Remove(TaskId),
    Joined(Membership),
}

struct Step {
    task: TaskId,
    record: Option<Record>,
    actions: Vec<Action>,
    report: Option<TaskReport>,
}

pub(super) struct Task {
    pub(super) spec: Arc<TaskSpec>,
    pub(super) lifecycle: Lifecycle,
    /// As last submitted, and the observation that goes with its sequence number.
    pub(super) record: Record,
    observation: Option<TaskObservation>,
    commits: usize,
    wake_at: Option<u64>,
    is_being_removed: bool,
}

pub(super) struct Agent {
    pub(super) roster: Roster,
    pub(super) link: Link,
    pub(super) jobs: Jobs,
    pub(super) tasks: BTreeMap<TaskId, Task>,
    pub(super) exit: Option<Exit>,
    /// As last submitted to the journal.
    pub(super) membership: Option<Membership>,
    settings: Settings,
    submitted: Vec<Submission>,
    writing: Vec<Submission>,
}

impl Agent {
    pub(super) fn start(scene: &mut Scene, host: &mut Host) -> Self {
        let settings = Settings {
            dependency_deadline: DEPENDENCY_DEADLINE,
            pull_upfront: scene.one_in(3),
            pull_failure_stops_task: scene.one_in(3),
            ..Settings::default()
        };
        let mut agent = Self {
            roster: Roster::with_capacity(host.facts.capacity.clone()),
            link: Link::new(scene),
            membership: host.membership.clone(),
            jobs: Jobs::default(),
            tasks: BTreeMap::new(),
            exit: None,
            settings,
            submitted: Vec::new(),
            writing: Vec::new(),
        };
        for (&task, record) in &host.journal {
            let mut record = record.clone();
            if scene.sabotage == Some(Sabotage::ForgetHasStarted) {
                record.state = State::default();
            }
            agent.roster.adopt(task, &record.incarnation, record.released);
            agent.roster.weigh(task, record.spec.demand());
            agent.spawn(scene, host, task, record);
        }
        agent.examine(scene, host);
        host.after(scene, 0, Event::Dial);
        host.after(scene, 0, Event::Sweep);
        agent
    }

    /// A transaction that is under way may or may not have reached the disk. Returns the open connection.
    pub(super) fn end(mut self, scene: &mut Scene, host: &mut Host) -> Option<ConnectionId> {
        if scene.rng.bool() {
            self.writing.iter_mut().for_each(|it| store(host, it));
        }
        self.link.connection()
    }

    pub(super) fn handle(&mut self, scene: &mut Scene, host: &mut Host, event: Event) {
        match event {
            Event::Dial => self.dial(scene, host),
            Event::GreetingTimeout(connection) => self.greeting_timeout(scene, host, connection),
            Event::Beat(connection) => self.beat(scene, host, connection),
            Event::Written => self.written(scene, host),
            Event::Wake(task) => {
                if self
                    .tasks
                    .get_mut(&task)
                    .and_then(|it| it.wake_at.take_if(|at| *at == scene.now))
                    .is_some()
                {
                    self.obey(scene, host, task, lifecycle::Event::Tick, false);
                }
            }
            Event::Reply(job, reply) => self.proceed(scene, host, job, reply),
            Event::Sweep => self.sweep(scene, host),
            Event::Examine => self.examine(scene, host),
            Event::Handover(task) => self.await_handover(scene, host, task),
        }
    }

    pub(super) fn carry_out(&mut self, scene: &mut Scene, host: &Host, order: Order) {
        match order {
            Order::Run(task, mut spec) => {
                if scene.sabotage == Some(Sabotage::DropDependencies) {
                    Arc::make_mut(&mut spec).containers.iter_mut().for_each(|it| it.depends_on.clear());
                }
                if !host.hands_over || scene.sabotage == Some(Sabotage::SkipHandover) {
                    Arc::make_mut(&mut spec).replaces.clear();
                }
                if scene.sabotage == Some(Sabotage::DropPins) {
                    Arc::make_mut(&mut spec).containers.iter_mut().for_each(|it| it.pin = None);
                }
                trace!(scene, "{} takes on {}", host.name(), Name::Task(task));
                judge::taken_on(scene, host.index, task, &spec);
                let (origin, incarnation) =
                    (self.roster.origin(task).cloned().unwrap_or_default(), self.incarnation());
                let record = Record {
                    spec,
                    origin,
                    incarnation,
                    released: false,
                    sequence: 0,
                    state: State::default(),
                };
                self.spawn(scene, host, task, record);
            }
            Order::Stop(..) if scene.sabotage == Some(Sabotage::IgnoreStops) => {}
            Order::Stop(task, stop) => self.obey(scene, host, task, lifecycle::Event::Stop(stop), false),
            Order::Release(id) => {
                let Some(task) = self.tasks.get_mut(&id) else { return };
                task.record.released = true;
                if task.lifecycle.status() < TaskStatus::Stopping {
                    trace!(scene, "{} stops the leftover {}", host.name(), Name::Task(id));
                    scene.saw(Path::Leftover);
                }
                let stop = Stop { code: StopCode::TerminationNotice, reason: "released".to_owned() };
                self.obey(scene, host, id, lifecycle::Event::Stop(stop), true);
            }
            Order::Reclaim(task) | Order::Strand(task) if !scene.judge.has_rewound => {
                let story =
                    format!("{} was told again of {} after its release", host.name(), Name::Task(task));
                scene.fail(judge::Check::Forward, story);
            }
            Order::Reclaim(id) => {
                scene.saw(Path::Reclaimed);
                let incarnation = self.incarnation();
                let Some(task) = self.tasks.get_mut(&id) else { return };
                (task.record.released, task.record.incarnation) = (false, incarnation);
                self.obey(scene, host, id, lifecycle::Event::Tick, true);
            }
            Order::Strand(task) => {
                trace!(scene, "{} strands {}", host.name(), Name::Task(task));
                judge::stranded(scene, host.index, task);
            }
        }
    }

    fn incarnation(&self) -> String {
        self.membership.as_ref().map(Membership::incarnation).unwrap_or_default()
    }

    /// The journal keeps its order, so this is durable by the time that any later order is.
    pub(super) fn remember(&mut self, scene: &mut Scene, host: &Host, membership: Membership) {
        if self.membership.replace(membership.clone()).as_ref() != Some(&membership) {
            self.submit(scene, host, Submission::Joined(membership));
        }
    }

    /// Lets the task start once those that it replaces have stopped, by the journal and by the engine.
    fn await_handover(&mut self, scene: &mut Scene, host: &Host, id: TaskId) {
        let waits =
            |it: &&Task| it.lifecycle.awaits_handover() && it.lifecycle.status() == TaskStatus::Pending;
        let Some(task) = self.tasks.get(&id).filter(waits) else { return };
        let has_stopped = |old: &TaskId| {
            let has_ended =
                self.roster.report(*old).is_some_and(|it| it.observation.status == TaskStatus::Stopped);
            (has_ended || !self.tasks.contains_key(old)) && !host.engine.runs(*old)
        };
        if host.engine.away_for(scene.now) == 0 && task.spec.replaces.iter().all(has_stopped) {
            scene.saw(Path::HandedOver);
            self.obey(scene, host, id, lifecycle::Event::Handover, false);
        } else {
            host.after(scene, HANDOVER_PAUSE, Event::Handover(id));
        }
    }

    /// Removes the stopped tasks that are too many to keep for the whole clean-up wait.
    pub(super) fn drop_surplus(&mut self, scene: &mut Scene, host: &Host) {
        for id in self.roster.poll_surplus() {
            if self.tasks.get_mut(&id).is_some_and(|task| !mem::replace(&mut task.is_being_removed, true)) {
                self.remove(scene, host, id);
            }
        }
    }

    fn spawn(&mut self, scene: &mut Scene, host: &Host, id: TaskId, record: Record) {
        let (spec, now) = (Arc::clone(&record.spec), scene.date(host.clock));
        self.roster.classify(id, &spec.family, &record.origin);
        let (lifecycle, actions) =
            Lifecycle::restore(Arc::clone(&spec), self.settings, record.state.clone(), now);
        let task = Task {
            spec,
            lifecycle,
            record,
            observation: None,
            commits: 0,
            wake_at: None,
            is_being_removed: false,
        };
        self.tasks.insert(id, task);
        self.step(scene, host, id, actions, false);
        host.after(scene, 0, Event::Handover(id));
    }

    pub(super) fn obey(
        &mut self,
        scene: &mut Scene,
        host: &Host,
        id: TaskId,
        event: lifecycle::Event,
        standing_changed: bool,
    ) {
        if let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.is_being_removed) {
            let actions = task.lifecycle.handle(event, scene.date(host.clock));
            self.step(scene, host, id, actions, standing_changed);
        }
    }

    fn step(
        &mut self,
        scene: &mut Scene,
        host: &Host,
        id: TaskId,
        actions: Vec<Action>,
        standing_changed: bool,
    ) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let (held, mut free): (Vec<_>, Vec<_>) =
            actions.into_iter().partition(|it| it.operation.needs_commit());
        for action in &held {
            match action.operation {
                Operation::Discard => judge::given_up(scene, host.index, id, action.container),
                Operation::Kill => judge::killing(scene, host.index, id, action.container),
                _ => {}
            }
        }
        let mut submission = Step { task: id, record: None, actions: held, report: None };
        if standing_changed || task.observation.is_none() || task.record.state != *task.lifecycle.state() {
            task.record.state.clone_from(task.lifecycle.state());
            let observation = task.lifecycle.observation();
            if task.observation.as_ref() != Some(&observation) {
                task.record.sequence += 1;
                task.observation = Some(observation.clone());
                submission.report =
                    Some(TaskReport { task: id, sequence: task.record.sequence, observation });
            }
            submission.record = Some(task.record.clone());
        }
        // With nothing to store, actions still queue behind the commits that are under way.
        if submission.record.is_none() && (task.commits == 0 || submission.actions.is_empty()) {
            free.append(&mut submission.actions);
        } else {
            task.commits += 1;
            self.submit(scene, host, Submission::Step(Box::new(submission)));
        }
        free.into_iter().for_each(|action| self.launch(scene, host, id, action));
        self.plan(scene, host, id);
    }

    /// Sleeps until the task's next deadline, or removes it if its time has come.
    fn plan(&mut self, scene: &mut Scene, host: &Host, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.is_being_removed) else { return };
        let now = scene.date(host.clock);
        let stopped_at = task.observation.as_ref().and_then(|it| it.stopped_at);
        let removal = stopped_at
            .filter(|_| task.record.released && task.commits == 0)
            .filter(|_| scene.sabotage != Some(Sabotage::KeepStoppedTasks))
            .map(|at| at + Duration::from_millis(CLEANUP_WAIT));
        if removal.is_some_and(|at| at <= now) {
            task.is_being_removed = true;
            return self.remove(scene, host, id);
        }
        let sleep = task.lifecycle.deadline().or(removal).map(|at| at.since(now).as_millis() as u64);
        let wake_at = sleep.map(|sleep| scene.now + sleep.min(LONGEST_SLEEP));
        if let Some(at) = wake_at.filter(|_| wake_at != task.wake_at) {
            host.after(scene, at - scene.now, Event::Wake(id));
        }
        task.wake_at = wake_at;
    }

    /// Its containers are gone, and the journal's record goes last.
    pub(super) fn removed(&mut self, scene: &mut Scene, host: &Host, task: TaskId) {
        self.submit(scene, host, Submission::Remove(task));
    }

    fn submit(&mut self, scene: &mut Scene, host: &Host, submission: Submission) {
        self.submitted.push(submission);
        self.write(scene, host);
    }

    fn write(&mut self, scene: &mut Scene, host: &Host) {
        if self.writing.is_empty() && !self.submitted.is_empty() {
            self.writing = mem::take(&mut self.submitted);
            let slow = scene.strikes(Fault::SlowJournal, host.name());
            let delay = if slow { scene.span(50, 5 * SECOND) } else { scene.rng.u64(1..=10) };
            host.after(scene, delay, Event::Written);
        }
    }

    fn written(&mut self, scene: &mut Scene, host: &mut Host) {
        let mut written = mem::take(&mut self.writing);
        if scene.strikes(Fault::CrashBeforeJournal, host.name()) {
            self.exit = Some(Exit::Crashed);
            return;
        }
        written.iter_mut().for_each(|submission| store(host, submission));
        if scene.strikes(Fault::CrashAfterJournal, host.name()) {
            self.exit = Some(Exit::Crashed);
            return;
        }
        written.into_iter().for_each(|submission| self.let_go(scene, host, submission));
        self.write(scene, host);
    }

    fn let_go(&mut self, scene: &mut Scene, host: &Host, submission: Submission) {
        let Step { task: id, actions, report, .. } = match submission {
            Submission::Step(step) => *step,
            Submission::Remove(id) => {
                self.tasks.remove(&id);
                return self.roster.forget(id);
            }
            Submission::Joined(_) => return,
        };
        self.tasks.entry(id).and_modify(|task| task.commits -= 1);
        actions.into_iter().for_each(|action| self.launch(scene, host, id, action));
        if let Some(report) = report {
            let release = self.roster.record(report);
            for order in release.into_iter().chain(self.roster.poll_runs()) {
                scene.saw(Path::WaitedForLeftover);
                self.carry_out(scene, host, order);
            }
            self.drop_surplus(scene, host);
        }
        self.plan(scene, host, id);
    }
}

fn store(host: &mut Host, submission: &mut Submission) {
    match submission {
        Submission::Step(step) => host.journal.extend(step.record.take().map(|it| (step.task, it))),
        Submission::Remove(task) => drop(host.journal.remove(task)),
        Submission::Joined(membership) => host.membership = Some(membership.clone()),
    }
}
