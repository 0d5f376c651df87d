//! JSON, with comments and trailing commas.

use jsonc_parser::ast::{self, ObjectPropName};
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, ParseStringErrorKind, Scanner, ScannerOptions};

use super::Finding;
use super::tree::{Entry, MAX_DEPTH, Node, Span, Value, too_deep};

/// The parser forgives only what has one possible meaning. A missing comma may be a misplaced quote.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: true,
    allow_single_quoted_strings: true,
    allow_unary_plus_numbers: true,
    allow_bare_decimal_point_numbers: true,
    allow_missing_commas: false,
    allow_hexadecimal_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Returns `None` if the text holds nothing but space and comments.
pub(super) fn parse(source: &str) -> Result<Option<Node>, Finding> {
    match jsonc_parser::parse_to_ast(source, &CollectOptions::default(), &OPTIONS) {
        Ok(parsed) => parsed.value.map(|value| convert(value, 1)).transpose(),
        Err(error) => Err(explain(source, &error)),
    }
}

/// Parses standard JSON only, for text in which `//` or a quote is more likely part of a word than syntax.
pub(super) fn parse_strictly(text: &str) -> Option<Node> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    parse(text).ok()?
}

fn span(ranged: &impl Ranged) -> Span {
    ranged.start()..ranged.end()
}

fn convert(value: ast::Value, depth: usize) -> Result<Node, Finding> {
    let place = span(&value);
    if depth > MAX_DEPTH {
        return Err(too_deep(place));
    }
    let entry = |property: ast::ObjectProp| {
        let (key_span, key) = match property.name {
            ObjectPropName::String(name) => (span(&name), name.value.into_owned()),
            ObjectPropName::Word(name) => (span(&name), name.value.to_owned()),
        };
        Ok(Entry { key, key_span, node: convert(property.value, depth + 1)? })
    };
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(literal) => Value::Boolean(literal.value.to_string()),
        ast::Value::NumberLit(literal) => Value::Number(literal.value.to_owned()),
        ast::Value::StringLit(literal) => Value::Text(literal.value.into_owned()),
        ast::Value::Array(array) => Value::List(
            array
                .elements
                .into_iter()
                .map(|element| convert(element, depth + 1))
                .collect::<Result<_, _>>()?,
        ),
        ast::Value::Object(object) => {
            Value::Object(object.properties.into_iter().map(entry).collect::<Result<_, Finding>>()?)
        }
    };
    Ok(Node { span: place, value })
}

fn explain(source: &str, error: &ParseError) -> Finding {
    let place = error.range().start..error.range().end;
    if let Some(string) = unclosed_string(source, place.start) {
        return Finding::error("invalid JSON: this string is not closed on its line").at(string);
    }
    let cause = error.kind().to_string();
    let (first, rest) = cause.split_at(cause.ceil_char_boundary(1));
    let finding = Finding::error(format!("invalid JSON: {}{rest}", first.to_lowercase())).at(place.clone());
    match error.kind() {
        ParseErrorKind::NestingDepthExceeded => too_deep(place),
        ParseErrorKind::String(ParseStringErrorKind::InvalidEscape) => {
            finding.help(r"write a backslash twice, as in C:\\data")
        }
        ParseErrorKind::UnterminatedArray | ParseErrorKind::UnterminatedObject => {
            finding.help("a closing bracket is missing, or the file was cut short")
        }
        _ => finding,
    }
}

/// Finds a string that is not closed on its line. The parser lets a string run over lines, so it reports a
/// missing quote further down.
fn unclosed_string(source: &str, fault: usize) -> Option<Span> {
    let mut scanner = Scanner::new(source, &ScannerOptions::default());
    while let Ok(Some(token)) = scanner.scan() {
        let place = scanner.token_start()..scanner.token_end();
        if place.start > fault {
            break;
        }
        if matches!(token, Token::String(_)) && source.get(place.clone())?.contains('\n') {
            return Some(place);
        }
    }
    None
}
