//! Columns that line up. Every cell is made safe as by [`text`].

use std::io::{self, IsTerminal};

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{paint, text};

const GAP: usize = 2;
/// A column that is cut shorter than this says nothing.
const NARROWEST_CUT: usize = 24;
const NOTE: &str = "NOTE";
const STATE_HEADINGS: [&str; 2] = ["STATUS", "HEALTH"];

/// Makes a cell safe to print. Tabs become spaces, since they would push the later columns along.
fn cell(content: &str) -> String {
    text(content).replace('\t', " ")
}

fn state_style(word: &str) -> Style {
    match word {
        "ACTIVE" | "RUNNING" | "HEALTHY" | "STEADY" | "COMPLETED" => AnsiColor::Green.on_default(),
        "UNHEALTHY" | "DISCONNECTED" | "IMPAIRED" | "DEGRADED" | "BLOCKED" | "FAILED" => {
            AnsiColor::Red.on_default()
        }
        "PROVISIONING" | "PENDING" | "DEACTIVATING" | "STOPPING" | "DRAINING" | "DEPLOYING" | "SETTLING"
        | "IN_PROGRESS" => AnsiColor::Yellow.on_default(),
        _ => Style::new(),
    }
}

/// Returns at most `room` columns of `content`, with an ellipsis where the rest was.
pub(super) fn cut(content: &str, room: usize) -> String {
    if content.width() <= room {
        return content.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < room
    };
    content.chars().take_while(fits).chain(['…']).collect()
}

pub(super) fn screen_width() -> Option<usize> {
    crossterm::terminal::size().ok().map(|(columns, _)| columns.into()).filter(|&columns| columns > 0)
}

/// Aligns the rows, of which the first is the heading.
fn lay_out(mut rows: Vec<Vec<String>>, screen: Option<usize>) -> String {
    let heading = rows[0].clone();
    let widths: Vec<_> =
        (0..heading.len()).map(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0)).collect();
    if let Some(screen) = screen {
        let before: usize = widths.iter().rev().skip(1).map(|width| width + GAP).sum();
        let room = screen.saturating_sub(before).max(NARROWEST_CUT);
        rows.iter_mut().filter_map(|row| row.last_mut()).for_each(|last| *last = cut(last, room));
    }
    let line = |(number, row): (usize, &Vec<String>)| {
        let cells = row.iter().zip(&widths).zip(&heading).map(|((content, width), title)| {
            let style = match number {
                0 => Style::new().bold(),
                _ if STATE_HEADINGS.contains(&title.as_str()) => state_style(content),
                _ => Style::new(),
            };
            paint(style, content) + &" ".repeat(width + GAP - content.width())
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
}

fn cells<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<Vec<String>> {
    let rows = rows.into_iter().map(|row| row.iter().map(|content| cell(content)).collect());
    [heading.map(cell).into()].into_iter().chain(rows).collect()
}

pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    lay_out(cells(heading, rows), None)
}

/// Leaves out the columns that are empty, and shows `-` in other empty cells. A last column headed NOTE is
/// left blank instead, and on a terminal is cut where the screen ends.
pub(crate) fn narrow_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = cells(heading, rows);
    let used: [bool; N] = std::array::from_fn(|at| rows.iter().skip(1).any(|row| !row[at].is_empty()));
    let narrow = |row: Vec<String>| {
        let kept = row.into_iter().enumerate().filter(|&(at, _)| used[at]);
        kept.map(
            |(at, content)| if content.is_empty() && heading[at] != NOTE { "-".to_owned() } else { content },
        )
        .collect()
    };
    let screen =
        screen_width().filter(|_| heading[N - 1] == NOTE && used[N - 1] && io::stdout().is_terminal());
    lay_out(rows.into_iter().map(narrow).collect(), screen)
}

/// Writes a label and its value on each line. Empty values are left out.
pub(crate) fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let pairs: Vec<_> = pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let width = pairs.iter().map(|(label, _)| label.width()).max().unwrap_or(0) + GAP;
    let line = |(label, value): &(&str, String)| {
        paint(Style::new().bold(), &format!("{label:width$}")) + &cell(value)
    };
    pairs.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;

    use super::*;

    #[test]
    fn wide_and_combining_characters_keep_the_columns_in_line() {
        let rows = [["日本", "a"], ["e\u{301}", "b"], ["x\ty\n", "c"]].map(|row| row.map(str::to_owned));
        let shown = strip_str(&table(["N", "V"], rows)).to_string();
        assert_eq!(shown, "N      V\n日本   a\ne\u{301}      b\nx y\\n  c");
    }

    #[test]
    fn a_cut_never_takes_more_than_its_room() {
        assert_eq!(cut("日本語", 6), "日本語");
        assert_eq!(cut("日本語", 5), "日本…");
        assert_eq!(cut("日本語", 4), "日…");
    }
}
