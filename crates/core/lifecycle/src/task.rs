//! The task as a whole: which container may move next, and why the task stops.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowline_model::observation::{
    ContainerObservation, Fault, Health, Stop, StopCode, TaskObservation, TaskStatus,
};
use stowline_model::spec::{Condition, Edge, TaskSpec};
use stowline_model::time::Timestamp;

use crate::container::{Container, ContainerRecord, Phase, Transient};
use crate::event::{Action, Event, Image, Operation, Outcome};
use crate::ordering::{self, Wait};
use crate::reason;

/// ECS gives this code to a container that its dependencies kept from starting.
const BLOCKED_EXIT_CODE: i32 = 143;

/// The node's settings. They are not stored, so a change reaches adopted tasks too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// The longest wait for a dependency that has no `startTimeout`.
    pub dependency_deadline: Duration,
    /// The stop timeout of containers that have no `stopTimeout`.
    pub stop_timeout: Duration,
    /// Every image is pulled at once, without waiting for conditions.
    pub pull_upfront: bool,
    /// A failed pull stops the task even if the container is not essential.
    pub pull_failure_stops_task: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dependency_deadline: Duration::from_secs(3 * 3600),
            stop_timeout: Duration::from_secs(30),
            pull_upfront: false,
            pull_failure_stops_task: false,
        }
    }
}

/// Everything that must outlive the agent. It is stored, so a field may be added but never renamed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    stop: Option<Stop>,
    /// The party at fault, if the task failed to start.
    fault: Option<Fault>,
    /// This field and the next are set only for a task that replaces others.
    images_ready: bool,
    handed_over: bool,
    started_at: Option<Timestamp>,
    stopping_at: Option<Timestamp>,
    stopped_at: Option<Timestamp>,
    containers: Vec<ContainerRecord>,
}

/// See the [crate documentation](crate) for the calling order.
#[derive(Debug, Clone)]
pub struct Lifecycle {
    spec: Arc<TaskSpec>,
    edges: Vec<Edge>,
    settings: Settings,
    state: State,
    transient: Vec<Transient>,
    now: Timestamp,
    actions: Vec<Action>,
}

impl Lifecycle {
    pub fn new(spec: Arc<TaskSpec>, settings: Settings, now: Timestamp) -> (Self, Vec<Action>) {
        Self::restore(spec, settings, State::default(), now)
    }

    /// Carries on from the last durable state. The default state is that of a new task.
    pub fn restore(
        spec: Arc<TaskSpec>,
        settings: Settings,
        mut state: State,
        now: Timestamp,
    ) -> (Self, Vec<Action>) {
        let count = spec.containers.len();
        state.containers.resize_with(count, ContainerRecord::default);
        let (edges, transient) = (spec.edges(), vec![Transient::default(); count]);
        let mut task = Self { spec, edges, settings, state, transient, now, actions: Vec::new() };
        if let Some(detail) = task.refusal() {
            task.fail_to_start(&detail, Some(Fault::Task));
        }
        for index in 0..count {
            task.step(index, |container| container.resume());
        }
        let actions = task.advance();
        (task, actions)
    }

    pub fn handle(&mut self, event: Event, now: Timestamp) -> Vec<Action> {
        let set_back = self.now.since(now);
        self.now = now;
        if !set_back.is_zero() {
            (0..self.transient.len()).for_each(|index| self.container(index).rewind(set_back));
        }
        match event {
            Event::Tick => {}
            Event::Stop(stop) => self.begin_stop(stop.code, stop.reason),
            Event::Handover => self.state.handed_over = true,
            Event::Container { container, run, outcome } => self.handle_outcome(container, run, outcome),
        }
        self.advance()
    }

    /// Returns when [`Event::Tick`] is next due. `None` means that only an answer or a stop can change anything.
    pub fn deadline(&self) -> Option<Timestamp> {
        let waits = self.edges.iter().filter(|edge| self.blocks(edge)).filter_map(|edge| self.expiry(edge));
        let own = self.transient.iter().zip(&self.state.containers).enumerate();
        waits
            .chain(
                own.filter_map(|(index, (transient, record))| {
                    transient.deadline(record, self.awaited(index))
                }),
            )
            .min()
    }

    /// Returns the container's current `run`, for news that answers no action.
    pub fn run(&self, container: usize) -> u32 {
        self.state.containers.get(container).map_or(0, ContainerRecord::run)
    }

    /// Returns the image from which a container must be created, once it has been pulled.
    pub fn image(&self, container: usize) -> Image {
        self.state.containers.get(container).map(ContainerRecord::image).unwrap_or_default()
    }

    /// Returns whether the task only pulls its images until [`Event::Handover`], which the driver then owes it.
    pub fn awaits_handover(&self) -> bool {
        !self.spec.replaces.is_empty() && !self.state.handed_over
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn status(&self) -> TaskStatus {
        match self.state {
            State { stopped_at: Some(_), .. } => TaskStatus::Stopped,
            State { stop: Some(_), .. } => TaskStatus::Stopping,
            State { started_at: Some(_), .. } => TaskStatus::Running,
            _ => TaskStatus::Pending,
        }
    }

    /// Returns the observation. It depends on the stored state alone, so it changes only when that does.
    pub fn observation(&self) -> TaskObservation {
        TaskObservation {
            status: self.status(),
            health: self.health(),
            stop: self.state.stop.clone(),
            started_at: self.state.started_at,
            stopping_at: self.state.stopping_at,
            stopped_at: self.state.stopped_at,
            containers: (0..self.transient.len()).map(|index| self.observe(index)).collect(),
            fault: self.state.fault,
            images_ready: self.state.images_ready,
            ..TaskObservation::default()
        }
    }

    fn observe(&self, index: usize) -> ContainerObservation {
        let mut seen = self.state.containers[index].seen.clone();
        if self.awaits_handover() {
            // A failure says more.
            if !self.state.containers[index].is_stopped() {
                seen.reason.get_or_insert_with(|| reason::awaiting_handover(&self.spec.replaces));
            }
            return seen;
        }
        let waits: Vec<String> = self.blockers(index).map(|edge| self.wait(edge).describe()).collect();
        if !waits.is_empty() {
            let checked = self.blockers(index).filter(|edge| edge.condition == Condition::Healthy);
            let said = checked.filter_map(|edge| self.wait(edge).failed_check()).collect::<String>();
            seen.reason = Some(reason::clip(format!("Waiting for {}{said}", waits.join(" and "))));
        }
        seen
    }

    fn health(&self) -> Health {
        let counted = || {
            let containers = self.spec.containers.iter().zip(&self.state.containers);
            containers
                .filter(|(spec, _)| spec.essential && spec.health_check.is_some())
                .map(|(_, record)| record.seen.health)
        };
        [Health::Unhealthy, Health::Unknown, Health::Healthy]
            .into_iter()
            .find(|&worst| counted().any(|health| health == worst))
            .unwrap_or_default()
    }

    fn refusal(&self) -> Option<String> {
        if !self.spec.unsupported.is_empty() {
            return Some(self.spec.unsupported.join(" "));
        }
        ordering::graph_error(&self.spec, &self.edges)
            .map(|graph_error| format!("Task dependencies cannot be resolved: {graph_error}"))
    }

    fn handle_outcome(&mut self, index: usize, run: u32, outcome: Outcome) {
        let Some(record) = self.state.containers.get(index).filter(|record| record.run() == run) else {
            return;
        };
        let was_stopped = record.is_stopped();
        let fatal = self.settings.pull_failure_stops_task && matches!(outcome, Outcome::PullFailed(_));
        self.step(index, |container| container.handle(outcome));
        if !was_stopped && self.state.containers[index].is_stopped() {
            self.note_end(index, fatal);
        }
    }

    /// Stops the task if it cannot do without the container that has just ended.
    fn note_end(&mut self, index: usize, fatal: bool) {
        if !fatal && !self.spec.containers[index].essential {
            return;
        }
        if self.state.containers[index].has_started() {
            // It may have been the last to start, with its exit the first news of that.
            self.note_running();
            self.begin_stop(StopCode::EssentialContainerExited, reason::ESSENTIAL_EXITED.to_owned());
        } else {
            self.fail_to_start(&self.failure_reason(index), self.fault(index));
        }
    }

    /// Yields the container, the dependency that made it fail, and so on to the root.
    fn failed_chain(&self, index: usize) -> impl Iterator<Item = usize> {
        let records = &self.state.containers;
        std::iter::successors(Some(index), |&link| records.get(link)?.blocked_by).take(records.len())
    }

    /// The root of the chain decides. One that ran and did not meet its condition is the task's fault.
    fn fault(&self, index: usize) -> Option<Fault> {
        let root = self.state.containers.get(self.failed_chain(index).last()?)?;
        let has_vanished = root.is_stopped() && root.seen.exit_code.is_none();
        root.fault.or((root.has_started() && !has_vanished).then_some(Fault::Task))
    }

    fn fail_to_start(&mut self, detail: &str, fault: Option<Fault>) {
        if self.state.stop.is_none() {
            self.state.fault = fault;
        }
        self.begin_stop(StopCode::TaskFailedToStart, reason::failed_to_start(detail));
    }

    /// Returns the container's own reason, then that of the container at the root of the failed chain.
    fn failure_reason(&self, index: usize) -> String {
        let records = &self.state.containers;
        let explain = |index: usize| {
            let seen = &records.get(index)?.seen;
            let awaited = |edge: &Edge| edge.dependency == index && edge.condition == Condition::Healthy;
            let output = seen.health_output.as_ref().filter(|_| self.edges.iter().any(awaited));
            let why = seen.reason.clone().or_else(|| Some(format!("its health check said: {}", output?)))?;
            Some(format!("container {}: {why}", self.spec.containers[index].name))
        };
        let failed: Vec<String> = self.failed_chain(index).filter_map(explain).collect();
        match failed.as_slice() {
            [own, .., root] => format!("{}. Cause: {root}", own.trim_end_matches('.')),
            _ => failed.concat(),
        }
    }

    /// The first cause wins.
    fn begin_stop(&mut self, code: StopCode, reason: String) {
        if self.state.stop.is_none() {
            self.state.stop = Some(Stop { code, reason });
            self.state.stopping_at = Some(self.now);
        }
    }

    fn note_running(&mut self) {
        let settled = self.state.containers.iter().all(|record| record.has_started() || record.is_stopped());
        if settled && self.state.stop.is_none() {
            self.state.started_at.get_or_insert(self.now);
        }
    }

    fn advance(&mut self) -> Vec<Action> {
        // After a failure to start, those that it blocks still get their own reasons. After any
        // other stop they are merely cancelled.
        if self.state.stop.as_ref().is_none_or(|stop| stop.code == StopCode::TaskFailedToStart) {
            self.fail_unsatisfiable_waiters();
        }
        if self.state.stop.is_some() {
            self.shut_down()
        } else {
            self.bring_up()
        }
        std::mem::take(&mut self.actions)
    }

    fn fail_unsatisfiable_waiters(&mut self) {
        while let Some((edge, reason)) = self.unsatisfiable_edge() {
            self.state.containers[edge.waiter].blocked_by = Some(edge.dependency);
            self.step(edge.waiter, |container| container.cancel(Some(BLOCKED_EXIT_CODE), Some(reason)));
            self.note_end(edge.waiter, false);
        }
    }

    fn unsatisfiable_edge(&self) -> Option<(Edge, String)> {
        self.edges.iter().filter(|edge| self.blocks(edge)).find_map(|edge| {
            let timed_out = self.expiry(edge).is_some_and(|expiry| expiry <= self.now);
            Some((*edge, self.wait(edge).failure(timed_out)?))
        })
    }

    fn bring_up(&mut self) {
        let replaces = !self.spec.replaces.is_empty();
        let pull_upfront = self.settings.pull_upfront || replaces || self.spec.resolves_images;
        for index in 0..self.transient.len() {
            if self.state.containers[index].phase == Phase::Waiting {
                let unblocked = !self.awaits_handover() && self.blockers(index).next().is_none();
                self.step(index, |container| container.prepare(unblocked, pull_upfront));
            } else {
                let awaited = self.awaited(index);
                self.step(index, |container| container.probe_if_due(awaited));
            }
        }
        let needs_no_pull =
            |record: &ContainerRecord| record.seen.timeline.pull_stopped_at.is_some() || record.is_stopped();
        self.state.images_ready = replaces && self.state.containers.iter().all(needs_no_pull);
        self.note_running();
    }

    fn shut_down(&mut self) {
        let stopped = |state: &State| {
            state.containers.iter().filter(|record| record.is_stopped() || record.is_stuck()).count()
        };
        // A container that ends within a pass can free one that the pass has gone by.
        loop {
            let before = stopped(&self.state);
            for index in 0..self.transient.len() {
                self.container(index).stop_probing();
                match self.state.containers[index].phase {
                    Phase::Waiting | Phase::Creating => {
                        self.step(index, |container| container.cancel(None, None))
                    }
                    Phase::Running if !self.is_needed(index) => {
                        self.step(index, |container| container.signal_or_kill())
                    }
                    Phase::Starting | Phase::Running | Phase::Restarting { .. } | Phase::Stopped => {}
                }
            }
            if stopped(&self.state) == before {
                break;
            }
        }
        if self.state.containers.iter().all(ContainerRecord::is_known_stopped) {
            self.state.stopped_at.get_or_insert(self.now);
        }
    }

    /// Returns whether a direct dependant, or a container that logs to it, has yet to stop, and can be expected to.
    fn is_needed(&self, index: usize) -> bool {
        let dependants = self.edges.iter().filter(|edge| edge.dependency == index).map(|edge| edge.waiter);
        let senders =
            self.spec.containers[index].firelens.iter().flat_map(|_| self.spec.outlasted_by_router());
        dependants
            .chain(senders)
            .map(|waiter| &self.state.containers[waiter])
            .any(|record| !record.is_stopped() && !record.is_stuck())
    }

    fn awaited(&self, index: usize) -> bool {
        let mut dependants = self.edges.iter().filter(|edge| edge.dependency == index);
        dependants.any(|edge| edge.condition == Condition::Healthy && self.blocks(edge))
    }

    fn blocks(&self, edge: &Edge) -> bool {
        self.state.containers[edge.waiter].phase == Phase::Waiting && !self.wait(edge).is_met()
    }

    fn blockers(&self, waiter: usize) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.waiter == waiter && self.blocks(edge))
    }

    fn expiry(&self, edge: &Edge) -> Option<Timestamp> {
        self.wait(edge).deadline().filter(|_| !self.transient[edge.dependency].is_uncertain())
    }

    fn wait(&self, edge: &Edge) -> Wait<'_> {
        Wait {
            condition: edge.condition,
            spec: &self.spec.containers[edge.dependency],
            record: &self.state.containers[edge.dependency],
            dependency_deadline: self.settings.dependency_deadline,
        }
    }

    fn container(&mut self, index: usize) -> Container<'_> {
        Container {
            spec: &self.spec.containers[index],
            record: &mut self.state.containers[index],
            transient: &mut self.transient[index],
            now: self.now,
            task_is_stopping: self.state.stop.is_some(),
            default_stop_timeout: self.settings.stop_timeout,
        }
    }

    fn step(&mut self, index: usize, change: impl FnOnce(&mut Container<'_>) -> Option<Operation>) {
        if let Some(operation) = change(&mut self.container(index)) {
            self.actions.push(Action {
                container: index,
                run: self.state.containers[index].run(),
                operation,
            });
        }
    }
}
