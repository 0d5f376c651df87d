//! The bodies of Smithy's RPC v2 CBOR protocol.
//!
//! No length that a request states is trusted: values are read one by one, until the budget or the body ends.

use std::convert::Infallible;

use minicbor::data::{IanaTag, Type};
use minicbor::{Decoder, Encoder};
use serde_json::{Map, Value};

use super::table::{Kind, Member, Table};
use super::walk::{Budget, as_list, as_object, as_text};
use super::{CodecError, MAX_VALUES, scalar};

impl From<minicbor::decode::Error> for CodecError {
    fn from(error: minicbor::decode::Error) -> Self {
        Self::new(format!("is not the CBOR that its shape needs: {error}"))
    }
}

impl From<minicbor::encode::Error<Infallible>> for CodecError {
    fn from(error: minicbor::encode::Error<Infallible>) -> Self {
        Self::new(format!("cannot be written as CBOR: {error}"))
    }
}

/// Converts a float of 16 bits, as RFC 8949 defines it.
fn half_float(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f64::from(bits & 0x3ff));
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (fraction + 1024.0) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

struct Reader<'a> {
    table: &'a Table,
    input: Decoder<'a>,
    budget: Budget,
}

impl Reader<'_> {
    fn advance(&mut self, bytes: usize) {
        self.input.set_position(self.input.position() + bytes);
    }

    /// Calls `read` for each item of a list or entry of a map. With no length, a break ends them.
    fn each(
        &mut self,
        length: Option<u64>,
        mut read: impl FnMut(&mut Self) -> Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        match length {
            Some(length) if length > MAX_VALUES as u64 => Err(CodecError::too_many_values()),
            Some(length) => (0..length).try_for_each(|_| read(self)),
            None => {
                while self.input.datatype()? != Type::Break {
                    read(self)?;
                }
                self.advance(1);
                Ok(())
            }
        }
    }

    fn text(&mut self) -> Result<String, CodecError> {
        Ok(self.input.str_iter()?.collect::<Result<_, _>>()?)
    }

    fn bytes(&mut self) -> Result<Value, CodecError> {
        Ok(scalar::from_bytes(&self.input.bytes_iter()?.collect::<Result<Vec<_>, _>>()?.concat()))
    }

    /// A client may write a number in the shortest form that holds it, which can be an integer.
    fn float(&mut self) -> Result<f64, CodecError> {
        match (self.input.datatype()?, &self.input.input()[self.input.position()..]) {
            (Type::F16, &[_, high, low, ..]) => {
                self.advance(3);
                Ok(half_float(u16::from_be_bytes([high, low])))
            }
            (Type::F32 | Type::F64, _) => Ok(self.input.f64()?),
            _ => Ok(self.input.i64()? as f64),
        }
    }

    fn timestamp(&mut self) -> Result<Value, CodecError> {
        if self.input.tag()? != IanaTag::Timestamp.tag() {
            return Err(CodecError::new("must be a timestamp with tag 1"));
        }
        scalar::from_seconds(self.float()?)
    }

    /// Reads a value of a kind. Any value is a [`Kind::Document`], so an unknown member is skipped as one.
    fn value(&mut self, kind: &Kind, depth: usize) -> Result<Value, CodecError> {
        self.budget.spend(depth)?;
        match (kind, self.input.datatype()?) {
            (_, Type::Null | Type::Undefined) if depth > 0 => {
                self.advance(1);
                Ok(Value::Null)
            }
            (Kind::Structure(name), _) => self.structure(name, depth),
            (Kind::List(item), _) => self.list(&item.kind, depth),
            (Kind::Map(_, item), _) => self.map(&item.kind, depth),
            (Kind::Document, Type::Array | Type::ArrayIndef) => self.list(kind, depth),
            (Kind::Document, Type::Map | Type::MapIndef) => self.map(kind, depth),
            (Kind::String | Kind::JsonHeader, _) | (Kind::Document, Type::String | Type::StringIndef) => {
                Ok(self.text()?.into())
            }
            (Kind::Blob, _) | (Kind::Document, Type::Bytes | Type::BytesIndef) => self.bytes(),
            (Kind::Boolean, _) | (Kind::Document, Type::Bool) => Ok(self.input.bool()?.into()),
            (Kind::Timestamp, _) | (Kind::Document, Type::Tag) => self.timestamp(),
            (Kind::Float, _) | (Kind::Document, Type::F16 | Type::F32 | Type::F64) => {
                Ok(scalar::from_float(self.float()?))
            }
            (Kind::Integer | Kind::Document, _) => Ok(self.input.i64()?.into()),
        }
    }

    fn structure(&mut self, name: &str, depth: usize) -> Result<Value, CodecError> {
        let (structure, length, mut decoded) = (self.table.structure(name)?, self.input.map()?, Map::new());
        self.each(length, |reader| {
            let name = reader.text()?;
            match structure.members.iter().find(|member| member.name == name) {
                Some(member) => {
                    let value =
                        reader.value(&member.kind, depth + 1).map_err(|error| error.inside(member))?;
                    decoded.extend((!value.is_null()).then_some((name, value)));
                }
                None if reader.value(&Kind::Document, depth + 1)?.is_null() => {}
                None => structure.note_unknown(&name, &mut decoded),
            }
            Ok(())
        })?;
        structure.finish(decoded)
    }

    fn list(&mut self, item: &Kind, depth: usize) -> Result<Value, CodecError> {
        let (length, mut decoded) = (self.input.array()?, Vec::new());
        self.each(length, |reader| reader.value(item, depth + 1).map(|value| decoded.push(value)))?;
        Ok(decoded.into())
    }

    fn map(&mut self, item: &Kind, depth: usize) -> Result<Value, CodecError> {
        let (length, mut decoded) = (self.input.map()?, Map::new());
        self.each(length, |reader| {
            decoded.insert(reader.text()?, reader.value(item, depth + 1)?);
            Ok(())
        })?;
        Ok(decoded.into())
    }
}

pub(super) fn decode(table: &Table, input: &Member, body: &[u8]) -> Result<Value, CodecError> {
    let mut reader = Reader { table, input: Decoder::new(body), budget: Budget::default() };
    let request = reader.value(&input.kind, 0)?;
    if reader.input.position() < body.len() {
        return Err(CodecError::new("has bytes after its CBOR value"));
    }
    Ok(request)
}

struct Writer<'a> {
    table: &'a Table,
    output: Encoder<Vec<u8>>,
}

impl Writer<'_> {
    fn structure(&mut self, texts: &[(&str, &str)], members: &[(&Member, &Value)]) -> Result<(), CodecError> {
        self.output.map((texts.len() + members.len()) as u64)?;
        for (name, text) in texts {
            self.output.str(name)?.str(text)?;
        }
        members.iter().try_for_each(|(member, value)| {
            self.output.str(&member.name)?;
            self.value(&member.kind, value).map_err(|error| error.inside(member))
        })
    }

    fn list(&mut self, item: &Kind, list: &[Value]) -> Result<(), CodecError> {
        self.output.array(list.len() as u64)?;
        list.iter().try_for_each(|value| self.value(item, value))
    }

    fn map(&mut self, item: &Kind, map: &Map<String, Value>) -> Result<(), CodecError> {
        self.output.map(map.len() as u64)?;
        map.iter().try_for_each(|(key, value)| {
            self.output.str(key)?;
            self.value(item, value)
        })
    }

    fn value(&mut self, kind: &Kind, value: &Value) -> Result<(), CodecError> {
        let table = self.table;
        match (kind, value, value.as_i64()) {
            (_, Value::Null, _) => self.output.null()?,
            (Kind::Structure(name), ..) => {
                return self.structure(&[], &table.structure(name)?.present(value)?);
            }
            (Kind::List(item), ..) => return self.list(&item.kind, as_list(value)?),
            (Kind::Map(_, item), ..) => return self.map(&item.kind, as_object(value)?),
            (Kind::Document, Value::Array(list), _) => return self.list(kind, list),
            (Kind::Document, Value::Object(map), _) => return self.map(kind, map),
            (Kind::String | Kind::JsonHeader | Kind::Document, Value::String(text), _) => {
                self.output.str(text)?
            }
            (Kind::Boolean | Kind::Document, Value::Bool(flag), _) => self.output.bool(*flag)?,
            (Kind::Integer | Kind::Document, _, Some(number)) => self.output.i64(number)?,
            (Kind::Float | Kind::Document, ..) => self.output.f64(scalar::to_float(value)?)?,
            (Kind::Blob, ..) => self.output.bytes(&scalar::to_bytes(as_text(value)?)?)?,
            (Kind::Timestamp, ..) => self.output.tag(IanaTag::Timestamp)?.f64(scalar::to_float(value)?)?,
            (Kind::String | Kind::JsonHeader | Kind::Boolean | Kind::Integer, ..) => {
                return Err(CodecError::new("has the wrong type"));
            }
        };
        Ok(())
    }
}

/// Writes one map of some texts and then some members.
pub(super) fn encode(
    table: &Table,
    texts: &[(&str, &str)],
    members: &[(&Member, &Value)],
) -> Result<Vec<u8>, CodecError> {
    let mut writer = Writer { table, output: Encoder::new(Vec::new()) };
    writer.structure(texts, members)?;
    Ok(writer.output.into_writer())
}
