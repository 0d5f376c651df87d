//! Flags that several commands share.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use stowline_model::attribute;
use stowline_model::resources::{CpuUnits, Mebibytes};
use stowline_runtime::PullBehavior;
use stowline_server::CertificateFiles;
use stowline_server::programs::PLATFORMS;
use stowline_trust::ServerUrl;
use tracing::level_filters::LevelFilter;

use crate::{files, system, terminal};

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let duration =
        humantime::parse_duration(text).map_err(|_| "write a number and a unit, such as 5s, 2m or 7d")?;
    if duration > LONGEST { Err("a duration is at most 100 years".to_owned()) } else { Ok(duration) }
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| duration.as_secs() > 0)
        .ok_or_else(|| "it must be at least 1s".to_owned())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim_start_matches("http://").trim_start_matches("https://").trim_end_matches('/');
    let text = match text.trim_start_matches(':').parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => text.to_owned(),
    };
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write an address and a port, such as 127.0.0.1:8470".to_owned())
}

fn account_id(text: &str) -> Result<String, &'static str> {
    let holds = text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit());
    holds.then(|| text.to_owned()).ok_or("an account id is 12 digits")
}

fn region(text: &str) -> Result<String, &'static str> {
    let holds =
        (1..=63).contains(&text.len()) && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    holds
        .then(|| text.to_owned())
        .ok_or("a region is lower-case letters, digits and hyphens, such as eu-west-1")
}

pub(crate) fn attribute(text: &str) -> Result<(String, Option<String>), attribute::InvalidAttribute> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.trim())));
    attribute::validate(name.trim(), value)?;
    Ok((name.trim().to_owned(), value.map(str::to_owned)))
}

fn program(text: &str) -> Result<(String, PathBuf), String> {
    match text.split_once('=') {
        Some((platform, path)) if PLATFORMS.contains(&platform.trim()) => {
            Ok((platform.trim().into(), path.into()))
        }
        _ => Err(format!("write PLATFORM=PATH, where PLATFORM is one of {}", PLATFORMS.join(", "))),
    }
}

fn logging_driver(text: &str) -> Result<String, &'static str> {
    stowline_agent::check_logging_driver(text.trim()).map(|()| text.trim().to_owned())
}

/// What `server`, `agent` and `up` all take.
#[derive(clap::Args)]
pub(crate) struct Daemon {
    /// TOML file whose keys are these flags' names. Flags and variables win over it.
    #[arg(long, env = "STOWLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// off, error, warn, info or debug.
    #[arg(long, env = "STOWLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Daemon {
    pub(crate) fn start_logging(&self) {
        terminal::start_logging(self.log_level);
    }
}

#[derive(clap::Args)]
pub(crate) struct ServerOptions {
    /// Where the state is kept [default: ~/.local/share/stowline]
    #[arg(long, env = "STOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to serve: plain HTTP on a loopback address, TLS on any other. Port 0 takes any free port.
    #[arg(long, env = "STOWLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = address)]
    listen: SocketAddr,
    /// The URL by which other machines reach the server, for its certificate and for user data.
    #[arg(long, env = "STOWLINE_ADVERTISE_URL", value_name = "URL")]
    advertise_url: Option<ServerUrl>,
    /// Use TLS on a loopback address too.
    #[arg(long, env = "STOWLINE_TLS", value_parser = BoolishValueParser::new())]
    tls: bool,
    /// Your own certificate and its chain, in PEM [default: one from a CA that the server makes]
    #[arg(long, env = "STOWLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert.
    #[arg(long, env = "STOWLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The private CA of --tls-cert, if the chain lacks it.
    #[arg(long, env = "STOWLINE_TLS_CA", value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// A Stowline executable to hand out to new nodes. Repeat it, or use commas [default: this one]
    #[arg(long, env = "STOWLINE_PROGRAM", value_name = "PLATFORM=PATH", value_delimiter = ',', value_parser = program)]
    program: Vec<(String, PathBuf)>,
    /// The account in ARNs [default: 000000000000]
    #[arg(long, env = "STOWLINE_ACCOUNT_ID", value_name = "ID", value_parser = account_id)]
    account_id: Option<String>,
    /// The region in ARNs [default: us-east-1]
    #[arg(long, env = "STOWLINE_REGION", value_parser = region)]
    region: Option<String>,
    /// How long a node may be silent before its tasks count as stopped [default: 60s]
    #[arg(long, env = "STOWLINE_LOST_AFTER", value_name = "DURATION", value_parser = at_least_a_second)]
    lost_after: Option<Duration>,
    /// How long a task with no health check must run to count as healthy [default: 5s]
    #[arg(long, env = "STOWLINE_SETTLE_TIME", value_name = "DURATION", value_parser = duration)]
    settle_time: Option<Duration>,
    /// How long a task is out of the endpoint feeds before it is signalled [default: 10s]
    #[arg(long, env = "STOWLINE_DEACTIVATION_DELAY", value_name = "DURATION", value_parser = duration)]
    deactivation_delay: Option<Duration>,
    /// How long stopped tasks can be described [default: 7d]
    #[arg(long, env = "STOWLINE_KEEP_STOPPED", value_name = "DURATION", value_parser = at_least_a_second)]
    keep_stopped: Option<Duration>,
    /// Refuse to register a definition whose constraints no node could meet.
    #[arg(long, env = "STOWLINE_STRICT_CONSTRAINTS", value_parser = BoolishValueParser::new())]
    strict_constraints: bool,
    /// The most container instances, over all clusters [default: 50000]
    #[arg(long, env = "STOWLINE_MAX_INSTANCES", value_name = "N")]
    max_instances: Option<usize>,
    /// The most tasks that have not stopped, over all clusters [default: 1000000]
    #[arg(long, env = "STOWLINE_MAX_TASKS", value_name = "N")]
    max_tasks: Option<usize>,
}

impl ServerOptions {
    pub(crate) fn config(self) -> Result<stowline_server::Config> {
        let data_dir = self.data_dir.map_or_else(system::default_data_dir, Ok)?;
        let mut config = stowline_server::Config::new(data_dir, self.listen);
        config.advertise_url = self.advertise_url;
        config.tls = self.tls;
        config.certificate = self.tls_cert.zip(self.tls_key).map(|(chain, key)| CertificateFiles {
            chain,
            key,
            ca: self.tls_ca,
        });
        config.programs = self.program;
        config.account_id = self.account_id.unwrap_or(config.account_id);
        config.region = self.region.unwrap_or(config.region);
        config.keep_stopped = self.keep_stopped.unwrap_or(config.keep_stopped);
        config.strict_constraints = self.strict_constraints;
        let limits = &mut config.limits;
        limits.lost_after = self.lost_after.unwrap_or(limits.lost_after);
        limits.settle_time = self.settle_time.unwrap_or(limits.settle_time);
        limits.deactivation_delay = self.deactivation_delay.unwrap_or(limits.deactivation_delay);
        limits.max_instances = self.max_instances.unwrap_or(limits.max_instances);
        limits.max_tasks = self.max_tasks.unwrap_or(limits.max_tasks);
        Ok(config)
    }
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Node")]
pub(crate) struct NodeOptions {
    /// An attribute for placement constraints. Repeat it, or separate several with commas.
    #[arg(long, env = "STOWLINE_ATTRIBUTE", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = attribute)]
    attribute: Vec<(String, Option<String>)>,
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
    /// The CA that the server's certificate must come from [default: the one that the token names]
    #[arg(long, env = "STOWLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A Docker logging driver to offer to tasks. Repeat it, or separate several with commas.
    #[arg(long, env = "STOWLINE_LOGGING_DRIVER", value_name = "NAME", value_delimiter = ',', value_parser = logging_driver)]
    logging_driver: Vec<String>,
    /// default, always, once or prefer-cached.
    #[arg(long, env = "STOWLINE_IMAGE_PULL_BEHAVIOR", value_name = "BEHAVIOR")]
    image_pull_behavior: Option<PullBehavior>,
    /// Keep containers from instance metadata, with nftables. Host-network containers are not covered.
    #[arg(long, env = "STOWLINE_BLOCK_INSTANCE_METADATA", value_parser = BoolishValueParser::new())]
    block_instance_metadata: bool,
    /// An address for --block-instance-metadata to block, in place of EC2's two. Repeat it, or use commas.
    #[arg(long, env = "STOWLINE_METADATA_ADDRESS", value_name = "IP", value_delimiter = ',')]
    metadata_address: Vec<IpAddr>,
    /// A file of ECS_* variables [default: for `agent`, /etc/ecs/ecs.config if it exists]
    #[arg(long, env = "STOWLINE_ECS_CONFIG", value_name = "FILE")]
    ecs_config: Option<PathBuf>,
}

impl NodeOptions {
    /// For a machine's own agent, which heeds the machine's `ecs.config` and leaves word if it cannot start.
    pub(crate) fn agent_config(
        mut self,
        server: String,
        data_dir: PathBuf,
    ) -> Result<stowline_agent::Config> {
        let system_file = Path::new(stowline_agent::SYSTEM_ECS_CONFIG);
        if cfg!(unix) && self.ecs_config.is_none() && system_file.exists() {
            self.ecs_config = Some(system_file.to_owned());
        }
        self.config(server, data_dir.clone())
            .inspect_err(|error| stowline_agent::status::record_failure(&data_dir, format!("{error:#}")))
    }

    /// Flags win over `DOCKER_HOST` and the `ECS_*` variables, and those over an `ecs.config`.
    pub(crate) fn config(self, server: String, data_dir: PathBuf) -> Result<stowline_agent::Config> {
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
        config.allow_host_processes = self.allow_host_processes;
        config.advertise_address = self.advertise_address;
        config.host_name = self.host_name;
        config.cpu = self.cpu.map(CpuUnits);
        config.memory = self.memory.map(Mebibytes);
        config.reserved_memory = self.reserved_memory.map_or(config.reserved_memory, Mebibytes);
        config.dependency_deadline = self.dependency_deadline.unwrap_or(config.dependency_deadline);
        config.cleanup_wait = self.cleanup_wait.unwrap_or(config.cleanup_wait);
        config.ca_file = self.ca_file;
        config.logging_drivers.extend(self.logging_driver);
        config.pull_behavior = self.image_pull_behavior.unwrap_or(config.pull_behavior);
        match (self.block_instance_metadata, self.metadata_address.is_empty()) {
            (true, true) => config.blocked_addresses = stowline_agent::METADATA_ADDRESSES.into(),
            (true, false) => config.blocked_addresses = self.metadata_address,
            (false, false) => {
                terminal::warning("--metadata-address has no effect without --block-instance-metadata")
            }
            (false, true) => {}
        }
        Ok(config)
    }
}
