//! Output for people. Colour follows `NO_COLOR` and is dropped when the output is not a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use tracing::level_filters::LevelFilter;

const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();

/// Spells out control characters, so that users' text cannot drive the terminal. Tabs stay.
pub(crate) fn text(text: &str) -> Cow<'_, str> {
    let harmful = |c: char| {
        (c.is_control() && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(harmful) {
        return text.into();
    }
    text.chars().map(|c| if harmful(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Takes the place of standard error, once set.
static DIVERSION: OnceLock<Mutex<Box<dyn Write + Send>>> = OnceLock::new();

/// Sends notes, log lines and panics to `log`, for a process whose standard error leads nowhere.
#[cfg(windows)]
pub(crate) fn divert(log: impl Write + Send + 'static) {
    let _ = DIVERSION.set(Mutex::new(Box::new(log)));
    std::panic::set_hook(Box::new(|panic| note(panic)));
}

/// Standard error, or what it is diverted to.
struct Errors;

impl Write for Errors {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match DIVERSION.get() {
            Some(log) => {
                let plain = anstream::adapter::strip_bytes(bytes).into_vec();
                log.lock().unwrap_or_else(PoisonError::into_inner).write_all(&plain)?;
            }
            None => anstream::stderr().write_all(bytes)?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn stderr_has_colour() -> bool {
    AutoStream::choice(&io::stderr()) != ColorChoice::Never
}

/// Writes to standard error. With that closed there is nobody left to tell.
pub(crate) fn note(message: impl Display) {
    let _ = Errors.write_all(format!("{message}\n").as_bytes());
}

fn labelled(style: Style, label: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(text).collect();
    note(format_args!("{style}{label}:{style:#} {}", lines.join("\n")));
}

pub(crate) fn error(error: &anyhow::Error) {
    // Many errors quote their own cause, which need not be said twice.
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    labelled(ERROR, "error", &message);
}

pub(crate) fn warning(message: &str) {
    labelled(WARNING, "warning", message);
}

/// Writes a line of a command's result. A reader that has had enough is no failure.
pub(crate) fn print(line: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub(crate) fn start_logging(level: LevelFilter) {
    use tracing_subscriber::prelude::*;
    // Libraries log request bodies and keys at their finer levels.
    let ours = tracing_subscriber::filter::Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("stowline", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Errors)
        .with_ansi(stderr_has_colour())
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_other_text_is_kept() {
        assert_eq!(text("grün\t日本"), "grün\t日本");
        assert_eq!(text("a\x1b[2Jb\r\n\u{9b}\u{202e}"), "a\\u{1b}[2Jb\\r\\n\\u{9b}\\u{202e}");
    }
}
