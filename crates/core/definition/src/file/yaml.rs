//! YAML 1.2, with merge keys. Depth and the copying of anchors are bounded.

use std::collections::{BTreeMap, BTreeSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::syntax::{SMART_QUOTES, smart_quote};
use super::tree::{Entry, MAX_DEPTH, Node, Span, Value, too_deep};
use super::{Finding, MAX_EXPANDED_BYTES};

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    source: &'a str,
    /// The byte offset of each character, since the parser counts characters.
    offsets: Vec<usize>,
    anchors: BTreeMap<usize, Node>,
    copied_bytes: usize,
}

/// Returns `None` if no document holds anything.
pub(super) fn parse(source: &str) -> Result<Option<Node>, Finding> {
    let mut builder = Builder {
        parser: Parser::new_from_str(source),
        source,
        offsets: source.char_indices().map(|(offset, _)| offset).collect(),
        anchors: BTreeMap::new(),
        copied_bytes: 0,
    };
    let mut root = None;
    while let Some(document) = builder.node(1)? {
        match (&document.value, &root) {
            (Value::Null, _) => {}
            (_, None) => root = Some(document),
            (_, Some(_)) => {
                let finding = Finding::error("the file holds more than one YAML document").at(document.span);
                return Err(finding.help("put each in a file of its own"));
            }
        }
    }
    Ok(root)
}

impl Builder<'_> {
    fn offset(&self, marker: &Marker) -> usize {
        self.offsets.get(marker.index()).copied().unwrap_or(self.source.len())
    }

    /// Returns the next node, or `None` at the end of the enclosing collection or of the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Finding> {
        let (event, span) = loop {
            match self.parser.next() {
                None => return Ok(None),
                Some(Ok((Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _))) => {}
                Some(Ok((event, span))) => break (event, self.offset(&span.start)..self.offset(&span.end)),
                Some(Err(error)) => {
                    let start = self.offset(error.marker());
                    return Err(
                        Finding::error(format!("invalid YAML: {}", error.info())).at(start..start + 1)
                    );
                }
            }
        };
        let (value, anchor, tag) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if depth >= MAX_DEPTH => {
                return Err(too_deep(span));
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.object(depth)?, anchor, tag),
            Event::Scalar(text, ScalarStyle::Plain, anchor, tag)
                if tag.as_deref().is_none_or(|tag| tag.suffix != "str") =>
            {
                (plain(text.into_owned(), &span)?, anchor, tag)
            }
            Event::Scalar(text, _, anchor, tag) => (Value::Text(text.into_owned()), anchor, tag),
            Event::Alias(anchor) => return self.alias(anchor, span, depth).map(Some),
            _ => return Ok(None),
        };
        let foreign = tag.as_deref().filter(|tag| !tag.is_yaml_core_schema()).map(Tag::to_string);
        let mut node = Node { span, value };
        if let Some(tag) = foreign {
            node = Node { span: node.span.clone(), value: Value::Tagged(tag, Box::new(node)) };
        }
        if anchor != 0 {
            self.charge(measure(&node).bytes, &node.span)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn list(&mut self, depth: usize) -> Result<Value, Finding> {
        let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn object(&mut self, depth: usize) -> Result<Value, Finding> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.node(depth + 1)? {
            let Some(node) = self.node(depth + 1)? else { break };
            match key.scalar() {
                Some("<<") => merge(node, &mut merged)?,
                Some(text) => entries.push(Entry { key: text.to_owned(), key_span: key.span, node }),
                None => {
                    let message = format!("invalid YAML: a key must be text, but this is {}", key.describe());
                    return Err(Finding::error(message).at(key.span));
                }
            }
        }
        if !merged.is_empty() {
            // Written keys win over merged ones, and earlier merged ones over later.
            let mut keys: BTreeSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        }
        Ok(Value::Object(entries))
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node, Finding> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(Finding::error("invalid YAML: this alias is inside its own anchor").at(span));
        };
        let Measure { bytes, height } = measure(&node);
        self.charge(bytes, &span)?;
        if depth + height > MAX_DEPTH { Err(too_deep(span)) } else { Ok(node) }
    }

    fn charge(&mut self, bytes: usize, place: &Span) -> Result<(), Finding> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_EXPANDED_BYTES {
            let message = format!("YAML aliases expand to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(Finding::error(message).at(place.clone()));
        }
        Ok(())
    }
}

fn merge(node: Node, merged: &mut Vec<Entry>) -> Result<(), Finding> {
    match node.value {
        Value::Object(entries) => merged.extend(entries),
        Value::List(items) => items.into_iter().try_for_each(|item| merge(item, merged))?,
        _ => return Err(Finding::error("invalid YAML: only objects can be merged with <<").at(node.span)),
    }
    Ok(())
}

/// Reads an unquoted scalar. A word processor's quotes and spaces are refused, since YAML would keep them as
/// part of it.
fn plain(text: String, span: &Span) -> Result<Value, Finding> {
    if text.starts_with(SMART_QUOTES) && text.chars().count() > 1 && text.ends_with(SMART_QUOTES) {
        return Err(smart_quote(span.clone()));
    }
    let numeric = |first: char| first.is_ascii_digit() || "+-.".contains(first);
    Ok(match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Value::Boolean(text),
        _ if text.starts_with('\u{a0}') => return Err(super::syntax::no_break_space(span.clone())),
        _ if text.starts_with(numeric) && text.parse().is_ok_and(f64::is_finite) => Value::Number(text),
        _ => Value::Text(text),
    })
}

struct Measure {
    bytes: usize,
    height: usize,
}

fn measure(node: &Node) -> Measure {
    let mut total = Measure { bytes: size_of::<Node>(), height: 0 };
    let mut add = |key: &str, child: &Node| {
        let child = measure(child);
        total.bytes += key.len() + child.bytes;
        total.height = total.height.max(child.height + 1);
    };
    match &node.value {
        Value::Null | Value::Unresolved(_) => {}
        Value::Tagged(tag, inner) => add(tag, inner),
        Value::List(items) => items.iter().for_each(|item| add("", item)),
        Value::Object(entries) => entries.iter().for_each(|entry| add(&entry.key, &entry.node)),
        Value::Boolean(text) | Value::Number(text) | Value::Text(text) => {
            total.bytes += text.len();
        }
    }
    total
}
