use anyhow::Result;
use stowline_wire::stowline::metrics::{CreateMetricsToken, RevokeMetricsTokens};

use crate::options::Common;

/// Manage the tokens with which Prometheus reads the servers' own metrics.
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  stowline metrics token")]
pub(crate) enum Command {
    /// Print a new token that can read /metrics on every server, and do nothing else.
    #[command(after_help = "Example:\n  stowline metrics token > /etc/prometheus/stowline.token")]
    Token(Common),
    /// Revoke one metrics token, or all of them.
    #[command(after_help = "Example:\n  stowline metrics revoke --all")]
    Revoke {
        /// What `stowline metrics token` printed.
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        token: Option<String>,
        /// Revoke every metrics token.
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        common: Common,
    },
}

pub(crate) async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Token(common) => {
            let made = common.connection.connect().await?.call(&CreateMetricsToken {}).await?;
            common.print(&made, &crate::terminal::text(&made.token))
        }
        Command::Revoke { token, all, common } => {
            let reply = common.connection.connect().await?.call(&RevokeMetricsTokens { token, all }).await?;
            common.print(&reply, &format!("revoked {}", crate::words::count(reply.revoked, "metrics token")))
        }
    }
}
