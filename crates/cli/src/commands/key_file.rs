use anyhow::Result;
use stowline_wire::stowline::store::RotateKeyFile;

use crate::options::Common;
use crate::terminal;

/// Manage the key file, which encrypts what is private in the store.
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  stowline key-file rotate")]
pub(crate) enum Command {
    /// Encrypt the store under a new key, while the servers run.
    ///
    /// First save the new key beside the key file on every server, under the same name with .new added.
    /// A server on SQLite that has no --key-file makes it by itself.
    #[command(
        after_help = "Example:\n  openssl rand -hex 32 > /etc/stowline/store.key.new\n  stowline key-file rotate"
    )]
    Rotate(Common),
}

pub(crate) async fn execute(Command::Rotate(common): Command) -> Result<()> {
    let rotated = common.connection.connect().await?.call(&RotateKeyFile {}).await?;
    let done = match &rotated.left_in {
        None => format!("the store is under a new key, which is in {}", rotated.key_file),
        Some(next) => {
            format!("the store is under a new key; on each server, move {next} over {}", rotated.key_file)
        }
    };
    common.print(&rotated, &terminal::text(&done))?;
    terminal::note(
        "Keep a copy of the new key file, and take a backup. Older backups still need the old one.",
    );
    Ok(())
}
