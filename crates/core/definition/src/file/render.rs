//! Renders findings with their source lines. No control character in the file reaches the terminal.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use stowline_query::escape;

use super::finding::{Finding, MAX_FINDINGS, Severity};

const MAX_PLACES: usize = 10;

pub(super) fn findings(name: &str, source: &str, findings: &[Finding], colour: bool) -> String {
    if findings.is_empty() {
        return String::new();
    }
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    let (name, source) = (escape(name), masked(source));
    let mut blocks: Vec<_> = findings
        .iter()
        .take(MAX_FINDINGS)
        .map(|finding| renderer.render(&[group(&name, &source, finding)]))
        .collect();
    if findings.len() > MAX_FINDINGS {
        blocks.push(format!("Only the first {MAX_FINDINGS} findings in {name} are shown."));
    }
    blocks.join("\n\n") + "\n"
}

fn group<'a>(name: &'a str, source: &'a str, finding: &'a Finding) -> Group<'a> {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let title = level.primary_title(&finding.message);
    let group = if finding.places.is_empty() {
        title.element(Origin::path(name))
    } else {
        let kinds = std::iter::once(AnnotationKind::Primary).chain([AnnotationKind::Context; MAX_PLACES - 1]);
        let marks = kinds.zip(&finding.places).map(|(kind, place)| kind.span(place.clone()));
        title.element(Snippet::source(source).path(name).annotations(marks))
    };
    group.elements(finding.help.as_ref().map(|help| Level::HELP.message(help)))
}

/// Swaps each unsafe character for a harmless one of as many bytes, so that positions still hold.
fn masked(source: &str) -> String {
    let mask = |character: char| {
        let plain = matches!(character, ' '..='~' | '\n' | '\t');
        if plain || escape(character.encode_utf8(&mut [0; 4])).starts_with(character) {
            return character;
        }
        ['?', '¿', char::REPLACEMENT_CHARACTER, '🔲'][character.len_utf8() - 1]
    };
    source.chars().map(mask).collect()
}
