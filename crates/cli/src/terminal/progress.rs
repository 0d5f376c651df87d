//! Shows a wait on standard error: redrawn in place on a terminal, and as a line for each change elsewhere.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::table::{cut, screen_width};
use super::{note, text};

const TICK: Duration = Duration::from_millis(120);
/// A pull's figures change all the time, and would flood a log.
const DETAILS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_DETAILS: usize = 6;

pub(crate) struct Progress {
    bar: Option<ProgressBar>,
    began: Instant,
    summary: String,
    details: BTreeSet<String>,
    details_at: Instant,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let bar = (!ProgressDrawTarget::stderr().is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{spinner:.cyan} [{bar:20.cyan}] {elapsed:>3}  {msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
            let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(TICK);
            bar
        });
        let began = Instant::now();
        Self { bar, began, summary: String::new(), details: BTreeSet::new(), details_at: began }
    }

    /// Prints a line that stays above the bar.
    pub(crate) fn print_line(&self, line: &str) {
        let write = || note(format_args!("{:>5}s  {}", self.began.elapsed().as_secs(), text(line)));
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Replaces what is shown. Only the first few `details` are shown.
    pub(crate) fn show(&mut self, (done, total): (u64, u64), summary: &str, details: &[String]) {
        let details = &details[..details.len().min(MAX_DETAILS)];
        if let Some(bar) = &self.bar {
            let room = screen_width().unwrap_or(80).saturating_sub(3);
            let lines =
                details.iter().map(|line| format!("\n  {}", cut(&text(line).replace('\t', " "), room)));
            bar.set_length(total.max(1));
            bar.set_position(done);
            return bar.set_message(text(summary).into_owned() + &lines.collect::<String>());
        }
        if summary != self.summary {
            self.print_line(summary);
            summary.clone_into(&mut self.summary);
        }
        if self.details_at.elapsed() >= DETAILS_INTERVAL {
            details
                .iter()
                .filter(|line| !self.details.contains(*line))
                .for_each(|line| self.print_line(line));
            (self.details, self.details_at) = (details.iter().cloned().collect(), Instant::now());
        }
    }
}
