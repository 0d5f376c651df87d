use std::time::Duration;

use anyhow::Result;
use stowline_server::extension::CreateJoinToken;

use crate::client::Connection;
use crate::{options, terminal};

/// Manage the tokens with which nodes join.
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a token that lets any number of nodes join one cluster.
    #[command(after_help = "Example:\n  stowline token create --cluster lab --ttl 2h")]
    Create {
        /// The cluster to join; it is created if missing.
        #[arg(long, value_name = "NAME", default_value = "default")]
        cluster: String,
        /// How long new nodes can use it. Nodes that have joined no longer need it [default: 24h]
        #[arg(long, value_name = "DURATION", value_parser = options::duration)]
        ttl: Option<Duration>,
        #[command(flatten)]
        connection: Connection,
    },
}

pub(crate) async fn execute(Command::Create { cluster, ttl, connection }: Command) -> Result<()> {
    let request = CreateJoinToken { cluster: Some(cluster), ttl_seconds: ttl.map(|ttl| ttl.as_secs()) };
    Ok(terminal::print(connection.connect().await?.call(&request).await?.token)?)
}
