use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use stowline_model::time::Timestamp;
use stowline_wire::stowline::access::{AuditEntry, ListAuditEntries};

use crate::options::{self, Common};
use crate::terminal;

/// Show who changed what, and who read a secret. The newest comes last.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline audit --since 2h --actor ci")]
pub(crate) struct Args {
    /// Go back no further than this.
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    since: Option<Duration>,
    /// Only what this key or node did.
    #[arg(long, value_name = "NAME_OR_ID")]
    actor: Option<String>,
    /// The most entries to show.
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    common: Common,
}

fn row(entry: &AuditEntry) -> [String; 5] {
    let AuditEntry { at, actor_name, source, operation, subjects, .. } = entry.clone();
    [terminal::time(at.0), actor_name, source, operation, subjects.join(" ")]
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let client = args.common.connection.connect().await?;
    let since =
        args.since.map(|age| stowline_wire::Timestamp(Timestamp::from(SystemTime::now()).before(age).0));
    let wanted = |entry: &AuditEntry| {
        args.actor.as_ref().is_none_or(|actor| [&entry.actor, &entry.actor_name].contains(&actor))
    };
    let (mut request, mut entries) = (ListAuditEntries { since, ..Default::default() }, Vec::new());
    loop {
        let page = client.call(&request).await?;
        entries.extend(page.entries.into_iter().filter(wanted));
        request.next_token = page.next_token;
        if request.next_token.is_none() || entries.len() > args.limit {
            break;
        }
    }
    if entries.len() > args.limit {
        terminal::note(format_args!(
            "there are older entries; raise --limit to see more than {}",
            args.limit
        ));
    }
    entries.truncate(args.limit);
    entries.reverse();
    let heading = ["TIME", "ACTOR", "FROM", "OPERATION", "SUBJECT"];
    args.common.print(&entries, &terminal::table(heading, entries.iter().map(row)))?;
    Ok(ExitCode::SUCCESS)
}
