//! What an agent sets for its runtimes.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use stowline_model::platform::OsType;
use stowline_model::resources::PortRange;

use crate::{efs, images};

#[derive(Debug, Clone)]
pub struct Config {
    /// The id marks what belongs to this agent on a shared engine, so it must be unique and outlive restarts.
    /// It appears in labels, so it must not be a secret.
    pub agent_id: String,
    /// The runtimes keep their files in `runtime` under this.
    pub data_dir: PathBuf,
    /// The value of `DOCKER_HOST` (`unix://`, `npipe://` or `tcp://`), or `None` for the system's usual
    /// address. The variable itself is never read here.
    pub docker_host: Option<String>,
    pub os: OsType,
    /// A program that calls [`crate::toolbox::main`] when its first argument is `toolbox`. It is the toolbox,
    /// and it also keeps watch over each host process and holds containers' output. `None` is the current executable.
    pub executable: Option<PathBuf>,
    pub limits: Limits,
    pub images: images::Settings,
    /// Whether each task gets a cgroup, which weighs it and caps the sum of its containers.
    pub task_cgroups: bool,
    /// Whether a Linux engine publishes ports on IPv6 too.
    pub ipv6_ports: bool,
    pub efs: efs::Paths,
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
            images: images::Settings::default(),
            task_cgroups: true,
            ipv6_ports: false,
            efs: efs::Paths::default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// The time limit of a whole pull, with all its attempts.
    pub pull_timeout: Duration,
    /// An attempt that makes no progress for this long has failed.
    pub pull_inactivity_timeout: Duration,
    pub pull_attempts: u32,
    /// The pause after the first failed attempt. Later pauses double, up to 5 s.
    pub pull_retry_pause: Duration,
    pub create_timeout: Duration,
    pub start_timeout: Duration,
    /// How much of each container's output is kept that no consumer waits for. The oldest goes first.
    pub output_bytes: u64,
    /// How much of each container's output may wait for a consumer.
    pub backlog_bytes: u64,
    /// The range from which a mapping that names no host port gets one.
    pub dynamic_ports: PortRange,
}

impl Limits {
    /// Returns the defaults of the ECS agent.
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
            backlog_bytes: 64 << 20,
            dynamic_ports,
        }
    }
}

/// The value of `ECS_IMAGE_PULL_BEHAVIOR`. Built-in images are never pulled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PullBehavior {
    /// The runtime pulls every time, and falls back to the cache.
    #[default]
    Default,
    /// The runtime pulls every time, and never falls back.
    Always,
    /// The runtime acts as for `Always`, unless this agent has pulled the image before and it is still there.
    /// The runtime remembers that under the data directory.
    Once,
    /// The runtime pulls only what is absent.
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
