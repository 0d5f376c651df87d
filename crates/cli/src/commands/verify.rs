use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use serde_json::json;
use stowline_agent::status::{self, Report, State};
use stowline_model::id::InstanceId;

use crate::{options, system, terminal};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// An agent that failed this shortly before the command began was probably started along with it.
const RECENT: Duration = Duration::from_secs(30);
/// Such a failure may still be an earlier run's, so a new agent gets this long to show itself.
const GRACE: Duration = Duration::from_secs(5);

/// Wait until this machine's agent is connected to its server.
///
/// Exits 1 with the reason as soon as the agent is refused or fails to start, or when the time is up.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline bootstrap verify --data-dir /var/lib/stowline/agent")]
pub(crate) struct Args {
    /// The agent's data directory [default: ~/.local/share/stowline/agent]
    #[arg(long, env = "STOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How long to wait.
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = options::duration)]
    timeout: Duration,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum AgentStatus {
    Connected { cluster: String, instance: InstanceId },
    Failed(String),
    Undecided(String),
}

fn assess(report: Option<Report>, began: SystemTime, waited: Duration) -> AgentStatus {
    let Some(Report { state, is_alive, written_at }) = report else {
        return AgentStatus::Undecided("no agent has started with that data directory".to_owned());
    };
    match state {
        State::Failed { reason } => match began.duration_since(written_at) {
            Ok(age) if !is_alive && (age > RECENT || waited < GRACE) => {
                AgentStatus::Undecided(format!("no agent is running, and the last one failed: {reason}"))
            }
            _ => AgentStatus::Failed(reason),
        },
        _ if !is_alive => AgentStatus::Undecided("no agent is running with that data directory".to_owned()),
        State::Starting => AgentStatus::Undecided("the agent has had no answer from its server".to_owned()),
        State::Waiting { reason } => AgentStatus::Undecided(reason),
        State::Connected { cluster, instance } => AgentStatus::Connected { cluster, instance },
    }
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    let data_dir =
        args.data_dir.map_or_else(|| system::default_data_dir().map(|base| base.join("agent")), Ok)?;
    let (began, clock) = (SystemTime::now(), Instant::now());
    loop {
        match assess(status::read(&data_dir)?, began, clock.elapsed()) {
            AgentStatus::Connected { cluster, instance } if args.json => {
                let node = json!({"cluster": cluster, "containerInstance": instance.to_string()});
                return Ok(terminal::print(terminal::json(&node)?)?);
            }
            AgentStatus::Connected { cluster, instance } => {
                let line = format!("this node is container instance {instance} of cluster {cluster}");
                return Ok(terminal::print(terminal::text(&line))?);
            }
            AgentStatus::Failed(reason) => bail!("the agent in {} has failed: {reason}", data_dir.display()),
            AgentStatus::Undecided(reason) if clock.elapsed() >= args.timeout => bail!(
                "the agent in {} is not connected after {}: {reason}",
                data_dir.display(),
                humantime::format_duration(args.timeout)
            ),
            AgentStatus::Undecided(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_counts_only_if_it_can_be_this_runs() {
        let (began, second) = (SystemTime::now(), Duration::from_secs(1));
        let counts = |is_alive, written_at, waited| {
            let report = Report { state: State::Failed { reason: "why".into() }, is_alive, written_at };
            assess(Some(report), began, waited) == AgentStatus::Failed("why".into())
        };
        assert!(counts(false, began + second, second));
        assert!(counts(true, began - RECENT * 2, Duration::ZERO));
        assert!(counts(false, began - second, GRACE));
        assert!(!counts(false, began - second, GRACE - second));
        assert!(!counts(false, began - RECENT * 2, GRACE * 100));
    }
}
