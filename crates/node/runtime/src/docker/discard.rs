//! Ends a container for good, and keeps it for `docker logs` and `docker inspect`.
//!
//! A start that the engine has yet to read could follow any kill. Starts go by name, so a container that
//! has run is renamed before it is killed, and one that has not is removed.

use bollard::query_parameters::{KillContainerOptions, RemoveContainerOptions, RenameContainerOptions};
use futures_util::StreamExt;

use super::Docker;
use super::client::{optional, status};
use crate::{Context, Error, State};

/// No name in a task definition has a full stop.
const DISCARDED_SUFFIX: &str = ".discarded";

impl Docker {
    pub(super) async fn stop_permanently(&self, context: &Context) -> Result<(), Error> {
        let name = self.name(context)?;
        let kept = format!("{name}{DISCARDED_SUFFIX}");
        if matches!(crate::Runtime::inspect(self, context).await, Ok(State::Created { .. })) {
            return self.remove_by_force(&name).await;
        }
        match self.rename_and_kill(&name, &kept).await {
            outcome @ (Ok(()) | Err(Error::Unreachable(_))) => outcome,
            // That it ends matters more than that it is kept.
            Err(error) => {
                tracing::warn!("{name} is removed, since it cannot be kept: {error}");
                self.remove_by_force(&name).await?;
                self.remove_by_force(&kept).await
            }
        }
    }

    async fn rename_and_kill(&self, name: &str, kept: &str) -> Result<(), Error> {
        let api = self.client.connection().await?.api;
        let options = RenameContainerOptions { name: kept.to_owned() };
        optional(self.client.call(api.rename_container(name, options)).await)?;
        match api.kill_container(kept, Some(KillContainerOptions { signal: "SIGKILL".to_owned() })).await {
            // Some engines answer before it has ended.
            Ok(()) => drop(api.wait_container(kept, None).next().await),
            // It is missing, or does not run.
            Err(error) if matches!(status(&error), Some(404 | 409)) => {}
            Err(error) => return Err(self.client.error(error)),
        }
        Ok(())
    }

    pub(super) async fn remove_by_force(&self, name: &str) -> Result<(), Error> {
        let api = self.client.connection().await?.api;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        optional(self.client.call(api.remove_container(name, Some(options))).await).map(drop)
    }
}
