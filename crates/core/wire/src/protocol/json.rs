//! JSON bodies that differ from the handlers' form, in members' names or in timestamps' formats.

use serde_json::{Map, Value};

use super::table::{Kind, Location, Member, Table, TimeFormat};
use super::walk::{Budget, as_list, as_object};
use super::{CodecError, scalar};

pub(super) fn parse(body: &[u8]) -> Result<Value, CodecError> {
    serde_json::from_slice(body).map_err(|error| CodecError::new(format!("is not valid JSON: {error}")))
}

struct Reader<'a> {
    table: &'a Table,
    budget: Budget,
}

impl Reader<'_> {
    fn value(&mut self, member: &Member, given: &Value, depth: usize) -> Result<Value, CodecError> {
        self.budget.spend(depth)?;
        match (&member.kind, given) {
            (_, Value::Null) if depth > 0 => Ok(Value::Null),
            (Kind::Structure(name), _) => {
                let (structure, mut decoded) = (self.table.structure(name)?, Map::new());
                for (name, value) in as_object(given)?.iter().filter(|(_, value)| !value.is_null()) {
                    let is_named =
                        |member: &&Member| member.location == Location::Body && member.wire_name() == name;
                    let Some(member) = structure.members.iter().find(is_named) else {
                        structure.note_unknown(name, &mut decoded);
                        continue;
                    };
                    let value = self.value(member, value, depth + 1).map_err(|error| error.inside(member))?;
                    decoded.insert(member.name.clone(), value);
                }
                structure.finish(decoded)
            }
            (Kind::List(item), _) => self.list(item, given, depth),
            (Kind::Map(_, item), _) => self.map(item, given, depth),
            (Kind::Document, Value::Array(_)) => self.list(member, given, depth),
            (Kind::Document, Value::Object(_)) => self.map(member, given, depth),
            (Kind::Document, _) => Ok(given.clone()),
            (Kind::Timestamp, Value::String(text)) => scalar::parse(member, text, TimeFormat::Iso8601),
            (Kind::Timestamp, _) => scalar::from_seconds(scalar::to_float(given)?),
            // Writing a scalar as text checks its type.
            _ => scalar::parse(
                member,
                &scalar::format(member, given, TimeFormat::Iso8601)?,
                TimeFormat::Iso8601,
            ),
        }
    }

    fn list(&mut self, item: &Member, given: &Value, depth: usize) -> Result<Value, CodecError> {
        as_list(given)?.iter().map(|value| self.value(item, value, depth + 1)).collect()
    }

    fn map(&mut self, item: &Member, given: &Value, depth: usize) -> Result<Value, CodecError> {
        as_object(given)?
            .iter()
            .map(|(key, value)| Ok((key.clone(), self.value(item, value, depth + 1)?)))
            .collect()
    }
}

pub(super) fn decode(table: &Table, member: &Member, body: &[u8]) -> Result<Value, CodecError> {
    Reader { table, budget: Budget::default() }.value(member, &parse(body)?, 0)
}

pub(super) fn encode_members(
    table: &Table,
    members: &[(&Member, &Value)],
) -> Result<Map<String, Value>, CodecError> {
    let in_body = members.iter().filter(|(member, _)| member.location == Location::Body);
    in_body
        .map(|&(member, value)| {
            let value = encode(table, member, value).map_err(|error| error.inside(member))?;
            Ok((member.wire_name().to_owned(), value))
        })
        .collect()
}

pub(super) fn encode(table: &Table, member: &Member, value: &Value) -> Result<Value, CodecError> {
    match (&member.kind, member.time_format) {
        _ if value.is_null() => Ok(Value::Null),
        (Kind::Structure(name), _) => {
            Ok(encode_members(table, &table.structure(name)?.present(value)?)?.into())
        }
        (Kind::List(item), _) => as_list(value)?.iter().map(|value| encode(table, item, value)).collect(),
        (Kind::Map(_, item), _) => as_object(value)?
            .iter()
            .map(|(key, value)| Ok((key.clone(), encode(table, item, value)?)))
            .collect(),
        (Kind::Timestamp, Some(format @ (TimeFormat::Iso8601 | TimeFormat::Rfc822))) => {
            Ok(scalar::format(member, value, format)?.into())
        }
        _ => Ok(value.clone()),
    }
}
