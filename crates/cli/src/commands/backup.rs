use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use stowline_engine::vault::KEY_FILE;
use stowline_wire::stowline::store::CreateBackup;
use tempfile::NamedTempFile;
use tokio::time::timeout;

use crate::client::Client;
use crate::options::Common;
use crate::system::Interrupts;
use crate::terminal;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Copy a running server's whole store to a file.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline backup monday.backup")]
pub(crate) struct Args {
    /// Where to write it. A file that is there is replaced only by a whole backup.
    file: PathBuf,
    /// Leave out stored logs, which are usually most of it.
    #[arg(long)]
    no_logs: bool,
    #[command(flatten)]
    common: Common,
}

/// Returns the path to write, if what is there may be replaced.
fn destination(named: &Path) -> Result<PathBuf> {
    let path = named.canonicalize().or_else(|_| std::path::absolute(named))?;
    let is_other = named == Path::new("-") || named.metadata().is_ok_and(|metadata| !metadata.is_file());
    ensure!(!is_other, "it is not an ordinary file");
    let mut start = [0; 15];
    let is_database = File::open(&path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"SQLite format 3";
    ensure!(!is_database && !path.ends_with(KEY_FILE), "that would replace a database or its key");
    Ok(path)
}

async fn download(client: &Client, request: &CreateBackup, file: &mut NamedTempFile) -> Result<()> {
    let stalled = || format!("{} sent nothing for {STALL_TIMEOUT:?}", client.url());
    let mut body = timeout(STALL_TIMEOUT, client.stream(request)).await.with_context(stalled)??;
    while let Some(frame) = timeout(STALL_TIMEOUT, body.frame()).await.with_context(stalled)? {
        let frame = frame.with_context(|| format!("{} broke off; its log may say why", client.url()))?;
        file.as_file_mut().write_all(&frame.into_data().unwrap_or_default())?;
    }
    Ok(())
}

/// Writes the backup, and returns its size.
async fn save(client: &Client, request: &CreateBackup, named: &Path) -> Result<u64> {
    let mut interrupts = Interrupts::catch()?;
    let path = destination(named)?;
    let directory = path.parent().context("it is not an ordinary file")?;
    ensure!(directory.is_dir(), "there is no directory {}", directory.display());
    // The temporary file is readable by its owner alone, and is removed if anything fails.
    let mut draft = NamedTempFile::new_in(directory)?;
    tokio::select! {
        done = download(client, request, &mut draft) => done?,
        () = interrupts.next() => bail!("interrupted"),
    }
    stowline_store::backup::inspect(BufReader::new(draft.reopen()?))?;
    draft.as_file().sync_all()?;
    let size = draft.persist(&path).map_err(|failure| failure.error)?.metadata()?.len();
    #[cfg(unix)]
    File::open(directory)?.sync_all()?;
    Ok(size)
}

pub(crate) async fn execute(Args { file, no_logs, common }: Args) -> Result<ExitCode> {
    let client = common.connection.connect().await?;
    let saved = save(&client, &CreateBackup { without_logs: no_logs }, &file).await;
    let size = saved.with_context(|| format!("no backup was written to {}", file.display()))?;
    let logs = if no_logs { "without" } else { "with" };
    let wrote = format!("wrote {} ({} KiB, {logs} stored logs)", file.display(), size.div_ceil(1024));
    let report = serde_json::json!({"file": file.display().to_string(), "bytes": size, "withLogs": !no_logs});
    common.print(&report, &terminal::text(&wrote))?;
    terminal::note(format_args!(
        "The key file is not in it. Keep a copy of the server's {KEY_FILE} or --key-file in another place: \
         secrets, access keys and the CA cannot be restored without it."
    ));
    Ok(ExitCode::SUCCESS)
}
