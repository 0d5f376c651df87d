//! Docker as the node's container engine.

use std::path::PathBuf;

use async_trait::async_trait;

use super::Docker;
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
        Docker::ping(self).await
    }

    async fn id_and_root(&self) -> Result<(Option<String>, Option<PathBuf>), Error> {
        Docker::id_and_root(self).await
    }

    async fn warm_up(&self) {
        let _ = self.machine().await;
    }

    async fn tidy_images(&self) -> Result<Vec<String>, Error> {
        self.remove_unused_images().await
    }
}
