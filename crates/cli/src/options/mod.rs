//! Flags that several commands share.

mod drivers;
mod logs;
mod node;
mod server;
mod task;

use std::path::PathBuf;
use std::time::Duration;

use stowline_model::attribute;
use tracing::level_filters::LevelFilter;

pub(crate) use self::node::NodeOptions;
pub(crate) use self::server::ServerOptions;
pub(crate) use self::task::TaskOptions;
use crate::client::Connection;
use crate::cluster::Cluster;
use crate::{logging, terminal};

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let duration =
        humantime::parse_duration(text).map_err(|_| "write a number and a unit, such as 5s, 2m or 7d")?;
    if duration > LONGEST { Err("a duration is at most 100 years".to_owned()) } else { Ok(duration) }
}

pub(crate) fn at_least_a_second(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| duration.as_secs() > 0)
        .ok_or_else(|| "it must be at least 1s".to_owned())
}

pub(crate) fn task_count(text: &str) -> Result<i32, &'static str> {
    text.trim().parse().ok().filter(|count| *count >= 0).ok_or("write a whole number from 0 to 2147483647")
}

pub(crate) fn attribute(text: &str) -> Result<(String, Option<String>), attribute::InvalidAttribute> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.trim())));
    attribute::validate(name.trim(), value)?;
    Ok((name.trim().to_owned(), value.map(str::to_owned)))
}

/// The flags that `server`, `agent` and `up` all take.
#[derive(clap::Args)]
pub(crate) struct Daemon {
    /// TOML file whose keys are these flags' names. Flags and variables win over it.
    #[arg(long, env = "STOWLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// off, error, warn, info or debug.
    #[arg(long, env = "STOWLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// Write the log as text, or as one JSON object a line.
    #[arg(
        long,
        env = "STOWLINE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: logging::Format,
}

impl Daemon {
    pub(crate) fn start_logging(&self) {
        logging::start(self.log_level, self.log_format);
    }
}

/// The flags of a command that asks a server and prints the answer.
#[derive(clap::Args)]
pub(crate) struct Common {
    /// Print JSON.
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

impl Common {
    pub(crate) fn print(&self, value: &impl serde::Serialize, text: &str) -> anyhow::Result<()> {
        Ok(if self.json { terminal::print(terminal::json(value)?) } else { terminal::print(text) }?)
    }

    /// Prints a table of `items` or, if there are none, the hint `none`.
    pub(crate) fn list(
        &self,
        items: &[impl serde::Serialize],
        table: &str,
        none: &str,
    ) -> anyhow::Result<()> {
        if items.is_empty() && !self.json {
            terminal::note(terminal::text(none));
            return Ok(());
        }
        self.print(&items, table)
    }
}

/// The flags of a command that asks a server about one cluster.
#[derive(clap::Args)]
pub(crate) struct InCluster {
    /// The cluster that is meant.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    #[command(flatten)]
    common: Common,
}

impl InCluster {
    pub(crate) async fn open(&self) -> anyhow::Result<Cluster> {
        Ok(Cluster { client: self.connection.connect().await?, name: self.cluster.clone() })
    }
}

impl std::ops::Deref for InCluster {
    type Target = Common;

    fn deref(&self) -> &Common {
        &self.common
    }
}

#[derive(clap::Args)]
pub(crate) struct Limit {
    /// The most to show.
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

impl Limit {
    pub(crate) fn get(&self) -> usize {
        self.limit as usize
    }

    pub(crate) fn note_more(&self, things: &str) {
        terminal::note(format_args!(
            "There are more {things}. Raise --limit to see more than {}.",
            self.limit
        ));
    }
}
