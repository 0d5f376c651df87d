//! Whether a directory's file system can take another task. Every call here blocks.

use std::io::Write;
use std::path::{Path, PathBuf};

/// A disk is full below this much room, or below a twentieth of its size if that is less.
const LEAST_BYTES: u64 = 256 << 20;
const LEAST_INODES: u64 = 1000;
const LEAST_SHARE: u64 = 20;

/// The free and the total amount of something. A file system that has no limit gives zeros.
#[derive(Debug, Clone, Copy, Default)]
struct Space {
    free: u64,
    total: u64,
}

impl Space {
    /// Getting out of a shortage takes twice the room, so that a disk near the limit does not flap.
    fn is_short(self, least: u64, was_short: bool) -> bool {
        self.free < least.min(self.total / LEAST_SHARE) << u32::from(was_short)
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Usage {
    bytes: Space,
    inodes: Space,
    is_read_only: bool,
}

#[derive(Default)]
pub(super) struct Disk {
    path: PathBuf,
    /// The agent writes here itself, so it can try that.
    is_own: bool,
    /// The agent may be given a read-only view of the engine's files, so only a change to read-only counts.
    was_writable: bool,
    is_full: bool,
    lacks_inodes: bool,
}

impl Disk {
    pub(super) fn own(path: PathBuf) -> Self {
        Self { path, is_own: true, ..Self::default() }
    }

    pub(super) fn of_engine(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The text holds no figure, so that it stays the same for as long as the fault does.
    pub(super) fn check(&mut self) -> Option<String> {
        let fault = usage(&self.path).and_then(|usage| self.check_usage(usage)).map(str::to_owned);
        let fault = fault.or_else(|| self.is_own.then(|| self.try_to_write())?)?;
        let owner = if self.is_own { "the agent's data directory" } else { "the engine's directory" };
        Some(format!("the disk of {owner} {} {fault}", self.path.display()))
    }

    fn check_usage(&mut self, usage: Usage) -> Option<&'static str> {
        self.is_full = usage.bytes.is_short(LEAST_BYTES, self.is_full);
        self.lacks_inodes = usage.inodes.is_short(LEAST_INODES, self.lacks_inodes);
        self.was_writable |= !usage.is_read_only;
        let faults = [
            (usage.is_read_only && self.was_writable, "has become read-only"),
            (self.is_full, "is full"),
            (self.lacks_inodes, "is out of inodes"),
        ];
        faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
    }

    fn try_to_write(&self) -> Option<String> {
        let written = tempfile::tempfile_in(&self.path).and_then(|mut file| file.write_all(&[0]));
        written.err().map(|error| format!("cannot be written to ({})", error.kind()))
    }
}

#[cfg(unix)]
#[allow(clippy::useless_conversion, reason = "these numbers have 32 bits on some systems")]
fn usage(path: &Path) -> Option<Usage> {
    use nix::sys::statvfs::{FsFlags, statvfs};

    let disk = statvfs(path).ok()?;
    let bytes = |blocks| u64::from(blocks).saturating_mul(disk.fragment_size().into());
    Some(Usage {
        bytes: Space { free: bytes(disk.blocks_available()), total: bytes(disk.blocks()) },
        inodes: Space { free: disk.files_available().into(), total: disk.files().into() },
        is_read_only: disk.flags().contains(FsFlags::ST_RDONLY),
    })
}

#[cfg(windows)]
fn usage(path: &Path) -> Option<Usage> {
    let (free, total) = crate::host::windows::free_and_total_bytes(path)?;
    Some(Usage { bytes: Space { free, total }, ..Usage::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mebibytes(free: u64, total: u64) -> Usage {
        Usage { bytes: Space { free: free << 20, total: total << 20 }, ..Usage::default() }
    }

    #[test]
    fn a_disk_is_full_only_near_its_end_and_until_it_has_twice_that_room() {
        let mut disk = Disk::default();
        let free =
            [5000, 300, 200, 300, 600].map(|free| disk.check_usage(mebibytes(free, 1_000_000)).is_some());
        assert_eq!(free, [false, false, true, true, false]);
        assert_eq!([30, 1].map(|free| disk.check_usage(mebibytes(free, 40))), [None, Some("is full")]);
    }

    #[test]
    fn inodes_count_and_so_does_a_change_to_read_only() {
        let (mut disk, roomy) = (Disk::default(), mebibytes(900, 1000));
        let read_only = Usage { is_read_only: true, ..roomy };
        let crowded = Usage { inodes: Space { free: 9, total: 100_000 }, ..roomy };
        assert_eq!(
            [read_only, crowded, roomy, read_only].map(|usage| disk.check_usage(usage)),
            [None, Some("is out of inodes"), None, Some("has become read-only")]
        );
    }

    #[test]
    fn a_data_directory_that_takes_no_file_is_reported() {
        let parent = tempfile::tempdir().unwrap();
        assert!(Disk::own(parent.path().join("gone")).check().unwrap().contains("cannot be written to"));
    }
}
