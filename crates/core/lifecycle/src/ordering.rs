//! Judges one ordering edge from what is recorded of its dependency, and puts that into words.

use std::time::Duration;

use stowline_model::observation::Health;
use stowline_model::spec::{Condition, ContainerSpec, Edge, TaskSpec};
use stowline_model::time::Timestamp;

use crate::container::ContainerRecord;
use crate::reason;

/// An edge together with what it takes to judge it.
pub(crate) struct Wait<'a> {
    pub(crate) condition: Condition,
    pub(crate) spec: &'a ContainerSpec,
    pub(crate) record: &'a ContainerRecord,
    pub(crate) dependency_deadline: Duration,
}

impl Wait<'_> {
    /// Returns whether the condition holds. Once it does, it does for ever.
    pub(crate) fn is_met(&self) -> bool {
        let record = self.record;
        let completed = record.has_started() && record.is_known_stopped();
        match self.condition {
            Condition::Create => record.seen.runtime_id.is_some(),
            Condition::Start => record.has_started(),
            Condition::Complete => completed,
            Condition::Success => completed && record.seen.exit_code == Some(0),
            Condition::Healthy => record.seen.timeline.healthy_at.is_some(),
        }
    }

    /// A dependency that was given up after its start has not ended until it is known to have stopped.
    fn has_ended(&self) -> bool {
        if self.record.has_started() { self.record.is_known_stopped() } else { self.record.is_stopped() }
    }

    /// Returns when an unmet edge times out. Until the dependency starts, its own limits bound the wait.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        Some(self.record.seen.timeline.started_at? + self.limit().0)
    }

    fn limit(&self) -> (Duration, &'static str) {
        match self.spec.start_timeout_seconds.filter(|&seconds| seconds > 0) {
            Some(seconds) => (Duration::from_secs(seconds.into()), "its startTimeout"),
            None => (self.dependency_deadline, "the agent's dependency deadline"),
        }
    }

    /// Returns the waiter's reason, if this unmet edge can never be met.
    pub(crate) fn failure(&self, timed_out: bool) -> Option<String> {
        let ending = if !self.has_ended() {
            let (limit, source) = timed_out.then(|| self.limit())?;
            format!("was not met within {source} of {} and has timed out.", reason::duration(limit))
        } else if !self.record.has_started() {
            "cannot be met because dependency will never start".to_owned()
        } else if self.condition == Condition::Healthy {
            "cannot be met as dependency stopped before it became healthy.".to_owned()
        } else {
            "cannot be met as dependency did not exit successfully.".to_owned()
        };
        Some(format!("CannotStartContainerError: dependency graph: {} {ending}", self.describe()))
    }

    /// Returns a sentence to append with what the dependency's health check last said, if it failed with words.
    pub(crate) fn failed_check(&self) -> Option<String> {
        let output =
            self.record.seen.health_output.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
        Some(format!(". The health check of {} said: {output}", self.spec.name))
    }

    /// Describes the edge, as in `db:HEALTHY (db is RUNNING, health UNKNOWN)`.
    pub(crate) fn describe(&self) -> String {
        let (name, seen) = (&self.spec.name, &self.record.seen);
        let state = match (self.record.has_started(), self.has_ended(), seen.exit_code) {
            (false, true, _) => "never started".to_owned(),
            (true, true, Some(code)) => format!("exited with code {code}"),
            (true, true, None) => "stopped without an exit code".to_owned(),
            (true, false, _) if self.condition == Condition::Healthy => {
                let health = match seen.health {
                    Health::Unknown => "UNKNOWN",
                    Health::Healthy => "HEALTHY",
                    Health::Unhealthy => "UNHEALTHY",
                };
                format!("is RUNNING, health {health}")
            }
            (_, false, _) => format!("is {}", seen.status.as_str()),
        };
        format!("{name}:{} ({name} {state})", self.condition.as_str())
    }
}

/// Returns why the graph can never be worked through. Registration refuses such graphs too, but an agent that met one
/// would otherwise wait for ever.
pub(crate) fn graph_error(spec: &TaskSpec, edges: &[Edge]) -> Option<String> {
    if !spec.containers.iter().any(|container| container.essential) {
        return Some("no container is essential".to_owned());
    }
    for container in &spec.containers {
        let written = container.depends_on.iter().map(|edge| &edge.container);
        let links = container.links.iter().map(|link| &link.container);
        let volumes = container.volumes_from.iter().map(|from| &from.container);
        if let Some(name) = written.chain(links).chain(volumes).find(|name| spec.position(name).is_none()) {
            return Some(format!("container {} depends on {name}, which is not in the task", container.name));
        }
    }
    let name = |index: usize| &spec.containers[index].name;
    let unchecked = edges.iter().find(|edge| {
        edge.condition == Condition::Healthy && spec.containers[edge.dependency].health_check.is_none()
    });
    if let Some(edge) = unchecked {
        let (waiter, dependency) = (name(edge.waiter), name(edge.dependency));
        return Some(format!("container {waiter} waits for {dependency}:HEALTHY, which has no health check"));
    }
    let mut blocked: Vec<usize> = (0..spec.containers.len()).collect();
    while let Some(free) = blocked.iter().position(|&waiter| {
        !edges.iter().any(|edge| edge.waiter == waiter && blocked.contains(&edge.dependency))
    }) {
        blocked.remove(free);
    }
    blocked.first().map(|&index| format!("container {} waits on a dependency cycle", name(index)))
}
