//! Writes containers' lines to standard output, and what Stowline has to say to standard error.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::{Duration, UNIX_EPOCH};

use anstyle::{AnsiColor, Style};
use serde_json::json;
use stowline_wire::Timestamp;
use stowline_wire::stowline::logs::StoredLine;

use super::Args;
use super::reader::Item;
use crate::terminal;

const COLOURS: [AnsiColor; 4] = [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Green, AnsiColor::Yellow];
/// The end of the year 9999, after which a time cannot be written.
const LAST_MILLISECOND: i64 = 253_402_300_799_999;

pub(super) struct Origin {
    pub(super) task: String,
    pub(super) container: String,
}

pub(super) struct Printer {
    out: BufWriter<Stdout>,
    labels: Vec<String>,
    origins: Vec<Origin>,
    width: usize,
    labelled: bool,
    coloured: bool,
    timestamps: bool,
    raw: bool,
    json: bool,
    failed: bool,
}

impl Printer {
    pub(super) fn new(labelled: bool, &Args { timestamps, raw, json, .. }: &Args) -> Self {
        let coloured = io::stdout().is_terminal() && terminal::stderr_has_colour();
        let out = BufWriter::with_capacity(64 << 10, io::stdout());
        let (labels, origins) = Default::default();
        Self { out, labels, origins, width: 0, labelled, coloured, timestamps, raw, json, failed: false }
    }

    /// Adds a source, and returns its number.
    pub(super) fn add(&mut self, label: String, origin: Origin) -> usize {
        self.origins.push(origin);
        self.width = self.width.max(label.len());
        self.labels.push(label);
        self.labels.len() - 1
    }

    pub(super) fn has_failures(&self) -> bool {
        self.failed
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn warn(&mut self, source: usize, message: &str) -> io::Result<()> {
        self.flush()?;
        terminal::warning(&format!("{}: {message}", self.labels[source]));
        Ok(())
    }

    /// Shows a problem at once. Lines are returned, to be shown in their turn.
    pub(super) fn receive(&mut self, source: usize, item: Item) -> io::Result<Vec<StoredLine>> {
        match item {
            Item::Lines(lines) => return Ok(lines),
            Item::CaughtUp => {}
            Item::Warning(message) => self.warn(source, &message)?,
            Item::Failure(error) => {
                self.flush()?;
                self.failed = true;
                terminal::error(&error.context(format!("cannot show the output of {}", self.labels[source])));
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn line(&mut self, source: usize, line: &StoredLine) -> io::Result<()> {
        if line.notice {
            return self.warn(source, line.message.trim_start_matches("[stowline] "));
        }
        if self.json {
            let (Origin { task, container }, time) = (&self.origins[source], Timestamp(line.timestamp));
            let entry =
                json!({"timestamp": time, "task": task, "container": container, "message": line.message});
            return writeln!(self.out, "{}", terminal::json_line(&entry)?);
        }
        for text in line.message.split('\n') {
            if self.timestamps {
                let time = Duration::from_millis(line.timestamp.clamp(0, LAST_MILLISECOND).cast_unsigned());
                write!(self.out, "{} ", humantime::format_rfc3339_millis(UNIX_EPOCH + time))?;
            }
            if self.labelled {
                let style =
                    if self.coloured { COLOURS[source % COLOURS.len()].on_default() } else { Style::new() };
                write!(
                    self.out,
                    "{style}{:1$} |{style:#} ",
                    terminal::text(&self.labels[source]),
                    self.width
                )?;
            }
            writeln!(self.out, "{}", if self.raw { text.into() } else { terminal::text(text) })?;
        }
        Ok(())
    }
}
