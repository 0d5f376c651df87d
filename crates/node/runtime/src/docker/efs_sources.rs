//! The paths from which the engine mounts a container's EFS volumes.

use std::collections::BTreeMap;

use super::Docker;
#[cfg(target_os = "linux")]
use crate::efs::pin::Pins;
use crate::{Context, Error};

/// The paths hold for as long as this is kept, so it must outlive a create or a start.
pub(super) struct Sources {
    pub(super) by_volume: BTreeMap<String, String>,
    #[cfg(target_os = "linux")]
    _pins: Option<Pins>,
}

#[cfg(not(target_os = "linux"))]
impl Docker {
    pub(super) async fn efs_sources(&self, context: &Context) -> Result<Sources, Error> {
        Ok(Sources { by_volume: self.efs.find(&context.spec, context.container()?).await? })
    }
}

#[cfg(target_os = "linux")]
impl Docker {
    pub(super) async fn efs_sources(&self, context: &Context) -> Result<Sources, Error> {
        let (task, container) = (&context.spec, context.container()?);
        let by_volume = self.efs.find(task, container).await?;
        if !Pins::are_needed(&self.efs, task, container) || !self.can_mount_for_engine().await? {
            return Ok(Sources { by_volume, _pins: None });
        }
        let (pins, paths) = (Pins::of(&self.name(context)?), self.efs.clone());
        let (task, container) = (task.clone(), container.clone());
        let pinned = tokio::task::spawn_blocking(move || {
            pins.mount(&paths, &task, &container).map(|by_volume| Sources { by_volume, _pins: Some(pins) })
        });
        pinned.await.unwrap_or_else(|error| Err(error.into())).map_err(|cause| {
            Error::Refused(format!("cannot mount the rootDirectory of an EFS volume for the engine: {cause}"))
        })
    }

    /// Whether this agent may make mounts, and the engine will see them.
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
