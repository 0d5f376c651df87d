//! Joins lines into events, for `awslogs-multiline-pattern` and `awslogs-datetime-format`.

use std::time::{Duration, Instant};

use regex::{Regex, RegexBuilder};
use stowline_model::link::{LogLine, OutputStream};
use stowline_model::time::Timestamp;

use super::MAX_LINE_BYTES;

/// An event that nothing has followed for this long is taken to be whole.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// An event that keeps growing ends after this long, so that its first line can be read in time.
const MAX_EVENT_AGE: Duration = Duration::from_secs(3);

/// Returns a regular expression that finds a time of this `strftime` format.
pub(super) fn expression(format: &str) -> String {
    let (mut expression, mut characters) = (String::new(), format.chars());
    while let Some(character) = characters.next() {
        let code = if character == '%' { characters.next() } else { None };
        let Some(code) = code else {
            // Docker leaves the rest of the format unescaped too, so people write `\[%b %d\]`.
            expression.push(character);
            continue;
        };
        expression.push_str(match code {
            'a' => "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)",
            'A' => "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day",
            'b' => "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)",
            'B' => "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*",
            'w' => "[0-6]",
            'd' | 'm' | 'y' | 'H' | 'I' | 'M' | 'S' => "[0-9]{2}",
            'j' => "[0-9]{3}",
            'Y' => "[0-9]{4}",
            'f' => "[0-9]{3,6}",
            'L' => r"\.[0-9]{3}",
            'p' => "[AP]M",
            'z' => "[+-][0-9]{4}",
            'Z' => "[A-Z]{1,4}T",
            _ => "%",
        });
    }
    expression
}

pub(super) struct Event {
    /// The joined text, with the time of the event's first line.
    pub(super) line: LogLine,
    /// The time of the event's last line.
    pub(super) until: Timestamp,
    began: Instant,
    heard: Instant,
}

pub(super) struct Joiner {
    /// This pattern matches the first line of an event.
    start: Regex,
    held: Option<Event>,
}

impl Joiner {
    /// Lines are not joined by a pattern that is no regular expression.
    pub(super) fn new(start: &str) -> Option<Self> {
        Some(Self { start: RegexBuilder::new(start).size_limit(1 << 20).build().ok()?, held: None })
    }

    /// Returns an event that is now whole.
    pub(super) fn push(&mut self, at: Timestamp, stream: OutputStream, text: &str) -> Option<Event> {
        let now = Instant::now();
        match &mut self.held {
            Some(event)
                if event.line.text.len() + text.len() < MAX_LINE_BYTES && !self.start.is_match(text) =>
            {
                event.line.text.extend(["\n", text]);
                (event.until, event.heard) = (at, now);
                None
            }
            held => {
                let line = LogLine { at, stream, text: text.to_owned() };
                held.replace(Event { line, until: at, began: now, heard: now })
            }
        }
    }

    /// Returns when to stop waiting for more of the event that is held.
    pub(super) fn due(&self) -> Option<Instant> {
        self.held.as_ref().map(|event| (event.heard + IDLE_TIMEOUT).min(event.began + MAX_EVENT_AGE))
    }

    pub(super) fn take(&mut self) -> Option<Event> {
        self.held.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(start: &str, lines: &[&str]) -> Vec<String> {
        let mut joiner = Joiner::new(start).unwrap();
        let mut events: Vec<_> =
            lines.iter().filter_map(|text| joiner.push(Timestamp(0), OutputStream::Stdout, text)).collect();
        events.extend(joiner.take());
        events.into_iter().map(|event| event.line.text).collect()
    }

    #[test]
    fn an_event_runs_from_one_matching_line_to_the_next() {
        let lines = ["banner", "[May 01, 2026 19:00:01] a", "  at b", "[May 01, 2026 19:00:04] c"];
        let joined = [lines[0].to_owned(), lines[1..3].join("\n"), lines[3].to_owned()];
        assert_eq!(events(&expression(r"\[%b %d, %Y %H:%M:%S\]"), &lines), joined);
        assert_eq!(events(r"^\[", &lines), joined);
        assert!(Joiner::new("(").is_none());
        let in_go = stowline_model::log_options::multiline_pattern(r"^[\w-.]{1,64} \S{1,64}:");
        assert_eq!(events(&in_go, &["a.b-c x:", "é x:", "d y:"]), ["a.b-c x:\né x:", "d y:"]);
    }

    #[test]
    fn an_event_is_cut_at_the_limit() {
        let long = "x".repeat(100 << 10);
        assert_eq!(events("^never", &[long.as_str(); 5]).len(), 3);
    }
}
