//! The disk that `logs.db` shares with the cluster state.
//!
//! Logs keep a margin of it free. Deleting in SQLite begins with writing, so a reserve file also holds room that no
//! other program can take, and gives it up a piece at a time once the disk is full.

use std::fs;
use std::path::{Path, PathBuf};

use fs4::FileExt;
use parking_lot::Mutex;

use crate::sqlite::open_private;

const RESERVE_FILE: &str = "logs.reserve";
const PIECE_BYTES: u64 = 128 << 10;
/// This much room lets a server start, or commit the cluster state a few times.
const SPARE_BYTES: u64 = 256 << 10;

/// A file system's bytes at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Space {
    pub(super) free: u64,
    total: u64,
}

impl Space {
    /// Returns the bytes that logs leave free.
    pub(super) fn margin(self) -> u64 {
        (self.total / 4).min(256 << 20)
    }

    /// Returns the bytes that logs may keep regardless. Whatever is filling the disk would otherwise erase them
    /// all, to no end.
    pub(super) fn least_for_logs(self) -> u64 {
        self.margin() / 4
    }

    /// Returns the free bytes below which nothing more is stored. The reserve has this size too.
    fn full_threshold(self) -> u64 {
        (self.total / 10).min(16 << 20)
    }

    pub(super) fn is_short(self) -> bool {
        self.free < self.margin()
    }

    pub(super) fn is_full(self) -> bool {
        self.free < self.full_threshold()
    }
}

pub(super) struct Disk {
    pub(super) directory: PathBuf,
    reserve: PathBuf,
    /// The size that the reserve had before any of it was released. The lock is held while the file changes.
    full_size: Mutex<u64>,
}

impl Disk {
    pub(super) fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            reserve: directory.join(RESERVE_FILE),
            full_size: Mutex::new(0),
        }
    }

    /// Returns `None` for a file system that does not tell its size, or has no limit.
    pub(super) fn space(&self) -> Option<Space> {
        let stats = fs4::statvfs(&self.directory).ok()?;
        Some(Space { free: stats.available_space(), total: stats.total_space() })
            .filter(|space| space.total > 0)
    }

    fn reserved(&self) -> u64 {
        fs::metadata(&self.reserve).map_or(0, |file| file.len())
    }

    /// Gives up a piece of the reserve, and tells whether there was one.
    pub(super) fn release(&self) -> bool {
        let mut full_size = self.full_size.lock();
        let held = self.reserved();
        *full_size = held.max(*full_size);
        held > 0
            && open_private(&self.reserve)
                .and_then(|file| file.set_len(held.saturating_sub(PIECE_BYTES)))
                .is_ok()
    }

    /// Releases enough of the reserve that a small write finds room.
    pub(super) fn spare_room(&self) {
        for _ in 0..SPARE_BYTES / PIECE_BYTES {
            if self.space().is_some_and(|space| space.free < SPARE_BYTES) {
                self.release();
            }
        }
    }

    /// Takes back what was released, as far as the disk allows. Only a disk with plenty of room gives more than that.
    pub(super) fn refill(&self) {
        let full_size = self.full_size.lock();
        let (Some(space), held) = (self.space(), self.reserved()) else { return };
        let wanted =
            if space.free >= 2 * space.full_threshold() { space.full_threshold() } else { *full_size };
        let wanted = wanted.min(held + space.free.saturating_sub(SPARE_BYTES));
        if wanted > held {
            // The next refill tries again, and logs can be stored without a reserve.
            let _ = open_private(&self.reserve).and_then(|file| FileExt::allocate(&file, wanted));
        }
    }
}
