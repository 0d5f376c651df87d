//! A real node: turns the server's orders into running tasks, and their progress into reports.

mod exec;
mod logs;
mod operations;
mod secrets;
mod sharing;
mod shipper;
mod task;
mod turns;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stowline_lifecycle::Event;
use stowline_model::id::TaskId;
use stowline_model::link::{Hello, Origin, PROTOCOL_VERSION, StrandedTask, Welcome};
use stowline_model::node::NodeFacts;
use stowline_model::observation::{RuntimeKind, TaskReport, TaskStatus};
use stowline_model::spec::{ContainerSpec, ImageKind, TaskSpec};
use stowline_runtime::{Engine, Runtimes};
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::secrets::Secrets;
use self::shipper::Shipper;
use self::task::{Command, Handle, Task};
use self::turns::Turns;
use crate::guard::Guard;
use crate::journal::{Assignment, Change, Identity, Journal, Progress, TaskRecord};
use crate::link::{self, Caller, Endpoint, Node, Wish};
use crate::metadata::Metadata;
use crate::roster::{Order, Roster};
use crate::status::{Publisher, State};
use crate::{Config, Error, blocking, facts, gpus};

/// A probe takes some 64 ms of CPU, but one that hangs holds its place until its timeout.
const PROBES_PER_PROCESSOR: usize = 4;
/// A server that restarts is back within a few tries, which is not worth a warning.
const QUIET_FAILURES: u32 = 3;
const HANDOVER_PAUSE: Duration = Duration::from_millis(200);

/// What the agent's owner can see.
#[derive(Debug, Default)]
pub(crate) struct Status {
    /// The first welcome. Until then, a refusal that the agent outlives.
    pub(crate) admission: Option<Result<Welcome, Error>>,
    pub(crate) failure: Option<Error>,
}

/// What [`Supervisor::new`] is given.
pub(crate) struct Parts {
    pub(crate) config: Config,
    pub(crate) endpoint: Endpoint,
    pub(crate) guard: Option<Arc<Guard>>,
    pub(crate) publisher: Publisher,
    pub(crate) facts: NodeFacts,
    pub(crate) processors: u32,
    pub(crate) identity: Identity,
    pub(crate) journal: Journal,
    pub(crate) runtimes: Runtimes,
    pub(crate) status: watch::Sender<Status>,
    pub(crate) stopping: CancellationToken,
}

/// What every task uses.
struct Shared {
    config: Config,
    guard: Option<Arc<Guard>>,
    journal: Journal,
    runtimes: Runtimes,
    metadata: Arc<Metadata>,
    secrets: Secrets,
    shipper: Shipper,
    probes: Semaphore,
    /// Apart, so that the first starts need not wait for the last creates.
    creates: Turns,
    starts: Turns,
    /// The tasks whose containers are not strays.
    owned: Mutex<BTreeSet<TaskId>>,
    /// The tasks whose end is not yet in the journal.
    unstopped: watch::Sender<BTreeSet<TaskId>>,
    news: mpsc::UnboundedSender<News>,
    stopping: CancellationToken,
}

impl Shared {
    /// Returns once none of these tasks can have a running container on this node.
    #[allow(dead_code, reason = "the task driver is its only caller")]
    async fn wait_until_stopped(&self, tasks: &[TaskId]) {
        if tasks.is_empty() {
            return;
        }
        let has_none = |set: &BTreeSet<TaskId>| !tasks.iter().any(|task| set.contains(task));
        let _ = self.unstopped.subscribe().wait_for(has_none).await;
        // A task counts as stopped even if a container could not be killed, so the engine has the last word.
        while !operations::promptly(self.runtimes.running_tasks()).await.is_ok_and(|it| has_none(&it)) {
            tokio::time::sleep(HANDOVER_PAUSE).await;
        }
    }
}

enum News {
    Report(TaskReport),
    Engine(Engine),
    Failure(Error),
}

pub(crate) struct Supervisor {
    /// Comes before the journal, so that its lock is the first to be released.
    publisher: Publisher,
    shared: Arc<Shared>,
    endpoint: Endpoint,
    identity: Identity,
    facts: NodeFacts,
    facts_are_sent: bool,
    welcome: Option<Welcome>,
    /// The latest complaint about the link, which is not repeated.
    warned_of: Option<Error>,
    status: watch::Sender<Status>,
    roster: Roster,
    news: mpsc::UnboundedReceiver<News>,
    handles: BTreeMap<TaskId, Handle>,
    tasks: JoinSet<Result<TaskId, Error>>,
    /// Log streams and upkeep, which can be dropped at any point.
    chores: JoinSet<()>,
    log_streams: Arc<Semaphore>,
}

impl Supervisor {
    /// Sets the journal's tasks going again.
    pub(crate) fn new(parts: Parts, records: Vec<TaskRecord>) -> Result<Self, Error> {
        let (sender, news) = mpsc::unbounded_channel();
        let caller = Caller { endpoint: parts.endpoint.clone(), key: parts.identity.key.clone() };
        let processors = parts.processors.clamp(2, 64) as usize;
        let shared = Arc::new(Shared {
            metadata: Metadata::new(&parts.config, !records.is_empty())?,
            secrets: Secrets::new(caller.clone()),
            shipper: Shipper::new(&parts.config, caller)?,
            config: parts.config,
            guard: parts.guard,
            journal: parts.journal,
            runtimes: parts.runtimes,
            probes: Semaphore::new(processors * PROBES_PER_PROCESSOR),
            creates: Turns::new(processors),
            starts: Turns::new(processors),
            owned: Mutex::new(records.iter().map(|record| record.assignment.task).collect()),
            unstopped: watch::Sender::new(records.iter().map(|record| record.assignment.task).collect()),
            news: sender,
            stopping: parts.stopping,
        });
        let mut supervisor = Self {
            publisher: parts.publisher,
            shared: Arc::clone(&shared),
            endpoint: parts.endpoint,
            identity: parts.identity,
            roster: Roster::with_capacity(parts.facts.capacity.clone()),
            facts: parts.facts,
            facts_are_sent: false,
            welcome: None,
            warned_of: None,
            status: parts.status,
            news,
            handles: BTreeMap::new(),
            tasks: JoinSet::new(),
            chores: JoinSet::new(),
            log_streams: Arc::new(Semaphore::new(logs::MAX_STREAMS)),
        };
        for record in records {
            let Progress { incarnation, released, .. } = &record.progress;
            supervisor.roster.adopt(record.assignment.task, incarnation, *released);
            supervisor.roster.weigh(record.assignment.task, record.assignment.spec.demand());
            supervisor.spawn(record, true)?;
        }
        match shared.runtimes.engine() {
            Ok(engine) => supervisor.advertise(&engine),
            Err(_) => drop(supervisor.chores.spawn(upkeep::await_engine(Arc::clone(&shared)))),
        }
        if let Some(guard) = shared.guard.clone() {
            supervisor.chores.spawn(guard.keep());
        }
        supervisor.chores.spawn(shared.runtimes.clone().keep_images_tidy());
        supervisor.chores.spawn(Arc::clone(&shared.metadata).serve());
        supervisor.chores.spawn(shipper::run(Arc::clone(&shared)));
        supervisor.chores.spawn(upkeep::sweep_strays(shared));
        Ok(supervisor)
    }

    /// Until the agent is shut down or cannot go on.
    pub(crate) async fn run(mut self) {
        let (endpoint, stopping) = (self.endpoint.clone(), self.shared.stopping.clone());
        let dials = Semaphore::new(1);
        if let Some(Err(error)) =
            stopping.run_until_cancelled(link::maintain(&mut self, &endpoint, &dials)).await
        {
            self.publisher.set(State::Failed { reason: error.to_string() });
            self.status.send_modify(|status| status.failure = Some(error));
        } else {
            self.publisher.set(State::Waiting { reason: "the agent is stopping".to_owned() });
        }
        stopping.cancel();
        self.chores.shutdown().await;
        while self.tasks.join_next().await.is_some() {}
    }

    fn advertise(&mut self, engine: &Engine) {
        facts::add_engine(&mut self.facts, &engine.version, !self.shared.config.disable_privileged);
        self.facts_are_sent = false;
    }

    fn accept(&mut self, task: TaskId, mut spec: Arc<TaskSpec>, origin: Origin) -> Result<(), Error> {
        let Some(welcome) = &self.welcome else { return Ok(()) };
        // Placement sees to this too, but these settings guard the host, so they hold here as well.
        let mut refusals: Vec<String> =
            spec.containers.iter().filter_map(|it| self.refusal(&spec, it)).collect();
        refusals.dedup();
        let running =
            self.handles.values().filter(|it| it.observation.borrow().status != TaskStatus::Stopped);
        let gpus = gpus::allot(&spec, &self.facts.capacity.gpus, running.flat_map(|it| &it.gpus));
        let gpus = gpus.map_err(|refusal| refusals.push(refusal)).unwrap_or_default();
        if !refusals.is_empty() {
            Arc::make_mut(&mut spec).unsupported.extend(refusals);
        }
        // No runtime means that the engine is away, which the pull waits out or reports.
        let kind = |container: &ContainerSpec| match container.image_kind() {
            ImageKind::Toolbox if spec.shares_namespaces() => RuntimeKind::Docker,
            image => self.shared.runtimes.for_image(image).map_or(RuntimeKind::Docker, |it| it.kind()),
        };
        let assignment = Arc::new(Assignment {
            task,
            task_arn: format!("{}{task}", welcome.task_arn_prefix),
            cluster: welcome.cluster.clone(),
            region: welcome.region.clone(),
            runtimes: spec.containers.iter().map(kind).collect(),
            spec,
            origin,
            gpus,
        });
        let progress = Progress { incarnation: welcome.store.incarnation.clone(), ..Progress::default() };
        self.spawn(TaskRecord { assignment, progress }, false)
    }

    fn refusal(&self, task: &TaskSpec, container: &ContainerSpec) -> Option<String> {
        let (config, name) = (&self.shared.config, &container.name);
        if container.image_kind() == ImageKind::Host && !config.allow_host_processes {
            Some(format!(
                "Container {name} is a host process, which needs an agent with --allow-host-processes."
            ))
        } else if container.docker.privileged && config.disable_privileged {
            Some(format!(
                "Container {name} is privileged, which ECS_DISABLE_PRIVILEGED forbids on this node."
            ))
        } else {
            config.efs.check(task, container).err().map(|problem| format!("{problem}."))
        }
    }

    fn spawn(&mut self, record: TaskRecord, in_journal: bool) -> Result<(), Error> {
        let task = record.assignment.task;
        self.shared.unstopped.send_if_modified(|tasks| tasks.insert(task));
        let (handle, life) = Task::prepare(Arc::clone(&self.shared), record, in_journal)?;
        self.chores.spawn(shipper::follow(Arc::clone(&self.shared), handle.clone()));
        self.handles.insert(task, handle);
        self.tasks.spawn(life);
        Ok(())
    }

    fn command(&self, task: TaskId, command: Command) {
        if let Some(handle) = self.handles.get(&task) {
            let _ = handle.commands.send(command);
        }
    }

    fn take_in(&mut self, news: News) -> Result<(), Error> {
        match news {
            News::Report(report) => {
                if report.observation.status == TaskStatus::Stopped {
                    self.shared.unstopped.send_if_modified(|tasks| tasks.remove(&report.task));
                }
                self.roster.record(report).into_iter().for_each(|it| self.carry_out(it));
                self.roster.poll_runs().into_iter().for_each(|it| self.carry_out(it));
            }
            News::Engine(engine) => self.advertise(&engine),
            News::Failure(error) => return Err(error),
        }
        Ok(())
    }
}

impl Node for Supervisor {
    fn hello(&mut self) -> Option<Hello> {
        self.facts_are_sent = true;
        Some(Hello {
            protocol: PROTOCOL_VERSION,
            key: self.identity.key.clone(),
            token: self.shared.config.token.clone(),
            cluster: self.shared.config.cluster.clone(),
            store: self.identity.store.as_ref().map(|store| store.id.clone()),
            seen: None,
            session: None,
            health: Default::default(),
            facts: self.facts.clone(),
        })
    }

    async fn welcomed(&mut self, welcome: Welcome) -> Result<(), Error> {
        // First, since a node that has joined is started without its token.
        let (endpoint, data_dir) = (self.endpoint.clone(), self.shared.config.data_dir.clone());
        blocking(move || endpoint.keep_ca(&data_dir)).await?;
        if self.identity.store.as_ref() != Some(&welcome.store) {
            self.shared.journal.commit(Change::Joined(welcome.store.clone())).await?;
            self.identity.store = Some(welcome.store.clone());
        }
        self.publisher.set(State::Connected { cluster: welcome.cluster.clone(), instance: welcome.instance });
        if self.warned_of.take().is_some() {
            tracing::info!("connected to the server at {}", self.endpoint);
        }
        if self.welcome.is_none() {
            self.status.send_modify(|status| status.admission = Some(Ok(welcome.clone())));
            self.chores.spawn(self.shared.runtimes.clone().warm_up());
        }
        self.welcome = Some(welcome);
        Ok(())
    }

    fn disconnected(&mut self, cause: Error, failures: u32) -> Result<(), Error> {
        let (is_stuck, reason) = (cause.needs_operator(), cause.to_string());
        if is_stuck && self.identity.store.is_none() {
            return Err(cause);
        }
        self.publisher.set(if is_stuck { State::Failed { reason } } else { State::Waiting { reason } });
        if is_stuck && self.welcome.is_none() {
            self.status.send_modify(|status| status.admission = Some(Err(cause.clone())));
        }
        let notable = is_stuck || failures >= QUIET_FAILURES || matches!(cause, Error::Refused(_));
        if notable && self.warned_of.as_ref() != Some(&cause) {
            tracing::warn!("{cause} (the agent keeps trying)");
            self.warned_of = Some(cause);
        }
        Ok(())
    }

    fn roster(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Run(task, spec) => {
                let origin = self.roster.origin(task).cloned().unwrap_or_default();
                if let Err(error) = self.accept(task, spec, origin) {
                    let _ = self.shared.news.send(News::Failure(error));
                }
            }
            Order::Stop(task, stop) => self.command(task, Command::Handle(Event::Stop(stop))),
            Order::Release(task) => self.command(task, Command::Release),
            Order::Reclaim(task) => {
                if let Some(store) = &self.identity.store {
                    self.command(task, Command::Reclaim { incarnation: store.incarnation.clone() });
                }
            }
            Order::Strand(task) => tracing::warn!(
                "the server's restored store does not know task {task}, which is left running; see \
                 `stowline tasks stranded`"
            ),
        }
    }

    fn describe(&self, task: TaskId) -> StrandedTask {
        let assignment = self.handles.get(&task).map(|handle| &handle.assignment);
        StrandedTask {
            task,
            definition: assignment.map(|it| format!("{}:{}", it.spec.family, it.spec.revision)),
            service: assignment.and_then(|it| it.origin.service.clone()),
        }
    }

    fn open_logs(&mut self, ticket: String, task: TaskId) {
        let (handle, streams) = (self.handles.get(&task).cloned(), Arc::clone(&self.log_streams));
        self.chores.spawn(logs::serve(self.endpoint.clone(), ticket, handle, streams));
    }

    fn open_exec(&mut self, ticket: String, task: TaskId) {
        self.chores.spawn(exec::serve(self.endpoint.clone(), ticket, self.handles.get(&task).cloned()));
    }

    async fn changed(&mut self) -> Result<(), Error> {
        tokio::select! {
            // A task's last report is taken in before its end.
            biased;
            Some(news) = self.news.recv() => {
                self.take_in(news)?;
                while let Ok(news) = self.news.try_recv() {
                    self.take_in(news)?;
                }
            }
            Some(ended) = self.tasks.join_next() => {
                let task = ended.map_err(|error| Error::Internal(error.to_string()))??;
                self.handles.remove(&task);
                self.shared.metadata.remove(task);
                self.roster.forget(task);
            }
            Some(chore) = self.chores.join_next() => chore.map_err(|error| Error::Internal(error.to_string()))?,
        }
        Ok(())
    }

    fn wish(&self) -> Wish {
        if self.facts_are_sent { Wish::Stay } else { Wish::Redial }
    }
}
