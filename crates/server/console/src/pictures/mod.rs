//! The console's drawings, in SVG. The stylesheet colours them.

pub(super) mod funnel;
pub(super) mod graph;
pub(super) mod timeline;

use stowline_wire::ecs::{Container, HealthStatus};
use stowline_wire::stowline::tasks::{ContainerTimeline, TaskTimeline};

use crate::widgets::Tone;
use crate::words::text;

pub(crate) fn containers(
    task_timeline: &TaskTimeline,
) -> impl Iterator<Item = (&Container, &ContainerTimeline)> {
    task_timeline.task.containers.iter().flatten().zip(&task_timeline.containers)
}

/// Returns a container's state, in a word or two.
pub(crate) fn state(container: &Container, steps: &ContainerTimeline) -> (Tone, String) {
    let (tone, words) = match (text(&container.last_status), container.exit_code, container.health_status) {
        ("STOPPED", Some(code), _) => {
            let is_expected = code == 0 || steps.signalled_at.is_some();
            return (if is_expected { Tone::Idle } else { Tone::Bad }, format!("Exited with {code}"));
        }
        ("STOPPED", None, _) if steps.started_at.is_none() => (Tone::Idle, "Never started"),
        ("STOPPED", None, _) => (Tone::Idle, "Stopped"),
        ("RUNNING", ..) if steps.signalled_at.is_some() => (Tone::Warn, "Stopping"),
        ("RUNNING", _, Some(HealthStatus::Healthy)) => (Tone::Good, "Healthy"),
        ("RUNNING", _, Some(HealthStatus::Unhealthy)) => (Tone::Bad, "Unhealthy"),
        ("RUNNING", ..) if steps.health_output.is_some() => (Tone::Busy, "Not yet healthy"),
        ("RUNNING", ..) => (Tone::Good, "Running"),
        _ if steps.pull_started_at.is_some() && steps.pull_stopped_at.is_none() => (Tone::Busy, "Pulling"),
        _ if !steps.waits_for.is_empty() && steps.unblocked_at.is_none() => (Tone::Warn, "Waiting"),
        _ => (Tone::Busy, "Pending"),
    };
    (tone, words.to_owned())
}
