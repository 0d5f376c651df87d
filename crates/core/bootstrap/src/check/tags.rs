//! The tags of EC2Launch and cloudbase-init. Their parsers ignore quoting, and so does this one.

use super::boot::Stage;
use super::report::Reporter;
use super::{Language, powershell, wrong_language};

const NAMES: [&str; 6] =
    ["powershell", "script", "persist", "powershellArguments", "runAsLocalSystem", "detach"];

struct Tag<'a> {
    name: &'static str,
    closes: bool,
    offset: usize,
    text: &'a str,
}

fn tags(text: &str) -> impl Iterator<Item = Tag<'_>> {
    text.match_indices('<').filter_map(|(offset, _)| {
        let closes = text[offset + 1..].starts_with('/');
        let start = offset + 1 + usize::from(closes);
        let spelt = |name: &&str| {
            text.get(start..start + name.len()).is_some_and(|written| written.eq_ignore_ascii_case(name))
        };
        let name =
            NAMES.into_iter().filter(spelt).find(|name| text[start + name.len()..].starts_with('>'))?;
        Some(Tag { name, closes, offset, text: &text[offset..=start + name.len()] })
    })
}

pub(crate) fn first_tag(text: &str) -> Option<&str> {
    tags(text).next().map(|tag| tag.text)
}

/// Whether the text is meant as tagged user data, as opposed to a script that merely mentions a tag.
pub(super) fn present(text: &str) -> bool {
    text.lines().map(str::trim_start).any(|line| {
        tags(line).next().is_some_and(|tag| {
            tag.offset == 0 && (tag.name != "script" || text.trim_start().starts_with('<'))
        })
    })
}

pub(super) fn check(text: &str, reporter: &mut Reporter) {
    let (mut line, mut counted) = (1, 0);
    // This holds the offset and the line of the text after the last tag that counted.
    let mut from = (0, 1);
    let mut open: Option<&str> = None;
    let mut scripts = 0;
    for tag in tags(text) {
        line += text[counted..tag.offset].matches('\n').count();
        counted = tag.offset;
        let between = &text[from.0..tag.offset];
        match (open, tag.closes) {
            (Some(name), true) if name == tag.name => {
                body(name, between, from.1, reporter);
                open = None;
            }
            (Some(name), false) if name == tag.name || tag.name == "persist" => {
                reporter.error(from.1, format!("unclosed tag: `<{name}>` is still open at `{}`", tag.text));
                body(name, between, from.1, reporter);
                open = Some(tag.name);
            }
            (Some(name), closes) => {
                if !closes {
                    reporter.warning(
                        line,
                        format!("a launch agent may act on `{}` even inside `<{name}>`", tag.text),
                    );
                }
                continue;
            }
            (None, true) => {
                outside(between, from.1, reporter);
                reporter.error(
                    line,
                    format!("`{}` closes nothing; a script ends at the first one, even in quotes", tag.text),
                );
            }
            (None, false) => {
                outside(between, from.1, reporter);
                open = Some(tag.name);
            }
        }
        scripts += usize::from(tag.name == "powershell" && !tag.closes);
        if tag.name == "powershell" && !tag.closes && scripts == 2 {
            reporter.warning(line, "a launch agent may run only the first `<powershell>` block");
        }
        from = (tag.offset + tag.text.len(), line);
    }
    match open {
        Some(name) => {
            reporter.error(from.1, format!("unclosed tag: `</{name}>` is missing"));
            body(name, &text[from.0..], from.1, reporter);
        }
        None => outside(&text[from.0..], from.1, reporter),
    }
}

fn body(name: &str, text: &str, first_line: usize, reporter: &mut Reporter) {
    let place = |line| first_line + line - 1;
    match name {
        "powershell" => {
            reporter.within(place, |reporter| Language::PowerShell.check(text, Stage::Final, reporter))
        }
        "script" => reporter.within(place, |reporter| batch(text, reporter)),
        "powershellArguments" => {}
        _ if ["true", "false"].contains(&text.trim().to_ascii_lowercase().as_str()) => {}
        _ => reporter.error(first_line, format!("`<{name}>` must hold true or false")),
    }
}

/// Returns each line that holds a Linux command. Lines are read singly, since quotes need not pair up.
fn linux_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    (1..).zip(text.lines()).filter_map(|(number, line)| {
        Some((number, wrong_language::linux_evidence(powershell::scan(line).commands.first()?)?))
    })
}

pub(super) fn batch(text: &str, reporter: &mut Reporter) {
    for (line, problem) in linux_lines(text) {
        reporter.error(line, format!("{problem}, inside a batch script"));
    }
}

fn outside(text: &str, first_line: usize, reporter: &mut Reporter) {
    let mut reported = false;
    for (line, problem) in linux_lines(text) {
        reporter.error(first_line + line - 1, format!("{problem}, in Windows user data"));
        reported = true;
    }
    let matters = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    if let Some(index) = text.lines().position(matters).filter(|_| !reported) {
        reporter.warning(first_line + index, "text outside the tags never runs");
    }
}
