use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use stowline_engine::vault::{self, CREDENTIAL_CONSTANTS, KEY_FILE};
use stowline_store::backup::{self, Credential, Kind, Renewal, Revocations, Summary};
use stowline_trust::random;
use stowline_wire::Timestamp;

use crate::{system, terminal};

/// Fill a data directory or a PostgreSQL database from a backup. No server may be using it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline restore monday.backup --key-file store.key\n  \
    stowline restore monday.backup --key-file store.key --store postgres://stowline@db/stowline")]
pub(crate) struct Args {
    /// What `stowline backup` wrote.
    file: PathBuf,
    /// The data directory to restore into [default: ~/.local/share/stowline]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A postgres:// URL to restore into, in place of the data directory.
    #[arg(long, env = "STOWLINE_STORE", value_name = "URL", hide_env_values = true)]
    store: Option<String>,
    /// The key file of the server that was backed up. It is checked, and copied into the data directory.
    #[arg(long, env = "STOWLINE_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Restore over a store that is not empty. Old SQLite files are kept; old PostgreSQL tables are not.
    #[arg(long)]
    replace: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

/// Checks the file to its end, and returns it ready to be read again.
fn open(path: &Path) -> Result<(BufReader<File>, Summary)> {
    ensure!(path.metadata()?.is_file(), "it is not an ordinary file");
    let mut file = BufReader::new(File::open(path)?);
    let summary = backup::inspect(&mut file)?;
    file.rewind()?;
    Ok((file, summary))
}

fn fits(key_file: &Path, summary: &Summary) -> Result<bool> {
    let check = summary.constants.get(vault::CHECK);
    Ok(check.map(|check| vault::opens(key_file, check)).transpose()?.unwrap_or(true))
}

/// Returns a heading and a line for each kind of credential, or nothing if there are none.
fn listing(heading: &str, credentials: &[Credential]) -> Vec<String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    credentials
        .iter()
        .for_each(|credential| names.entry(credential.kind).or_default().push(credential.name.as_str()));
    let lines = names.into_iter().map(|(kind, names)| {
        let kind = match kind {
            Kind::AccessKey => "access keys",
            Kind::JoinToken => "join tokens",
            Kind::FeedToken => "feed tokens, by cluster",
            Kind::MetricsToken => "metrics tokens",
            Kind::NodeKey => "nodes' keys",
        };
        format!("  {kind}: {}", names.join(", "))
    });
    (!credentials.is_empty()).then(|| heading.to_owned()).into_iter().chain(lines).collect()
}

fn restore(Args { file, data_dir, store, key_file, replace, json }: Args) -> Result<()> {
    let refused = || format!("{} was not restored", file.display());
    let store = store.filter(|url| !url.trim().is_empty());
    // A variable that was left set must not turn `--data-dir DIR --replace` on a database.
    ensure!(
        store.is_none() || data_dir.is_none(),
        "{}: --data-dir names one place and --store (or STOWLINE_STORE) another; give only one",
        refused()
    );
    let (backup, summary) = open(&file).with_context(refused)?;
    if let Some(path) = &key_file {
        let fitting = fits(path, &summary).with_context(refused)?;
        ensure!(
            fitting,
            "{}: {} is not the key file of the server that it came from",
            refused(),
            path.display()
        );
    }
    let renewal = Renewal {
        incarnation: &random::hex::<16>(),
        now: SystemTime::now().into(),
        constants: &[(vault::RESTORED, "restored")],
        credential_constants: &CREDENTIAL_CONSTANTS,
    };
    let (place, aside, advice, has_key, Revocations { carried, unchecked }) = if let Some(url) = store {
        let (place, revocations) = backup::restore_postgres(
            backup,
            &url,
            stowline_store::Environment::of_process(),
            replace,
            &renewal,
        )
        .with_context(refused)?;
        let advice = "start each server with this --store, and with the key file as --key-file";
        (place, None, Some(advice.to_owned()), key_file.is_some(), revocations)
    } else {
        let directory = data_dir.map_or_else(system::default_data_dir, Ok)?;
        let key_file = key_file.or_else(|| key_from_before_rotation(&directory, &summary));
        let key = key_file.map(fs::read).transpose().with_context(refused)?;
        let files = Vec::from_iter(key.as_deref().map(|key| (KEY_FILE, key)));
        let (aside, revocations) =
            backup::restore_directory(backup, &directory, replace, &files, &renewal).with_context(refused)?;
        let aside = aside.map(|path| path.display().to_string());
        let advice = aside.as_ref().map(|aside| format!("the files that it replaced are in {aside}"));
        let has_key = fits(&directory.join(KEY_FILE), &summary).unwrap_or(false);
        (directory.display().to_string(), aside, advice, has_key, revocations)
    };
    let (taken, with_logs) = (summary.header.at.0, summary.header.logs_format.is_some());
    if json {
        terminal::print(terminal::json(&json!({
            "takenAt": Timestamp(taken),
            "withLogs": with_logs,
            "into": place,
            "replacedFilesIn": aside,
            "keyChecked": has_key,
            "stillRevoked": carried,
            "revived": unchecked,
        }))?)?;
    } else {
        let (taken, logs) = (terminal::time(taken), if with_logs { "with" } else { "without" });
        let done = format!("restored the backup of {taken}, {logs} stored logs, into {place}");
        let carried = listing("these were revoked after the backup, and stay so:", &carried);
        let revived = listing(
            "these work, even if they were revoked after the backup; revoke those again:",
            &unchecked,
        );
        [done]
            .into_iter()
            .chain(advice)
            .chain(carried)
            .chain(revived)
            .try_for_each(|line| terminal::print(terminal::text(&line)))?;
    }
    if !has_key {
        terminal::warning(
            "no key file was checked. The server needs the one that the backup was made under, as --key-file; \
             if that is lost, --replace-key starts it without the secrets and access keys",
        );
    }
    Ok(())
}

/// Finds the old key that an older backup needs. A rotation keeps the key that it replaces beside the new
/// one.
fn key_from_before_rotation(directory: &Path, summary: &Summary) -> Option<PathBuf> {
    let kept = format!("{KEY_FILE}.old-");
    let files = fs::read_dir(directory).ok()?.flatten();
    let mut old =
        files.filter(|file| file.file_name().to_string_lossy().starts_with(&kept)).map(|file| file.path());
    let opens = |path: &PathBuf| fits(path, summary).unwrap_or(false);
    let found = old.find(opens).filter(|_| !opens(&directory.join(KEY_FILE)))?;
    terminal::warning(&format!(
        "the backup is older than a rotation, so {} is the key again; rotate it",
        found.display()
    ));
    Some(found)
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    // A migration of an older backup logs what its owner should review.
    crate::terminal::start_logging(tracing::level_filters::LevelFilter::WARN);
    restore(args).map(|()| ExitCode::SUCCESS)
}
