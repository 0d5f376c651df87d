use anyhow::Result;
use stowline_server::Server;

use crate::options::{Daemon, ServerOptions};
use crate::system::Interrupts;

/// Run the control plane.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline server --data-dir /var/lib/stowline --listen 127.0.0.1:8470")]
pub(crate) struct Args {
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    daemon: Daemon,
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    args.daemon.start_logging();
    let mut interrupts = Interrupts::catch()?;
    let config = args.server.config()?;
    let data_dir = config.data_dir.clone();
    let server = Server::start(config).await?;
    tracing::info!("serving the ECS API at {}, with data in {}", server.public_url(), data_dir.display());
    super::console::announce(server.public_url(), &data_dir);
    interrupts.next().await;
    server.shutdown().await;
    Ok(())
}
