//! Where a data directory was last used, which tells a copy of it from the node itself.
//!
//! A reboot changes nothing that is recorded here. A move changes only the directory, and reinstalling
//! the engine changes only the engine.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Error, files, host};

pub(crate) const LOCATION_FILE: &str = "location.json";
pub(super) const KEY_IN_USE: &str = "another agent is connected with its key";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Location {
    path: String,
    /// The directory's inode and creation time outlast a rename, and no copy has both.
    inode: Option<u64>,
    created: Option<SystemTime>,
    /// The firmware's id, which a cloned disk does not carry along. Only root can read it.
    hardware: Option<String>,
    /// The operating system's id.
    system: Option<String>,
    pub(crate) engine: Option<KnownEngine>,
    /// The server has said for a long time that another agent has the key.
    pub(crate) is_duplicate: bool,
    /// The node joined before this was recorded, and the server has not welcomed it since.
    pub(super) is_unconfirmed: bool,
}

/// The engine that last answered.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownEngine {
    pub(crate) docker_host: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) version: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Provenance {
    Original,
    /// The directory or the system is not the recorded one, and no original is in sight.
    Moved,
    /// The text says how the directory is known to be a copy.
    Copy(String),
}

/// Compares two values, and returns `None` unless both are known.
fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> Option<bool> {
    Some(one.as_ref()? != other.as_ref()?)
}

impl Location {
    /// Without its record a copy could take the node over, so only an operator may give that up.
    pub(crate) fn recorded(data_dir: &Path) -> Result<Option<Self>, Error> {
        let remedy =
            "delete it if this directory is the node's own, or use an empty --data-dir if it is a copy";
        files::read_json(&data_dir.join(LOCATION_FILE), remedy)
    }

    pub(crate) fn record(&self, data_dir: &Path) -> Result<(), Error> {
        files::write_json(&data_dir.join(LOCATION_FILE), self)
    }

    /// Changes the record of a running agent.
    pub(crate) fn amend(data_dir: &Path, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        static LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _guard = LOCK.lock();
        let mut location = Self::recorded(data_dir)?.unwrap_or_else(|| Self::here(data_dir));
        change(&mut location);
        location.record(data_dir)
    }

    pub(super) fn here(data_dir: &Path) -> Self {
        let directory = fs::metadata(data_dir).ok();
        let path = fs::canonicalize(data_dir).unwrap_or_else(|_| data_dir.to_owned());
        Self {
            path: path.to_string_lossy().into_owned(),
            #[cfg(unix)]
            inode: directory.as_ref().map(std::os::unix::fs::MetadataExt::ino),
            created: directory.and_then(|metadata| metadata.created().ok()),
            hardware: host::hardware_id(),
            system: host::system_id(),
            ..Self::default()
        }
    }

    /// `holds_node` says whether another directory has this node's identity.
    pub(super) fn provenance_of(&self, here: &Self, holds_node: impl Fn(PathBuf) -> bool) -> Provenance {
        // Some systems make up their id at each boot, so only the firmware's proves another machine.
        let other_machine = differ(&self.hardware, &here.hardware);
        let other_system = other_machine.is_none() && differ(&self.system, &here.system) == Some(true);
        let other_directory = differ(&self.inode, &here.inode).unwrap_or(false)
            || differ(&self.created, &here.created).unwrap_or(false);
        if self.is_duplicate {
            Provenance::Copy(KEY_IN_USE.to_owned())
        } else if other_machine == Some(true) {
            Provenance::Copy("it was last used on another machine".to_owned())
        } else if !other_directory && !other_system {
            Provenance::Original
        } else if other_directory && self.path != here.path && holds_node(PathBuf::from(&self.path)) {
            Provenance::Copy(format!("the original is {}", self.path))
        } else {
            Provenance::Moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_machine_or_a_second_directory_makes_a_copy() {
        let at = |path: &str, inode, hardware: Option<&str>, system: &str| Location {
            path: path.to_owned(),
            inode: Some(inode),
            hardware: hardware.map(str::to_owned),
            system: Some(system.to_owned()),
            ..Location::default()
        };
        let recorded = at("/a", 1, Some("h"), "s");
        for (here, original_exists, expected) in [
            (at("/a", 1, Some("h"), "made up at boot"), true, "Original"),
            (at("/renamed", 1, Some("h"), "s"), false, "Original"),
            (at("/other-disk", 2, Some("h"), "s"), false, "Moved"),
            (at("/a", 2, Some("h"), "s"), true, "Moved"),
            (at("/b", 2, Some("h"), "s"), true, "the original is /a"),
            (at("/a", 1, Some("cloned disk"), "s"), true, "another machine"),
            (at("/a", 1, None, "made up at boot"), true, "Moved"),
            (at("/b", 2, None, "made up at boot"), true, "the original is /a"),
        ] {
            let provenance = format!("{:?}", recorded.provenance_of(&here, |_| original_exists));
            assert!(provenance.contains(expected), "{here:?}: {provenance}");
        }
    }
}
