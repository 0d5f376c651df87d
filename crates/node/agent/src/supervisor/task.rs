//! Drives one task's lifecycle, from its arrival until its containers are removed.
//!
//! Commits run beside the work. Only reports, and the actions that need it, wait for theirs, so one
//! fsync stands between a task's arrival and the start of its first container.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesOrdered;
use stowline_lifecycle::{Action, Event, Lifecycle, Operation, Outcome};
use stowline_model::id::TaskId;
use stowline_model::observation::{Stop, StopCode, TaskNetwork, TaskObservation, TaskReport, TaskStatus};
use stowline_model::resources::PortRange;
use stowline_model::time::Timestamp;
use stowline_runtime::{Context, Image, Injected, Runtimes};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use super::operations::{Job, Target};
use super::{News, Shared, sharing, shipper};
use crate::gpus::HeldGpu;
use crate::journal::{Assignment, Change, Progress, TaskRecord};
use crate::{Error, host};

/// The longest sleep, so that a change of the wall clock is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const CREATE_GRACE: Duration = Duration::from_secs(10);
/// How long a host process has to exit when the agent shuts down.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub(super) enum Command {
    Handle(Event),
    /// An `awsvpc` task has its interface.
    Attach(TaskNetwork),
    /// The pause container has ended, for this reason.
    Abandon(String),
    Release,
    Reclaim {
        incarnation: String,
    },
}

/// The supervisor's side of a task.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) assignment: Arc<Assignment>,
    pub(super) commands: mpsc::UnboundedSender<Command>,
    pub(super) observation: watch::Receiver<TaskObservation>,
    pub(super) targets: Arc<[Target]>,
    pub(super) runtimes: Runtimes,
    /// Its own until it has stopped.
    pub(super) gpus: Vec<HeldGpu>,
}

/// What waits for one commit.
#[derive(Default)]
struct Held {
    actions: Vec<Action>,
    report: Option<TaskReport>,
    /// The report of the task's end, once the server has its output or has had the time to take it.
    last_report: Option<TaskReport>,
}

pub(super) struct Task {
    shared: Arc<Shared>,
    handle: Handle,
    inbox: mpsc::UnboundedReceiver<Command>,
    published: watch::Sender<TaskObservation>,
    lifecycle: Lifecycle,
    given: super::secrets::Given,
    /// As last submitted to the journal, and the observation that goes with its sequence number.
    progress: Progress,
    observation: Option<TaskObservation>,
    in_journal: bool,
    watches_pause: bool,
    /// The freeing of its pause container and cgroup has begun.
    is_freed: bool,
    commits: FuturesOrdered<BoxFuture<'static, Result<Held, Error>>>,
    jobs: JoinSet<()>,
    pulls: BTreeMap<usize, AbortHandle>,
    /// Apart from the other jobs, because they are given time to finish.
    creates: JoinSet<()>,
}

impl Task {
    /// Nothing happens until the future is polled. It ends with the task's removal or the agent's shutdown.
    pub(super) fn prepare(
        shared: Arc<Shared>,
        record: TaskRecord,
        in_journal: bool,
    ) -> Result<(Handle, impl Future<Output = Result<TaskId, Error>> + use<>), Error> {
        let TaskRecord { assignment, progress } = record;
        let (commands, inbox) = mpsc::unbounded_channel();
        let (published, observation) = watch::channel(TaskObservation::default());
        let (spec, settings) = (Arc::clone(&assignment.spec), shared.config.lifecycle());
        let (lifecycle, actions) = Lifecycle::restore(spec, settings, progress.state.clone(), host::now());
        let gpus = assignment.gpus.iter().flatten().filter(|_| lifecycle.status() != TaskStatus::Stopped);
        let gpus = gpus.map(|id| HeldGpu { id: id.clone(), task: assignment.task }).collect();
        if lifecycle.status() != TaskStatus::Stopped {
            reserve_ports(&shared, &assignment, &lifecycle.observation());
        }
        let handle = Handle {
            assignment: Arc::clone(&assignment),
            commands,
            observation,
            targets: targets(&shared, &assignment)?,
            runtimes: shared.runtimes.clone(),
            gpus,
        };
        let containers = handle.targets.iter().map(|it| (Arc::clone(&it.runtime), it.context.clone()));
        shared.metadata.add(Arc::clone(&assignment), containers, handle.observation.clone());
        let task = Self {
            shared,
            handle: handle.clone(),
            inbox,
            published,
            lifecycle,
            given: Default::default(),
            progress,
            observation: None,
            in_journal,
            watches_pause: false,
            is_freed: false,
            commits: FuturesOrdered::new(),
            jobs: JoinSet::new(),
            pulls: BTreeMap::new(),
            creates: JoinSet::new(),
        };
        Ok((handle, task.run(actions)))
    }

    async fn run(mut self, actions: Vec<Action>) -> Result<TaskId, Error> {
        let stopping = self.shared.stopping.clone();
        match stopping.run_until_cancelled(self.live(actions)).await {
            Some(result) => result?,
            None => {
                self.end_host_processes().await;
                self.end_jobs().await;
            }
        }
        Ok(self.handle.assignment.task)
    }

    async fn live(&mut self, actions: Vec<Action>) -> Result<(), Error> {
        self.shared.owned.lock().await.insert(self.handle.assignment.task);
        self.step(actions, false);
        self.await_handover();
        loop {
            self.tend_what_is_shared();
            let (now, removal) = (host::now(), self.removal_time());
            if removal.is_some_and(|time| time <= now) {
                return self.remove().await;
            }
            let wake = self.lifecycle.deadline().or(removal).map(|time| time.since(now).min(LONGEST_SLEEP));
            tokio::select! {
                // News that is already here goes before a deadline that has passed meanwhile.
                biased;
                Some(held) = self.commits.next() => self.let_go(held?),
                Some(command) = self.inbox.recv() => self.obey(command),
                Some(job) = self.jobs.join_next() => unless_panicked(job)?,
                Some(job) = self.creates.join_next() => unless_panicked(job)?,
                () = sleep(wake.unwrap_or_default()), if wake.is_some() => self.obey(Command::Handle(Event::Tick)),
            }
        }
    }

    fn await_handover(&mut self) {
        if self.lifecycle.awaits_handover() && self.lifecycle.status() == TaskStatus::Pending {
            let (shared, handle) = (Arc::clone(&self.shared), self.handle.clone());
            self.jobs.spawn(async move {
                shared.wait_until_stopped(&handle.assignment.spec.replaces).await;
                let _ = handle.commands.send(Command::Handle(Event::Handover));
            });
        }
    }

    /// Watches the pause container from the first create. Frees it once the task's end is durable and
    /// no create that could start it is under way. A later agent does both again.
    fn tend_what_is_shared(&mut self) {
        let Some(seen) = self.observation.as_ref().filter(|_| !self.is_freed) else { return };
        let Some(member) = self.handle.targets.iter().find(|it| it.runtime.capabilities().isolates) else {
            return;
        };
        if self.published.borrow().status == TaskStatus::Stopped && self.creates.is_empty() {
            self.is_freed = true;
            self.jobs.spawn(sharing::free(member.clone()));
        } else if seen.status < TaskStatus::Stopping
            && !self.watches_pause
            && self.handle.assignment.spec.shares_namespaces()
            && seen.containers.iter().any(|it| it.runtime_id.is_some())
        {
            self.watches_pause = true;
            self.jobs.spawn(sharing::watch_pause(member.clone(), self.handle.commands.clone()));
        }
    }

    fn obey(&mut self, command: Command) {
        let (event, standing_changed) = match command {
            Command::Handle(event) => (event, false),
            Command::Attach(network) => (Event::Tick, self.progress.network.replace(network).is_none()),
            Command::Abandon(reason) => {
                let code = match self.lifecycle.status() {
                    TaskStatus::Pending => StopCode::TaskFailedToStart,
                    TaskStatus::Running | TaskStatus::Stopping | TaskStatus::Stopped => {
                        StopCode::EssentialContainerExited
                    }
                };
                (Event::Stop(Stop { code, reason }), false)
            }
            Command::Release => {
                self.progress.released = true;
                let reason = "The server no longer has this task on this node".to_owned();
                (Event::Stop(Stop { code: StopCode::TerminationNotice, reason }), true)
            }
            Command::Reclaim { incarnation } => {
                self.progress.released = false;
                self.progress.incarnation = incarnation;
                (Event::Tick, true)
            }
        };
        let actions = self.lifecycle.handle(event, host::now());
        self.step(actions, standing_changed);
    }

    fn step(&mut self, actions: Vec<Action>, standing_changed: bool) {
        let mut held = Held::default();
        for action in actions {
            // A container keeps the GPUs that it was created with, so no later agent may choose others.
            let takes_gpus = action.operation == Operation::Create && !self.handle.assignment.gpus.is_empty();
            if action.operation.needs_commit() || takes_gpus {
                held.actions.push(action)
            } else {
                self.launch(action)
            }
        }
        let changed =
            standing_changed || self.observation.is_none() || self.progress.state != *self.lifecycle.state();
        if !changed {
            // They still queue behind the commits that are under way.
            if !held.actions.is_empty() {
                self.commits.push_back(Box::pin(async { Ok(held) }));
            }
            return;
        }
        self.progress.state.clone_from(self.lifecycle.state());
        let (task, observation) = (self.handle.assignment.task, self.observe());
        if self.observation.as_ref() != Some(&observation) {
            self.progress.sequence += 1;
            self.observation = Some(observation.clone());
            held.report = Some(TaskReport { task, sequence: self.progress.sequence, observation });
        }
        let progress = self.progress.clone();
        let commit = self.shared.journal.commit(if std::mem::replace(&mut self.in_journal, true) {
            Change::Advance(task, progress)
        } else {
            Change::Add(TaskRecord { assignment: Arc::clone(&self.handle.assignment), progress })
        });
        self.commits.push_back(Box::pin(async { commit.await.map(|()| held) }));
    }

    fn observe(&self) -> TaskObservation {
        let mut observation = self.lifecycle.observation();
        observation.network = self.progress.network.clone().map(Box::new);
        // Until the handover its GPUs may still be those of a task that it replaces.
        let allotted = self.handle.assignment.gpus.iter().filter(|_| !self.lifecycle.awaits_handover());
        for (container, gpus) in observation.containers.iter_mut().zip(allotted) {
            container.gpus.clone_from(gpus);
        }
        observation
    }

    fn let_go(&mut self, held: Held) {
        for action in held.actions {
            self.launch(action);
        }
        if let Some(report) = held.report {
            self.published.send_replace(report.observation.clone());
            if report.observation.status != TaskStatus::Stopped {
                return drop(self.shared.news.send(News::Report(report)));
            }
            self.shared.runtimes.free_ports(report.task);
            let stored = shipper::last_lines_stored(&self.handle);
            self.commits.push_back(Box::pin(async {
                stored.await;
                Ok(Held { last_report: Some(report), ..Held::default() })
            }));
        }
        if let Some(report) = held.last_report {
            let _ = self.shared.news.send(News::Report(report));
        }
    }

    fn launch(&mut self, action: Action) {
        if action.operation == Operation::CancelPull {
            return self.pulls.remove(&action.container).iter().for_each(AbortHandle::abort);
        }
        let Some(mut target) = self.handle.targets.get(action.container).cloned() else { return };
        let image = self.lifecycle.image(action.container);
        target.context.injected.image = Image { id: image.id, digest: image.digest };
        let job = Job {
            action,
            target,
            given: self.given.clone(),
            shared: Arc::clone(&self.shared),
            task: self.handle.commands.clone(),
        };
        let jobs = if action.operation == Operation::Create { &mut self.creates } else { &mut self.jobs };
        let running = jobs.spawn(job.run());
        if action.operation == Operation::Pull {
            self.pulls.insert(action.container, running);
        }
    }

    /// The engine finishes a create even if its caller hangs up, and a removal in between would miss it.
    async fn end_jobs(&mut self) {
        self.jobs.shutdown().await;
        let _ = timeout(CREATE_GRACE, async { while self.creates.join_next().await.is_some() {} }).await;
        self.creates.shutdown().await;
    }

    fn removal_time(&self) -> Option<Timestamp> {
        let stopped_at = self.observation.as_ref()?.stopped_at?;
        (self.progress.released && self.commits.is_empty())
            .then(|| stopped_at + self.shared.config.cleanup_wait)
    }

    /// The journal's record goes last, so a crash on the way leads to another try.
    async fn remove(&mut self) -> Result<(), Error> {
        self.end_jobs().await;
        super::upkeep::remove_task(&self.shared, self.handle.assignment.task).await
    }

    /// They are written off before they are signalled, so that an interrupted job which exits with
    /// code 0 cannot pass for a success. What follows from that is left to the next agent.
    async fn end_host_processes(&mut self) {
        self.jobs.shutdown().await;
        while let Ok(command) = self.inbox.try_recv() {
            if let Command::Handle(event) = command {
                self.lifecycle.handle(event, host::now());
            }
        }
        let targets = Arc::clone(&self.handle.targets);
        let processes = targets.iter().filter(|it| !it.runtime.capabilities().outlives_agent);
        for container in processes.clone().map(|it| it.context.index) {
            let reason = "ContainerVanishedError: The host process ended with its agent".to_owned();
            let (run, outcome) = (self.lifecycle.run(container), Outcome::Lost(reason.into()));
            self.lifecycle.handle(Event::Container { container, run, outcome }, host::now());
        }
        self.step(Vec::new(), false);
        while self.commits.next().await.is_some() {}
        join_all(processes.map(|Target { runtime, context }| async move {
            let _ = runtime.signal(context).await;
            if timeout(SHUTDOWN_GRACE, runtime.wait(context)).await.is_err() {
                let _ = runtime.kill(context).await;
                let _ = timeout(SHUTDOWN_GRACE, runtime.wait(context)).await;
            }
        }))
        .await;
    }
}

/// No dynamic port may be one that the node keeps, that the task names, or that an earlier agent gave it.
fn reserve_ports(shared: &Shared, assignment: &Assignment, seen: &TaskObservation) {
    let named = shared.config.reserved_ports().chain(assignment.spec.demand().ports);
    let named = named.map(|port| (port.protocol, PortRange::single(port.number)));
    let given = seen.containers.iter().flat_map(|it| &it.bindings).map(|it| (it.protocol, it.host));
    shared.runtimes.reserve_ports(assignment.task, named.chain(given));
}

fn unless_panicked(job: Result<(), JoinError>) -> Result<(), Error> {
    job.err().filter(JoinError::is_panic).map_or(Ok(()), |error| Err(Error::Internal(error.to_string())))
}

fn targets(shared: &Shared, assignment: &Assignment) -> Result<Arc<[Target]>, Error> {
    let target = |(index, &kind): (usize, _)| {
        let context = Context {
            task: assignment.task,
            task_arn: assignment.task_arn.clone(),
            cluster: assignment.cluster.clone(),
            region: assignment.region.clone(),
            spec: Arc::clone(&assignment.spec),
            index,
            injected: Injected {
                gpus: assignment.gpus.get(index).cloned().unwrap_or_default(),
                ..Injected::default()
            },
        };
        Ok(Target { runtime: shared.runtimes.of_kind(kind)?, context })
    };
    assignment.runtimes.iter().enumerate().map(target).collect()
}
