//! Edits the JSON of rows in which format 2 kept documents as text.

use serde_json::{Map, Value};

use crate::Error;

/// Removes a member, and returns it, or null if it was absent.
pub(super) fn take(object: &mut Value, member: &str) -> Value {
    object.as_object_mut().and_then(|members| members.remove(member)).unwrap_or_default()
}

/// Sets a member, unless the value is null.
pub(super) fn put(object: &mut Value, member: &str, value: Value) {
    if let Some(members) = object.as_object_mut().filter(|_| !value.is_null()) {
        members.insert(member.to_owned(), value);
    }
}

/// Returns an object of the named members that are present, and removes them from `from`.
pub(super) fn take_members(from: &mut Value, members: &[&str]) -> Value {
    let mut object = Value::Object(Map::new());
    members.iter().for_each(|member| put(&mut object, member, take(from, member)));
    object
}

/// Returns the items of a member that is a list.
pub(super) fn items<'a>(
    object: &'a mut Value,
    member: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(member).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Removes a member that holds a document, and returns that with its members' names in snake case.
pub(super) fn take_document(object: &mut Value, member: &str) -> Result<Value, Error> {
    match take(object, member).as_str() {
        None | Some("") => Ok(Value::Object(Map::new())),
        Some(text) => Ok(in_snake_case(serde_json::from_str(text)?)),
    }
}

fn in_snake_case(value: Value) -> Value {
    let rename = |(name, value): (String, Value)| {
        // The names of a log driver's options are the user's own.
        let value = if name == "options" { value } else { in_snake_case(value) };
        let letters = name.chars().flat_map(|letter| {
            letter.is_ascii_uppercase().then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
        });
        (letters.collect::<String>(), value)
    };
    match value {
        Value::Object(members) => members.into_iter().map(rename).collect(),
        Value::Array(items) => items.into_iter().map(in_snake_case).collect(),
        other => other,
    }
}
