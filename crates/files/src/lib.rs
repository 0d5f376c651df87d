//! What becomes of Stowline's own files when they are damaged.
//!
//! A damaged file is never taken for a missing one. If it holds state, the program refuses it with a [`Damage`].
//! If it can be made again, it is [set aside](set_aside), and `stowline doctor` reports it until it is deleted.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;

/// The extension of whatever has been set aside.
pub const SET_ASIDE: &str = "damaged";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged ({problem}); {remedy}", path.display())]
pub struct Damage {
    pub path: PathBuf,
    pub problem: String,
    pub remedy: &'static str,
}

impl Damage {
    pub fn new(path: &Path, problem: impl Display, remedy: &'static str) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string(), remedy }
    }
}

/// Reads a JSON file, or returns `None` if it is missing. The outer error is the file system's, and the inner
/// one is damage.
pub fn read_json<T: DeserializeOwned>(
    path: &Path,
    remedy: &'static str,
) -> io::Result<Result<Option<T>, Damage>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Ok(None)),
        read => read?,
    };
    // The parser's own message can quote the file, which may hold a key.
    let problem = |error: serde_json::Error| match error.is_eof() {
        true => "it is empty or cut short",
        false => "it is not the JSON that was written",
    };
    Ok(serde_json::from_slice(&bytes).map(Some).map_err(|error| Damage::new(path, problem(error), remedy)))
}

/// Reads a file that can be made again. A damaged one is set aside, and `loss` tells the log what that costs.
pub fn read_cache<T: DeserializeOwned>(path: &Path, loss: &str) -> io::Result<Option<T>> {
    read_json(path, "")?.or_else(|damage| set_aside(&damage, loss).map(|_| None))
}

/// Renames a damaged file, and returns its new path. Nothing that was set aside earlier is replaced.
pub fn set_aside(Damage { path, problem, .. }: &Damage, loss: &str) -> io::Result<PathBuf> {
    let mut aside = path.with_added_extension(SET_ASIDE);
    for number in 2u32.. {
        if !aside.exists() {
            break;
        }
        aside = path.with_added_extension(format!("{number}.{SET_ASIDE}"));
    }
    fs::rename(path, &aside)?;
    tracing::warn!(
        "{} is damaged ({problem}), and is set aside as {}: {loss}",
        path.display(),
        aside.display()
    );
    Ok(aside)
}

/// Returns the sorted paths of all that has been set aside under a directory. Links are not followed.
pub fn find_set_aside(directory: &Path) -> Vec<PathBuf> {
    let (mut found, mut unread) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(directory) = unread.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == SET_ASIDE) {
                found.push(path);
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unread.push(path);
            }
        }
    }
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_cache_is_kept_each_time_and_a_missing_one_is_no_damage() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("below")).unwrap();
        let path = directory.path().join("below/cache.json");
        for rubbish in ["", "[1,", "null"] {
            fs::write(&path, rubbish).unwrap();
            assert_eq!(read_cache::<Vec<u8>>(&path, "").unwrap(), None);
        }
        assert_eq!(read_cache::<Vec<u8>>(&path, "").unwrap(), None);
        let kept = find_set_aside(directory.path()).into_iter().map(|path| fs::read_to_string(path).unwrap());
        assert_eq!(Vec::from_iter(kept), ["[1,", "null", ""]);
    }
}
