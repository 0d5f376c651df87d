use std::time::Duration;

use anyhow::Result;
use stowline_wire::stowline::tokens::{CreateJoinToken, JoinTokenState, ListJoinTokens, RevokeJoinToken};

use crate::options::{self, Common};
use crate::terminal;

/// Manage the tokens with which nodes join.
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  stowline token create --cluster lab")]
pub(crate) enum Command {
    /// Print a token that lets nodes join one cluster.
    #[command(
        after_help = "Example:\n  stowline token create --cluster lab --ttl 2h --uses 5 --attribute pool=ci"
    )]
    Create {
        /// The cluster to join; it is created if missing.
        #[arg(long, value_name = "NAME", default_value = "default")]
        cluster: String,
        /// How long new nodes can use it. Nodes that have joined no longer need it [default: 24h]
        #[arg(long, value_name = "DURATION", value_parser = options::duration)]
        ttl: Option<Duration>,
        /// How many nodes can join with it [default: any number]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        uses: Option<u32>,
        /// An attribute that its nodes have, whatever their agents say. Repeat it, or use commas.
        #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = options::attribute)]
        attribute: Vec<(String, Option<String>)>,
        #[command(flatten)]
        common: Common,
    },
    /// List the tokens, by id. The tokens themselves are not kept.
    #[command(after_help = "Example:\n  stowline token list --cluster lab")]
    List {
        /// Only this cluster's [default: every cluster's]
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Let no more nodes join with a token. Those that have joined stay.
    #[command(after_help = "Example:\n  stowline token revoke 3fa85f645717")]
    Revoke {
        /// An id from `stowline token list`, or the token itself.
        #[arg(value_name = "ID_OR_TOKEN")]
        token: String,
        #[command(flatten)]
        common: Common,
    },
}

fn row(token: &JoinTokenState) -> [String; 6] {
    let pin = |(name, value): (&String, &Option<String>)| {
        value.as_ref().map_or_else(|| name.clone(), |value| format!("{name}={value}"))
    };
    [
        token.id.clone(),
        token.cluster.clone(),
        token.status.as_str().to_owned(),
        token.max_uses.map_or_else(|| token.uses.to_string(), |limit| format!("{}/{limit}", token.uses)),
        terminal::time(token.expires_at.0),
        token.attributes.iter().map(pin).collect::<Vec<_>>().join(","),
    ]
}

pub(crate) async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Create { cluster, ttl, uses, attribute, common } => {
            let request = CreateJoinToken {
                cluster: Some(cluster),
                ttl_seconds: ttl.map(|ttl| ttl.as_secs()),
                max_uses: uses,
                attributes: attribute.into_iter().collect(),
            };
            let created = common.connection.connect().await?.call(&request).await?;
            common.print(&created, &created.token)
        }
        Command::List { cluster, common } => {
            let client = common.connection.connect().await?;
            let (mut request, mut tokens) = (ListJoinTokens { cluster, ..Default::default() }, Vec::new());
            loop {
                let page = client.call(&request).await?;
                tokens.extend(page.tokens);
                request.next_token = page.next_token;
                if request.next_token.is_none() {
                    break;
                }
            }
            tokens.sort_by_key(|token| token.created_at);
            let heading = ["ID", "CLUSTER", "STATUS", "USES", "EXPIRES", "ATTRIBUTES"];
            let none = "There are no join tokens. `stowline token create` makes one.";
            common.list(&tokens, &terminal::table(heading, tokens.iter().map(row)), none)
        }
        Command::Revoke { token, common } => {
            let revoked = common.connection.connect().await?.call(&RevokeJoinToken { token }).await?;
            common.print(&revoked, &format!("revoked token {} of cluster {}", revoked.id, revoked.cluster))
        }
    }
}
