//! Puts a task's state into words, one event at a time.

use stowline_model::observation::RuntimeKind;
use stowline_wire::Timestamp;
use stowline_wire::ecs::{self, HealthStatus};
use stowline_wire::stowline::tasks::{ContainerTimeline, TaskTimeline};

/// A pull that is quicker than this found its image at hand, and is not worth a line.
const NOTABLE_PULL_MILLISECONDS: i64 = 1000;

/// The kinds of event, in the order that those of one instant are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Waiting,
    Pulling,
    Pulled,
    Started,
    TaskRunning,
    Output,
    Health,
    Restarted,
    Exited,
    TaskStopping,
    Signalled,
    NeverStarted,
    TaskStopped,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Event {
    /// When the event happened, or `None` if the node records only that it did.
    pub(super) at: Option<i64>,
    pub(super) kind: Kind,
    /// The container's index, or `None` for the task as a whole.
    pub(super) container: Option<usize>,
    pub(super) text: String,
}

fn with_reason(text: String, reason: Option<&str>) -> String {
    reason.map_or_else(|| text.clone(), |reason| format!("{text}: {}", reason.trim_end()))
}

fn started(timeline: &ContainerTimeline, container: &ecs::Container) -> String {
    let mut text = match timeline.runtime {
        Some(RuntimeKind::Docker) => {
            format!("started as container {:.12}", container.runtime_id.as_deref().unwrap_or("?"))
        }
        Some(RuntimeKind::Process) => "started as a host process".to_owned(),
        Some(RuntimeKind::Simulated) | None => "started on a simulated node".to_owned(),
    };
    for binding in container.network_bindings.iter().flatten() {
        let side =
            |port: Option<i32>, range: &Option<String>| range.clone().or(port.map(|port| port.to_string()));
        let inside = side(binding.container_port, &binding.container_port_range).unwrap_or_default();
        let outside = side(binding.host_port, &binding.host_port_range).unwrap_or_default();
        let protocol = binding.protocol.map_or("tcp", ecs::TransportProtocol::as_str);
        text += &format!(
            ", port {inside}/{protocol} at {}:{outside}",
            binding.bind_ip.as_deref().unwrap_or_default()
        );
    }
    text
}

/// Returns all that has happened so far. A later state gives these events again, and more.
pub(super) fn events(TaskTimeline { task, containers }: &TaskTimeline) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |container, kind, at: Option<Timestamp>, text| {
        events.push(Event { at: at.map(|at| at.0), kind, container, text });
    };
    for (index, (timeline, container)) in containers.iter().zip(task.containers.iter().flatten()).enumerate()
    {
        let mut add = |kind, at, text| add(Some(index), kind, at, text);
        let (image, reason) = (container.image.as_deref().unwrap_or_default(), container.reason.as_deref());
        if !timeline.waits_for.is_empty() {
            let edges: Vec<_> = timeline
                .waits_for
                .iter()
                .map(|w| format!("{} ({})", w.container_name, w.condition))
                .collect();
            add(Kind::Waiting, Some(Timestamp(0)), format!("waits for {}", edges.join(" and ")));
        }
        if let Some(from) = timeline.pull_started_at.filter(|_| !image.starts_with("stowline://")) {
            add(Kind::Pulling, Some(from), format!("pulling {image}"));
            let to = timeline.pull_stopped_at.filter(|_| timeline.started_at.is_some());
            if let Some(to) = to.filter(|to| to.0 - from.0 >= NOTABLE_PULL_MILLISECONDS) {
                add(Kind::Pulled, Some(to), format!("pulled in {:.1} s", (to.0 - from.0) as f64 / 1000.0));
            }
        }
        if timeline.started_at.is_some() {
            add(Kind::Started, timeline.started_at, started(timeline, container));
        }
        if timeline.healthy_at.is_some() {
            add(Kind::Health, timeline.healthy_at, "is healthy".to_owned());
        }
        if container.health_status == Some(HealthStatus::Unhealthy) {
            add(
                Kind::Health,
                None,
                with_reason("is unhealthy".to_owned(), timeline.health_output.as_deref()),
            );
        }
        if timeline.restarts > 0 {
            add(Kind::Restarted, None, format!("was restarted (restart {})", timeline.restarts));
        }
        if timeline.signalled_at.is_some() {
            add(Kind::Signalled, timeline.signalled_at, "is asked to stop".to_owned());
        }
        if container.last_status.as_deref() == Some("STOPPED") {
            let (kind, text) = match (timeline.started_at, container.exit_code) {
                (None, _) => (Kind::NeverStarted, "never started".to_owned()),
                (Some(_), Some(code)) => (Kind::Exited, format!("exited with code {code}")),
                (Some(_), None) => (Kind::Exited, "is gone".to_owned()),
            };
            add(kind, timeline.stopped_at.or(task.stopped_at), with_reason(text, reason));
        }
    }
    if task.started_at.is_some() {
        add(None, Kind::TaskRunning, task.started_at, "is RUNNING".to_owned());
    }
    if task.stopped_at.is_some() {
        add(
            None,
            Kind::TaskStopped,
            task.stopped_at,
            with_reason("is STOPPED".to_owned(), task.stopped_reason.as_deref()),
        );
    } else if task.stop_code == Some(ecs::TaskStopCode::UserInitiated) {
        add(None, Kind::TaskStopping, task.stopping_at, "is stopping".to_owned());
    }
    events
}
