//! Restores into a data directory.
//!
//! Several files must change as one. The new ones are made in a directory of their own, and renaming that
//! to [`READY`] is the commit. Whoever holds the lock next finishes what a crash left half done.

use std::io::{BufRead, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Import, Renewal, Revocations, StoredCredentials, renew};
use crate::error::cannot_open;
use crate::sqlite::{self, LOGS_FILE, SIDE_FILES, STATE_FILE, rename, sync};
use crate::{Error, FORMAT_VERSION};

const DRAFT: &str = "restore.draft";
/// While this directory exists, the old files have yet to be moved to [`OLD`].
const READY: &str = "restore.ready";
/// While this directory exists, the new files have yet to be moved into place.
const PLACING: &str = "restore.placing";
const OLD: &str = "restore.old";

/// Restores a backup, and puts `files` in the directory together with it. Returns where the replaced files now are.
pub fn restore_directory(
    backup: impl BufRead,
    directory: &Path,
    replace: bool,
    files: &[(&str, &[u8])],
    renewal: &Renewal<'_>,
) -> Result<(Option<PathBuf>, Revocations), Error> {
    let import = Import::begin(backup)?;
    create_private(directory).map_err(cannot_open(directory))?;
    let _lock = sqlite::lock(directory)?;
    finish_restore(directory)?;
    if !replace && directory.join(STATE_FILE).metadata().is_ok_and(|file| file.len() > 0) {
        return Err(Error::Occupied(directory.display().to_string()));
    }
    let draft = directory.join(DRAFT);
    let made = make(import, directory, files, renewal).and_then(|revocations| {
        rename(&draft, &directory.join(READY)).map(|()| revocations).map_err(cannot_open(&draft))
    });
    if made.is_err() {
        let _ = fs::remove_dir_all(&draft);
    }
    made.and_then(|revocations| Ok((finish_restore(directory)?, revocations)))
}

fn make(
    import: Import<impl BufRead>,
    directory: &Path,
    files: &[(&str, &[u8])],
    renewal: &Renewal<'_>,
) -> Result<Revocations, Error> {
    let draft = &directory.join(DRAFT);
    // A restore that was killed may have left one.
    let _ = fs::remove_dir_all(draft);
    create_private(draft).map_err(cannot_open(draft))?;
    let (state_file, logs_file) = (draft.join(STATE_FILE), draft.join(LOGS_FILE));
    let open = |path, format| sqlite::open(path, format, |_| Ok(()));
    {
        let state = open(&state_file, import.header.store_format)?;
        let logs = open(&logs_file, import.header.logs_format.unwrap_or(0))?;
        state.write(|state| logs.write(|logs| import.fill(state, Some(logs))))?;
    }
    sqlite::open_logs(&logs_file)?;
    // The store may be missing or damaged, which is often why it is restored.
    let replaced = sqlite::preview(&directory.join(STATE_FILE), |old| StoredCredentials::read(old));
    let revocations = open(&state_file, FORMAT_VERSION)?.write(|sql| renew(sql, replaced.ok(), renewal))?;
    for (name, bytes) in files {
        let path = draft.join(name);
        let write = |mut file: fs::File| file.write_all(bytes).and_then(|()| file.sync_all());
        sqlite::open_private(&path).and_then(write).map_err(cannot_open(&path))?;
    }
    sync(draft).map(|()| revocations).map_err(cannot_open(draft))
}

/// Finishes a restore that has been committed, if there is one. The caller holds the directory's lock.
pub(crate) fn finish_restore(directory: &Path) -> Result<Option<PathBuf>, Error> {
    let [ready, placing, old] = [READY, PLACING, OLD].map(|name| directory.join(name));
    let finish = || -> io::Result<_> {
        if ready.exists() {
            create_private(&old)?;
            let side_files = [STATE_FILE, LOGS_FILE].map(|file| SIDE_FILES.map(|end| format!("{file}{end}")));
            for name in names(&ready)?.into_iter().chain(side_files.into_iter().flatten().map(PathBuf::from))
            {
                match rename(&directory.join(&name), &old.join(&name)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    moved => moved?,
                }
            }
            rename(&ready, &placing)?;
        }
        if placing.exists() {
            for name in names(&placing)? {
                rename(&placing.join(&name), &directory.join(&name))?;
            }
            fs::remove_dir(&placing)?;
        }
        // Only an empty directory can be removed.
        if !old.exists() || fs::remove_dir(&old).is_ok() {
            return Ok(None);
        }
        let mut places = (1u32..).map(|number| directory.join(format!("replaced-{number}")));
        places.find(|place| !place.exists()).map(|place| rename(&old, &place).map(|()| place)).transpose()
    };
    finish().map_err(cannot_open(directory))
}

fn names(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

fn create_private(directory: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)
}
