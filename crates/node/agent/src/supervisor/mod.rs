//! A real node: turns the server's orders into running tasks, and their progress into reports.

mod calls;
mod cleanup;
mod connection;
mod exec;
mod firelens;
mod health;
mod limiter;
mod logs;
mod secrets;
mod shipper;
mod task;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowline_lifecycle::Lifecycle;
use stowline_lifecycle::link::{DuplicateDetector, Session};
use stowline_lifecycle::roster::{Order, Roster};
use stowline_model::id::TaskId;
use stowline_model::link::{Hello, Origin, Welcome};
use stowline_model::node::NodeHealth;
use stowline_model::observation::{Binding, TaskReport, TaskStatus};
use stowline_model::spec::{ContainerSpec, ImageKind, TaskSpec};
use stowline_runtime::{Engine, Runtimes};
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::cleanup::recover_all;
use self::health::{Finding, Start};
use self::limiter::CallLimiter;
use self::shipper::Shipper;
use self::task::{Handle, Task};
use crate::guard::Guard;
use crate::identity::KnownEngine;
use crate::journal::{Assignment, Identity, Journal, Progress, TaskRecord};
use crate::link::{self, Endpoint, Greeted, Node, NodeDialer};
use crate::metadata::Metadata;
use crate::status::{Publisher, State};
use crate::{Config, Error, facts, gpus, host};

/// A probe takes some 64 ms of CPU, but one that hangs holds its place until its timeout.
const PROBES_PER_PROCESSOR: usize = 4;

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
    /// All but the identity and the engine.
    pub(crate) hello: Hello,
    pub(crate) known_engine: Option<KnownEngine>,
    pub(crate) is_unconfirmed: bool,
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
    dialer: NodeDialer,
    shipper: Shipper,
    probes: Semaphore,
    /// Apart, so that the first starts need not wait for the last creates.
    creates: CallLimiter,
    starts: CallLimiter,
    /// The tasks whose containers are not strays.
    owned: Mutex<BTreeSet<TaskId>>,
    /// Cancelled at the first welcome, or at once for a node that has yet to join.
    is_sole_agent: CancellationToken,
    /// The directory may be a copy that only the server can tell, so starts wait for `is_sole_agent`.
    is_unconfirmed: bool,
    /// The agent started with no engine, and with no task that needed one.
    may_lack_engine: bool,
    strays_in_removal: watch::Sender<BTreeSet<TaskId>>,
    /// The tasks whose end is not yet in the journal, each with its published ports while it runs.
    unstopped: watch::Sender<BTreeMap<TaskId, Vec<Binding>>>,
    news: mpsc::UnboundedSender<News>,
    stopping: CancellationToken,
}

impl Shared {
    async fn wait_until_reported_stopped(&self, tasks: &[TaskId]) {
        let mut unstopped = self.unstopped.subscribe();
        let _ = unstopped.wait_for(|unstopped| !tasks.iter().any(|task| unstopped.contains_key(task))).await;
    }
}

/// A stopped task does not count, since it cannot even be removed without the engine.
fn needs_engine(TaskRecord { assignment, progress }: &TaskRecord, parts: &Parts) -> bool {
    let (spec, state) = (Arc::clone(&assignment.spec), progress.state.clone());
    let mut runtimes = assignment.runtimes.iter().flat_map(|&kind| parts.runtimes.of_kind(kind));
    runtimes.any(|runtime| runtime.capabilities().uses_engine)
        && Lifecycle::restore(spec, parts.config.lifecycle(), state, host::now()).0.status()
            != TaskStatus::Stopped
}

enum News {
    Report(TaskReport),
    Engine(Engine),
    Health(Finding),
    /// The engine runs a task that the journal has lost.
    Recovered(TaskRecord),
    Failure(Error),
}

pub(crate) struct Supervisor {
    /// Comes before the journal, so that its lock is the first to be released.
    publisher: Publisher,
    shared: Arc<Shared>,
    endpoint: Endpoint,
    /// The session holds the identity's membership.
    identity: Identity,
    session: Session,
    /// The hello holds the node's facts as they are now.
    hello: Hello,
    facts_are_sent: bool,
    duplicates: DuplicateDetector,
    started_at: Instant,
    welcome: Option<Welcome>,
    /// The latest complaint about the link, which is not repeated.
    warned_of: Option<Error>,
    status: watch::Sender<Status>,
    news: mpsc::UnboundedReceiver<News>,
    handles: BTreeMap<TaskId, Handle>,
    /// Each cuts a stopped task's clean-up wait short.
    surplus: BTreeMap<TaskId, CancellationToken>,
    tasks: JoinSet<Result<TaskId, Error>>,
    /// Log streams and upkeep, which can be dropped at any point.
    chores: JoinSet<()>,
    log_streams: Arc<Semaphore>,
}

impl Supervisor {
    /// Sets the journal's tasks going again.
    pub(crate) fn new(parts: Parts, records: Vec<TaskRecord>) -> Result<Self, Error> {
        let (sender, news) = mpsc::unbounded_channel();
        let dialer = NodeDialer { endpoint: parts.endpoint.clone(), key: parts.identity.key.clone() };
        let processors = parts.processors.clamp(2, 64) as usize;
        let uses_docker = records.iter().any(|it| needs_engine(it, &parts));
        let may_lack_engine = !uses_docker && parts.runtimes.engine().is_err();
        let shared = Arc::new(Shared {
            metadata: Metadata::new(&parts.config, !records.is_empty())?,
            dialer: dialer.clone(),
            shipper: Shipper::new(&parts.config, parts.runtimes.spools(), dialer),
            config: parts.config,
            guard: parts.guard,
            journal: parts.journal,
            runtimes: parts.runtimes,
            probes: Semaphore::new(processors * PROBES_PER_PROCESSOR),
            creates: CallLimiter::new(processors),
            starts: CallLimiter::new(processors),
            owned: Mutex::new(records.iter().map(|record| record.assignment.task).collect()),
            is_sole_agent: CancellationToken::new(),
            is_unconfirmed: parts.is_unconfirmed,
            may_lack_engine,
            strays_in_removal: watch::Sender::default(),
            unstopped: watch::Sender::new(
                records.iter().map(|it| (it.assignment.task, Vec::new())).collect(),
            ),
            news: sender,
            stopping: parts.stopping,
        });
        if parts.identity.membership.is_none() {
            shared.is_sole_agent.cancel();
        }
        let mut supervisor = Self {
            publisher: parts.publisher,
            shared: Arc::clone(&shared),
            endpoint: parts.endpoint,
            session: Session::new(
                Roster::with_capacity(parts.hello.facts.capacity.clone()),
                parts.identity.membership,
            ),
            identity: Identity { membership: None, ..parts.identity },
            hello: parts.hello,
            facts_are_sent: false,
            duplicates: DuplicateDetector::default(),
            started_at: Instant::now(),
            welcome: None,
            warned_of: None,
            status: parts.status,
            news,
            handles: BTreeMap::new(),
            surplus: BTreeMap::new(),
            tasks: JoinSet::new(),
            chores: JoinSet::new(),
            log_streams: Arc::new(Semaphore::new(logs::MAX_STREAMS)),
        };
        for record in records {
            supervisor.session.adopt(&record);
            supervisor.spawn(record, true)?;
        }
        let start = match shared.runtimes.engine() {
            Ok(engine) => {
                supervisor.advertise(&engine.version);
                Start::Answering
            }
            Err(problem) if uses_docker => {
                // The node keeps its capabilities, so that its tasks still belong on it.
                parts.known_engine.inspect(|engine| supervisor.advertise(&engine.version));
                let engine = Some(format!(
                    "{problem}; if the engine is gone for good, join again with an empty --data-dir"
                ));
                supervisor.session.set_health(NodeHealth { engine, ..NodeHealth::default() });
                Start::Away
            }
            Err(_) => Start::Without,
        };
        supervisor.chores.spawn(health::watch(Arc::clone(&shared), start));
        if let Some(guard) = shared.guard.clone() {
            supervisor.chores.spawn(guard.keep());
        }
        supervisor.chores.spawn(shared.runtimes.clone().keep_images_tidy());
        supervisor.chores.spawn(Arc::clone(&shared.metadata).serve());
        supervisor.chores.spawn(shipper::run(Arc::clone(&shared)));
        supervisor.chores.spawn(cleanup::sweep_strays(shared));
        Ok(supervisor)
    }

    /// Until the agent is shut down or cannot go on.
    pub(crate) async fn run(mut self, greeted: Option<Greeted>) {
        self.facts_are_sent = greeted.as_ref().is_some_and(|it| it.facts == self.hello.facts);
        let greeted = greeted.map(|it| it.connection);
        let (endpoint, stopping) = (self.endpoint.clone(), self.shared.stopping.clone());
        let dials = Semaphore::new(1);
        if let Some(Err(error)) =
            stopping.run_until_cancelled(link::maintain(&mut self, &endpoint, &dials, greeted)).await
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

    fn advertise(&mut self, engine_version: &str) {
        let before = self.hello.facts.clone();
        facts::add_engine(&mut self.hello.facts, engine_version, !self.shared.config.disable_privileged);
        self.facts_are_sent &= self.hello.facts == before;
    }

    fn note(&mut self, finding: Finding) {
        let mut health = self.session.health().clone();
        let announce = |part: &str, problem: &Option<String>| match problem {
            Some(problem) => tracing::warn!("this node is impaired: {problem}"),
            None => tracing::info!("this node's {part} is in order again"),
        };
        match finding {
            Finding::Engine(problem) => {
                announce("engine", &problem);
                (health.engine, health.unreachable) = (problem, BTreeSet::new());
            }
            Finding::Disk(problem) => {
                announce("disk", &problem);
                health.disk = problem;
            }
            Finding::Unreachable(tasks) => health.unreachable = tasks,
        }
        self.session.set_health(health);
    }

    fn drop_surplus(&mut self) {
        let surplus = self.session.roster.poll_surplus();
        surplus.iter().filter_map(|task| self.surplus.get(task)).for_each(CancellationToken::cancel);
    }

    fn accept(
        &mut self,
        task: TaskId,
        mut spec: Arc<TaskSpec>,
        origin: Origin,
        progress: Progress,
    ) -> Result<(), Error> {
        let Some(welcome) = &self.welcome else { return Ok(()) };
        // Placement sees to this too, but these settings guard the host, so they hold here as well.
        let mut refusals: Vec<String> =
            spec.containers.iter().filter_map(|it| self.refusal(&spec, it)).collect();
        refusals.dedup();
        let running =
            self.handles.values().filter(|it| it.observation.borrow().status != TaskStatus::Stopped);
        let gpus = gpus::allot(&spec, &self.hello.facts.capacity.gpus, running.flat_map(|it| &it.gpus));
        let gpus = gpus.map_err(|refusal| refusals.push(refusal)).unwrap_or_default();
        if !refusals.is_empty() {
            Arc::make_mut(&mut spec).unsupported.extend(refusals);
        }
        let kind =
            |container: &ContainerSpec| self.shared.runtimes.choose(&spec, container.image_kind()).kind();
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
        self.shared.unstopped.send_modify(|tasks| drop(tasks.insert(task, Vec::new())));
        self.session.roster.classify(task, &record.assignment.spec.family, &record.assignment.origin);
        let (handle, life) = Task::prepare(Arc::clone(&self.shared), record, in_journal)?;
        self.chores.spawn(shipper::follow(Arc::clone(&self.shared), handle.clone()));
        self.chores.spawn(firelens::follow(Arc::clone(&self.shared), handle.clone()));
        self.handles.insert(task, handle);
        let surplus = self.surplus.entry(task).or_default().clone();
        self.tasks.spawn(cleanup::supervise(Arc::clone(&self.shared), task, life, surplus));
        Ok(())
    }

    fn take_in(&mut self, news: News) -> Result<(), Error> {
        match news {
            News::Report(report) => {
                let (task, seen) = (report.task, &report.observation);
                let ports = seen.containers.iter().flat_map(|it| it.bindings.iter().cloned());
                self.shared.unstopped.send_modify(|tasks| match seen.status {
                    TaskStatus::Stopped => drop(tasks.remove(&task)),
                    TaskStatus::Running => drop(tasks.insert(task, ports.collect())),
                    TaskStatus::Pending | TaskStatus::Stopping => drop(tasks.insert(task, Vec::new())),
                });
                self.session.record(report).into_iter().for_each(|order| self.carry_out(order));
            }
            News::Engine(engine) => self.advertise(&engine.version),
            News::Health(finding) => self.note(finding),
            News::Recovered(record) => {
                let task = record.assignment.task;
                if self.session.roster.recover(task) {
                    self.spawn(record, false)?;
                    self.carry_out(Order::Strand(task));
                }
            }
            News::Failure(error) => return Err(error),
        }
        Ok(())
    }
}
