//! What the containers of one task share: their namespaces, their cgroup and their volumes.

use async_trait::async_trait;
use stowline_model::observation::TaskNetwork;

use crate::{Context, Error, Exit};

/// A runtime's sandboxes, of which each task has one. In each call, `member` is any of the task's containers
/// on that runtime. [`crate::Runtime::remove_task`] removes what is left of a sandbox, with its volumes.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// Makes what `member` needs of the sandbox, or finds it, and refuses what this runtime cannot give.
    /// A runtime calls this itself when it creates a container.
    async fn prepare(&self, member: &Context) -> Result<Prepared, Error>;

    /// Returns the interface of an `awsvpc` task whose sandbox has been prepared.
    async fn network(&self, member: &Context) -> Result<Option<TaskNetwork>, Error>;

    /// Waits for the end of the pause container, which holds the namespaces of a task that shares some.
    async fn wait_for_pause(&self, member: &Context) -> Result<Exit, Error>;

    /// Frees the address, the host ports and the cgroup of a task whose containers have all ended.
    async fn release(&self, member: &Context) -> Result<(), Error>;
}

/// What a container needs to know in order to join its task's sandbox.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Prepared {
    /// The task's cgroup, as a path or a systemd slice, if it has one.
    pub cgroup_parent: Option<String>,
}
