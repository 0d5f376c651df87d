//! One container's steps. It knows nothing of its siblings.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowline_model::observation::{ContainerObservation, ContainerStatus, Fault, Health};
use stowline_model::spec::ContainerSpec;
use stowline_model::time::Timestamp;

use crate::event::{ContainerFailure, Exit, Found, Image, Operation, Outcome, ProbeResult, Started};
use crate::probes::{Schedule, wants_early_probes};
use crate::reason;

/// After this many kills the container is reported as stuck, and its dependencies stop without it.
const KILL_ATTEMPTS: u32 = 5;
/// A kill is given this long to take effect before the next.
const KILL_PAUSE: Duration = Duration::from_secs(5);
const STUCK_KILL_PAUSE: Duration = Duration::from_secs(15);
const KILLED_EXIT_CODE: i32 = 137;

/// The part of a container's state that is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerRecord {
    pub(crate) phase: Phase,
    /// The container's id and timeline are set once and never cleared. They are the facts that conditions rest on, so
    /// a condition that has held stays met.
    pub(crate) seen: ContainerObservation,
    /// The dependency that made this container fail.
    pub(crate) blocked_by: Option<usize>,
    /// The party at fault for the container's own failure.
    pub(crate) fault: Option<Fault>,
    /// The engine's id for the image that was resolved, from which it is created.
    image_id: Option<String>,
    run_started_at: Option<Timestamp>,
    failed_probes: u32,
    /// The time of the next kill, which counts from the delivery of the stop signal.
    kill_at: Option<Timestamp>,
    kills: u32,
    /// The phase is `Stopped`, but the runtime has not confirmed that. The status follows once the container is
    /// discarded.
    given_up: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// The container waits for its conditions, its image or both.
    #[default]
    Waiting,
    Creating,
    /// This phase is durable before the runtime is asked, so a crash here leads to an inspection.
    Starting,
    Running,
    /// The container exited with `code`, at or before `since`, and is being started again.
    Restarting {
        code: i32,
        since: Timestamp,
    },
    Stopped,
}

/// The part of a container's state that a crash loses: the operations in flight and the probe schedule.
#[derive(Debug, Clone, Default)]
pub(crate) struct Transient {
    pulling: bool,
    inspecting: bool,
    /// A signal or a kill has not been answered yet.
    stopping: bool,
    kill_problem: Option<String>,
    /// An earlier start was never answered, and may yet take effect.
    start_in_doubt: bool,
    probes: Option<Schedule>,
    last_probe: u64,
    /// The container was adopted and has not been probed since.
    health_is_stale: bool,
}

impl Transient {
    /// Returns whether the container may have become healthy or exited unseen, so that no wait for it can time out
    /// yet.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.inspecting || self.health_is_stale
    }

    pub(crate) fn deadline(&self, record: &ContainerRecord, awaited: bool) -> Option<Timestamp> {
        if record.phase != Phase::Running || self.inspecting || self.stopping {
            return None;
        }
        record.kill_at.or_else(|| self.probes.as_ref()?.due_at(awaited))
    }
}

impl ContainerRecord {
    pub(crate) fn has_started(&self) -> bool {
        self.seen.timeline.started_at.is_some()
    }

    /// Returns whether the task does without the container from now on. It may still run until
    /// [`Self::is_known_stopped`].
    pub(crate) fn is_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    pub(crate) fn is_known_stopped(&self) -> bool {
        self.seen.status == ContainerStatus::Stopped
    }

    /// Returns whether the container has outlasted every kill that it is given before the rest of its task goes on
    /// stopping.
    pub(crate) fn is_stuck(&self) -> bool {
        self.kills > KILL_ATTEMPTS
    }

    pub(crate) fn image(&self) -> Image {
        Image { id: self.image_id.clone(), digest: self.seen.image_digest.clone() }
    }

    /// Returns the number of the run that is under way or being started.
    pub(crate) fn run(&self) -> u32 {
        self.seen.restarts.saturating_add(matches!(self.phase, Phase::Restarting { .. }).into())
    }
}

/// A view of one container that lasts for one step.
pub(crate) struct Container<'a> {
    pub(crate) spec: &'a ContainerSpec,
    pub(crate) record: &'a mut ContainerRecord,
    pub(crate) transient: &'a mut Transient,
    pub(crate) now: Timestamp,
    pub(crate) task_is_stopping: bool,
    pub(crate) default_stop_timeout: Duration,
}

impl Container<'_> {
    /// Takes the first step after a crash.
    pub(crate) fn resume(&mut self) -> Option<Operation> {
        match self.record.phase {
            Phase::Waiting => None,
            Phase::Creating => Some(Operation::Create),
            Phase::Starting | Phase::Running | Phase::Restarting { .. } => self.inspect(),
            Phase::Stopped => self.record.given_up.then_some(Operation::Discard),
        }
    }

    /// Moves a waiting container towards its start.
    pub(crate) fn prepare(&mut self, unblocked: bool, pull_upfront: bool) -> Option<Operation> {
        let timeline = &mut self.record.seen.timeline;
        if unblocked {
            timeline.unblocked_at.get_or_insert(self.now);
        }
        if timeline.pull_stopped_at.is_some() {
            return unblocked.then(|| {
                self.record.phase = Phase::Creating;
                Operation::Create
            });
        }
        ((unblocked || pull_upfront) && !self.transient.pulling).then(|| {
            self.transient.pulling = true;
            timeline.pull_started_at.get_or_insert(self.now);
            Operation::Pull
        })
    }

    /// Ends a container whose start has not been asked for.
    pub(crate) fn cancel(&mut self, code: Option<i32>, reason: Option<String>) -> Option<Operation> {
        let pulling = self.transient.pulling;
        self.end(code, reason);
        pulling.then_some(Operation::CancelPull)
    }

    pub(crate) fn probe_if_due(&mut self, awaited: bool) -> Option<Operation> {
        let schedule = self.transient.probes.as_mut()?;
        (schedule.due_at(awaited)? <= self.now).then(|| {
            self.transient.last_probe += 1;
            schedule.begin(self.transient.last_probe, self.now);
            Operation::Probe { number: self.transient.last_probe }
        })
    }

    pub(crate) fn stop_probing(&mut self) {
        self.transient.probes = None;
    }

    /// Signals a running container, then kills it, again and again until it has ended.
    pub(crate) fn signal_or_kill(&mut self) -> Option<Operation> {
        if self.transient.inspecting || self.transient.stopping {
            return None;
        }
        let operation = match self.record.kill_at {
            None => Operation::Signal,
            Some(due) if due > self.now => return None,
            Some(_) if self.record.kills < KILL_ATTEMPTS => Operation::Kill,
            Some(_) => {
                let problem =
                    self.transient.kill_problem.take().unwrap_or_else(|| "it did not exit".to_owned());
                let reason = format!("CannotStopContainerError: {KILL_ATTEMPTS} kills failed: {problem}");
                self.record.seen.reason = Some(reason::clip(reason));
                Operation::Kill
            }
        };
        self.record.kills = self.record.kills.saturating_add((operation == Operation::Kill).into());
        self.record.seen.timeline.signalled_at.get_or_insert(self.now);
        self.transient.stopping = true;
        Some(operation)
    }

    /// Keeps the short timers from growing when the clock is set back.
    pub(crate) fn rewind(&mut self, by: Duration) {
        self.record.kill_at = self.record.kill_at.map(|due| due.before(by));
        if let Some(schedule) = &mut self.transient.probes {
            schedule.rewind(by);
        }
    }

    /// An outcome that does not fit the phase is late or repeated, and changes nothing.
    pub(crate) fn handle(&mut self, outcome: Outcome) -> Option<Operation> {
        let phase = self.record.phase;
        let starting = matches!(phase, Phase::Starting | Phase::Restarting { .. });
        match outcome {
            Outcome::Pulled(Image { id, digest }) if self.transient.pulling => {
                self.finish_pull();
                self.record.seen.image_id = id.clone().filter(|_| digest.is_none());
                self.record.seen.image_digest = digest;
                self.record.image_id = id;
            }
            Outcome::PullFailed(failure) if self.transient.pulling => {
                self.finish_pull();
                self.fail(failure);
            }
            Outcome::Created { runtime, id } if phase == Phase::Creating => {
                self.record.seen.runtime = Some(runtime);
                self.record.seen.runtime_id = Some(id);
                self.record.phase = Phase::Starting;
                return Some(Operation::Start);
            }
            Outcome::CreateFailed(failure) if phase == Phase::Creating => self.fail(failure),
            Outcome::Started(started) if starting => self.begin_run(started),
            // The exit overtook the news of the start.
            Outcome::Started(started)
                if self.record.has_started() && self.record.seen.bindings.is_empty() =>
            {
                self.record.seen.bindings = started.bindings;
            }
            Outcome::StartFailed(ContainerFailure { reason, fault }) if starting => {
                self.record.fault = fault;
                return self.abandon_start(Some(reason));
            }
            Outcome::Lost(ContainerFailure { reason, fault }) if starting || phase == Phase::Running => {
                self.record.fault = fault;
                return self.give_up(None, Some(reason));
            }
            Outcome::Discarded if self.record.given_up => {
                self.record.given_up = false;
                self.note_stopped();
            }
            Outcome::InDoubt if starting && !self.transient.inspecting => return self.inspect(),
            Outcome::Inspected(found) if self.transient.inspecting => return self.adopt(found),
            Outcome::Exited(exit) if starting || phase == Phase::Running => return self.exited(exit),
            Outcome::OutOfMemory { at } if phase == Phase::Running => self.note_out_of_memory(at),
            Outcome::Probed { number, verdict } => self.probed(number, verdict),
            Outcome::Signalled if self.transient.stopping && self.record.kill_at.is_none() => {
                self.transient.stopping = false;
                let own = self.spec.stop_timeout_seconds.filter(|&seconds| seconds > 0);
                let grace = own.map_or(self.default_stop_timeout, |own| Duration::from_secs(own.into()));
                self.record.kill_at = Some(self.now + grace);
            }
            Outcome::Killed { problem } if self.transient.stopping && self.record.kills > 0 => {
                self.transient.stopping = false;
                self.transient.kill_problem = problem;
                let pause = if self.record.is_stuck() { STUCK_KILL_PAUSE } else { KILL_PAUSE };
                self.record.kill_at = Some(self.now + pause);
            }
            _ => {}
        }
        None
    }

    fn finish_pull(&mut self) {
        self.transient.pulling = false;
        self.record.seen.reason = None;
        self.record.seen.timeline.pull_stopped_at = Some(self.now);
    }

    fn inspect(&mut self) -> Option<Operation> {
        self.transient.inspecting = true;
        Some(Operation::Inspect)
    }

    /// Returns the exit code that stands if a restart does not happen.
    fn earlier_code(&self) -> Option<i32> {
        match self.record.phase {
            Phase::Restarting { code, .. } => Some(code),
            _ => None,
        }
    }

    fn adopt(&mut self, found: Found) -> Option<Operation> {
        self.transient.inspecting = false;
        match (self.record.phase, found) {
            (Phase::Running, Found::Running(_)) => {
                self.schedule_probes();
                self.transient.health_is_stale =
                    self.transient.probes.is_some() && self.record.seen.timeline.healthy_at.is_none();
            }
            (_, Found::Running(started)) => self.begin_run(started),
            (Phase::Starting, Found::NeverStarted) => return self.start_unless_stopping(),
            (Phase::Restarting { since, .. }, Found::Exited(Exit { at: Some(at), .. })) if at <= since => {
                return self.start_unless_stopping();
            }
            (_, Found::Exited(exit)) => return self.exited(exit),
            // Even if its start was only asked for, it may have run, so it is not made again.
            (_, Found::Missing | Found::NeverStarted) => {
                self.end(None, Some(reason::VANISHED.to_owned()));
            }
        }
        None
    }

    fn start_unless_stopping(&mut self) -> Option<Operation> {
        self.transient.start_in_doubt = true;
        if self.task_is_stopping { self.abandon_start(None) } else { Some(Operation::Start) }
    }

    /// Ends a container that was being started, and has it discarded if it may start all the same.
    fn abandon_start(&mut self, reason: Option<String>) -> Option<Operation> {
        if self.transient.start_in_doubt {
            return self.give_up(self.earlier_code(), reason);
        }
        self.end(self.earlier_code(), reason);
        None
    }

    fn begin_run(&mut self, started: Started) {
        let record = &mut *self.record;
        record.seen.restarts = record.run();
        record.phase = Phase::Running;
        record.run_started_at = Some(self.now);
        record.seen.status = ContainerStatus::Running;
        record.seen.bindings = started.bindings;
        record.seen.timeline.started_at.get_or_insert(self.now);
        self.transient.inspecting = false;
        self.schedule_probes();
    }

    fn schedule_probes(&mut self) {
        let probes_early = wants_early_probes(self.spec) && self.record.seen.health != Health::Healthy;
        self.transient.probes =
            self.spec.health_check.as_ref().map(|check| Schedule::new(check, probes_early, self.now));
    }

    fn exited(&mut self, exit: Exit) -> Option<Operation> {
        if self.record.phase != Phase::Running {
            self.begin_run(Started::default());
        }
        let began = self.record.run_started_at.unwrap_or(self.now);
        let ended = exit.at.unwrap_or(self.now).min(self.now).max(began);
        let memory_reason = self.memory_reason(exit);
        if memory_reason.is_some() {
            self.note_out_of_memory(ended);
        }
        if let Some(code) = exit.code.filter(|&code| self.may_restart(code, ended.since(began))) {
            self.record.phase = Phase::Restarting { code, since: self.now.max(exit.at.unwrap_or(self.now)) };
            self.record.seen.health = Health::Unknown;
            self.record.failed_probes = 0;
            *self.transient = Transient::default();
            return Some(Operation::Start);
        }
        let reason = exit.code.map_or(Some(reason::VANISHED), |_| memory_reason);
        self.end(exit.code, reason.map(str::to_owned));
        self.record.seen.timeline.stopped_at = Some(ended);
        None
    }

    /// The runtime's flag may be left from a child's death, so it explains neither a success nor a stop that the
    /// agent caused.
    fn memory_reason(&self, exit: Exit) -> Option<&'static str> {
        let was_signalled = self.record.seen.timeline.signalled_at.is_some();
        match exit.code.filter(|_| exit.out_of_memory)? {
            0 => None,
            KILLED_EXIT_CODE => (self.record.kills == 0).then_some(reason::OUT_OF_MEMORY),
            _ => (!was_signalled).then_some(reason::PROCESS_OUT_OF_MEMORY),
        }
    }

    /// The kill may have come before the news of the start, or by an engine's clock that differs.
    fn note_out_of_memory(&mut self, at: Timestamp) {
        let timeline = &mut self.record.seen.timeline;
        timeline
            .out_of_memory_at
            .get_or_insert(at.min(self.now).max(timeline.started_at.unwrap_or_default()));
    }

    fn may_restart(&self, code: i32, ran_for: Duration) -> bool {
        !self.task_is_stopping
            && self.spec.restart_policy.as_ref().is_some_and(|policy| {
                !policy.ignored_exit_codes.contains(&code)
                    && ran_for >= Duration::from_secs(policy.attempt_period_seconds.into())
            })
    }

    fn probed(&mut self, number: u64, verdict: ProbeResult) {
        let (Some(schedule), Some(check)) = (&mut self.transient.probes, &self.spec.health_check) else {
            return;
        };
        let Some(probe) = schedule.finish(number, verdict == ProbeResult::Passed, self.now) else { return };
        self.transient.health_is_stale = false;
        let record = &mut *self.record;
        match verdict {
            ProbeResult::Passed => {
                record.failed_probes = 0;
                record.seen.health = Health::Healthy;
                record.seen.health_output = None;
                record.seen.timeline.healthy_at.get_or_insert(self.now);
            }
            ProbeResult::Failed { output } => {
                // Early probes are frequent, and each new output would cost a commit and a report.
                if probe.counted || record.seen.health_output.is_none() {
                    record.seen.health_output = Some(reason::clip(output));
                }
                let age = probe.at.since(record.run_started_at.unwrap_or(probe.at));
                let excused = record.seen.health == Health::Unknown
                    && age < Duration::from_secs(check.start_period_seconds.into());
                if probe.counted && !excused {
                    record.failed_probes = record.failed_probes.saturating_add(1).min(check.retries);
                    if record.failed_probes == check.retries {
                        record.seen.health = Health::Unhealthy;
                    }
                }
            }
            ProbeResult::Unknown => {}
        }
    }

    fn fail(&mut self, ContainerFailure { reason, fault }: ContainerFailure) {
        self.record.fault = fault;
        self.end(None, Some(reason));
    }

    fn give_up(&mut self, code: Option<i32>, reason: Option<String>) -> Option<Operation> {
        self.record.given_up = true;
        self.end(code, reason);
        Some(Operation::Discard)
    }

    fn end(&mut self, code: Option<i32>, reason: Option<String>) {
        self.record.phase = Phase::Stopped;
        self.record.seen.exit_code = code;
        self.record.seen.reason = reason.map(reason::clip);
        *self.transient = Transient::default();
        if !self.record.given_up {
            self.note_stopped();
        }
    }

    fn note_stopped(&mut self) {
        self.record.seen.status = ContainerStatus::Stopped;
        self.record.seen.timeline.stopped_at.get_or_insert(self.now);
    }
}
