use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use stowline_wire::stowline::access::{CreateAccessKey, Key, ListAccessKeys, RevokeAccessKey, Role};

use crate::options::Common;
use crate::terminal;

/// Manage the access keys with which people and programs sign requests.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline key create ci --role deployer")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key, and print it. Its secret is shown only this once.
    #[command(after_help = "Example:\n  stowline key create ci --role deployer --cluster staging")]
    Create {
        /// Says whose it is, in the audit log.
        name: String,
        /// read-only describes and reads logs; deployer also runs tasks and services, and uses secrets.
        #[arg(long, ignore_case = true, value_parser = role())]
        role: Role,
        /// Limit it to a cluster. Repeat it, or use commas [default: every cluster]
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        cluster: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// List the keys, without their secrets.
    #[command(after_help = "Example:\n  stowline key list")]
    List(Common),
    /// Refuse a key from now on. The data directory's own key, `admin`, is replaced by a new one.
    #[command(after_help = "Example:\n  stowline key revoke ci")]
    Revoke {
        #[arg(value_name = "NAME_OR_ID")]
        key: String,
        #[command(flatten)]
        common: Common,
    },
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.map(Role::as_str)).try_map(|name| {
        Role::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(&name)).ok_or("no such role")
    })
}

fn row(key: &Key) -> [String; 5] {
    [
        key.name.clone(),
        key.access_key_id.clone(),
        key.role.as_str().to_owned(),
        key.clusters.as_ref().map_or_else(|| "(all)".to_owned(), |names| names.join(",")),
        key.created_at.map_or_else(|| "(the data directory's)".to_owned(), |at| terminal::time(at.0)),
    ]
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Create { name, role, cluster, common } => {
            let clusters =
                (!cluster.is_empty()).then(|| cluster.iter().map(|name| name.trim().to_owned()).collect());
            let made =
                common.connection.connect().await?.call(&CreateAccessKey { name, role, clusters }).await?;
            let (id, secret) =
                (terminal::text(&made.key.access_key_id), terminal::text(&made.secret_access_key));
            common.print(
                &made,
                &format!("export AWS_ACCESS_KEY_ID={id}\nexport AWS_SECRET_ACCESS_KEY={secret}"),
            )
        }
        Command::List(common) => {
            let keys = common.connection.connect().await?.call(&ListAccessKeys {}).await?.keys;
            let heading = ["NAME", "ID", "ROLE", "CLUSTERS", "CREATED"];
            common.print(&keys, &terminal::table(heading, keys.iter().map(row)))
        }
        Command::Revoke { key, common } => {
            let revoked = common.connection.connect().await?.call(&RevokeAccessKey { key }).await?;
            let mut text = format!("revoked key {} ({})", revoked.key.name, revoked.key.access_key_id);
            if let Some(id) = &revoked.replaced_by {
                text += &format!("; `stowline env --data-dir DIR` on a server prints the new one, {id}");
            }
            common.print(&revoked, &terminal::text(&text))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
