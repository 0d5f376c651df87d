//! Task protection, which keeps a task through scale-in, deployments and rebalancing.

use stowline_model::id::TaskId;
use stowline_model::record::LaunchedTask;
use stowline_model::time::Timestamp;

use crate::{Control, Error};

impl Control {
    /// Returns a task that can be protected.
    pub fn service_task(&self, cluster: &str, id: TaskId) -> Result<&LaunchedTask, Error> {
        let live = self.task(id).filter(|live| live.launch.cluster == cluster).ok_or(Error::TaskNotFound)?;
        if live.launch.owner.is_some() && live.task.stop.is_none() {
            Ok(live)
        } else {
            Err(Error::TaskNotProtectable)
        }
    }

    /// Protects a task until the given time, or ends its protection if there is none.
    pub fn protect_task(&mut self, cluster: &str, id: TaskId, until: Option<Timestamp>) -> Result<(), Error> {
        let instance = self.service_task(cluster, id)?.task.instance;
        self.mark_node_group_dirty(instance);
        self.change_task(id, |task| task.protected_until = until);
        Ok(())
    }
}
