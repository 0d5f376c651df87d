//! Output for people. Colour follows `NO_COLOR` and is dropped when the output is not a terminal.

pub(crate) mod progress;
mod table;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

pub(crate) use self::table::{fields, narrow_table, table};
use crate::logging;

const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();

fn is_harmful(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, so that users' text cannot drive the terminal. Tabs stay.
pub(crate) fn text(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    text.chars().map(|c| if is_harmful(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Writes pretty JSON. The control characters that JSON allows in a string are escaped too.
pub(crate) fn json(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string_pretty(value).map(escape_json)
}

pub(crate) fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(escape_json)
}

fn escape_json(json: String) -> String {
    let in_a_string = |c: char| c != '\n' && is_harmful(c);
    if !json.contains(in_a_string) {
        return json;
    }
    json.chars().map(|c| if in_a_string(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// Styles text for standard output, if that shows colour.
pub(crate) fn paint(style: Style, text: &str) -> String {
    // Making the stream is what turns a Windows console's escape codes on.
    static HAS_COLOUR: LazyLock<bool> =
        LazyLock::new(|| anstream::stdout().current_choice() == ColorChoice::AlwaysAnsi);
    if *HAS_COLOUR { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

/// Formats milliseconds since 1970, in UTC and to the second.
pub(crate) fn time(milliseconds: i64) -> String {
    /// The end of the year 9999.
    const LAST_WRITABLE: i64 = 253_402_300_799_000;
    let since = Duration::from_millis(milliseconds.clamp(0, LAST_WRITABLE).cast_unsigned());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}

/// The writer that replaces standard error, once it is set.
static STDERR_REDIRECT: OnceLock<Mutex<Box<dyn Write + Send>>> = OnceLock::new();

/// Sends notes, log lines and panics to `log`, for a process whose standard error leads nowhere.
#[cfg(windows)]
pub(crate) fn redirect_stderr(log: impl Write + Send + 'static) {
    let _ = STDERR_REDIRECT.set(Mutex::new(Box::new(log)));
    std::panic::set_hook(Box::new(|panic| note(panic)));
}

/// Standard error, or what it is diverted to.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match STDERR_REDIRECT.get() {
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
    let _ = Stderr.write_all(format!("{message}\n").as_bytes());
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
    if logging::is_json() { tracing::error!("{message}") } else { labelled(ERROR, "error", &message) }
}

pub(crate) fn warning(message: &str) {
    if logging::is_json() { tracing::warn!("{message}") } else { labelled(WARNING, "warning", message) }
}

/// Writes a line of a command's result. A closed pipe is not an error.
pub(crate) fn print(line: impl Display) -> io::Result<()> {
    print_if_read(line).map(drop)
}

/// Prints as [`print`] does, and returns whether anyone is still reading.
pub(crate) fn print_if_read(line: impl Display) -> io::Result<bool> {
    was_read(writeln!(io::stdout(), "{line}"))
}

/// Prints as [`print`] does, but whole lines with colours in them.
pub(crate) fn print_styled(lines: &str) -> io::Result<()> {
    was_read(anstream::stdout().write_all(lines.as_bytes())).map(drop)
}

fn was_read(written: io::Result<()>) -> io::Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true),
    }
}

pub(crate) fn start_logging(level: LevelFilter) {
    logging::start(level, logging::Format::Text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_other_text_is_kept() {
        assert_eq!(text("grün\t日本"), "grün\t日本");
        assert_eq!(text("a\x1b[2Jb\r\n\u{9b}\u{202e}"), "a\\u{1b}[2Jb\\r\\n\\u{9b}\\u{202e}");
    }

    #[test]
    fn json_holds_no_raw_control_character_and_means_the_same() {
        let reason = "a\x1b\n\x7f\u{9b}\u{202e}日";
        let written = json(&[reason]).unwrap();
        assert_eq!(written, "[\n  \"a\\u001b\\n\\u007f\\u009b\\u202e日\"\n]");
        assert_eq!(serde_json::from_str::<[String; 1]>(&written).unwrap(), [reason]);
    }
}
