//! The log of a service that has no terminal and no journal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The file `agent.log`, which becomes `agent.log.1` when a write would take it past its limit.
pub(super) struct Log {
    path: PathBuf,
    file: File,
    limit_bytes: u64,
}

impl Log {
    pub(super) fn open(directory: &Path, limit_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let path = directory.join("agent.log");
        Ok(Self { file: append(&path)?, path, limit_bytes })
    }
}

fn append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() + bytes.len() as u64 > self.limit_bytes {
            // Windows will not rename a file that a viewer has open, but lets it be copied and emptied.
            let _ = fs::copy(&self.path, self.path.with_extension("log.1"));
            File::create(&self.path)?;
            self.file = append(&self.path)?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_two_files_are_kept_even_across_starts() {
        let directory = tempfile::tempdir().unwrap();
        for lines in [&["1\n", "2\n", "3\n"][..], &["4\n", "5\n"]] {
            let mut log = Log::open(directory.path(), 5).unwrap();
            lines.iter().for_each(|line| log.write_all(line.as_bytes()).unwrap());
        }
        let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
        assert_eq!([read("agent.log.1"), read("agent.log")], ["3\n4\n", "5\n"]);
    }
}
