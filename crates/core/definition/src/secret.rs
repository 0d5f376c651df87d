//! How a `valueFrom` picks a secret of Secrets Manager, and a part of it. The server and `run` must agree.

use serde::de::{DeserializeOwned, IgnoredAny};

pub const SUFFIX_CHARACTERS: usize = 6;

/// Splits the end of an ARN into a name and a suffix, if it can be read so. It may also be a whole name, such
/// as `db-master`.
pub fn split_suffix(ending: &str) -> Option<(&str, &str)> {
    let fits =
        |suffix: &str| suffix.len() == SUFFIX_CHARACTERS && suffix.chars().all(|c| c.is_ascii_alphanumeric());
    ending.rsplit_once('-').filter(|(name, suffix)| !name.is_empty() && fits(suffix))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoMember {
    NotAnObject,
    /// The value begins with a byte-order mark. JSON has none, and the value is not changed to suit it.
    ByteOrderMark,
    /// The member is absent or null.
    Absent,
}

/// Takes the value that follows a punctuation mark in valid JSON, and returns it with its source text.
fn take<'a, T: DeserializeOwned>(rest: &mut &'a str) -> Option<(T, &'a str)> {
    let text = rest.trim_start().get(1..)?.trim_start();
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    let (spelling, after) = text.split_at(values.byte_offset());
    *rest = after;
    Some((value, spelling))
}

/// Returns a string member's text, or any other member's JSON as it is written. The last member of a name
/// wins.
pub fn member(json: &str, key: &str) -> Result<String, NoMember> {
    if json.starts_with('\u{feff}') {
        return Err(NoMember::ByteOrderMark);
    }
    if !json.trim_start().starts_with('{') || serde_json::from_str::<IgnoredAny>(json).is_err() {
        return Err(NoMember::NotAnObject);
    }
    let mut rest = json;
    let members =
        std::iter::from_fn(|| Some((take::<String>(&mut rest)?.0, take::<IgnoredAny>(&mut rest)?.1)));
    match members.filter(|(name, _)| name == key).last().map(|(_, spelling)| spelling) {
        None | Some("null") => Err(NoMember::Absent),
        Some(text) if text.starts_with('"') => serde_json::from_str(text).map_err(|_| NoMember::NotAnObject),
        Some(spelling) => Ok(spelling.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_keeps_its_spelling() {
        for spelling in
            ["1.10", "123456789012345678901234567890", "1E+999", "-0", "true", r#"{"b": 1.0,"a": ["}"]}"#]
        {
            for json in [
                format!(r#"{{"k":{spelling}}}"#),
                format!(" {{ \"k\": 1 , \"\\u006b\" :\n{spelling}\t, \"z\": 2}}"),
            ] {
                assert_eq!(member(&json, "k").as_deref(), Ok(spelling), "{json}");
            }
        }
    }

    #[test]
    fn a_null_member_is_absent() {
        let json = r#"{"text": "null", "none": null, "marked": "\ufeffa\r\n", "inner": {"deep": 1}}"#;
        assert_eq!(member(json, "text").as_deref(), Ok("null"));
        assert_eq!(member(json, "marked").as_deref(), Ok("\u{feff}a\r\n"));
        for (json, key) in [(json, "none"), (json, "deep"), ("{}", "text")] {
            assert_eq!(member(json, key), Err(NoMember::Absent));
        }
        for json in ["[1]", r#"{"port": 1"#, r#"{"port": 1} 2"#] {
            assert_eq!(member(json, "port"), Err(NoMember::NotAnObject));
        }
        assert_eq!(member("\u{feff}{}", "port"), Err(NoMember::ByteOrderMark));
    }
}
