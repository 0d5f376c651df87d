//! YAML as a tree that knows its lines. Aliases are not followed, so it is no larger than its text.

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

const MAX_DEPTH: usize = 32;

pub(super) struct Node {
    pub(super) line: usize,
    pub(super) value: Value,
}

pub(super) enum Value {
    /// Only in a literal block do the lines of the text match those of the file.
    Text {
        text: String,
        literal: bool,
    },
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
    Alias,
}

/// Returns the first document, or the line and the message of a syntax error.
pub(super) fn parse(text: &str) -> Result<Option<Node>, (usize, String)> {
    node(&mut Parser::new_from_str(text), 0)
}

fn node<'a>(parser: &mut Parser<'a, StrInput<'a>>, depth: usize) -> Result<Option<Node>, (usize, String)> {
    while let Some(next) = parser.next() {
        let (event, span) = next.map_err(|error| (error.marker().line(), error.info().to_owned()))?;
        let line = span.start.line();
        if depth > MAX_DEPTH {
            return Err((line, "it is nested too deeply".to_owned()));
        }
        let mut children =
            || std::iter::from_fn(|| node(parser, depth + 1).transpose()).collect::<Result<Vec<_>, _>>();
        let value = match event {
            Event::Scalar(text, style, ..) => {
                Value::Text { text: text.into(), literal: style == ScalarStyle::Literal }
            }
            Event::SequenceStart(..) => Value::List(children()?),
            Event::MappingStart(..) => {
                let mut children = children()?.into_iter();
                Value::Map(std::iter::from_fn(|| children.next().zip(children.next())).collect())
            }
            Event::Alias(_) => Value::Alias,
            Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => break,
            _ => continue,
        };
        return Ok(Some(Node { line, value }));
    }
    Ok(None)
}

impl Node {
    pub(super) fn text(&self) -> Option<&str> {
        if let Value::Text { text, .. } = &self.value { Some(text) } else { None }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().rfind(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// Returns the items of the list under `key`.
    pub(super) fn items(&self, key: &str) -> &[Self] {
        if let Some(Self { value: Value::List(items), .. }) = self.get(key) { items } else { &[] }
    }

    /// Returns a function that maps a line of this node's text to a line of the file.
    pub(super) fn line_mapper(&self) -> impl Fn(usize) -> usize + use<> {
        // A literal block is placed at its `|`, on the line above its text.
        let (first, literal) = (self.line, matches!(self.value, Value::Text { literal: true, .. }));
        move |line| if literal { first + line } else { first }
    }
}
