//! Turns the shelves of format 2 into typed tables.
//!
//! A shelf's entry held its JSON as text. The shelves of parameters and secrets had `record/NAME` for each of them
//! and `version/NAME:ID` for each value. Their other entries held totals and deadlines, which a table works out
//! for itself. Sealed values are moved as they are, so their associated data still spells the entry that they had.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::rows::{Rows, Selection};
use crate::sql::Value;
use crate::{Error, key};

const SHELVES: Selection<'_> = Selection::Records("shelf/");

#[derive(Deserialize)]
struct Entry {
    shelf: String,
    name: String,
    body: String,
}

#[derive(Default)]
struct Tables {
    rows: Vec<(Value, Json)>,
    cold_rows: Vec<(Value, Json)>,
}

impl Tables {
    fn add_row(&mut self, table: &str, key: &str, body: Json) {
        self.rows.push((Value::Text(format!("table/{table}/{key}")), body));
    }

    /// Returns the reference that the cold row's owner keeps.
    fn add_cold_row(&mut self, body: Json) -> Json {
        let id = self.cold_rows.len() as u64 + 1;
        let reference = json!({"id": id, "bytes": body.to_string().len()});
        self.cold_rows.push((key(id), body));
        reference
    }
}

pub(super) fn migrate(rows: &mut Rows<'_>) -> Result<(), Error> {
    // Format 2 held every shelf in memory, so all of them fit.
    let (mut entries, mut versions) = (Vec::new(), BTreeMap::new());
    rows.read(SHELVES, |record| {
        let Entry { shelf, name, body } = Entry::deserialize(&record["entry"])?;
        let body: Json = serde_json::from_str(&body)?;
        match name.strip_prefix("version/") {
            Some(version) => drop(versions.insert(format!("{shelf}/{version}"), body)),
            None => entries.push((shelf, name, body)),
        }
        Ok(())
    })?;

    let mut tables = Tables::default();
    for (shelf, name, mut body) in entries {
        let record = name.strip_prefix("record/");
        let mut add_version = |id: &str| {
            let version = versions.remove(&format!("{shelf}/{}:{id}", record.unwrap_or_default()));
            Ok::<_, Error>(
                tables.add_cold_row(version.ok_or(Error::Missing("the value of a parameter or secret"))?),
            )
        };
        match (shelf.as_str(), record) {
            ("access_keys", _) => body = access_key(&body),
            ("parameters", Some(_)) => {
                let latest = i64::deserialize(&body["latest"]["number"])?;
                let kept = (latest - 99).max(1)..=latest;
                body["versions"] =
                    kept.map(|number| add_version(&number.to_string())).collect::<Result<_, _>>()?;
            }
            ("secrets", Some(_)) => {
                for version in body["versions"].as_array_mut().into_iter().flatten() {
                    version["value"] = add_version(<&str>::deserialize(&version["id"])?)?;
                }
            }
            _ => continue,
        }
        tables.add_row(&shelf, record.unwrap_or(&name), body);
    }

    let last_cold_row = tables.cold_rows.len();
    rows.delete(SHELVES)?;
    rows.insert("records", tables.rows)?;
    rows.insert("cold_rows", tables.cold_rows)?;
    rows.rewrite(Selection::Records("counters"), |record| {
        record["counters"]["cold_row"] = last_cold_row.into();
        Ok(())
    })
}

/// Format 2 stored the shape of the API's reply, with its time in seconds.
fn access_key(entry: &Json) -> Json {
    let key = &entry["key"];
    json!({
        "id": key["accessKeyId"],
        "name": key["name"],
        "role": key["role"],
        "clusters": key["clusters"],
        "created_at": (key["createdAt"].as_f64().unwrap_or_default() * 1000.0).round() as i64,
        "sealed": entry["sealed"],
    })
}
