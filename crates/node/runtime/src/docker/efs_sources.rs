//! The paths from which the engine mounts a container's EFS volumes.

use std::collections::BTreeMap;

use super::Docker;
#[cfg(target_os = "linux")]
use crate::efs::bind_mounts::BindMounts;
use crate::{Context, Error};

/// The paths hold for as long as this is kept, so it must outlive a create or a start.
pub(super) struct EfsSources {
    pub(super) by_volume: BTreeMap<String, String>,
    #[cfg(target_os = "linux")]
    _bind_mounts: Option<BindMounts>,
}

#[cfg(not(target_os = "linux"))]
impl Docker {
    pub(super) async fn efs_sources(&self, context: &Context) -> Result<EfsSources, Error> {
        Ok(EfsSources { by_volume: self.efs.find(&context.spec, context.container()?).await? })
    }
}

#[cfg(target_os = "linux")]
impl Docker {
    pub(super) async fn efs_sources(&self, context: &Context) -> Result<EfsSources, Error> {
        let (task, container) = (&context.spec, context.container()?);
        let by_volume = self.efs.find(task, container).await?;
        if !BindMounts::are_needed(&self.efs, task, container) || !self.can_mount_for_engine().await? {
            return Ok(EfsSources { by_volume, _bind_mounts: None });
        }
        let (bind_mounts, paths) = (BindMounts::of(&self.name(context)?), self.efs.clone());
        let (task, container) = (task.clone(), container.clone());
        let mounted = tokio::task::spawn_blocking(move || {
            bind_mounts
                .mount(&paths, &task, &container)
                .map(|by_volume| EfsSources { by_volume, _bind_mounts: Some(bind_mounts) })
        });
        mounted.await.unwrap_or_else(|error| Err(error.into())).map_err(|cause| {
            Error::Refused(format!("cannot mount the rootDirectory of an EFS volume for the engine: {cause}"))
        })
    }

    /// Returns whether this agent may make mounts, and the engine will see them.
    async fn can_mount_for_engine(&self) -> Result<bool, Error> {
        let Some(socket) = self.client.socket() else { return Ok(false) };
        if !nix::unistd::geteuid().is_root() || self.machine().await?.other_cgroups.is_some() {
            return Ok(false);
        }
        let peer = tokio::net::UnixStream::connect(socket).await.and_then(|stream| stream.peer_cred());
        let engine = peer.map_err(|cause| Error::Unreachable(cause.to_string()))?.pid().unwrap_or_default();
        let mounts = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
        Ok(mounts("self").is_some_and(|own| Some(own) == mounts(&engine.to_string())))
    }
}
