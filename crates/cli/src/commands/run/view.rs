//! Merges a task's timeline and output into one sequence of lines.
//!
//! The two arrive over different connections, so each entry is held for a moment, and they are then shown in
//! the order of the node's clock.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};

use anstyle::{AnsiColor, Style};
use stowline_model::link::{LogFrame, OutputStream};
use stowline_model::observation::RuntimeKind;
use stowline_model::time::Timestamp;
use stowline_wire::stowline::tasks::TaskTimeline;

use super::events::{Event, Kind, events};
use super::pulls::Pulls;
use crate::terminal;

const REORDER_WINDOW: Duration = Duration::from_millis(150);
/// How long an entry waits for the one that must come before it.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// When this many entries are held, further output is left on the node until they have been shown.
const MAX_HELD: usize = 20_000;
const TASK: &str = "task";
const FAINT: Style = Style::new().dimmed();
const COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Blue];

struct Entry {
    event: Event,
    stream: OutputStream,
    arrived: Instant,
}

#[derive(Default)]
struct Container {
    name: String,
    started_at: Option<i64>,
    stopped_at: Option<i64>,
    output_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The timeline and the output are shown.
    Timeline,
    /// Only the output is shown, with each stream going to its own.
    Quiet,
    /// Only the output is shown, all on standard error.
    Json,
}

pub(super) struct View {
    containers: Vec<Container>,
    mode: Mode,
    began: i64,
    seen: HashSet<Event>,
    held: Vec<Entry>,
    pulls: Pulls,
    /// The time on the last line, so that the column never runs backwards.
    shown_until: i64,
    /// Why standard output takes no more.
    closed: Option<io::Error>,
}

fn now() -> i64 {
    Timestamp::from(SystemTime::now()).0
}

impl View {
    pub(super) fn new(title: &str, names: Vec<String>, mode: Mode) -> Self {
        let closed = if mode != Mode::Timeline {
            None
        } else {
            writeln!(io::stdout(), "Running {}", terminal::text(title)).err()
        };
        let containers = names.into_iter().map(|name| Container { name, ..Container::default() }).collect();
        let began = now();
        Self {
            containers,
            mode,
            began,
            seen: HashSet::new(),
            held: Vec::new(),
            pulls: Pulls::new(),
            shown_until: began,
            closed,
        }
    }

    fn is_quiet(&self) -> bool {
        self.mode != Mode::Timeline
    }

    pub(super) fn is_full(&self) -> bool {
        self.held.len() >= MAX_HELD
    }

    pub(super) fn closed(&self) -> Option<&io::Error> {
        self.closed.as_ref()
    }

    /// Whether every container's output has ended. The answer means something only once the task has stopped.
    pub(super) fn has_all_output(&self) -> bool {
        self.containers.iter().all(|container| container.output_ended || container.started_at.is_none())
    }

    fn hold(&mut self, mut event: Event, stream: OutputStream) {
        event.at.get_or_insert_with(now);
        self.held.push(Entry { event, stream, arrived: Instant::now() });
    }

    pub(super) fn add_state(&mut self, state: &TaskTimeline) {
        for (container, timeline) in self.containers.iter_mut().zip(&state.containers) {
            container.started_at = timeline.started_at.map(|at| at.0);
            container.stopped_at = timeline.stopped_at.map(|at| at.0);
            container.output_ended |= timeline.runtime == Some(RuntimeKind::Simulated);
        }
        for event in
            if self.is_quiet() { Vec::new() } else { [events(state), self.pulls.update(state)].concat() }
        {
            // A container starts once, though a restart may give it other ports.
            let text = if event.kind == Kind::Started { String::new() } else { event.text.clone() };
            if self.seen.insert(Event { text, ..event.clone() }) {
                self.hold(event, OutputStream::Stdout);
            }
        }
    }

    pub(super) fn add_output(&mut self, frame: LogFrame) {
        let position = |name: &str| self.containers.iter().position(|container| container.name == name);
        match frame {
            LogFrame::Lines { container, lines } => {
                let container = position(&container);
                for line in lines {
                    self.hold(
                        Event { at: Some(line.at.0), kind: Kind::Output, container, text: line.text },
                        line.stream,
                    );
                }
            }
            LogFrame::End { container: name, problem } => {
                let Some(container) = position(&name).and_then(|index| self.containers.get_mut(index)) else {
                    return;
                };
                if let Some(problem) = problem.filter(|_| !container.output_ended) {
                    terminal::warning(&format!("cannot show the output of {name}: {problem}"));
                }
                container.output_ended = true;
            }
            LogFrame::Unknown => {}
        }
    }

    /// Whether something that belongs before this entry may yet arrive.
    fn is_early(&self, Entry { event, arrived, .. }: &Entry) -> bool {
        let container = event.container.and_then(|index| self.containers.get(index));
        let waits = match event.kind {
            Kind::Output => container.is_some_and(|container| container.started_at.is_none()),
            Kind::Exited => container.is_some_and(|container| !container.output_ended),
            _ => false,
        };
        arrived.elapsed() < if waits { LONGEST_HOLD } else { REORDER_WINDOW }
    }

    fn sort(&mut self) {
        for Entry { event, .. } in self.held.iter_mut().filter(|entry| entry.event.kind == Kind::Output) {
            // The engine stamps a line a little before or after the agent hears of a start or an exit.
            if let Some(container) = event.container.and_then(|index| self.containers.get(index)) {
                event.at = event.at.max(container.started_at).into_iter().chain(container.stopped_at).min();
            }
        }
        self.held.sort_by_key(|entry| (entry.event.at, entry.event.kind));
    }

    pub(super) fn show_settled(&mut self) {
        self.sort();
        let early = self.held.iter().position(|entry| self.is_early(entry));
        self.show(early.filter(|_| !self.is_quiet() && !self.is_full()).unwrap_or(self.held.len()));
    }

    pub(super) fn show_all(&mut self) {
        self.sort();
        self.show(self.held.len());
    }

    fn show(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        let width = self.containers.iter().map(|container| container.name.len()).fold(TASK.len(), usize::max);
        let (mut out, mut err, is_quiet) = (String::new(), String::new(), self.is_quiet());
        for Entry { event, stream, .. } in self.held.drain(..count) {
            if is_quiet {
                let target = if stream == OutputStream::Stderr || self.mode == Mode::Json {
                    &mut err
                } else {
                    &mut out
                };
                target.extend([&event.text, "\n"]);
                continue;
            }
            self.shown_until = self.shown_until.max(event.at.unwrap_or_default());
            let seconds = (self.shown_until - self.began) as f64 / 1000.0;
            let name = event.container.and_then(|index| self.containers.get(index)).map_or(TASK, |c| &c.name);
            let colour = event
                .container
                .map_or(Style::new().bold(), |index| COLOURS[index % COLOURS.len()].on_default());
            let (bar, style) = if event.kind == Kind::Output { ("| ", Style::new()) } else { ("", FAINT) };
            let text = terminal::text(&event.text);
            out += &format!(
                "{FAINT}{seconds:7.2}s{FAINT:#}  {colour}{name:width$}{colour:#}  {bar}{style}{text}{style:#}\n"
            );
        }
        let written = if is_quiet {
            let _ = raw(io::stderr(), &err);
            raw(io::stdout(), &out)
        } else {
            self.pulls.suspend(|| anstream::stdout().write_all(out.as_bytes()))
        };
        self.closed = self.closed.take().or(written.err());
    }
}

/// Writes output as the container wrote it, unless a terminal would act on it.
fn raw(mut target: impl Write + io::IsTerminal, lines: &str) -> io::Result<()> {
    if !target.is_terminal() {
        return target.write_all(lines.as_bytes());
    }
    lines.split_terminator('\n').try_for_each(|line| writeln!(target, "{}", terminal::text(line)))
}
