use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stowline_wire::stowline::console::{self, CreateConsoleLink};

use crate::options::Common;
use crate::terminal;

/// Print a link that signs a browser in to the web console.
///
/// The link works once, within five minutes. The browser may then do what this command's key may.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline console\n  xdg-open \"$(stowline console)\"")]
pub(crate) struct Args {
    /// The cluster to open [default: default, or the first that the key may see]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Use the address at which other machines reach the server, for a browser that is not on this one.
    #[arg(long)]
    remote: bool,
    #[command(flatten)]
    common: Common,
}

/// Logs how to get a sign-in link. A link is a credential, so the link itself is never logged.
pub(super) fn announce(server_url: &str, data_dir: &Path) {
    let url = format!("{server_url}{}", console::PATH);
    tracing::info!(
        "the web console is at {url}; get a sign-in link with: stowline console --data-dir {data_dir:?}"
    );
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let client = args.common.connection.connect().await?;
    let link = client.call(&CreateConsoleLink { cluster: args.cluster }).await?;
    let server = if args.remote { link.server_url } else { client.url() };
    let url = format!("{}{}", server.trim_end_matches('/'), link.path);
    args.common.print(&json!({"url": url, "expiresAt": link.expires_at}), &terminal::text(&url))?;
    Ok(ExitCode::SUCCESS)
}
