//! Agents' samples, which are shown but never committed.
//!
//! They live with the link that brought them. A node has at most one for each subject of its own tasks, and a
//! sample about anything else is dropped.

use std::collections::BTreeMap;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::{Sample, Subject};
use stowline_model::observation::ContainerStatus;
use stowline_model::record::LaunchedTask;

use crate::{Control, LinkId};

#[derive(Default)]
pub(crate) struct Samples(BTreeMap<Subject, Sample>);

impl Samples {
    pub(crate) fn forget_task(&mut self, ended: TaskId) {
        self.0.retain(|Subject::Pull { task, .. }, _| *task != ended);
    }
}

impl Control {
    /// Takes in samples. This changes no record, so it never causes a commit.
    pub fn report_samples(&mut self, link: LinkId, id: InstanceId, samples: Vec<Sample>) {
        let Some(current) = self.instances.get_mut(&id).and_then(|node| node.link.as_mut()) else { return };
        if current.id != link {
            return;
        }
        let is_own = |&Subject::Pull { task, container }: &Subject| {
            let live = self.tasks.get(&task).filter(|live| live.task.instance == id);
            live.is_some_and(|live| container < live.launch.spec.containers.len())
        };
        let own = samples.into_iter().filter_map(|sample| Some((sample.subject().filter(is_own)?, sample)));
        current.samples.0.extend(own);
    }

    /// Returns a task that has not ended, with the progress of each pull as its container's reason.
    pub fn task_with_samples(&self, task: TaskId) -> Option<LaunchedTask> {
        let mut live = self.task(task)?.clone();
        let link = self.instances.get(&live.task.instance).and_then(|node| node.link.as_ref());
        // What a container waits for says more than its pull, unless that is only the task that it replaces.
        let replaces_others = !live.launch.spec.replaces.is_empty();
        for (container, seen) in live.task.observation.containers.iter_mut().enumerate() {
            let sample = link.and_then(|link| link.samples.0.get(&Subject::Pull { task, container }));
            if let Some(Sample::Pull { progress, .. }) = sample
                && seen.status == ContainerStatus::Pending
                && seen.timeline.pull_stopped_at.is_none()
                && (seen.reason.is_none() || replaces_others)
            {
                seen.reason = Some(progress.reason());
            }
        }
        Some(live)
    }
}
