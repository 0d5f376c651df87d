//! Keeps records and their sealed values on a shelf, within limits, since shelves are held in memory.
//!
//! A shelf has `record/NAME` for each parameter or secret, `version/NAME:ID` for each value, and `usage`.
//! Values stand apart so that no request reads or writes more of them than it is about.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_engine::vault::{Unsealable, Vault};
use stowline_gateway::ApiError;
use stowline_gateway::input::to_document;
use stowline_model::record::Document;
use stowline_model::shelf::Shelf;

pub(crate) const MAX_VERSIONS: usize = 100;
const RECORDS: &str = "record/";
const VERSIONS: &str = "version/";
const USAGE: &str = "usage";

pub(crate) struct Rack {
    shelf: Shelf,
    /// The exception at a limit.
    full: &'static str,
    max_records: usize,
    max_bytes: usize,
}

pub(crate) const PARAMETERS: Rack = Rack {
    shelf: Shelf::Parameters,
    full: "ParameterLimitExceeded",
    max_records: 10_000,
    max_bytes: 64 << 20,
};
pub(crate) const SECRETS: Rack = Rack { shelf: Shelf::Secrets, full: "LimitExceededException", ..PARAMETERS };

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Usage {
    records: usize,
    bytes: usize,
}

pub(crate) fn record_key(name: &str) -> String {
    format!("{RECORDS}{name}")
}

/// No name has a colon.
pub(crate) fn version_key(name: &str, id: impl std::fmt::Display) -> String {
    format!("{VERSIONS}{name}:{id}")
}

pub(crate) fn parse<T: DeserializeOwned>(document: &Document) -> Result<T, ApiError> {
    Ok(serde_json::from_str(&document.0)?)
}

/// Entries that are written together or not at all. `None` removes one.
#[derive(Default)]
pub(crate) struct Changes(std::collections::BTreeMap<String, Option<Document>>);

impl Changes {
    pub(crate) fn put(&mut self, key: String, body: &impl Serialize) -> Result<(), ApiError> {
        self.0.insert(key, Some(to_document(body)?));
        Ok(())
    }

    pub(crate) fn remove(&mut self, key: String) {
        self.0.insert(key, None);
    }
}

impl Rack {
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        control: &Control,
        key: &str,
    ) -> Result<Option<T>, ApiError> {
        control.shelved(self.shelf, key).map(parse).transpose()
    }

    /// The entries whose keys begin with `prefix`, in order.
    pub(crate) fn under<'a>(
        &self,
        control: &'a Control,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Document> + use<'a> {
        let entries = control.shelf(self.shelf, prefix);
        entries.take_while(move |(key, _)| key.starts_with(prefix)).map(|(_, body)| body)
    }

    /// The records after the one named, unparsed, so that a listing does its work outside the lock.
    pub(crate) fn records(&self, control: &Control, after: Option<&str>) -> Vec<Document> {
        let from = record_key(after.unwrap_or_default());
        let entries = control.shelf(self.shelf, &from).take_while(|(key, _)| key.starts_with(RECORDS));
        entries.filter(|(key, _)| **key != from).map(|(_, body)| body.clone()).collect()
    }

    pub(crate) fn write(&self, control: &mut Control, changes: Changes) -> Result<(), ApiError> {
        let (before, after) = self.usage(control, &changes)?;
        self.admit(before, after)?;
        self.write_regardless(control, changes)
    }

    /// For the steps of a deletion, which must work when the shelf is full.
    pub(crate) fn write_regardless(&self, control: &mut Control, changes: Changes) -> Result<(), ApiError> {
        let usage = to_document(&self.usage(control, &changes)?.1)?;
        for (key, body) in changes.0 {
            control.shelve(self.shelf, &key, body);
        }
        control.shelve(self.shelf, USAGE, Some(usage));
        Ok(())
    }

    /// Before and after.
    fn usage(&self, control: &Control, changes: &Changes) -> Result<(Usage, Usage), ApiError> {
        let before: Usage = self.get(control, USAGE)?.unwrap_or_default();
        let mut after = before;
        for (key, new) in &changes.0 {
            let (old, new) = (control.shelved(self.shelf, key), new.as_ref());
            let bytes = |body: Option<&Document>| body.map_or(0, |body| key.len() + body.0.len());
            let records = |body: Option<&Document>| usize::from(body.is_some() && key.starts_with(RECORDS));
            after.bytes = (after.bytes + bytes(new)).saturating_sub(bytes(old));
            after.records = (after.records + records(new)).saturating_sub(records(old));
        }
        Ok((before, after))
    }

    fn admit(&self, before: Usage, after: Usage) -> Result<(), ApiError> {
        let what = self.shelf.as_str();
        let limit = if after.records > self.max_records.max(before.records) {
            format!("{} {what}", self.max_records)
        } else if after.bytes > self.max_bytes.max(before.bytes) {
            format!("{} MiB of {what}, with their earlier versions", self.max_bytes >> 20)
        } else {
            return Ok(());
        };
        Err(ApiError::new(self.full, format!("The server holds at most {limit}. Delete some first.")))
    }

    pub(crate) fn seal(&self, vault: &Vault, key: &str, value: &str) -> String {
        vault.seal(&self.record_id(key), value.as_bytes())
    }

    pub(crate) fn unseal(&self, vault: &Vault, key: &str, sealed: &str) -> Result<String, Unsealable> {
        String::from_utf8(vault.unseal(&self.record_id(key), sealed)?).map_err(|_| Unsealable)
    }

    /// For a rotation of the key file. `sealed` finds the value in a version. Its length stays, and so the usage does.
    pub(crate) fn reseal<V: Serialize + DeserializeOwned>(
        &self,
        vault: &Vault,
        (key, body): (&str, &Document),
        sealed: fn(&mut V) -> &mut String,
    ) -> Result<Option<Document>, ApiError> {
        if !key.starts_with(VERSIONS) {
            return Ok(None);
        }
        let mut version = parse(body)?;
        let Some(new) = vault.reseal(&self.record_id(key), sealed(&mut version)) else { return Ok(None) };
        *sealed(&mut version) = new;
        to_document(&version).map(Some)
    }

    fn record_id(&self, key: &str) -> String {
        format!("{}/{key}", self.shelf.as_str())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use stowline_model::id::StoreIdentity;
    use stowline_model::record::Snapshot;
    use stowline_model::time::Timestamp;

    use super::*;

    pub(crate) fn empty_control() -> Control {
        let identity = StoreIdentity { id: String::new(), incarnation: String::new() };
        let snapshot = Snapshot { identity, records: Vec::new(), launches: Vec::new(), tasks: Vec::new() };
        Control::load(snapshot, Default::default(), 1, Timestamp(0)).unwrap()
    }

    #[test]
    fn a_full_shelf_refuses_whole_writes_until_something_is_removed() {
        let mut control = empty_control();
        let rack = Rack { max_records: 2, max_bytes: 1 << 20, ..SECRETS };
        let mut write = |name: &str, bytes: Option<usize>| {
            let mut changes = Changes::default();
            for key in [record_key(name), version_key(name, 1)] {
                match bytes {
                    Some(bytes) => changes.put(key, &"x".repeat(bytes / 2)).unwrap(),
                    None => changes.remove(key),
                }
            }
            let refusal = rack.write(&mut control, changes).err().map(|error| error.body.message);
            (refusal.unwrap_or_default(), rack.records(&control, None).len())
        };
        assert_eq!(write("a", Some(600_000)), (String::new(), 1));
        assert!(matches!(write("b", Some(600_000)), (words, 1) if words.contains("1 MiB of secrets")));
        assert_eq!(write("b", Some(10)), (String::new(), 2));
        assert!(matches!(write("c", Some(10)), (words, 2) if words.contains("at most 2 secrets")));
        assert_eq!(write("a", None), (String::new(), 1));
        assert_eq!(write("c", Some(600_000)), (String::new(), 2));
    }

    #[test]
    fn a_value_opens_only_where_it_was_put() {
        let vault = Vault::random();
        let sealed = SECRETS.seal(&vault, &version_key("a", 1), "text");
        assert_eq!(SECRETS.unseal(&vault, &version_key("a", 1), &sealed).as_deref(), Ok("text"));
        assert_eq!(SECRETS.unseal(&vault, &version_key("a", 2), &sealed), Err(Unsealable));
        assert_eq!(PARAMETERS.unseal(&vault, &version_key("a", 1), &sealed), Err(Unsealable));
    }
}
