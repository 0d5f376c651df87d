//! The flags of an agent.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use stowline_agent::GuardMode;
use stowline_model::resources::{CpuUnits, Mebibytes};
use stowline_runtime::{PullBehavior, efs};

use super::{at_least_a_second, attribute, duration};
use crate::{files, terminal};

fn logging_driver(text: &str) -> Result<String, &'static str> {
    stowline_agent::check_logging_driver(text.trim()).map(|()| text.trim().to_owned())
}

fn gpu(text: &str) -> Result<String, &'static str> {
    let id = text.trim();
    let holds = !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "-:/".contains(c));
    holds.then(|| id.to_owned()).ok_or("write a GPU's UUID or index, as nvidia-smi -L shows it, or all")
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Node")]
pub(crate) struct NodeOptions {
    /// An attribute for placement constraints. Repeat it, or separate several with commas.
    #[arg(long, env = "STOWLINE_ATTRIBUTE", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = attribute)]
    attribute: Vec<(String, Option<String>)>,
    /// The capacity provider that covers this node.
    #[arg(long, env = "STOWLINE_CAPACITY_PROVIDER", value_name = "NAME")]
    capacity_provider: Option<String>,
    /// Accept the image stowline://host, whose commands run on this machine with no isolation.
    #[arg(long, env = "STOWLINE_ALLOW_HOST_PROCESSES", value_parser = BoolishValueParser::new())]
    allow_host_processes: bool,
    /// Where this node's published ports are reached.
    #[arg(long, env = "STOWLINE_ADVERTISE_ADDRESS", value_name = "HOST")]
    advertise_address: Option<String>,
    /// The node's ec2InstanceId [default: the machine's host name]
    #[arg(long, env = "STOWLINE_HOST_NAME", value_name = "NAME")]
    host_name: Option<String>,
    /// How long a container waits for a dependency that has no startTimeout [default: 3h]
    #[arg(long, env = "STOWLINE_DEPENDENCY_DEADLINE", value_name = "DURATION", value_parser = at_least_a_second)]
    dependency_deadline: Option<Duration>,
    /// CPU units to offer [default: 1024 for each processor]
    #[arg(long, env = "STOWLINE_CPU", value_name = "UNITS")]
    cpu: Option<u32>,
    /// Memory to offer [default: all that the machine has]
    #[arg(long, env = "STOWLINE_MEMORY", value_name = "MIB")]
    memory: Option<u32>,
    /// Memory to keep back from placement [default: 0]
    #[arg(long, env = "STOWLINE_RESERVED_MEMORY", value_name = "MIB")]
    reserved_memory: Option<u32>,
    /// How long a stopped task's containers and output are kept [default: 3h]
    #[arg(long, env = "STOWLINE_CLEANUP_WAIT", value_name = "DURATION", value_parser = duration)]
    cleanup_wait: Option<Duration>,
    /// How much of each container's output may wait on this node for the server or a log router [default: 64MiB]
    #[arg(long, env = "STOWLINE_LOG_SPOOL_SIZE", value_name = "SIZE", value_parser = super::logs::size)]
    log_spool_size: Option<u64>,
    /// How much of each container's output is kept for readers, in place of the usual amount.
    #[arg(skip)]
    pub(crate) kept_output: Option<u64>,
    /// The CA that the server's certificate must come from [default: the one that the token names]
    #[arg(long, env = "STOWLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A Docker logging driver to offer to tasks. Repeat it, or separate several with commas.
    #[arg(long, env = "STOWLINE_LOGGING_DRIVER", value_name = "NAME", value_delimiter = ',', value_parser = logging_driver)]
    logging_driver: Vec<String>,
    /// default, always, once or prefer-cached.
    #[arg(long, env = "STOWLINE_IMAGE_PULL_BEHAVIOR", value_name = "BEHAVIOR")]
    image_pull_behavior: Option<PullBehavior>,
    /// Keep containers from instance metadata, with nftables [default: for `agent` as root, if it can]
    #[arg(long, env = "STOWLINE_BLOCK_INSTANCE_METADATA", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    block_instance_metadata: Option<bool>,
    /// An address for --block-instance-metadata to block, in place of EC2's two. Repeat it, or use commas.
    #[arg(long, env = "STOWLINE_METADATA_ADDRESS", value_name = "IP", value_delimiter = ',')]
    metadata_address: Vec<IpAddr>,
    /// The UUID or index of an NVIDIA GPU to offer, or `all`. Repeat it, or use commas.
    #[arg(long, env = "STOWLINE_GPU", value_name = "ID", value_delimiter = ',', value_parser = gpu)]
    gpu: Vec<String>,
    /// Where an EFS file system, or an access point of it, is mounted. Repeat it, or use commas.
    #[arg(long, env = "STOWLINE_EFS", value_name = "FILE_SYSTEM[/ACCESS_POINT]=PATH", value_delimiter = ',', value_parser = efs::parse_mapping)]
    efs: Vec<(String, PathBuf)>,
    /// The port of the task metadata endpoint [default: a free one from 61000 up]
    #[arg(long, env = "STOWLINE_TASK_METADATA_PORT", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    task_metadata_port: Option<u16>,
    /// A file of ECS_* variables [default: for `agent`, /etc/ecs/ecs.config if it exists]
    #[arg(long, env = "STOWLINE_ECS_CONFIG", value_name = "FILE")]
    ecs_config: Option<PathBuf>,
}

impl NodeOptions {
    /// Configures a machine's own agent, which reads the machine's `ecs.config`, guards its metadata by
    /// default, and records a failure to start.
    pub(crate) fn agent_config(
        mut self,
        server: String,
        data_dir: PathBuf,
    ) -> Result<stowline_agent::Config> {
        let system_file = Path::new(stowline_agent::SYSTEM_ECS_CONFIG);
        if cfg!(unix) && self.ecs_config.is_none() && system_file.exists() {
            self.ecs_config = Some(system_file.to_owned());
        }
        self.config_with(GuardMode::Default, server, data_dir.clone())
            .inspect_err(|error| stowline_agent::status::record_failure(&data_dir, format!("{error:#}")))
    }

    /// Configures a node inside another command, which leaves the firewall alone unless it is asked.
    pub(crate) fn config(self, server: String, data_dir: PathBuf) -> Result<stowline_agent::Config> {
        self.config_with(GuardMode::Off, server, data_dir)
    }

    /// Flags win over `DOCKER_HOST` and the `ECS_*` variables, and those over an `ecs.config`.
    fn config_with(
        self,
        default_guard: GuardMode,
        server: String,
        data_dir: PathBuf,
    ) -> Result<stowline_agent::Config> {
        let mut config = stowline_agent::Config::new(server, data_dir);
        if let Some(path) = &self.ecs_config {
            let (name, bytes) = files::read(path)?;
            let text =
                stowline_definition::file::source(&bytes).map_err(|problem| anyhow!("{name}: {problem}"))?;
            config.apply_ecs_config(&name, &text)?.iter().for_each(|warning| terminal::warning(warning));
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        config.apply_variables(variables)?.iter().for_each(|warning| terminal::warning(warning));
        config.attributes.extend(self.attribute);
        config.capacity_provider = self.capacity_provider;
        config.allow_host_processes = self.allow_host_processes;
        config.advertise_address = self.advertise_address;
        config.host_name = self.host_name;
        config.cpu = self.cpu.map(CpuUnits);
        config.memory = self.memory.map(Mebibytes);
        config.reserved_memory = self.reserved_memory.map_or(config.reserved_memory, Mebibytes);
        config.dependency_deadline = self.dependency_deadline.unwrap_or(config.dependency_deadline);
        config.cleanup_wait = self.cleanup_wait.unwrap_or(config.cleanup_wait);
        config.limits.backlog_bytes = self.log_spool_size.unwrap_or(config.limits.backlog_bytes);
        config.limits.output_bytes = self.kept_output.unwrap_or(config.limits.output_bytes);
        config.ca_file = self.ca_file;
        config.logging_drivers.extend(self.logging_driver);
        config.pull_behavior = self.image_pull_behavior.unwrap_or(config.pull_behavior);
        config.efs.0.extend(self.efs);
        config.metadata_port = self.task_metadata_port;
        config.reserved_tcp_ports.extend(self.task_metadata_port);
        if self.gpu.iter().any(|id| id == "all") {
            config.find_gpus = true;
        } else {
            config.gpus = self.gpu;
        }
        config.guard = match self.block_instance_metadata {
            Some(true) => GuardMode::Required,
            Some(false) => GuardMode::Off,
            None => default_guard,
        };
        if !self.metadata_address.is_empty() {
            config.blocked_addresses = self.metadata_address;
            if config.guard == GuardMode::Off {
                terminal::warning("--metadata-address has no effect without --block-instance-metadata");
            }
        }
        Ok(config)
    }
}
