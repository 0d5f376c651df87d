//! Pulls under way: a bar for each on a terminal, and elsewhere a line for each quarter.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use stowline_model::pull;
use stowline_wire::stowline::tasks::TaskTimeline;

use super::events::{Event, Kind};
use crate::terminal;

const PERCENT_PER_LINE: u8 = 25;

pub(super) struct Pulls {
    screen: MultiProgress,
    /// The bars by container index. `quarters_shown` has the same keys.
    bars: BTreeMap<usize, ProgressBar>,
    quarters_shown: BTreeMap<usize, u8>,
}

impl Pulls {
    pub(super) fn new() -> Self {
        let target = if io::stdout().is_terminal() {
            ProgressDrawTarget::stdout()
        } else {
            ProgressDrawTarget::hidden()
        };
        Self {
            screen: MultiProgress::with_draw_target(target),
            bars: BTreeMap::new(),
            quarters_shown: BTreeMap::new(),
        }
    }

    /// Moves the bars, or returns the lines that are due.
    pub(super) fn update(&mut self, state: &TaskTimeline) -> Vec<Event> {
        let mut lines = Vec::new();
        for (index, container) in state.task.containers.iter().flatten().enumerate() {
            let Some((figures, percent)) = container.reason.as_deref().and_then(pull::read) else {
                self.bars.remove(&index);
                continue;
            };
            if !self.screen.is_hidden() {
                let name = terminal::text(container.name.as_deref().unwrap_or_default()).into_owned();
                let bar = self.bars.entry(index).or_insert_with(|| self.screen.add(new_bar(name)));
                bar.set_position(percent.into());
                bar.set_message(terminal::text(figures).into_owned());
            } else if self.quarters_shown.get(&index).is_none_or(|&shown| shown < percent / PERCENT_PER_LINE)
            {
                self.quarters_shown.insert(index, percent / PERCENT_PER_LINE);
                let text = format!("has pulled {figures}");
                lines.push(Event { at: None, kind: Kind::Pulling, container: Some(index), text });
            }
        }
        lines
    }

    /// Takes the bars out of the way of other output.
    pub(super) fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.bars.is_empty() { write() } else { self.screen.suspend(write) }
    }
}

fn new_bar(name: String) -> ProgressBar {
    let style = ProgressStyle::with_template("          {prefix}  [{bar:24}] {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::with_draw_target(Some(100), ProgressDrawTarget::hidden());
    bar.with_style(style).with_prefix(name).with_finish(ProgressFinish::AndClear)
}
