//! Scalars as text, which is how forms, XML, URIs and headers carry them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use jiff::fmt::rfc2822::{DateTimeParser, DateTimePrinter};
use serde_json::Value;

use super::CodecError;
use super::table::{Kind, Member, TimeFormat};
use super::walk::{as_text, utf8};

/// The year 1 begins at this many seconds from the epoch. No text format has an earlier time.
const EARLIEST_SECOND: f64 = -62_135_596_800.0;

fn expected(member: &Member) -> CodecError {
    CodecError::new(match member.kind {
        Kind::String | Kind::JsonHeader => "must be a string",
        Kind::Boolean => "must be true or false",
        Kind::Integer => "must be a whole number",
        Kind::Float => "must be a number",
        Kind::Blob => "must be base64",
        Kind::Timestamp => "must be a timestamp",
        Kind::Document | Kind::Structure(_) | Kind::List(_) | Kind::Map(..) => "cannot be written as text",
    })
}

/// JSON has no number for infinity or NaN, so AWS writes those as strings.
pub(super) fn from_float(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

pub(super) fn to_float(value: &Value) -> Result<f64, CodecError> {
    match value.as_str() {
        Some("Infinity") => Ok(f64::INFINITY),
        Some("-Infinity") => Ok(f64::NEG_INFINITY),
        Some("NaN") => Ok(f64::NAN),
        _ => value.as_f64().ok_or_else(|| CodecError::new("must be a number")),
    }
}

pub(super) fn from_bytes(bytes: &[u8]) -> Value {
    STANDARD.encode(bytes).into()
}

pub(super) fn to_bytes(base64: &str) -> Result<Vec<u8>, CodecError> {
    STANDARD.decode(base64).map_err(|_| CodecError::new("must be base64"))
}

/// Times are kept to the millisecond, as [`crate::Timestamp`] keeps them.
fn to_time(seconds: f64) -> Result<Timestamp, CodecError> {
    let time = Timestamp::from_millisecond((seconds * 1000.0).round() as i64).ok();
    time.filter(|_| seconds >= EARLIEST_SECOND)
        .ok_or_else(|| CodecError::new("must be a timestamp between the years 1 and 9999"))
}

pub(super) fn from_seconds(seconds: f64) -> Result<Value, CodecError> {
    Ok((to_time(seconds)?.as_millisecond() as f64 / 1000.0).into())
}

/// Reads a scalar. `default_format` applies to a timestamp whose member names no format.
pub(super) fn parse(member: &Member, text: &str, default_format: TimeFormat) -> Result<Value, CodecError> {
    let word = text.trim_ascii();
    let value = match member.kind {
        Kind::String => Some(text.into()),
        Kind::JsonHeader => Some(utf8(&to_bytes(word)?)?.into()),
        Kind::Boolean => word.parse::<bool>().ok().map(Value::from),
        Kind::Integer => word.parse::<i64>().ok().map(Value::from),
        Kind::Float => word.parse().ok().map(from_float),
        Kind::Blob => Some(from_bytes(&to_bytes(word)?)),
        Kind::Timestamp => {
            let seconds_of = |time: Timestamp| time.as_duration().as_secs_f64();
            let seconds = match member.time_format.unwrap_or(default_format) {
                TimeFormat::Iso8601 => word.parse().ok().map(seconds_of),
                TimeFormat::Rfc822 => DateTimeParser::new().parse_timestamp(word).ok().map(seconds_of),
                TimeFormat::UnixTimestamp => word.parse().ok(),
            };
            seconds.map(from_seconds).transpose()?
        }
        Kind::Document | Kind::Structure(_) | Kind::List(_) | Kind::Map(..) => None,
    };
    value.ok_or_else(|| expected(member))
}

/// Writes a scalar. `default_format` applies to a timestamp whose member names no format.
pub(super) fn format(
    member: &Member,
    value: &Value,
    default_format: TimeFormat,
) -> Result<String, CodecError> {
    let text = match member.kind {
        Kind::String | Kind::Blob => value.as_str().map(str::to_owned),
        Kind::JsonHeader => Some(STANDARD.encode(as_text(value)?)),
        Kind::Boolean => value.as_bool().map(|flag| flag.to_string()),
        Kind::Integer => value.as_i64().map(|number| number.to_string()),
        Kind::Float => Some(match from_float(to_float(value)?) {
            Value::String(special) => special,
            number => number.to_string(),
        }),
        Kind::Timestamp => {
            let time = to_time(to_float(value)?)?;
            match member.time_format.unwrap_or(default_format) {
                TimeFormat::Iso8601 => Some(time.to_string()),
                TimeFormat::Rfc822 => DateTimePrinter::new().timestamp_to_rfc9110_string(&time).ok(),
                TimeFormat::UnixTimestamp => Some((time.as_millisecond() as f64 / 1000.0).to_string()),
            }
        }
        Kind::Document | Kind::Structure(_) | Kind::List(_) | Kind::Map(..) => None,
    };
    text.ok_or_else(|| expected(member))
}
