//! The intrinsic functions.

use base64::Engine;
use stowline_query::excerpt;

use super::UnresolvedValue;
use super::resolver::{Resolved, Resolver, VALUE_BYTES, as_text};
use crate::file::tree::{Node, Span, Value};

impl Resolver<'_> {
    /// Evaluates a call. The result has the call's span, unless it was picked from values that are written
    /// elsewhere.
    pub(super) fn function(&mut self, name: &str, argument: &Node, place: &Span) -> Resolved<Node> {
        let node = |value| Node { span: place.clone(), value };
        let text = match (name, argument.items()) {
            ("Ref", _) => {
                let name = self.text(argument)?;
                return self.reference(&name, place).map(node);
            }
            ("GetAtt", []) => {
                let name = self.text(argument)?;
                self.attribute(&name, place)?
            }
            ("GetAtt", parts) => {
                let parts: Vec<_> = parts.iter().map(|part| self.text(part)).collect::<Resolved<_>>()?;
                self.attribute(&parts.join("."), place)?
            }
            ("ImportValue", _) => {
                let name = self.text(argument)?;
                self.supplied(&name, format!("'{}' is exported by another stack", excerpt(&name)), place)?
            }
            ("If", [condition, then, otherwise]) => {
                let chosen = if self.named_condition(condition)? { then } else { otherwise };
                return Ok(self.value(chosen));
            }
            ("Sub", []) => self.substitute(argument, None, place)?,
            ("Sub", [text]) => self.substitute(text, None, place)?,
            ("Sub", [text, own]) => self.substitute(text, Some(own), place)?,
            ("Join", [separator, items]) => {
                let (separator, items) = (self.text(separator)?, self.list(items)?);
                self.charge(separator.len().saturating_mul(items.len()), place)?;
                items.into_iter().map(as_text).collect::<Resolved<Vec<_>>>()?.join(&separator)
            }
            ("Split", [separator, text]) => {
                let (separator, text) = (self.text(separator)?, self.text(text)?);
                return self.pieces(text.split(&separator), place).map(node);
            }
            ("Select", [index, items]) => return self.select(index, items),
            ("FindInMap", [map, first, second, rest @ ..]) => {
                return self.find_in_map([map, first, second], rest.first(), place);
            }
            ("GetAZs", _) => {
                let region = as_text(node(self.reference("AWS::Region", place)?))?;
                let zones = ['a', 'b', 'c'].map(|zone| format!("{region}{zone}"));
                return self.pieces(zones.iter().map(String::as_str), place).map(node);
            }
            ("Base64", _) => base64::engine::general_purpose::STANDARD.encode(self.text(argument)?),
            ("Length", _) => self.list(argument)?.len().to_string(),
            ("ToJsonString", _) => as_json(self.value(argument))?.to_string(),
            _ => return Err(UnresolvedValue::fault(usage_error(name), place)),
        };
        self.charge(text.len(), place)?;
        Ok(node(Value::Text(text)))
    }

    pub(super) fn pieces<'t>(
        &mut self,
        pieces: impl Iterator<Item = &'t str>,
        place: &Span,
    ) -> Resolved<Value> {
        let item = |piece: &str| {
            self.charge(VALUE_BYTES + piece.len(), place)?;
            Ok(Node { span: place.clone(), value: Value::Text(piece.to_owned()) })
        };
        pieces.map(item).collect::<Resolved<_>>().map(Value::List)
    }

    fn substitute(&mut self, text: &Node, own: Option<&Node>, place: &Span) -> Resolved<String> {
        let text = self.text(text)?;
        let (mut filled, mut rest) = (String::new(), text.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            filled += before;
            if let Some(literal) = after.strip_prefix('!') {
                filled += "${";
                rest = literal;
                continue;
            }
            let (name, after) = after
                .split_once('}')
                .ok_or_else(|| UnresolvedValue::fault("a ${ in this Fn::Sub is not closed", place))?;
            let name = name.trim();
            let value = match own.and_then(|own| self.look_up(own, name)) {
                Some(value) => self.text(value)?,
                None if name.contains('.') => self.attribute(name, place)?,
                None => as_text(Node { span: place.clone(), value: self.reference(name, place)? })?,
            };
            self.charge(VALUE_BYTES + value.len(), place)?;
            filled += &value;
            rest = after;
        }
        Ok(filled + rest)
    }

    fn select(&mut self, index: &Node, items: &Node) -> Resolved<Node> {
        let (text, items) = (self.text(index)?, self.list(items)?);
        let problem = format!("Fn::Select has no item '{}' among {}", excerpt(&text), items.len());
        let item = text.trim().parse().ok().and_then(|number| items.into_iter().nth(number));
        item.ok_or_else(|| UnresolvedValue::fault(problem, &index.span))
    }

    fn find_in_map(&mut self, keys: [&Node; 3], options: Option<&Node>, place: &Span) -> Resolved<Node> {
        let [map, first, second] = keys.map(|key| self.text(key));
        let (map, first, second) = (map?, first?, second?);
        let row = self.mappings.get(map.as_str()).copied().and_then(|table| self.look_up(table, &first));
        let found = row.and_then(|row| self.look_up(row, &second));
        if let Some(value) = found.or_else(|| self.look_up(options?, "DefaultValue")) {
            return Ok(self.value(value));
        }
        let mut unresolved = UnresolvedValue::fault(
            format!("Mappings has no {}", excerpt(&[map, first, second].join("."))),
            place,
        );
        unresolved.help = Some("choose other keys with --param, which also sets AWS::Region".to_owned());
        Err(unresolved)
    }
}

fn as_json(node: Node) -> Resolved<serde_json::Value> {
    Ok(match node.value {
        Value::Null => serde_json::Value::Null,
        Value::Boolean(text) => text.eq_ignore_ascii_case("true").into(),
        Value::Number(text) => text.parse().unwrap_or_else(|_| text.into()),
        Value::List(items) => items.into_iter().map(as_json).collect::<Resolved<_>>()?,
        Value::Object(entries) => {
            entries.into_iter().map(|entry| Ok((entry.key, as_json(entry.node)?))).collect::<Resolved<_>>()?
        }
        _ => as_text(node)?.into(),
    })
}

fn usage_error(name: &str) -> String {
    let form = match name {
        "If" => "[CONDITION, THEN, OTHERWISE]",
        "Sub" => "TEXT, or [TEXT, VARIABLES]",
        "Join" => "[SEPARATOR, LIST]",
        "Split" => "[SEPARATOR, TEXT]",
        "Select" => "[INDEX, LIST]",
        "FindInMap" => "[MAP, KEY, KEY]",
        _ => return format!("Fn::{} cannot be evaluated here; write its result in its place", excerpt(name)),
    };
    format!("Fn::{name} takes {form}")
}
