//! The files that a task's FireLens router mounts: its configuration, and a directory in which it makes the
//! socket that the agent sends lines to.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stowline_model::firelens::{Router, RouterContext, SOCKET_DIRECTORY, SOCKET_NAME};
use stowline_model::id::TaskId;

use crate::common::{file_error, remove_directory};
use crate::{Context, Error};

const CONFIG_FILE: &str = "fluent.conf";
const SOCKETS: &str = "socket";

/// The directory of all routers' files. It is apart from the tasks' other files, whose removal must succeed.
#[derive(Clone)]
pub(crate) struct RouterFiles(pub(crate) PathBuf);

impl RouterFiles {
    fn directory(&self, task: TaskId) -> PathBuf {
        self.0.join(task.to_string())
    }

    pub(crate) fn socket(&self, task: TaskId) -> PathBuf {
        self.directory(task).join(SOCKETS).join(SOCKET_NAME)
    }

    /// Writes the router's files, and returns the source and the target of each bind mount.
    pub(crate) async fn write(
        &self,
        context: &Context,
        router: &Router,
    ) -> Result<[(PathBuf, &'static str); 2], Error> {
        let around = RouterContext {
            cluster: &context.cluster,
            task_arn: &context.task_arn,
            agent_is_root: is_root(),
        };
        let text = router.configuration(&context.spec, around).map_err(Error::Unsupported)?;
        let directory = self.directory(context.task);
        let target = directory.clone();
        let written = tokio::task::spawn_blocking(move || write_files(&target, &text)).await;
        written
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| file_error("write", &directory, &error))?;
        Ok([
            (directory.join(CONFIG_FILE), router.kind.config_path()),
            (directory.join(SOCKETS), SOCKET_DIRECTORY),
        ])
    }

    /// A failure is only logged, since an agent that is not root cannot empty a directory that the router has
    /// made as another user.
    pub(crate) async fn remove(&self, task: TaskId) {
        if let Err(error) = remove_directory(&self.directory(task)).await {
            tracing::warn!("the log router of task {task} leaves files behind: {error}");
        }
    }
}

/// The router may run as any user, so both mounts are open to all. Their parent keeps the node's users out.
fn write_files(directory: &Path, configuration: &str) -> io::Result<()> {
    let sockets = directory.join(SOCKETS);
    std::fs::create_dir_all(&sockets)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(configuration.as_bytes())?;
    #[cfg(unix)]
    for (path, mode) in [(directory, 0o700), (&sockets, 0o777), (file.path(), 0o644)] {
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    }
    file.persist(directory.join(CONFIG_FILE))?;
    Ok(())
}

fn is_root() -> bool {
    #[cfg(unix)]
    return nix::unistd::geteuid().is_root();
    #[cfg(not(unix))]
    false
}
