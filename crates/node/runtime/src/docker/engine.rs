//! Docker as the node's container engine.

use std::path::PathBuf;

use async_trait::async_trait;

use super::Docker;
use super::examine::stable_id;
use crate::engine::ContainerEngine;
use crate::{Engine, Error};

#[async_trait]
impl ContainerEngine for Docker {
    fn last_seen(&self) -> Result<Engine, String> {
        self.client.engine()
    }

    async fn find(&self) -> Result<Engine, String> {
        self.client.find().await.map(|connection| connection.engine)
    }

    async fn ping(&self) -> Result<(), String> {
        let ping = async { self.client.call(self.client.connection().await?.api.ping()).await };
        match ping.await {
            Err(Error::Unreachable(problem)) => Err(problem),
            _ => Ok(()),
        }
    }

    async fn id_and_root(&self) -> Result<(Option<String>, Option<PathBuf>), Error> {
        let info = self.client.call(self.client.connection().await?.api.info()).await?;
        let is_here = self.client.is_local() && info.name.as_deref() != Some("docker-desktop");
        Ok((stable_id(&info), info.docker_root_dir.filter(|_| is_here).map(PathBuf::from)))
    }

    async fn warm_up(&self) {
        let _ = self.machine().await;
    }

    async fn remove_unused_images(&self) -> Result<Vec<String>, Error> {
        self.run_cleanup_cycle().await
    }
}
