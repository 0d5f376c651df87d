//! Warnings about expressions that are valid but probably do not say what was meant.

use stowline_model::attribute::{BUILT_IN, CPU_ARCHITECTURE, OS_FAMILY, OS_TYPE};
use stowline_model::platform::{LINUX_FAMILY, WINDOWS_FAMILIES};

use crate::Span;
use crate::expression::{Expression, TermKind, Test};
use crate::literal::{Decimal, Literal};
use crate::predicate::Form;
use crate::text::excerpt;

/// The most edits that still count as a typo.
const MAX_TYPO_EDITS: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advice {
    pub span: Span,
    /// One line that is safe to print. It does not repeat the suggestion.
    pub message: String,
    /// The text to put in place of `span`.
    pub suggestion: Option<String>,
}

/// Returns the warnings about an expression, in the order of its source.
pub fn advice(expression: &Expression) -> Vec<Advice> {
    let mut found = ranges_without_numbers(expression);
    for test in expression.root().tests() {
        let Test::Attribute { name, name_span, predicate } = test else { continue };
        if let Some(meant) = misspelt_name(name) {
            found.push(Advice {
                span: name_span.clone(),
                message: format!("`{}` is not a built-in attribute", excerpt(name)),
                suggestion: Some(meant.to_owned()),
            });
        }
        if let Form::OneOf { values, .. } = &predicate.form {
            found.extend(values.iter().filter_map(|value| suspicious_value(name, value)));
        }
    }
    found.sort_by_key(|advice| advice.span.start);
    found
}

fn nearest<'a>(text: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let distances = known.into_iter().map(|candidate| (strsim::osa_distance(text, candidate), candidate));
    distances.min_by_key(|&(distance, _)| distance)
}

fn misspelt_name(name: &str) -> Option<&'static str> {
    if BUILT_IN.contains(&name) {
        return None;
    }
    let plain = name.to_ascii_lowercase().replace('_', "-");
    let unprefixed = BUILT_IN.into_iter().find(|known| known.strip_prefix("ecs.") == Some(&plain));
    unprefixed.or_else(|| {
        nearest(&plain, BUILT_IN).filter(|&(edits, _)| edits <= MAX_TYPO_EDITS).map(|(_, known)| known)
    })
}

fn suspicious_value(name: &str, value: &Literal) -> Option<Advice> {
    let (text, shown) = (value.text.as_str(), excerpt(&value.text));
    let unknown = |suggestion: Option<&str>| Advice {
        span: value.span.clone(),
        message: format!("`{shown}` is not a known value of {name}"),
        suggestion: suggestion.map(str::to_owned),
    };
    let near = |known: &[&'static str]| {
        let nearest = nearest(&text.to_ascii_lowercase(), known.iter().copied());
        nearest.filter(|&(edits, _)| edits <= MAX_TYPO_EDITS).map(|(_, known)| known)
    };
    match name {
        _ if text.contains('*') => Some(Advice {
            span: value.span.clone(),
            message: format!("the `*` in `{shown}` is literal; use `=~` for a regular expression"),
            suggestion: None,
        }),
        OS_FAMILY if !is_known_family(text) => Some(unknown(nearest_family(text))),
        OS_TYPE if !matches!(text, "linux" | "windows") => Some(unknown(near(&["linux", "windows"]))),
        CPU_ARCHITECTURE if !matches!(text, "x86_64" | "arm64" | "i386") => {
            Some(unknown(match text.to_ascii_lowercase().as_str() {
                "amd64" | "x64" | "x86" => Some("x86_64"),
                "aarch64" => Some("arm64"),
                _ => near(&["x86_64", "arm64", "i386"]),
            }))
        }
        _ => None,
    }
}

/// Whether an agent could advertise the family. Agents advertise either edition of every release, not only
/// the pairs that `runtimePlatform` names. Plain `windows` is left out: it means an unknown build, which is
/// rarely what its writer wants.
fn is_known_family(family: &str) -> bool {
    let release =
        |family: &'_ str| family.strip_suffix("_FULL").or(family.strip_suffix("_CORE")).map(str::to_owned);
    let family = family.to_ascii_uppercase();
    family == LINUX_FAMILY || WINDOWS_FAMILIES.into_iter().any(|known| release(known) == release(&family))
}

fn nearest_family(family: &str) -> Option<&'static str> {
    let family = family.to_ascii_uppercase().replace(['-', ' '], "_");
    let (edits, known) = nearest(&family, WINDOWS_FAMILIES.into_iter().chain([LINUX_FAMILY]))?;
    (edits <= known.len() / 2).then_some(known)
}

/// Warns of ranges that hold no number. `rack > 10 and rack < 5` is no contradiction, because text such as
/// `2a` is ordered bytewise.
fn ranges_without_numbers(expression: &Expression) -> Vec<Advice> {
    let clauses = expression.clauses();
    let bounds: Vec<_> = clauses
        .iter()
        .filter_map(|&(term, text)| {
            let TermKind::Test(Test::Attribute { name, predicate, .. }) = &term.kind else { return None };
            let Form::Order(comparison, bound) = &predicate.form else { return None };
            Some((name, *comparison, &bound.text, Decimal::parse(&bound.text)?, text, &term.span))
        })
        .collect();
    let advise = |&(name, below, high_text, high, text, span): &(_, _, _, _, &str, &Span)| {
        let (.., lower, _) = bounds.iter().find(|&&(other, above, low_text, low, ..)| {
            other == name
                && !above.overlaps(below, low.compare(high))
                && above.overlaps(below, low_text.cmp(high_text))
        })?;
        let message = format!("no number meets both `{}` and `{}`", excerpt(lower), excerpt(text));
        Some(Advice { span: span.clone(), message, suggestion: None })
    };
    bounds.iter().filter_map(advise).collect()
}
