//! Chooses the parser, and looks for the likely cause of a syntax error.

use super::placeholder::{self, Placeholder};
use super::tree::{Node, Span, Value};
use super::variables::Variables;
use super::{Finding, json, yaml};

pub(super) const SMART_QUOTES: [char; 7] = ['“', '”', '‘', '’', '„', '«', '»'];

type Parsed = Result<Option<Node>, Finding>;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Yaml,
}

pub(super) fn parse(name: &str, source: &str, variables: &mut Variables) -> Result<Node, Finding> {
    let parsed = parse_in_detected_format(name, source, |format| match format {
        Format::Json => variables.json(source),
        Format::Yaml => variables.yaml(source),
    });
    root(source, parsed).map_err(|fault| report_placeholder(source, fault, variables))
}

/// Parses a file that has no placeholders.
pub(super) fn parse_plain(name: &str, source: &str) -> Result<Node, Finding> {
    let parsed = parse_in_detected_format(name, source, |format| match format {
        Format::Json => json::parse(source),
        Format::Yaml => yaml::parse(source),
    });
    root(source, parsed)
}

/// Parses in the format that the content suggests, since pipes and templates have no telling extension.
fn parse_in_detected_format(name: &str, source: &str, mut parse: impl FnMut(Format) -> Parsed) -> Parsed {
    let named = |extensions: &[&str]| {
        extensions.iter().any(|extension| name.to_ascii_lowercase().ends_with(extension))
    };
    if ["{", "[", "//", "/*"].iter().any(|start| source.trim_start().starts_with(start)) {
        parse(Format::Json)
            .or_else(|fault| if named(&[".yaml", ".yml"]) { parse(Format::Yaml) } else { Err(fault) })
    } else {
        match parse(Format::Yaml) {
            Err(_) | Ok(Some(Node { value: Value::Text(_), .. })) if named(&[".json"]) => parse(Format::Json),
            parsed => parsed,
        }
    }
}

fn root(source: &str, parsed: Parsed) -> Result<Node, Finding> {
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

/// Reports an unfilled placeholder in place of a syntax error that is in it or directly follows it.
fn report_placeholder(source: &str, fault: Finding, variables: &Variables) -> Finding {
    let Some(place) = fault.places.first().filter(|_| fault.help.is_none()) else { return fault };
    let offset = source.floor_char_boundary(place.start);
    let line_start = source[..offset].rfind('\n').map_or(0, |at| at + 1);
    let line = source[line_start..].lines().next().unwrap_or_default();
    let column = offset - line_start;
    let touches = |found: &Placeholder| (found.start..=found.span().end).contains(&column);
    match placeholder::all(line).find(|found| touches(found) && !variables.fills(found)) {
        Some(found) => Finding::error(format!("the placeholder {} is not filled in", found.text))
            .at(line_start + found.start..line_start + found.span().end)
            .help(found.help()),
        None if ["{{", "{%", "%{", "${"].iter().any(|opening| line.contains(opening)) => fault.help(
            "--var fills ${NAME} and {{NAME}}; render any other template language with its own tool first",
        ),
        None => fault,
    }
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
