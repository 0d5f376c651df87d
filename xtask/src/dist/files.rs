//! Lays out the files of a package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::tools;

const MANUAL: [&str; 6] = ["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "LICENSE", "docs", "examples"];

/// The root of a package that is being filled.
pub(super) struct Tree(pub(super) PathBuf);

impl Tree {
    fn place(&self, path: &str) -> Result<PathBuf> {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        Ok(path)
    }

    pub(super) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(path)?, content)?)
    }

    /// Copies a file or a folder of the checkout.
    pub(super) fn copy(&self, source: &str, path: &str) -> Result<()> {
        tools::run(Command::new("cp").arg("-RT").arg(tools::workspace().join(source)).arg(self.place(path)?))
    }

    pub(super) fn program(&self, source: &Path, path: &str) -> Result<()> {
        fs::copy(source, self.place(path)?)
            .map(drop)
            .with_context(|| format!("cannot copy {}", source.display()))
    }

    /// Copies the manual into `folder`, which is empty or ends with a slash.
    pub(super) fn manual(&self, folder: &str, notices: &str) -> Result<()> {
        MANUAL.iter().try_for_each(|name| self.copy(name, &format!("{folder}{name}")))?;
        self.write(&format!("{folder}THIRD-PARTY"), notices)
    }

    pub(super) fn completions(&self, program: &Path, shell: &str, path: &str) -> Result<()> {
        self.write(path, tools::output(Command::new(program).args(["completions", shell]))?)
    }

    /// Gives every file the usual permissions, whatever the umask was.
    pub(super) fn normalise_modes(&self) -> Result<()> {
        tools::run(Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(&self.0))
    }
}
