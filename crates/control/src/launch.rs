//! Turns a request to run tasks into placed tasks.

use std::sync::Arc;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{Document, Launch, LaunchedTask, RecordKey, Tag, Task};
use stowline_model::service::Owner;
use stowline_model::spec::TaskSpec;
use stowline_model::time::Timestamp;
use stowline_placement::{Failure, Request};

use crate::error::{Limited, within};
use crate::{Control, Error, tags};

pub struct LaunchRequest {
    pub cluster: String,
    pub spec: Arc<TaskSpec>,
    /// Made from the specification's demand and this group.
    pub placement: Request,
    pub group: String,
    pub started_by: Option<String>,
    pub launch_type: String,
    /// Of two with one key, the later wins.
    pub tags: Vec<Tag>,
    pub details: Document,
}

/// A request may succeed in part.
#[derive(Debug, Default)]
pub struct Launched {
    pub tasks: Vec<LaunchedTask>,
    pub failures: Vec<Failure>,
}

impl Control {
    /// Places up to `count` copies wherever the rules allow. Nothing queues.
    pub fn run_tasks(
        &mut self,
        mut request: LaunchRequest,
        count: u32,
        now: Timestamp,
    ) -> Result<Launched, Error> {
        self.admit(&mut request, count as usize)?;
        let cluster = self.clusters.get_mut(&request.cluster).ok_or(Error::ClusterNotFound)?;
        if cluster.instances.is_empty() {
            return Err(Error::NoInstances);
        }
        let placement = cluster.fleet.place(&request.placement, count, &mut self.rng);
        Ok(Launched {
            tasks: self.create_tasks(request, None, &placement.instances, now),
            failures: placement.failures,
        })
    }

    /// Places one copy on each named instance, where the rules allow.
    pub fn start_tasks(
        &mut self,
        mut request: LaunchRequest,
        instances: &[InstanceId],
        now: Timestamp,
    ) -> Result<Launched, Error> {
        self.admit(&mut request, instances.len())?;
        let (mut placed, mut failures) = (Vec::new(), Vec::new());
        for &instance in instances {
            let outcome = match self.registered_instance(&request.cluster, instance) {
                Ok(_) => self.cluster_mut(&request.cluster)?.fleet.place_on(instance, &request.placement),
                Err(error) => {
                    let reason =
                        if matches!(error, Error::InstanceInactive(_)) { "INACTIVE" } else { "MISSING" };
                    Err(Failure { instance, reason, detail: error.to_string() })
                }
            };
            match outcome {
                Ok(()) => placed.push(instance),
                Err(failure) => failures.push(failure),
            }
        }
        Ok(Launched { tasks: self.create_tasks(request, None, &placed, now), failures })
    }

    /// Every check that can fail, so that none is left for after resources are reserved.
    fn admit(&self, request: &mut LaunchRequest, count: usize) -> Result<(), Error> {
        self.cluster(&request.cluster)?;
        self.active_revision(&request.spec.family, Some(request.spec.revision))?;
        request.tags = tags::merged(&[], std::mem::take(&mut request.tags))?;
        within(Limited::Tasks, self.tasks.len() + count, self.limits.max_tasks)
    }

    /// The caller has already reserved their resources.
    pub(crate) fn create_tasks(
        &mut self,
        request: LaunchRequest,
        owner: Option<Owner>,
        instances: &[InstanceId],
        now: Timestamp,
    ) -> Vec<LaunchedTask> {
        if instances.is_empty() {
            return Vec::new();
        }
        self.counters.launch += 1;
        self.touch(RecordKey::Counters);
        let launch = Arc::new(Launch {
            key: self.counters.launch,
            cluster: request.cluster,
            owner,
            spec: self.share_spec(request.spec),
            demand: request.placement.demand().clone(),
            group: request.group,
            started_by: request.started_by,
            launch_type: request.launch_type,
            tags: request.tags,
            details: request.details,
        });
        self.pending.launches.push(Arc::clone(&launch));
        let mut created = Vec::with_capacity(instances.len());
        for &instance in instances {
            self.counters.task += 1;
            let id = TaskId::new(self.counters.task, self.rng.u64(..));
            let zone = self.instances.get(&instance).and_then(|state| state.zone.clone());
            let task = Task { zone, ..Task::new(id, launch.key, instance, now) };
            let task = LaunchedTask { task, launch: Arc::clone(&launch) };
            created.push(task.clone());
            self.add_task(task);
            self.pending.tasks.insert(id);
            self.tell(instance, id);
        }
        created
    }
}
