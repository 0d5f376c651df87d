//! Ids, amounts and times, as people read them.

use std::sync::LazyLock;

use regex::Regex;
use stowline_engine::now;
pub(crate) use stowline_model::words::{count, last_part, short_id, text};
use stowline_wire::Timestamp;

/// Returns users' text, without a terminal's colours, and with what would hide or reorder text spelt out.
pub(crate) fn visible(text: &str) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("the pattern is sound"));
    let line = |line: &str| line.split('\t').map(stowline_query::escape).collect::<Vec<_>>().join("\t");
    COLOUR.replace_all(text, "").lines().map(line).collect::<Vec<_>>().join("\n")
}

pub(crate) fn number(value: impl Into<u64>) -> String {
    let mut digits = value.into().to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}

pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    stowline_model::words::counted(number(count.into()), noun)
}

/// Formats a value in units of 1,024.
fn scaled(value: u64) -> String {
    let units = value as f64 / 1024.0;
    if units >= 100.0 {
        return number(units.round() as u64);
    }
    let places = if units < 1.0 { 2 } else { 1 };
    format!("{units:.places$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub(crate) fn cpu(units: u64) -> String {
    format!("{} vCPU", scaled(units))
}

pub(crate) fn memory(mebibytes: u64) -> String {
    match mebibytes {
        ..1024 => format!("{mebibytes} MiB"),
        1024..0x10_0000 => format!("{} GiB", scaled(mebibytes)),
        _ => format!("{} TiB", scaled(mebibytes / 1024)),
    }
}

pub(crate) fn span(milliseconds: i64) -> String {
    let seconds = milliseconds / 1000;
    match seconds {
        ..1 => format!("{} ms", milliseconds.max(0)),
        1..60 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub(crate) fn ago(at: Timestamp) -> String {
    match (now().0 - at.0) / 1000 {
        ..2 => "just now".to_owned(),
        seconds @ 2..60 => format!("{seconds} s ago"),
        seconds @ 60..3600 => format!("{} min ago", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

/// Formats a time in UTC, with a `strftime` pattern.
pub(crate) fn moment(at: Timestamp, pattern: &str) -> String {
    jiff::Timestamp::from_millisecond(at.0).map(|at| at.strftime(pattern).to_string()).unwrap_or_default()
}

/// Turns `ROLLBACK_SUCCESSFUL` into `Rollback successful`.
pub(crate) fn sentence_case(constant: &str) -> String {
    let cased = |(index, letter): (usize, char)| match letter {
        '_' => ' ',
        _ if index == 0 => letter.to_ascii_uppercase(),
        _ => letter.to_ascii_lowercase(),
    };
    constant.chars().enumerate().map(cased).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_grouped_and_scaled() {
        assert_eq!([0u64, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0, 256, 10_240, 4_096_000].map(cpu), ["0 vCPU", "0.25 vCPU", "10 vCPU", "4,000 vCPU"]);
        assert_eq!([64, 1536, 3 << 20].map(memory), ["64 MiB", "1.5 GiB", "3 TiB"]);
    }

    #[test]
    fn text_keeps_its_layout_and_loses_its_tricks() {
        assert_eq!(visible("\x1b[31mred\x1b[0m\ta\r\nb\u{202e}c"), "red\ta\nb\\u{202e}c");
    }
}
