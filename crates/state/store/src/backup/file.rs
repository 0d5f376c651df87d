//! The backup file, which is lines of text:
//!
//! ```text
//! stowline backup 1
//! {"store_format":2,"logs_format":1,"at":1798216574000}
//! {"table":"constants","columns":["name","value"]}
//! ["a name","a value"]
//! sha256 <of all the lines above>
//! ```

use std::io::{BufRead, Read, Write};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use stowline_model::time::Timestamp;

use crate::error::refuse_newer;
use crate::sql::{Dialect, Value};
use crate::{Error, logs};

pub const FORMAT_VERSION: u32 = 1;
const MAGIC: &str = "stowline backup ";
const CHECKSUM: &str = "sha256 ";
/// Backups began with this store format.
const OLDEST_STORE_FORMAT: u32 = 2;
const MAX_FIRST_LINE_BYTES: u64 = 64;
/// The limit is far beyond any row that the API lets in.
const MAX_LINE_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub store_format: u32,
    /// The format of the stored logs, or `None` if they were left out.
    pub logs_format: Option<u32>,
    pub at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Table {
    pub(super) table: String,
    pub(super) columns: Vec<String>,
}

pub(super) enum Item {
    Table(Table),
    Row(Vec<Value>),
}

pub(super) struct Writer<W> {
    out: W,
    digest: Sha256,
}

impl<W: Write> Writer<W> {
    pub(super) fn begin(out: W, header: &Header) -> Result<Self, Error> {
        let mut writer = Self { out, digest: Sha256::new() };
        writer.line(format!("{MAGIC}{FORMAT_VERSION}"))?;
        writer.line(serde_json::to_string(header)?)?;
        Ok(writer)
    }

    fn line(&mut self, mut line: String) -> Result<(), Error> {
        line.push('\n');
        self.digest.update(&line);
        self.out.write_all(line.as_bytes()).map_err(Error::Transfer)
    }

    pub(super) fn table(&mut self, table: &Table) -> Result<(), Error> {
        self.line(serde_json::to_string(table)?)
    }

    pub(super) fn row(&mut self, row: Vec<Value>) -> Result<(), Error> {
        let cells = row.into_iter().map(|value| match value {
            Value::Null => Json::Null,
            Value::Integer(number) => number.into(),
            Value::Text(text) => text.into(),
            Value::Bytes(bytes) => json!({"base64": STANDARD.encode(bytes)}),
        });
        self.line(serde_json::to_string(&Json::from_iter(cells))?)
    }

    pub(super) fn end(mut self) -> Result<(), Error> {
        self.line(format!("{CHECKSUM}{}", hex::encode(self.digest.clone().finalize())))?;
        self.out.flush().map_err(Error::Transfer)
    }
}

pub(super) struct Lines<R> {
    input: R,
    digest: Sha256,
    number: u64,
}

fn value(cell: Json) -> Option<Value> {
    Some(match cell {
        Json::Null => Value::Null,
        Json::Number(number) => Value::Integer(number.as_i64()?),
        Json::String(text) => Value::Text(text),
        other => Value::Bytes(STANDARD.decode(other.get("base64")?.as_str()?).ok()?),
    })
}

impl<R: BufRead> Lines<R> {
    pub(super) fn begin(input: R) -> Result<(Self, Header), Error> {
        let mut lines = Self { input, digest: Sha256::new(), number: 0 };
        let first = match lines.read(MAX_FIRST_LINE_BYTES) {
            Err(Error::BadBackup(_)) => String::new(),
            other => other?,
        };
        if first.starts_with('\u{feff}') {
            return Err(Error::BadBackup(
                "an editor has put a byte-order mark on line 1; remove it".to_owned(),
            ));
        }
        let Some(format @ 1..) = first.strip_prefix(MAGIC).and_then(|number| number.parse().ok()) else {
            return Err(Error::BadBackup("it was not written by `stowline backup`".to_owned()));
        };
        refuse_newer("the backup", format, FORMAT_VERSION as usize)?;
        let header: Header =
            serde_json::from_str(&lines.read(MAX_LINE_BYTES)?).map_err(|_| lines.damaged())?;
        if header.store_format < OLDEST_STORE_FORMAT {
            return Err(lines.damaged());
        }
        refuse_newer("the store in the backup", header.store_format, crate::FORMAT_VERSION as usize)?;
        let known = logs::migrations(Dialect::Sqlite).len();
        refuse_newer("the log store in the backup", header.logs_format.unwrap_or(0), known)?;
        Ok((lines, header))
    }

    pub(super) fn damaged(&self) -> Error {
        Error::BadBackup(format!("it is damaged at line {}", self.number))
    }

    /// Reads one line. Line ends may have been converted on the way, so the checksum ignores them.
    fn read(&mut self, limit: u64) -> Result<String, Error> {
        let mut line = Vec::new();
        let length = self.input.by_ref().take(limit).read_until(b'\n', &mut line).map_err(Error::Transfer)?;
        self.number += 1;
        if line.pop() != Some(b'\n') {
            let cut = Error::BadBackup(format!("it is cut short at line {}", self.number));
            return Err(if length as u64 == limit { self.damaged() } else { cut });
        }
        line.pop_if(|byte| *byte == b'\r');
        let line = String::from_utf8(line).map_err(|_| self.damaged())?;
        if !line.starts_with(CHECKSUM) {
            self.digest.update(&line);
            self.digest.update(b"\n");
        }
        Ok(line)
    }

    /// Returns the next item, or `None` once the checksum has been read and found right.
    pub(super) fn next(&mut self) -> Result<Option<Item>, Error> {
        let line = self.read(MAX_LINE_BYTES)?;
        if let Some(checksum) = line.strip_prefix(CHECKSUM) {
            let ends = self.input.fill_buf().map_err(Error::Transfer)?.is_empty();
            if !ends || checksum != hex::encode(self.digest.clone().finalize()) {
                return Err(Error::BadBackup("it is damaged, since its checksum does not match".to_owned()));
            }
            return Ok(None);
        }
        let item = if line.starts_with('[') {
            let cells = serde_json::from_str::<Vec<Json>>(&line).ok();
            cells.and_then(|cells| cells.into_iter().map(value).collect()).map(Item::Row)
        } else {
            serde_json::from_str(&line).ok().map(Item::Table)
        };
        item.map(Some).ok_or_else(|| self.damaged())
    }
}
