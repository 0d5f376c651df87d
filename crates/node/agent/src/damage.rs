//! Looks over a data directory for `stowline doctor`.

use std::path::Path;

use serde::de::IgnoredAny;
use stowline_files::Damage;

use crate::identity::{self, Location};
use crate::journal::Database;
use crate::{Error, files, link, metadata, status};

/// The runtime writes this file.
const IMAGE_LEDGER: &str = "runtime/docker/images.json";

/// Reads the files that an agent keeps about its node. It changes none, and works beside a running agent.
pub fn damaged_files(data_dir: &Path) -> Vec<Damage> {
    let caches = [status::STATUS_FILE, metadata::FILE, IMAGE_LEDGER].map(|name| {
        files::read_json::<IgnoredAny>(&data_dir.join(name), "start the agent again, which makes it anew")
            .err()
    });
    let state = [
        Database::examine(data_dir).err(),
        identity::spare(data_dir).err(),
        Location::recorded(data_dir).err(),
        link::stored_ca(data_dir).err(),
    ];
    let errors = state.into_iter().chain(caches).flatten();
    let mut found = Vec::from_iter(
        errors.filter_map(|error| if let Error::Damaged(damage) = error { Some(damage) } else { None }),
    );
    found.dedup();
    found
}
