//! What the agent asks of the runtime that runs ordinary images, apart from running them.

use std::path::PathBuf;

use async_trait::async_trait;
use stowline_model::platform::OsType;

use crate::{Error, Runtime};

/// The container engine that answered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Engine {
    pub version: String,
    /// The newest level of Docker's API that the engine speaks, as major and minor. It is at least 1.41.
    pub api: (u32, u32),
    /// The system of the engine's containers, which is the node's. Any other engine counts as absent.
    pub os: OsType,
}

/// A runtime that keeps images, and that may be absent. [`crate::Runtimes`] documents each call.
#[async_trait]
pub(crate) trait ContainerEngine: Runtime {
    fn last_seen(&self) -> Result<Engine, String>;

    async fn find(&self) -> Result<Engine, String>;

    async fn ping(&self) -> Result<(), String>;

    async fn id_and_root(&self) -> Result<(Option<String>, Option<PathBuf>), Error>;

    async fn warm_up(&self);

    async fn remove_unused_images(&self) -> Result<Vec<String>, Error>;
}
