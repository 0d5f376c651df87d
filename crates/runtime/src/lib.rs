//! Runs containers on Docker or as host processes. It acts and never decides.
//!
//! [`Runtimes`] finds the engine and hands out a [`Runtime`] for each container. The usual order is
//! `ensure_image`, `create`, `start`, `wait`, and at last [`Runtimes::remove_task`]. Every call is safe to
//! repeat after an agent crash, and to cancel by dropping its future. Calls for different containers may
//! overlap freely; `wait`, `output`, `probe`, `signal` and `kill` may overlap on one container too.

mod common;
mod docker;
mod output;
mod ports;
mod process;
mod runtimes;
mod sys;
pub mod toolbox;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use stowline_model::id::TaskId;
use stowline_model::link::LogLine;
use stowline_model::observation::{Binding, RuntimeKind};
use stowline_model::platform::OsType;
use stowline_model::resources::PortRange;
use stowline_model::spec::{ContainerSpec, HealthCommand, TaskSpec};
use stowline_model::time::Timestamp;

pub use crate::runtimes::Runtimes;

/// A probe's output is cut to this many bytes.
pub const MAX_PROBE_OUTPUT_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub struct Config {
    /// Marks what belongs to this agent on a shared engine, so it must be unique and outlive restarts.
    /// It appears in labels: do not use a secret.
    pub agent_id: String,
    /// The runtimes keep their files in `runtime` under this.
    pub data_dir: PathBuf,
    /// The value of `DOCKER_HOST` (`unix://`, `npipe://` or `tcp://`), or `None` for the system's usual
    /// address. The variable itself is never read here.
    pub docker_host: Option<String>,
    pub os: OsType,
    /// A program that calls [`toolbox::main`] when its first argument is `toolbox`. It is the toolbox,
    /// and it also keeps watch over each host process. `None` is the current executable.
    pub executable: Option<PathBuf>,
    pub limits: Limits,
}

impl Config {
    pub fn new(agent_id: impl Into<String>, data_dir: impl Into<PathBuf>, os: OsType) -> Self {
        Self {
            agent_id: agent_id.into(),
            data_dir: data_dir.into(),
            docker_host: None,
            os,
            executable: None,
            limits: Limits::for_os(os),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// For a whole pull, with all its attempts.
    pub pull_timeout: Duration,
    /// An attempt that makes no progress for this long has failed.
    pub pull_inactivity_timeout: Duration,
    pub pull_attempts: u32,
    /// After the first failed attempt. Later pauses double, up to 5 s.
    pub pull_retry_pause: Duration,
    pub create_timeout: Duration,
    pub start_timeout: Duration,
    /// How much captured output is kept for each container. The oldest goes first.
    pub output_bytes: u64,
    /// Where blocks for port ranges are taken from. The system picks single dynamic ports.
    pub dynamic_ports: PortRange,
}

impl Limits {
    /// The defaults of the ECS agent.
    pub fn for_os(os: OsType) -> Self {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        let (pull_inactivity_timeout, start_timeout, dynamic_ports) = match os {
            OsType::Linux => (minutes(1), minutes(3), PortRange { first: 32768, last: 60999 }),
            OsType::Windows => (minutes(3), minutes(8), PortRange { first: 49152, last: 65535 }),
        };
        Self {
            pull_timeout: minutes(120),
            pull_inactivity_timeout,
            pull_attempts: 5,
            pull_retry_pause: Duration::from_millis(1100),
            create_timeout: minutes(4),
            start_timeout,
            output_bytes: 20 << 20,
            dynamic_ports,
        }
    }
}

/// Each message is fit to follow a name such as `CannotStartContainerError: `.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The engine did not answer, so the call may or may not have taken effect. It is worth repeating.
    #[error("{0}")]
    Unreachable(String),
    /// The engine, the registry or the operating system said no, in these words.
    #[error("{0}")]
    Refused(String),
    /// The task asks for something that this runtime cannot give.
    #[error("{0}")]
    Unsupported(String),
    /// The container was never created, or someone has removed it.
    #[error("the container does not exist")]
    Missing,
    /// One of the [`Limits`] ran out.
    #[error("timed out after waiting {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
}

/// The Docker engine that answered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Engine {
    pub version: String,
    /// The newest API level that it speaks, as major and minor. At least 1.41.
    pub api: (u32, u32),
    /// The system of its containers, which is the node's: any other engine counts as absent.
    pub os: OsType,
}

/// Names one container of one task.
#[derive(Debug, Clone)]
pub struct Context {
    pub task: TaskId,
    pub task_arn: String,
    pub cluster: String,
    pub region: String,
    pub spec: Arc<TaskSpec>,
    /// Into `spec.containers`.
    pub index: usize,
}

impl Context {
    pub(crate) fn container(&self) -> Result<&ContainerSpec, Error> {
        self.spec.containers.get(self.index).ok_or(Error::Missing)
    }
}

/// `ECS_IMAGE_PULL_BEHAVIOR`. Built-in images are never pulled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PullBehavior {
    /// Pulls every time, and falls back to the cache.
    #[default]
    Default,
    /// Pulls every time, and never falls back.
    Always,
    /// As `Always`, unless this agent has pulled the image before and it is still there. The runtime
    /// remembers that under the data directory.
    Once,
    /// Pulls only what is absent.
    PreferCached,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a pull behaviour is one of default, always, once and prefer-cached")]
pub struct UnknownPullBehavior;

impl FromStr for PullBehavior {
    type Err = UnknownPullBehavior;

    fn from_str(text: &str) -> Result<Self, UnknownPullBehavior> {
        match text {
            "default" => Ok(Self::Default),
            "always" => Ok(Self::Always),
            "once" => Ok(Self::Once),
            "prefer-cached" => Ok(Self::PreferCached),
            _ => Err(UnknownPullBehavior),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Image {
    /// The registry's `sha256:...`. An image that came from no registry has none.
    pub digest: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Started {
    /// When the latest run began.
    pub at: Timestamp,
    /// IPv4 only, in the order of the port mappings. Dynamic ports may change with each run.
    pub bindings: Vec<Binding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit {
    /// 128 plus the signal, if one ended it. `None` means that it vanished: someone removed the
    /// container, or it was a host process and ended with an earlier agent.
    pub code: Option<i32>,
    pub at: Timestamp,
    /// The kernel killed it for its memory use. Not set when it outlived such a kill of a child and
    /// ended otherwise, or when [`Runtime::kill`] ended it.
    pub out_of_memory: bool,
}

/// What is there, for adoption after an agent restart. `id` is what [`Runtime::create`] returned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    Missing,
    /// It has never started.
    Created {
        id: String,
    },
    Running {
        id: String,
        started: Started,
    },
    Exited {
        id: String,
        started_at: Timestamp,
        exit: Exit,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    /// `None` when it timed out. A command that cannot be run gives 126 or 127, as in a shell.
    pub exit_code: Option<i32>,
    /// The beginning of what it wrote to both streams.
    pub output: String,
}

/// A place in one container's output, valid across its restarts and the agent's. The default is the
/// beginning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    stdout: Mark,
    stderr: Mark,
}

/// The time of a stream's last line, and how many lines bore that time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Mark {
    nanoseconds: i64,
    lines: u64,
}

/// Each line comes with the position just after it. An error is the last item.
pub type Output = BoxStream<'static, Result<(LogLine, Position), Error>>;

#[async_trait]
pub trait Runtime: Send + Sync {
    /// Journal this before `create`, and find the runtime again with [`Runtimes::of_kind`].
    fn kind(&self) -> RuntimeKind;

    /// Makes the image available. An error means that there is no image that `behavior` allows.
    /// Callers that want the same image share one pull, which ends when the last of them gives up.
    async fn ensure_image(&self, context: &Context, behavior: PullBehavior) -> Result<Image, Error>;

    /// Creates the container and its volumes, or finds them, and gives its runtime id. Containers that
    /// it takes volumes from or links to must have been created.
    async fn create(&self, context: &Context) -> Result<String, Error>;

    /// Starts it for the first time. One that has ever started is left as it is, even if it has exited.
    async fn start(&self, context: &Context) -> Result<Started, Error>;

    /// Starts it again after an exit. One that is running is left as it is.
    async fn restart(&self, context: &Context) -> Result<Started, Error>;

    /// Waits until it is not running, however long that takes and however long the engine is away.
    /// Call it after `start`: for a container that has never started it is an error.
    async fn wait(&self, context: &Context) -> Result<Exit, Error>;

    async fn inspect(&self, context: &Context) -> Result<State, Error>;

    /// Asks it to stop, with the image's stop signal, and returns at once. This and `kill` succeed when
    /// it is not running or is missing.
    async fn signal(&self, context: &Context) -> Result<(), Error>;

    async fn kill(&self, context: &Context) -> Result<(), Error>;

    /// Runs one health check. An error means that it could not be tried, which says nothing of health.
    async fn probe(
        &self,
        context: &Context,
        command: &HealthCommand,
        timeout: Duration,
    ) -> Result<Probe, Error>;

    /// Follows the output after `from`. The stream ends once the container is not running and every
    /// line so far has been given, so call it after `start`, and again with the last position after
    /// `restart` or an `Unreachable` error. It reads only as fast as it is polled.
    fn output(&self, context: &Context, from: Position) -> Output;

    /// Kills and removes the task's containers, with its own volumes and files.
    async fn remove_task(&self, task: TaskId) -> Result<(), Error>;

    /// Every task of which this agent has anything here.
    async fn tasks(&self) -> Result<BTreeSet<TaskId>, Error>;
}
