//! What a FireLens router, and the containers that log to it, are created with.
//!
//! The router gets two mounts from its task's directory: its configuration, and a directory in which it makes
//! the socket that the agent sends lines to.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bollard::models::{ContainerCreateBody, Mount, MountType};
use stowline_model::firelens::{self, Kind, Router, SOCKET_DIRECTORY, SOCKET_NAME, Surroundings};
use stowline_model::id::TaskId;
use stowline_model::spec::NetworkMode;

use super::Docker;
use crate::common::{file_error, remove_directory};
use crate::{Context, Error, Injected, Runtime, Runtimes};

const CONFIG_FILE: &str = "fluent.conf";
const SOCKETS: &str = "socket";

impl Runtimes {
    /// The path on this machine of the socket of the task's router. The router can put anything there.
    pub fn router_socket(&self, task: TaskId) -> PathBuf {
        self.docker.router_directory(task).join(SOCKETS).join(SOCKET_NAME)
    }
}

impl Docker {
    /// It is apart from the task's other files, whose removal must succeed.
    fn router_directory(&self, task: TaskId) -> PathBuf {
        self.directory.join("firelens").join(task.to_string())
    }

    pub(super) async fn add_firelens(
        &self,
        context: &Context,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Error> {
        let Some((index, router)) = context.spec.router() else { return Ok(()) };
        if context.index == index {
            let mounts = self.router_mounts(context, router).await?;
            body.host_config.get_or_insert_default().mounts.get_or_insert_default().extend(mounts);
            // Some of Fluentd's images change to the user that this names.
            if router.kind == Kind::Fluentd {
                set_variable(body, "FLUENT_UID", "0");
            }
        }
        if context.spec.is_routed(context.index) {
            let router = Context { index, injected: Injected::default(), ..context.clone() };
            let address = match context.spec.network_mode {
                NetworkMode::Awsvpc => Some(std::net::Ipv4Addr::LOCALHOST),
                NetworkMode::Bridge => self.details(&router).await?.address,
                NetworkMode::Host | NetworkMode::None => None,
            };
            if let Some(address) = address {
                set_variable(body, "FLUENT_HOST", &address.to_string());
                set_variable(body, "FLUENT_PORT", &firelens::PORT.to_string());
            }
        }
        Ok(())
    }

    async fn router_mounts(&self, context: &Context, router: &Router) -> Result<[Mount; 2], Error> {
        if !cfg!(target_os = "linux") || !self.machine().await?.is_here {
            return Err(Error::Refused(
                "a FireLens router needs a Linux engine on the agent's own machine, not on another or in a \
                 virtual one; to do without the router, use the awslogs driver"
                    .to_owned(),
            ));
        }
        let around =
            Surroundings { cluster: &context.cluster, task_arn: &context.task_arn, agent_is_root: is_root() };
        let text = router.configuration(&context.spec, around).map_err(Error::Unsupported)?;
        let directory = self.router_directory(context.task);
        let target = directory.clone();
        let written = tokio::task::spawn_blocking(move || write_files(&target, &text)).await;
        written
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|it| file_error("write", &directory, &it))?;
        Ok([(CONFIG_FILE, router.kind.config_path()), (SOCKETS, SOCKET_DIRECTORY)].map(|(name, target)| {
            Mount {
                typ: Some(MountType::BIND),
                source: Some(directory.join(name).display().to_string()),
                target: Some(target.to_owned()),
                ..Default::default()
            }
        }))
    }

    /// An agent that is not root cannot empty a directory that the router has made as another user.
    pub(super) async fn remove_router_files(&self, task: TaskId) {
        if let Err(error) = remove_directory(&self.router_directory(task)).await {
            tracing::warn!("the log router of task {task} leaves files behind: {error}");
        }
    }
}

fn set_variable(body: &mut ContainerCreateBody, name: &str, value: &str) {
    let (variables, prefix) = (body.env.get_or_insert_default(), format!("{name}="));
    variables.retain(|it| !it.starts_with(&prefix));
    variables.push(prefix + value);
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
