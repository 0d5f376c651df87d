//! The agent's settings and their defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use stowline_lifecycle::Settings;
use stowline_lifecycle::supervisor::Options;
use stowline_model::attribute::Attributes;
use stowline_model::resources::{CpuUnits, HostPort, Mebibytes, Protocol};
use stowline_runtime::{Limits, PullBehavior, efs, images};

use crate::guard::{GuardMode, METADATA_ADDRESSES};
use crate::metadata::Rate;
use crate::{facts, host};

#[derive(Debug, Clone)]
pub struct Config {
    /// The server's URL is `https://host:port`, or `http://` on a loopback address.
    pub server: String,
    /// A server in the same process is dialled here in place of the URL's host. It is known by `ca_file` or a public
    /// CA, never by an earlier one.
    pub server_address: Option<SocketAddr>,
    /// The CA that the server's certificate must come from.
    pub ca_file: Option<PathBuf>,
    pub guard: GuardMode,
    /// The guard keeps containers from these addresses.
    pub blocked_addresses: Vec<IpAddr>,
    /// The token is needed for the first join only.
    pub token: Option<String>,
    pub data_dir: PathBuf,
    /// The server refuses the node if its token or its earlier join names another cluster.
    pub cluster: Option<String>,
    pub attributes: Attributes,
    pub capacity_provider: Option<String>,
    /// The tags are applied at the first join only.
    pub tags: BTreeMap<String, String>,
    pub advertise_address: Option<String>,
    pub host_name: Option<String>,
    pub allow_host_processes: bool,
    pub disable_privileged: bool,
    pub docker_host: Option<String>,
    /// The longest wait for a dependency that has no `startTimeout`.
    pub dependency_deadline: Duration,
    /// `cpu` and `memory` are advertised in place of what the host has.
    pub cpu: Option<CpuUnits>,
    pub memory: Option<Mebibytes>,
    /// This much is taken off the memory that is advertised.
    pub reserved_memory: Mebibytes,
    pub reserved_tcp_ports: BTreeSet<u16>,
    pub reserved_udp_ports: BTreeSet<u16>,
    /// These drivers are advertised beside those that every node has.
    pub logging_drivers: BTreeSet<String>,
    pub pull_behavior: PullBehavior,
    pub pull_upfront: bool,
    /// The stop timeout of containers that have no `stopTimeout`.
    pub stop_timeout: Duration,
    /// A stopped task's containers and output are kept for this long.
    pub cleanup_wait: Duration,
    pub limits: Limits,
    pub images: images::Settings,
    /// If this is set, a task's CPU and memory cap the sum of its containers.
    pub task_cgroups: bool,
    /// Ports are published on IPv6 too. They always are on a node that advertises an IPv6 address.
    pub ipv6_ports: bool,
    pub efs: efs::Paths,
    /// The ids of the GPUs to offer. With none, `find_gpus` has the driver list them.
    pub gpus: Vec<String>,
    pub find_gpus: bool,
    /// The port of the task metadata endpoint. `None` leaves the choice to the agent.
    pub metadata_port: Option<u16>,
    pub metadata_rate: Rate,
    /// The program that serves as the toolbox. `None` is the current executable.
    pub executable: Option<PathBuf>,
}

impl Config {
    pub fn new(server: String, data_dir: PathBuf) -> Self {
        let settings = Settings::default();
        let mut limits = Limits::for_os(host::OS);
        limits.dynamic_ports = host::ephemeral_ports().unwrap_or(limits.dynamic_ports);
        Self {
            server,
            server_address: None,
            ca_file: None,
            guard: GuardMode::Off,
            blocked_addresses: METADATA_ADDRESSES.into(),
            token: None,
            data_dir,
            cluster: None,
            attributes: Attributes::new(),
            capacity_provider: None,
            tags: BTreeMap::new(),
            advertise_address: None,
            host_name: None,
            allow_host_processes: false,
            disable_privileged: false,
            docker_host: None,
            dependency_deadline: settings.dependency_deadline,
            cpu: None,
            memory: None,
            reserved_memory: Mebibytes(0),
            reserved_tcp_ports: host::OS.reserved_tcp_ports().iter().copied().collect(),
            reserved_udp_ports: BTreeSet::new(),
            logging_drivers: BTreeSet::new(),
            pull_behavior: PullBehavior::Default,
            pull_upfront: settings.pull_upfront,
            stop_timeout: settings.stop_timeout,
            cleanup_wait: Duration::from_secs(3 * 3600),
            limits,
            images: images::Settings::default(),
            task_cgroups: true,
            ipv6_ports: false,
            efs: efs::Paths::default(),
            gpus: Vec::new(),
            find_gpus: false,
            metadata_port: None,
            metadata_rate: Rate { steady: 40, burst: 60 },
            executable: None,
        }
    }

    pub(crate) fn reserved_ports(&self) -> impl Iterator<Item = HostPort> {
        facts::ports(Protocol::Tcp, &self.reserved_tcp_ports)
            .chain(facts::ports(Protocol::Udp, &self.reserved_udp_ports))
    }

    pub(crate) fn supervisor_options(&self) -> Options {
        Options {
            lifecycle: self.lifecycle(),
            cleanup_wait: self.cleanup_wait,
            retry_window: self.limits.create_timeout,
        }
    }

    pub(crate) fn lifecycle(&self) -> Settings {
        Settings {
            dependency_deadline: self.dependency_deadline,
            stop_timeout: self.stop_timeout,
            pull_upfront: self.pull_upfront,
            pull_failure_stops_task: match self.pull_behavior {
                PullBehavior::Always | PullBehavior::Once => true,
                PullBehavior::Default | PullBehavior::PreferCached => false,
            },
        }
    }

    pub(crate) fn runtime(&self, agent_id: &str) -> stowline_runtime::Config {
        let mut config = stowline_runtime::Config::new(agent_id, &self.data_dir, host::OS);
        config.docker_host.clone_from(&self.docker_host);
        config.executable.clone_from(&self.executable);
        config.limits = self.limits.clone();
        config.images = self.images.clone();
        config.task_cgroups = self.task_cgroups;
        config.ipv6_ports =
            self.ipv6_ports || self.advertise_address.as_ref().is_some_and(|address| address.contains(':'));
        config.efs = self.efs.clone();
        config
    }
}
