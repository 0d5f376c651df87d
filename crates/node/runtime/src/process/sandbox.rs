//! The sandbox of a task of host processes, which is only a directory and the task's host ports.

use async_trait::async_trait;
use stowline_model::observation::TaskNetwork;

use super::{Processes, create_directory};
use crate::{Context, Error, Exit, Prepared, Sandbox};

#[async_trait]
impl Sandbox for Processes {
    async fn prepare(&self, member: &Context) -> Result<Prepared, Error> {
        // The plan refuses shared namespaces and volumes.
        self.plan(member)?;
        create_directory(&self.task_directory(member.task)).await?;
        Ok(Prepared::default())
    }

    async fn network(&self, _member: &Context) -> Result<Option<TaskNetwork>, Error> {
        Ok(None)
    }

    async fn wait_for_pause(&self, _member: &Context) -> Result<Exit, Error> {
        Err(Error::Missing)
    }

    async fn release(&self, member: &Context) -> Result<(), Error> {
        self.0.dynamic_ports.free(member.task);
        Ok(())
    }
}
