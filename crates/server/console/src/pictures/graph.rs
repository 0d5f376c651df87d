//! The dependency graph of a task's containers. Each stands one column to the right of all that it waits for.

use maud::{Markup, html};
use stowline_wire::ecs::Container;
use stowline_wire::stowline::tasks::{ContainerTimeline, TaskTimeline};

use crate::widgets::Tone;
use crate::words::text;

const WIDTH: usize = 164;
const HEIGHT: usize = 54;
const ROW_GAP: usize = 18;
/// Between columns an edge bends, and then runs straight under its label.
const BEND: usize = 44;
const LABEL: usize = 80;
/// Each edge gets this much height where it enters a box or passes a column.
const LANE: usize = 22;
const MARGIN: usize = 4;
const NAME_CHARACTERS: usize = 18;

#[derive(Clone, Copy, Default)]
struct Place {
    column: usize,
    top: usize,
    height: usize,
}

fn left(column: usize) -> usize {
    MARGIN + column * (WIDTH + BEND + LABEL)
}

/// This records how far down each column is filled.
struct Columns(Vec<usize>);

impl Columns {
    fn take(&mut self, column: usize, height: usize) -> Place {
        let top = self.0[column];
        self.0[column] += height + ROW_GAP;
        Place { column, top, height }
    }
}

/// Lays out the boxes. `waits` gives, for each container, those that it waits for. A definition has no cycle.
fn place(waits: &[Vec<usize>]) -> (Vec<Place>, Columns) {
    let mut depths = vec![0; waits.len()];
    for _ in waits {
        for (waiter, awaited) in waits.iter().enumerate() {
            depths[waiter] = awaited.iter().map(|&other| depths[other] + 1).max().unwrap_or(0);
        }
    }
    let mut columns = Columns(vec![MARGIN; depths.iter().max().map_or(0, |deepest| deepest + 1)]);
    // Containers whose edges skip a column go last in theirs, since such edges pass below.
    let skips = |awaited: usize| {
        waits.iter().zip(&depths).any(|(own, &depth)| own.contains(&awaited) && depth > depths[awaited] + 1)
    };
    let mut order: Vec<_> = (0..waits.len()).collect();
    order.sort_by_key(|&index| skips(index));
    let mut places = vec![Place::default(); waits.len()];
    for index in order {
        places[index] = columns.take(depths[index], HEIGHT.max(LANE * (waits[index].len() + 1)));
    }
    (places, columns)
}

/// Returns an edge's SVG path. An edge that skips a column passes below that column's boxes.
fn route(from: Place, to: Place, entry: usize, columns: &mut Columns) -> String {
    let mut y = from.top + from.height / 2;
    let mut path = format!("M{} {y}", left(from.column) + WIDTH);
    for column in from.column + 1..=to.column {
        let x = left(column - 1) + WIDTH;
        let (next, end) = match column == to.column {
            true => (entry, left(column) - 7),
            false => (columns.take(column, 0).top, left(column) + WIDTH),
        };
        path += &format!("C{middle} {y} {middle} {next} {} {next}H{end}", x + BEND, middle = x + BEND / 2);
        y = next;
    }
    path
}

fn edge_state(
    condition: &str,
    (container, steps): (&Container, &ContainerTimeline),
    waiter: &ContainerTimeline,
) -> (Tone, &'static str) {
    let has_held = match condition {
        "HEALTHY" => steps.healthy_at.is_some(),
        "SUCCESS" => container.exit_code == Some(0),
        "COMPLETE" => container.exit_code.is_some(),
        "CREATE" => container.runtime_id.is_some(),
        _ => steps.started_at.is_some(),
    };
    match (has_held || waiter.unblocked_at.is_some(), text(&container.last_status)) {
        (true, _) => (Tone::Good, "met"),
        (false, "STOPPED") => (Tone::Bad, "never met"),
        (false, _) => (Tone::Warn, "not yet met"),
    }
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(NAME_CHARACTERS) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.to_owned(),
    }
}

pub(crate) fn draw(task_timeline: &TaskTimeline) -> Markup {
    let all: Vec<_> = super::containers(task_timeline).collect();
    let index = |name: &str| all.iter().position(|(_, steps)| steps.name == name);
    let edges_of = |steps: &ContainerTimeline| -> Vec<_> {
        steps
            .waits_for
            .iter()
            .filter_map(|wait| Some((index(&wait.container_name)?, wait.condition.clone())))
            .collect()
    };
    let mut edges: Vec<_> = all.iter().map(|(_, steps)| edges_of(steps)).collect();
    let waits: Vec<_> = edges.iter().map(|own| own.iter().map(|(awaited, _)| *awaited).collect()).collect();
    let (places, mut columns) = place(&waits);
    // Edges are sorted in the order that they arrive from above, so that they do not cross.
    for own in &mut edges {
        own.sort_by_key(|&(awaited, _)| (std::cmp::Reverse(places[awaited].column), places[awaited].top));
    }
    let arrows = html! {
        @for (waiter, own) in edges.iter().enumerate() {
            @for (lane, (awaited, condition)) in own.iter().enumerate() {
                @let to = places[waiter];
                @let (x, y) = (left(to.column), to.top + to.height * (lane + 1) / (own.len() + 1));
                @let (tone, state) = edge_state(condition, all[*awaited], all[waiter].1);
                g.edge.(tone.class()) {
                    title { (all[waiter].1.name) " waits for " (all[*awaited].1.name) " (" (condition) "): " (state) }
                    path d=(route(places[*awaited], to, y, &mut columns)) {}
                    polygon points=(format!("{x},{y} {back},{} {back},{}", y - 4, y + 4, back = x - 8)) {}
                    text x=(x - 14) y=(y - 5) text-anchor="end" { (condition) }
                }
            }
        }
    };
    let width = left(columns.0.len().saturating_sub(1)) + WIDTH + MARGIN;
    let height = columns.0.iter().max().map_or(0, |filled| filled + MARGIN).saturating_sub(ROW_GAP);
    html! {
        div.scroll.graph { svg width=(width) height=(height) role="group" aria-label="Dependency graph" {
            (arrows)
            @for (&(container, steps), place) in all.iter().zip(&places) {
                @let (tone, state) = super::state(container, steps);
                @let middle = place.height / 2;
                g.vertex.(tone.class()) transform=(format!("translate({} {})", left(place.column), place.top)) {
                    title { (steps.name) }
                    rect width=(WIDTH) height=(place.height) rx="8" {}
                    text.name x="14" y=(middle - 4) { (shortened(&steps.name)) }
                    circle cx="18" cy=(middle + 11) r="3.5" {}
                    text.state x="27" y=(middle + 15) { (state) }
                }
            }
        } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_stands_right_of_all_that_it_waits_for_and_on_no_other() {
        let (places, _) = place(&[vec![1, 3], vec![2], vec![], vec![]]);
        assert_eq!(places.iter().map(|place| place.column).collect::<Vec<_>>(), [2, 1, 0, 0]);
        assert!(places[3].top > places[2].top + places[2].height);
    }
}
