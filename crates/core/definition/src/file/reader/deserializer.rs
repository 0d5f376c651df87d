//! One pass over the tree, as a serde deserializer.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use stowline_query::excerpt;

use super::{Reader, suggest};
use crate::file::Finding;
use crate::file::finding::MAX_FINDINGS;
use crate::file::source_map::Location;
use crate::file::tree::{Entry, Node, Span, Value};

#[derive(Debug)]
pub(super) struct Error(pub(super) Box<Fault>);

#[derive(Debug)]
pub(super) struct Fault {
    pub(super) cause: Cause,
    /// Where the fault is. The innermost value that the error passes through fills this in.
    pub(super) site: Option<Site>,
}

#[derive(Debug)]
pub(super) enum Cause {
    Expected(&'static str),
    Variant { written: String, names: &'static [&'static str] },
    Other(String),
}

#[derive(Debug, Default)]
pub(super) struct Site {
    pub(super) path: String,
    pub(super) member: String,
    pub(super) span: Span,
    pub(super) found: String,
    /// The value's text, which is empty unless the value is a scalar.
    pub(super) text: String,
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(Box::new(Fault { cause, site: None }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.cause {
            Cause::Expected(wanted) => write!(f, "expected {wanted}"),
            Cause::Variant { written, .. } => write!(f, "unknown value '{written}'"),
            Cause::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Cause::Other(message.to_string()).into()
    }

    fn unknown_variant(written: &str, names: &'static [&'static str]) -> Self {
        Cause::Variant { written: written.to_owned(), names }.into()
    }
}

pub(super) struct Cursor<'a> {
    node: &'a Node,
    path: String,
    /// The name of the nearest member around the value.
    member: &'a str,
    reader: &'a mut Reader,
}

impl<'a> Cursor<'a> {
    pub(super) fn root(node: &'a Node, reader: &'a mut Reader) -> Self {
        Self { node, path: String::new(), member: "", reader }
    }

    /// Returns the entries to read, each under the name that the type knows it by. `fields` is `None` where
    /// the keys are the user's own.
    fn children(&mut self, entries: &'a [Entry], fields: Option<&'static [&'static str]>) -> Vec<Child<'a>> {
        let mut seen: BTreeMap<&str, &Span> = BTreeMap::new();
        let mut children = Vec::new();
        for entry in entries {
            let key = || excerpt(&entry.key);
            let member = match fields.map(|fields| (fields, fields.iter().find(|field| entry.is(field)))) {
                None => entry.key.as_str(),
                Some((_, Some(field))) => field,
                Some((_, None)) if entry.is_annotation() => continue,
                Some((fields, None)) => {
                    let within = if self.path.is_empty() { "the file" } else { &self.path };
                    self.reader.key_fault(|| {
                        let finding = Finding::error(format!("unknown key '{}' in {within}", key()));
                        finding.at(entry.key_span.clone()).help(suggest::help(&entry.key, fields))
                    });
                    continue;
                }
            };
            if let Some(first) = seen.insert(member, &entry.key_span) {
                self.reader.key_fault(|| {
                    let finding = Finding::error(format!("duplicate key '{}'", key()));
                    finding.at(entry.key_span.clone()).at(first.clone()).help("keep one of the two")
                });
                continue;
            }
            // The user's keys may be long, and every path beneath them would repeat them.
            let shown = if fields.is_some() { member.to_owned() } else { key() };
            let path = if self.path.is_empty() { shown } else { format!("{}.{shown}", self.path) };
            children.push(Child { node: &entry.node, path, member, key: Some(entry.key_span.clone()) });
        }
        children
    }

    fn access(self, mut children: Vec<Child<'a>>) -> ChildAccess<'a> {
        children.retain(|child| !self.reader.skipped_paths.contains(&child.path));
        children.reverse();
        ChildAccess { children, reader: self.reader }
    }

    fn object<'de, V: Visitor<'de>>(
        mut self,
        fields: Option<&'static [&'static str]>,
        keep_nulls: bool,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Object(entries) = &self.node.value else {
            return Err(Cause::Expected("an object").into());
        };
        let mut children = self.children(entries, fields);
        let unset = |child: &mut Child| !keep_nulls && matches!(child.node.value, Value::Null);
        for Child { node, path, key, .. } in children.extract_if(.., unset) {
            self.reader.map.insert(path, Location { key, scalar: None, start: node.span.start });
        }
        visitor.visit_map(self.access(children))
    }
}

impl Reader {
    fn key_fault(&mut self, finding: impl FnOnce() -> Finding) {
        if self.key_faults.len() <= MAX_FINDINGS {
            self.key_faults.push(finding());
        }
    }
}

impl<'de> Deserializer<'de> for Cursor<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Boolean(_) => self.deserialize_bool(visitor),
            Value::Number(text) => match (text.parse(), text.parse()) {
                (Ok(whole), _) => visitor.visit_i64(whole),
                (_, Ok(real)) if f64::is_finite(real) => visitor.visit_f64(real),
                _ => Err(Cause::Expected("a finite number").into()),
            },
            Value::Text(text) => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.object(None, true, visitor),
            Value::Tagged(..) | Value::Unresolved(_) => Err(Cause::Expected("plain data").into()),
        }
    }

    /// An empty string stands for an unset member, except as the value of a variable or a tag.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.scalar() == Some("") && self.member != "value" {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.scalar().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => Err(Cause::Expected("true or false").into()),
        }
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.node.whole_number().ok_or(Cause::Expected("a whole number"))?;
        visitor.visit_i32(number.try_into().map_err(|_| Cause::Expected("a whole number of 32 bits"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.node.scalar().ok_or(Cause::Expected("text"))?;
        let spelling = self.reader.spellings.get(&(self.member.to_owned(), text.to_owned()));
        visitor.visit_str(spelling.unwrap_or(&text))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::List(items) = &self.node.value else { return Err(Cause::Expected("a list").into()) };
        let child = |(index, node)| Child {
            node,
            path: format!("{}[{index}]", self.path),
            member: self.member,
            key: None,
        };
        let children = items.iter().enumerate().map(child).collect();
        visitor.visit_seq(self.access(children))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.object(None, false, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.object(Some(fields), false, visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier ignored_any
    }
}

struct Child<'a> {
    node: &'a Node,
    path: String,
    member: &'a str,
    key: Option<Span>,
}

/// The remaining items of a list or entries of an object, in reverse order.
struct ChildAccess<'a> {
    children: Vec<Child<'a>>,
    reader: &'a mut Reader,
}

impl<'de> SeqAccess<'de> for ChildAccess<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(Child { node, path, member, key }) = self.children.pop() else { return Ok(None) };
        let scalar = node.scalar().map(|_| node.span.clone());
        let place = scalar.clone().or(key.clone()).unwrap_or(node.span.clone());
        match seed.deserialize(Cursor { node, path: path.clone(), member, reader: self.reader }) {
            Ok(value) => {
                self.reader.map.insert(path, Location { key, scalar, start: node.span.start });
                Ok(Some(value))
            }
            Err(mut error) => {
                error.0.site.get_or_insert_with(|| Site {
                    path,
                    member: member.to_owned(),
                    span: place,
                    found: node.describe(),
                    text: node.scalar().unwrap_or_default().to_owned(),
                });
                Err(error)
            }
        }
    }
}

impl<'de> MapAccess<'de> for ChildAccess<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.children.last().map(|child| seed.deserialize(StrDeserializer::new(child.member))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next_element_seed(seed)?.ok_or_else(|| de::Error::custom("a value was asked for before its key"))
    }
}
