//! Docker, the data directory and the agent on this machine.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use stowline_agent::status::{self, State};

use super::{Check, files, split_remedy};
use crate::commands::up::agent_directory;
use crate::system::variable;

async fn docker() -> Vec<Check> {
    let found = match stowline_runtime::examine(variable("DOCKER_HOST").as_deref()).await {
        Ok(found) => found,
        Err(why) => {
            let (problem, fix) = split_remedy(&why, "restart Docker");
            return vec![Check::warning(
                "docker",
                format!("{problem}, so no ordinary image can run here"),
                fix,
            )];
        }
    };
    let (version, (major, minor)) = (found.engine.version, found.engine.api);
    let cgroups = found.cgroups.map(|cgroups| match cgroups {
        Ok(kind) => Check::ok("cgroups", kind),
        Err(shortfall) => Check::warning("cgroups", shortfall.problem, shortfall.fix),
    });
    [Check::ok("docker", format!("version {version}, API {major}.{minor}"))]
        .into_iter()
        .chain(cgroups)
        .collect()
}

/// Checks that the directory is writable. `existing` is the directory, or the nearest one above it that
/// exists.
fn data_directory(directory: &Path, existing: &Path) -> Check {
    const NAME: &str = "data directory";
    let shown = directory.display();
    match tempfile::tempfile_in(existing) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Check::warning(
            NAME,
            format!("this user cannot write to {}", existing.display()),
            "run as the user who owns it, or give another --data-dir",
        ),
        Err(error) => Check::failed(
            NAME,
            format!("cannot write to {shown}: {error}"),
            "repair that, or give another --data-dir",
        ),
        Ok(_) if directory == existing => Check::ok(NAME, format!("{shown} is writable")),
        Ok(_) => Check::ok(NAME, format!("{shown} does not exist yet, and can be made")),
    }
}

#[cfg(unix)]
fn free_bytes(path: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    (u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())).try_into().ok()
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> Option<u64> {
    None
}

fn disk(free_bytes: u64) -> Check {
    let detail = format!("{:.1} GiB free for the data directory", free_bytes as f64 / f64::from(1 << 30));
    let fix = "free some space; `docker system df` shows what images take";
    match free_bytes >> 20 {
        ..100 => Check::failed("disk", detail, fix),
        100..2048 => Check::warning("disk", detail, fix),
        _ => Check::ok("disk", detail),
    }
}

/// Returns where an agent's files may be: the directory is an agent's own, or holds that of the local one.
fn agent_places(directory: &Path) -> [PathBuf; 3] {
    [directory.to_owned(), agent_directory(directory), directory.join("agent")]
}

fn agent(places: &[PathBuf]) -> Option<Check> {
    let report = places.iter().find_map(|place| status::read(place).ok()?)?;
    Some(match report.state {
        State::Failed { reason } => {
            let (problem, fix) = split_remedy(&reason, "see the agent's log");
            Check::failed("agent", problem, fix)
        }
        _ if !report.is_alive => {
            Check::warning("agent", "one has run here, and is not running", "start it again")
        }
        State::Starting => Check::ok("agent", "is starting"),
        State::Connected { cluster, instance } => {
            Check::ok("agent", format!("is connected to cluster {cluster} as {:.8}", instance.to_string()))
        }
        State::Waiting { reason } => {
            let (problem, fix) = split_remedy(&reason, "see the agent's log");
            Check::failed("agent", format!("is not connected: {problem}"), fix)
        }
    })
}

pub(super) async fn check(directory: Result<PathBuf>) -> Vec<Check> {
    let mut checks = docker().await;
    match directory.and_then(|directory| Ok(std::path::absolute(directory)?)) {
        Ok(directory) => {
            let existing = directory.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&directory);
            checks.push(data_directory(&directory, existing));
            checks.extend(free_bytes(existing).map(disk));
            let places = agent_places(&directory);
            checks.extend(agent(&places));
            if directory.exists() {
                let files = tokio::task::spawn_blocking(move || files::check(&directory, &places));
                checks.extend(files.await.unwrap_or_default());
            }
        }
        Err(error) => {
            let message = error.to_string();
            let (problem, fix) = split_remedy(&message, "pass --data-dir");
            checks.push(Check::warning("data directory", problem, fix));
        }
    }
    checks
}
