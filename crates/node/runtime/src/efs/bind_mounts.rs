//! Holds EFS directories in place while the engine mounts them.
//!
//! The engine is given a path, and follows links in it. A task that can write above the directory could put one
//! there after any check. So the directory is opened without following links and mounted where no task can
//! write, and the engine is given that path. The container's own mount outlives this one.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open, openat};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;
use stowline_model::spec::{ContainerSpec, TaskSpec};

use super::{Paths, VolumePath};

/// The mounts are not in the data directory, since deleting that after a crash would delete the volumes'
/// files too.
const DIRECTORY: &str = "/run/stowline-efs";
const NONE: Option<&str> = None;

/// One container's mounts, which end when this is dropped.
pub(crate) struct BindMounts(PathBuf);

impl BindMounts {
    /// `name` is the container's name on the engine.
    pub(crate) fn of(name: &str) -> Self {
        Self(Path::new(DIRECTORY).join(name))
    }

    /// Returns whether one of the container's directories lies where a task can replace it.
    pub(crate) fn are_needed(paths: &Paths, task: &TaskSpec, container: &ContainerSpec) -> bool {
        paths.places(task, container).is_ok_and(|places| places.iter().any(|place| !place.below.is_empty()))
    }

    /// Mounts the directories, and returns each volume's path for the engine. This call blocks.
    pub(crate) fn mount(
        &self,
        paths: &Paths,
        task: &TaskSpec,
        container: &ContainerSpec,
    ) -> io::Result<BTreeMap<String, String>> {
        // An agent that was killed may have left them.
        self.release();
        let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        create(&self.0)?;
        // An engine that cannot see these mounts then finds no path, where it would take an empty directory.
        mount(Some("tmpfs"), &self.0, Some("tmpfs"), MsFlags::empty(), Some("mode=700"))?;
        let (flags, mut sources) = (OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, BTreeMap::new());
        for VolumePath { volume, base, below } in paths.places(task, container).map_err(io::Error::other)? {
            let directory =
                below.into_iter().try_fold(open(base, flags, Mode::empty())?, |parent, name| {
                    openat(parent, name, flags | OFlag::O_NOFOLLOW, Mode::empty())
                })?;
            let source = format!("/proc/self/fd/{}", directory.as_raw_fd());
            let target = self.0.join(sources.len().to_string());
            create(&target)?;
            mount(Some(&*source), &target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
            sources.insert(volume.to_owned(), target.to_string_lossy().into_owned());
        }
        Ok(sources)
    }

    fn release(&self) {
        // Otherwise the unmounting would spread to the operator's own mounts below the directory.
        if mount(NONE, &self.0, NONE, MsFlags::MS_SLAVE | MsFlags::MS_REC, NONE).is_ok() {
            let _ = umount2(&self.0, MntFlags::MNT_DETACH);
        }
        let _ = std::fs::remove_dir(&self.0);
    }
}

impl Drop for BindMounts {
    fn drop(&mut self) {
        self.release();
    }
}
