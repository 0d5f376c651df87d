//! Stowline's own files on this machine: those that are damaged, and those that were and have been set aside.

use std::path::{Path, PathBuf};

use super::Check;
use crate::words;

const NAME: &str = "files";
const MAX_NAMED: usize = 5;

/// Checks the files. This reads whole databases, so it blocks.
pub(super) fn check(directory: &Path, agent_directories: &[PathBuf]) -> Vec<Check> {
    let of_agents = agent_directories.iter().flat_map(|place| stowline_agent::damaged_files(place));
    let damaged = stowline_server::damaged_files(directory).into_iter().chain(of_agents);
    let mut checks = Vec::from_iter(damaged.map(|damage| {
        Check::failed(
            NAME,
            format!("{} is damaged ({})", damage.path.display(), damage.problem),
            damage.remedy,
        )
    }));
    let aside = stowline_files::find_set_aside(directory);
    if !aside.is_empty() {
        let named = words::joined(aside.iter().take(MAX_NAMED).map(|path| path.display().to_string()), ", ");
        let more = if aside.len() > MAX_NAMED {
            format!(" and {} more", aside.len() - MAX_NAMED)
        } else {
            String::new()
        };
        let fix = "the log says what was lost with each; check the disk, and then delete them";
        checks.push(Check::warning(NAME, format!("found damaged, and set aside: {named}{more}"), fix));
    }
    if checks.is_empty() {
        checks.push(Check::ok(NAME, "none is damaged"));
    }
    checks
}
