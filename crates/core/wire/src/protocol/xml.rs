//! XML bodies: the replies of the query and EC2 protocols, and both directions of REST-XML.

use roxmltree::{Document, Node, ParsingOptions};
use serde_json::{Map, Value};

use super::table::{Kind, Location, Member, Table, TimeFormat};
use super::walk::{Budget, as_list, as_object, utf8};
use super::{CodecError, MAX_VALUES, scalar};

/// The parser compares each attribute of an element with the others, and each namespace with those around it.
const MAX_ATTRIBUTES: usize = 2000;

pub(super) struct Writer<'a> {
    table: &'a Table,
    xml: String,
}

impl<'a> Writer<'a> {
    pub(super) fn new(table: &'a Table) -> Self {
        Self { table, xml: String::new() }
    }

    pub(super) fn finish(self) -> Vec<u8> {
        self.xml.into_bytes()
    }

    /// XML 1.0 cannot carry most control characters in any form, so each becomes U+FFFD.
    fn escape(&mut self, text: &str, in_attribute: bool) {
        for character in text.chars() {
            match character {
                '&' => self.xml += "&amp;",
                '<' => self.xml += "&lt;",
                '>' => self.xml += "&gt;",
                // A parser would turn a plain carriage return into a line feed, and these others into spaces.
                '\r' => self.xml += "&#xD;",
                '\n' if in_attribute => self.xml += "&#xA;",
                '\t' if in_attribute => self.xml += "&#x9;",
                '"' if in_attribute => self.xml += "&quot;",
                '\n' | '\t' => self.xml.push(character),
                '\0'..' ' | '\u{FFFE}' | '\u{FFFF}' => self.xml.push(char::REPLACEMENT_CHARACTER),
                _ => self.xml.push(character),
            }
        }
    }

    fn open_with(&mut self, name: &str, attributes: &[(&str, String)]) {
        self.xml.extend(["<", name]);
        for (name, value) in attributes {
            self.xml.extend([" ", name, "=\""]);
            self.escape(value, true);
            self.xml.push('"');
        }
        self.xml.push('>');
    }

    pub(super) fn open(&mut self, name: &str) {
        self.open_with(name, &[]);
    }

    /// Opens an element in the API's namespace.
    pub(super) fn open_root(&mut self, name: &str) {
        self.open_with(name, Option::as_slice(&self.table.namespace.clone().map(|uri| ("xmlns", uri))));
    }

    pub(super) fn close(&mut self, name: &str) {
        self.xml.extend(["</", name, ">"]);
    }

    pub(super) fn text_element(&mut self, name: &str, text: &str) {
        self.open(name);
        self.escape(text, false);
        self.close(name);
    }

    pub(super) fn members(&mut self, members: &[(&Member, &Value)]) -> Result<(), CodecError> {
        for &(member, value) in members.iter().filter(|(member, _)| member.location == Location::Body) {
            let name = member.wire_name();
            let written = match &member.kind {
                Kind::List(item) if member.flattened => self.items(name, item, value),
                Kind::Map(key, item) if member.flattened => self.entries(name, key, item, value),
                _ => self.element(name, member, value),
            };
            written.map_err(|error| error.inside(member))?;
        }
        Ok(())
    }

    fn items(&mut self, name: &str, item: &Member, list: &Value) -> Result<(), CodecError> {
        as_list(list)?.iter().try_for_each(|value| self.element(name, item, value))
    }

    fn entries(&mut self, name: &str, key: &Member, item: &Member, map: &Value) -> Result<(), CodecError> {
        for (given_key, value) in as_object(map)? {
            self.open(name);
            self.text_element(key.wire_name(), given_key);
            self.element(item.wire_name(), item, value)?;
            self.close(name);
        }
        Ok(())
    }

    pub(super) fn element(&mut self, name: &str, member: &Member, value: &Value) -> Result<(), CodecError> {
        let mut attributes =
            Vec::from_iter(member.namespace.iter().map(|(name, uri)| (&**name, uri.clone())));
        if self.xml.is_empty() && attributes.iter().all(|(name, _)| *name != "xmlns") {
            attributes.extend(self.table.namespace.clone().map(|uri| ("xmlns", uri)));
        }
        let table = self.table;
        let members = match &member.kind {
            Kind::Structure(shape) => table.structure(shape)?.present(value)?,
            _ => Vec::new(),
        };
        for (member, value) in members.iter().filter(|(member, _)| member.location == Location::Attribute) {
            attributes.push((member.wire_name(), scalar::format(member, value, TimeFormat::Iso8601)?));
        }
        self.open_with(name, &attributes);
        match &member.kind {
            Kind::Structure(_) => self.members(&members)?,
            Kind::List(item) => self.items(item.wire_name(), item, value)?,
            Kind::Map(key, item) => self.entries("entry", key, item, value)?,
            _ => self.escape(&scalar::format(member, value, TimeFormat::Iso8601)?, false),
        }
        self.close(name);
        Ok(())
    }
}

/// Elements and attributes are matched by their local names, as AWS does.
fn local(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(_, local)| local)
}

fn children_named<'a>(node: Node<'a, 'a>, name: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.is_element() && child.tag_name().name() == local(name))
}

/// Returns the items of a list or a map. An item of another name is refused, since skipping it would lose data.
fn items<'a>(node: Node<'a, 'a>, name: &'a str) -> Result<Vec<Node<'a, 'a>>, CodecError> {
    let items: Vec<_> = children_named(node, name).collect();
    if items.len() != node.children().filter(Node::is_element).count() {
        return Err(CodecError::new(format!("must have only <{name}> elements")));
    }
    Ok(items)
}

fn text(node: Node<'_, '_>) -> Result<String, CodecError> {
    if node.children().any(|child| child.is_element()) {
        return Err(CodecError::new("must have text, and no elements"));
    }
    Ok(node.children().filter(Node::is_text).filter_map(|child| child.text()).collect())
}

struct Reader<'a> {
    table: &'a Table,
    budget: Budget,
}

impl Reader<'_> {
    fn value(&mut self, member: &Member, node: Node<'_, '_>, depth: usize) -> Result<Value, CodecError> {
        self.budget.spend(depth)?;
        match &member.kind {
            Kind::Structure(name) => self.structure(name, node, depth),
            Kind::List(item) => self.list(item, &items(node, item.wire_name())?, depth),
            Kind::Map(key, item) => self.map(key, item, &items(node, "entry")?, depth),
            _ => scalar::parse(member, &text(node)?, TimeFormat::Iso8601),
        }
    }

    fn structure(&mut self, name: &str, node: Node<'_, '_>, depth: usize) -> Result<Value, CodecError> {
        let (structure, mut decoded) = (self.table.structure(name)?, Map::new());
        for member in &structure.members {
            let value = self.member(member, node, depth + 1).map_err(|error| error.inside(member))?;
            decoded.extend(value.map(|value| (member.name.clone(), value)));
        }
        for name in node.children().filter(Node::is_element).map(|child| child.tag_name().name()) {
            if structure.members.iter().all(|member| local(member.wire_name()) != name) {
                structure.note_unknown(name, &mut decoded);
            }
        }
        structure.finish(decoded)
    }

    fn member(
        &mut self,
        member: &Member,
        parent: Node<'_, '_>,
        depth: usize,
    ) -> Result<Option<Value>, CodecError> {
        if member.location == Location::Attribute {
            let found = parent.attributes().find(|attribute| attribute.name() == local(member.wire_name()));
            return found.map(|found| scalar::parse(member, found.value(), TimeFormat::Iso8601)).transpose();
        }
        let nodes: Vec<_> = children_named(parent, member.wire_name()).collect();
        match (&member.kind, &nodes[..]) {
            _ if nodes.is_empty() || member.location != Location::Body => Ok(None),
            (Kind::List(item), _) if member.flattened => self.list(item, &nodes, depth).map(Some),
            (Kind::Map(key, item), _) if member.flattened => self.map(key, item, &nodes, depth).map(Some),
            (_, &[node]) => self.value(member, node, depth).map(Some),
            _ => Err(CodecError::new("must be given once")),
        }
    }

    fn list(&mut self, item: &Member, nodes: &[Node<'_, '_>], depth: usize) -> Result<Value, CodecError> {
        nodes.iter().map(|&node| self.value(item, node, depth + 1)).collect()
    }

    fn map(
        &mut self,
        key: &Member,
        item: &Member,
        nodes: &[Node<'_, '_>],
        depth: usize,
    ) -> Result<Value, CodecError> {
        let mut decoded = Map::new();
        for &entry in nodes {
            let (Some(key), Some(value)) = (
                children_named(entry, key.wire_name()).next(),
                children_named(entry, item.wire_name()).next(),
            ) else {
                return Err(CodecError::new("must have a key and a value in each entry"));
            };
            decoded.insert(text(key)?, self.value(item, value, depth + 1)?);
        }
        Ok(decoded.into())
    }
}

/// Counts the quoted values in tags. No attribute escapes the count, since an
/// attribute's value cannot hold `<`, and the end of a tag is looked for outside quotes.
fn count_attributes(xml: &str) -> usize {
    let in_tag = |tag: &str| {
        let (mut quote, mut count) = (None, 0);
        for byte in tag.bytes() {
            match (quote, byte) {
                (None, b'>') => break,
                (None, b'"' | b'\'') => (quote, count) = (Some(byte), count + 1),
                (Some(open), _) if open == byte => quote = None,
                _ => {}
            }
        }
        count
    };
    xml.split('<').skip(1).filter(|tag| !tag.starts_with('!')).map(in_tag).sum()
}

/// Reads a document whose root element is the member. A DTD is refused, so no entity is ever expanded.
pub(super) fn decode(table: &Table, member: &Member, body: &[u8]) -> Result<Value, CodecError> {
    let xml = utf8(body)?;
    if count_attributes(xml) > MAX_ATTRIBUTES {
        return Err(CodecError::new(format!("has over {MAX_ATTRIBUTES} XML attributes")));
    }
    // A value is an element, its text, and the white space after it.
    let options = ParsingOptions { nodes_limit: 3 * MAX_VALUES as u32, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml, options).map_err(|error| match error {
        roxmltree::Error::DtdDetected => CodecError::new("must not have a DTD"),
        roxmltree::Error::NodesLimitReached => CodecError::too_many_values(),
        // The parser's own words may quote the text.
        other => CodecError::new(format!("is not well-formed XML at {}", other.pos())),
    })?;
    Reader { table, budget: Budget::default() }.value(member, document.root_element(), 0)
}
