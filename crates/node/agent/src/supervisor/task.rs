//! Carries out the effects of one task's supervisor, from the task's arrival until its containers are removed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use stowline_lifecycle::supervisor::{Barrier, Effect, Input, Job, TaskSupervisor, Timer};
use stowline_lifecycle::{Event, Operation};
use stowline_model::id::TaskId;
use stowline_model::observation::{TaskObservation, TaskStatus};
use stowline_model::resources::PortRange;
use stowline_runtime::{Context, Image, Injected, Runtimes};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use super::calls::{JobRunner, Target};
use super::secrets::Concealers;
use super::{NodeEvent, Shared, shipper};
use crate::gpus::HeldGpu;
use crate::journal::{Assignment, TaskRecord};
use crate::{Error, host};

const CREATE_GRACE: Duration = Duration::from_secs(10);
/// A host process has this long to exit when the agent shuts down.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The part of a task that the rest of the agent holds.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) assignment: Arc<Assignment>,
    pub(super) inputs: mpsc::UnboundedSender<Input>,
    pub(super) observation: watch::Receiver<TaskObservation>,
    pub(super) targets: Arc<[Target]>,
    pub(super) runtimes: Runtimes,
    /// The task holds these until it has stopped.
    pub(super) gpus: Vec<HeldGpu>,
}

pub(super) struct Task {
    shared: Arc<Shared>,
    handle: Handle,
    supervisor: TaskSupervisor,
    inbox: mpsc::UnboundedReceiver<Input>,
    published: watch::Sender<TaskObservation>,
    concealers: Concealers,
    barriers: FuturesOrdered<BoxFuture<'static, Result<(), Error>>>,
    jobs: JoinSet<()>,
    pulls: BTreeMap<usize, AbortHandle>,
    /// Creates are kept apart from the other jobs, because they are given time to finish.
    creates: JoinSet<()>,
}

impl Task {
    /// Nothing happens until the future is polled. It ends with the task's removal or the agent's shutdown.
    pub(super) fn prepare(
        shared: Arc<Shared>,
        record: TaskRecord,
        is_in_journal: bool,
    ) -> Result<(Handle, impl Future<Output = Result<TaskId, Error>> + use<>), Error> {
        let assignment = Arc::clone(&record.assignment);
        let targets = targets(&shared, &assignment)?;
        let sandbox_member = targets.iter().position(|target| target.runtime.capabilities().isolates);
        let options = shared.config.supervisor_options();
        let supervisor = TaskSupervisor::new(record, is_in_journal, sandbox_member, options, host::now());
        let has_stopped = supervisor.lifecycle().status() == TaskStatus::Stopped;
        let gpus = assignment.gpus.iter().flatten().filter(|_| !has_stopped);
        let gpus = gpus.map(|id| HeldGpu { id: id.clone(), task: assignment.task }).collect();
        if !has_stopped {
            reserve_ports(&shared, &assignment, &supervisor.lifecycle().observation());
        }
        let (inputs, inbox) = mpsc::unbounded_channel();
        let (published, observation) = watch::channel(TaskObservation::default());
        let containers = targets.iter().map(|target| (Arc::clone(&target.runtime), target.context.clone()));
        shared.metadata.add(Arc::clone(&assignment), containers, observation.clone());
        let handle =
            Handle { assignment, inputs, observation, targets, runtimes: shared.runtimes.clone(), gpus };
        let task = Self {
            shared,
            handle: handle.clone(),
            supervisor,
            inbox,
            published,
            concealers: Concealers::default(),
            barriers: FuturesOrdered::new(),
            jobs: JoinSet::new(),
            pulls: BTreeMap::new(),
            creates: JoinSet::new(),
        };
        Ok((handle, task.run()))
    }

    async fn run(mut self) -> Result<TaskId, Error> {
        let stopping = self.shared.stopping.clone();
        match stopping.run_until_cancelled(self.run_until_removed()).await {
            Some(result) => result?,
            None => {
                self.end_host_processes().await;
                self.end_jobs().await;
            }
        }
        Ok(self.handle.assignment.task)
    }

    async fn run_until_removed(&mut self) -> Result<(), Error> {
        self.shared.owned.lock().await.insert(self.handle.assignment.task);
        loop {
            while let Some(effect) = self.supervisor.poll_effect() {
                self.carry_out(effect);
            }
            let tick = match self.supervisor.next_timer(host::now()) {
                Some(Timer::RemoveNow) => break,
                Some(Timer::TickAfter(pause)) => Some(pause),
                None => None,
            };
            tokio::select! {
                // News that is already here goes before a deadline that has passed meanwhile.
                biased;
                Some(passed) = self.barriers.next() => passed.map(|()| self.supervisor.barrier_passed())?,
                Some(input) = self.inbox.recv() => self.supervisor.handle(input, host::now()),
                Some(job) = self.jobs.join_next() => unless_panicked(job)?,
                Some(job) = self.creates.join_next() => unless_panicked(job)?,
                () = sleep(tick.unwrap_or_default()), if tick.is_some() => {
                    self.supervisor.handle(Input::Lifecycle(Event::Tick), host::now());
                }
            }
        }
        self.end_jobs().await;
        super::cleanup::remove_task(&self.shared, self.handle.assignment.task).await
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Run(job) => self.spawn(job),
            Effect::CancelPull(container) => {
                self.pulls.remove(&container).iter().for_each(AbortHandle::abort)
            }
            Effect::Await(Barrier::Journal(change)) => {
                self.barriers.push_back(self.shared.journal.commit(change).boxed());
            }
            Effect::Await(Barrier::LastOutput) => {
                self.barriers.push_back(shipper::last_lines_stored(&self.handle).map(Ok).boxed());
            }
            Effect::Publish(observation) => {
                if observation.status == TaskStatus::Stopped {
                    self.shared.runtimes.free_ports(self.handle.assignment.task);
                }
                self.published.send_replace(observation);
            }
            Effect::Report(report) => drop(self.shared.events.send(NodeEvent::Report(report))),
        }
    }

    fn spawn(&mut self, job: Job) {
        let (container, operation) = (job.container(), job.action().map(|action| action.operation));
        let Some(mut target) = self.handle.targets.get(container).cloned() else { return };
        let image = job.image().clone();
        target.context.injected.image = Image { id: image.id, digest: image.digest };
        let runner = JobRunner {
            target,
            concealers: self.concealers.clone(),
            shared: Arc::clone(&self.shared),
            inputs: self.handle.inputs.clone(),
        };
        let jobs = if operation == Some(Operation::Create) { &mut self.creates } else { &mut self.jobs };
        let running = jobs.spawn(runner.run(job));
        if operation == Some(Operation::Pull) {
            self.pulls.insert(container, running);
        }
    }

    /// The engine finishes a create even if its caller hangs up, and a removal in between would miss it.
    async fn end_jobs(&mut self) {
        self.jobs.shutdown().await;
        let _ = timeout(CREATE_GRACE, async { while self.creates.join_next().await.is_some() {} }).await;
        self.creates.shutdown().await;
    }

    async fn end_host_processes(&mut self) {
        self.jobs.shutdown().await;
        let mut events = Vec::new();
        while let Ok(input) = self.inbox.try_recv() {
            if let Input::Lifecycle(event) = input {
                events.push(event);
            }
        }
        let targets = Arc::clone(&self.handle.targets);
        let processes: Vec<_> =
            targets.iter().filter(|target| !target.runtime.capabilities().outlives_agent).collect();
        let containers = processes.iter().map(|target| target.context.index);
        for change in self.supervisor.shut_down(events, containers, host::now()) {
            self.barriers.push_back(self.shared.journal.commit(change).boxed());
        }
        while self.barriers.next().await.is_some() {}
        join_all(processes.into_iter().map(end_process)).await;
    }
}

async fn end_process(Target { runtime, context }: &Target) {
    let _ = runtime.signal(context).await;
    if timeout(SHUTDOWN_GRACE, runtime.wait(context)).await.is_err() {
        let _ = runtime.kill(context).await;
        let _ = timeout(SHUTDOWN_GRACE, runtime.wait(context)).await;
    }
}

/// No dynamic port may be one that the node keeps, that the task names, or that an earlier agent gave it.
fn reserve_ports(shared: &Shared, assignment: &Assignment, seen: &TaskObservation) {
    let named = shared.config.reserved_ports().chain(assignment.spec.demand().ports);
    let named = named.map(|port| (port.protocol, PortRange::single(port.number)));
    let given = seen
        .containers
        .iter()
        .flat_map(|container| &container.bindings)
        .map(|binding| (binding.protocol, binding.host));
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
