//! What each container of a task did when. Times are milliseconds.

use maud::{Markup, html};
use stowline_wire::Timestamp;
use stowline_wire::ecs::{Container, HealthStatus};
use stowline_wire::stowline::tasks::{ContainerTimeline, TaskTimeline};

use crate::widgets::percent;
use crate::words::{span, text};

/// Each phase's name is also a class in the stylesheet.
const PHASES: [&str; 6] = ["wait", "pull", "start", "run", "healthy", "stop"];
/// A stretch without events is never cut to less than this.
const SHORTEST_CUT: i64 = 3000;
/// These two are fractions of the width.
const TICK_GAP: f64 = 0.14;
const MIN_BAR_WIDTH: f64 = 0.004;

struct Phase {
    name: &'static str,
    from: i64,
    to: i64,
}

/// Returns a container's phases. One that has not ended lasts until `end`.
fn phases(container: &Container, steps: &ContainerTimeline, began: i64, end: i64) -> Vec<Phase> {
    let (began, last) = (Some(Timestamp(began)), steps.stopped_at.unwrap_or(Timestamp(end)));
    let waits = !steps.waits_for.is_empty();
    let is_pulling = steps.pull_started_at.is_some() && steps.pull_stopped_at.is_none();
    let ready = steps
        .unblocked_at
        .filter(|_| !is_pulling)
        .map(|at| steps.pull_stopped_at.map_or(at, |pulled| pulled.max(at)));
    // When a healthy container turned unhealthy is not recorded.
    let healthy_at = steps.healthy_at.filter(|_| container.health_status != Some(HealthStatus::Unhealthy));
    let bounds = [
        (began.filter(|_| waits), steps.unblocked_at),
        (steps.pull_started_at, steps.pull_stopped_at),
        (ready, steps.started_at),
        (steps.started_at, healthy_at.or(steps.signalled_at)),
        (healthy_at, steps.signalled_at),
        (steps.signalled_at, steps.stopped_at),
    ];
    let phase = |(name, (from, to)): (&'static str, (Option<Timestamp>, Option<Timestamp>))| {
        let from = from?.0;
        Some(Phase { name, from, to: to.unwrap_or(last).0.max(from) })
    };
    PHASES.into_iter().zip(bounds).filter_map(phase).collect()
}

/// The time scale is linear, except that the longest stretch without events is cut. Otherwise a start would
/// vanish beside a week's run.
struct Scale {
    /// Each event's time is paired with how far along it is drawn.
    events: Vec<(i64, i64)>,
}

impl Scale {
    fn new(mut times: Vec<i64>) -> Self {
        times.sort_unstable();
        times.dedup();
        let gaps = || times.windows(2).map(|pair| pair[1] - pair[0]);
        let longest = gaps().max().unwrap_or(0);
        let room = (gaps().sum::<i64>() - longest).max(SHORTEST_CUT);
        let limit = if longest > 2 * room { room } else { longest };
        let along = gaps().scan(0, |along, gap| {
            *along += gap.min(limit);
            Some(*along)
        });
        Self { events: times.iter().copied().zip(std::iter::once(0).chain(along)).collect() }
    }

    /// Returns an event's position as a fraction of the width.
    fn place(&self, at: i64) -> f64 {
        let along = self.events.iter().find(|(time, _)| *time >= at).map_or(0, |(_, along)| *along);
        along as f64 / self.events.last().map_or(1, |(_, whole)| (*whole).max(1)) as f64
    }

    /// Returns the middle of the stretch that was cut.
    fn cut(&self) -> Option<f64> {
        let pair = self.events.windows(2).find(|pair| pair[1].0 - pair[0].0 > pair[1].1 - pair[0].1)?;
        Some(f64::midpoint(self.place(pair[0].0), self.place(pair[1].0)))
    }

    /// Returns the first and last events, and those between that have room for a label.
    fn ticks(&self) -> Vec<(i64, f64)> {
        let mut ticks: Vec<(i64, f64)> = Vec::new();
        for &(at, _) in &self.events {
            let place = self.place(at);
            let has_room = |(_, last): &(i64, f64)| place - last >= TICK_GAP && place <= 1.0 - TICK_GAP;
            if place >= 1.0 || ticks.last().is_none_or(has_room) {
                ticks.push((at, place));
            }
        }
        ticks
    }
}

pub(crate) fn legend() -> Markup {
    html! { span.legend { @for name in PHASES { span.phase.(name) { (name) } } } }
}

pub(crate) fn draw(task_timeline: &TaskTimeline, now: i64) -> Markup {
    let task = &task_timeline.task;
    // The task was created on the server's clock, which may be ahead of the node's.
    let firsts = task_timeline
        .containers
        .iter()
        .flat_map(|container| [container.unblocked_at, container.pull_started_at]);
    let began = firsts.chain([task.created_at]).flatten().min().map_or(now, |at| at.0);
    let end = task.stopped_at.filter(|_| text(&task.last_status) == "STOPPED").map_or(now, |at| at.0);
    let rows: Vec<_> = super::containers(task_timeline)
        .map(|(container, steps)| (&steps.name, phases(container, steps, began, end)))
        .collect();
    let times = rows.iter().flat_map(|(_, phases)| phases).flat_map(|phase| [phase.from, phase.to]);
    let scale = Scale::new(times.chain([began]).collect());
    let ticks = scale.ticks();
    html! {
        div.timeline {
            @for (name, phases) in &rows {
                b { (name) }
                div {
                    svg.track aria-hidden="true" {
                        @for (_, place) in &ticks { line x1=(percent(*place)) x2=(percent(*place)) y2="100%" {} }
                        // A pull runs during a wait, so it is drawn over it.
                        @for phase in phases.iter().filter(|phase| phase.name != "pull").chain(phases.iter().filter(|phase| phase.name == "pull")) {
                            @let (from, to) = (scale.place(phase.from).min(1.0 - MIN_BAR_WIDTH), scale.place(phase.to));
                            @let inset = if phase.name == "pull" { 7 } else { 3 };
                            rect.phase.(phase.name) x=(percent(from)) width=(percent((to - from).max(MIN_BAR_WIDTH))) y=(inset) height=(24 - 2 * inset) rx="2" {
                                title { (phase.name) " " (span(phase.to - phase.from)) }
                            }
                        }
                        @if let Some(cut) = scale.cut() { line.cut x1=(percent(cut)) x2=(percent(cut)) y2="100%" {} }
                    }
                    p.legend {
                        @for phase in phases { span.phase.(phase.name) { (phase.name) " " (span(phase.to - phase.from)) } }
                        @if phases.is_empty() { "Nothing yet" }
                    }
                }
            }
            span {}
            svg.axis aria-hidden="true" {
                @for &(at, place) in &ticks {
                    @let anchor = if place <= 0.0 { "start" } else if place >= 1.0 { "end" } else { "middle" };
                    text.wide[anchor == "middle"] x=(percent(place)) y="12" text-anchor=(anchor) { @if at == began { "0" } @else { (span(at - began)) } }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_cut_so_that_the_start_still_shows() {
        let brief = Scale::new(vec![0, 500, 2000]);
        assert_eq!((brief.place(500), brief.cut()), (0.25, None));
        let week = Scale::new(vec![0, 1000, 4000, 604_800_000]);
        assert_eq!((week.place(1000), week.place(4000), week.cut()), (0.125, 0.5, Some(0.75)));
        assert_eq!(Scale::new(vec![7, 7]).ticks(), [(7, 0.0)]);
    }
}
