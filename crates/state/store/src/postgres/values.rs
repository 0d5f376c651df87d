//! Values on their way to and from PostgreSQL.

use std::borrow::Cow;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::sql::Value;

type ConversionError = Box<dyn std::error::Error + Send + Sync>;

/// `TEXT` cannot hold NUL, so it and U+0001 are written as two characters each. That keeps order and
/// prefixes as they were.
fn escape(text: &str) -> Cow<'_, str> {
    if text.as_bytes().contains(&0) || text.as_bytes().contains(&1) {
        text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}").into()
    } else {
        text.into()
    }
}

fn unescape(text: &str) -> String {
    if text.as_bytes().contains(&1) {
        text.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}")
    } else {
        text.to_owned()
    }
}

pub(super) fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::UNKNOWN,
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
    }
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, ConversionError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => escape(text).to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, ConversionError> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::BOOL => Self::Integer(bool::from_sql(kind, raw)?.into()),
            Type::TEXT => Self::Text(unescape(str::from_utf8(raw)?)),
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            _ => return Err(format!("a {kind} must be cast to BIGINT, TEXT or BYTEA").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, ConversionError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_is_undone_and_keeps_order() {
        let letter = |n: u32, at: u32| ['\0', '\u{1}', '\u{2}', 'a'][(n >> (2 * at) & 3) as usize];
        let mut texts: Vec<String> = (0..=4)
            .flat_map(|length| (0..256).map(move |n| (0..length).map(|at| letter(n, at)).collect()))
            .collect();
        texts.sort();
        assert!(texts.iter().map(|text| escape(text)).is_sorted());
        for text in texts {
            assert!(!escape(&text).contains('\0'));
            assert_eq!(unescape(&escape(&text)), text);
        }
    }
}
