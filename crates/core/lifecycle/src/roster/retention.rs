//! Which stopped tasks give up their containers before the clean-up wait has passed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stowline_model::id::TaskId;
use stowline_model::link::Origin;
use stowline_model::observation::{StopCode, TaskObservation};

use super::{Ownership, Roster};

const KEPT_OF_A_SERVICE: usize = 3;
/// The output of a batch of jobs is often read only when all have ended, so far more of these are kept.
const KEPT_SUCCESSES_OF_A_FAMILY: usize = 500;
const KEPT_FAILURES_OF_A_FAMILY: usize = 20;

/// The tasks that are counted together.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RetentionGroup {
    Service(String),
    Family(String),
}

fn has_failed(task: &TaskObservation) -> bool {
    match task.stop.as_ref().map(|stop| stop.code) {
        Some(StopCode::TaskFailedToStart) => true,
        // A sidecar that is stopped because its task has ended does not count.
        Some(StopCode::EssentialContainerExited) => task
            .containers
            .iter()
            .any(|container| container.timeline.signalled_at.is_none() && container.exit_code != Some(0)),
        _ => false,
    }
}

impl Roster {
    /// Says what launched a task. Only such a task is ever given by [`Roster::poll_surplus`].
    pub fn classify(&mut self, task: TaskId, family: &str, origin: &Origin) {
        let group = origin
            .service
            .clone()
            .map_or_else(|| RetentionGroup::Family(family.to_owned()), RetentionGroup::Service);
        self.tasks.entry(task).and_modify(|entry| entry.group = Some(Box::new(group)));
    }

    /// Returns the stopped and released tasks beyond the newest few of their group, each once. Clean them up as soon
    /// as their output is safe, and then [`Roster::forget`] them.
    pub fn poll_surplus(&mut self) -> Vec<TaskId> {
        if !std::mem::take(&mut self.may_have_surplus) {
            return Vec::new();
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (&task, entry) in &self.tasks {
            let (Some(group), Some(report)) = (entry.group.as_deref(), &entry.report) else { continue };
            let (Ownership::Released, Some(at)) = (entry.ownership, report.observation.stopped_at) else {
                continue;
            };
            let kept = match group {
                RetentionGroup::Service(_) => KEPT_OF_A_SERVICE,
                RetentionGroup::Family(_) if has_failed(&report.observation) => KEPT_FAILURES_OF_A_FAMILY,
                RetentionGroup::Family(_) => KEPT_SUCCESSES_OF_A_FAMILY,
            };
            groups.entry((group, kept)).or_default().push(Reverse((at, task)));
        }
        let mut surplus = Vec::new();
        for ((_, kept), mut newest_first) in groups {
            newest_first.sort_unstable();
            surplus.extend(newest_first.into_iter().skip(kept).map(|Reverse((_, task))| task));
        }
        for task in &surplus {
            self.tasks.entry(*task).and_modify(|entry| entry.group = None);
        }
        surplus
    }
}
