//! Chooses the parser, and looks behind a syntax error for the accident that caused it.

use super::tree::{Node, Span, Value};
use super::{Finding, json, yaml};

pub(super) const SMART_QUOTES: [char; 7] = ['“', '”', '‘', '’', '„', '«', '»'];
pub(super) const PLACEHOLDER_HELP: &str = "placeholders are not supported; fill in the value first";

/// The content decides the format, since pipes and templates have no telling extension.
pub(super) fn parse(name: &str, source: &str) -> Result<Node, Finding> {
    let named = |extensions: &[&str]| extensions.iter().any(|it| name.to_ascii_lowercase().ends_with(it));
    let parsed = if ["{", "[", "//", "/*"].iter().any(|start| source.trim_start().starts_with(start)) {
        json::parse(source)
            .or_else(|fault| if named(&[".yaml", ".yml"]) { yaml::parse(source) } else { Err(fault) })
    } else {
        match yaml::parse(source) {
            Err(_) | Ok(Some(Node { value: Value::Text(_), .. })) if named(&[".json"]) => json::parse(source),
            parsed => parsed,
        }
    };
    match parsed {
        Ok(Some(root)) => Ok(root),
        Ok(None) if source.trim().is_empty() => Err(Finding::error("the file is empty")),
        Ok(None) => Err(Finding::error("the file is empty, apart from comments and markers")),
        Err(fault) => Err(diagnose(source, fault)),
    }
}

pub(super) fn smart_quote(place: Span) -> Finding {
    Finding::error("smart quotes cannot enclose a key or a value").at(place).help("use straight quotes: \"")
}

pub(super) fn no_break_space(place: Span) -> Finding {
    Finding::error("a no-break space stands where an ordinary space belongs").at(place)
}

pub(super) fn has_placeholder(text: &str) -> bool {
    ["${", "{{"].iter().any(|opening| text.contains(opening)) || text.trim_start().starts_with(['$', '<'])
}

fn diagnose(source: &str, fault: Finding) -> Finding {
    let Some(place) = fault.places.first() else { return fault };
    let offset = source.floor_char_boundary(place.start);
    let line_start = source[..offset].rfind('\n').map_or(0, |at| at + 1);
    let previous_start = source[..line_start].trim_end().rfind('\n').map_or(0, |at| at + 1);
    let line = source[line_start..].lines().next().unwrap_or_default();
    let rest = &line[offset - line_start..];
    let indent = &line[..line.len() - line.trim_start().len()];

    if let Some(conflict) = find_line(source, "<<<<<<< ") {
        Finding::error("the file holds an unresolved merge conflict").at(conflict)
    } else if let Some(fence) = find_line(source, "```").filter(|_| line.starts_with("```")) {
        Finding::error("this Markdown fence is not part of the definition; remove it").at(fence)
    } else if rest.starts_with(SMART_QUOTES) {
        smart_quote(offset..offset + 1)
    } else if indent.contains('\u{a0}') {
        no_break_space(line_start..line_start + indent.len())
    } else if let Some(at) = source[previous_start..line_start + line.len()].find(":\u{a0}") {
        // YAML reads on past such a key, so the fault may show a line later.
        no_break_space(previous_start + at + 1..previous_start + at + 2)
    } else if fault.help.is_some() {
        fault
    } else if line.contains(SMART_QUOTES) {
        fault.help("this line has smart quotes, and only straight ones (\") enclose text")
    } else if has_placeholder(rest) || line.contains("{{") {
        fault.help(PLACEHOLDER_HELP)
    } else {
        fault
    }
}

fn find_line(source: &str, opening: &str) -> Option<Span> {
    let starts_line = |offset: usize| offset == 0 || source[..offset].ends_with('\n');
    source
        .match_indices(opening)
        .map(|(at, _)| at)
        .find(|&at| starts_line(at))
        .map(|at| at..at + opening.len())
}
