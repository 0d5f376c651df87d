//! Parses the JSON of stored rows, and notices the members that this release does not know.
//!
//! A server rewrites a row from its parsed form, which would drop such a member. So whatever may be rewritten is
//! read with [`decode`], and the store is refused if that fails. Serde hides the unknown members of an
//! internally tagged enum and of a struct with a flattened field, so a stored type is neither.

use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("a stored record is damaged, or was written by a newer release: {row}: {cause}")]
    Damaged { row: String, cause: serde_json::Error },
    #[error(
        "the stored row {row} has the member {member}, which this release does not know and would drop; \
         it is untouched, so run the newer release on it"
    )]
    UnknownMember { row: String, member: String },
}

/// Parses a row, and returns it with the path of its first unknown member.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<(T, Option<String>), serde_json::Error> {
    let (mut deserializer, mut unknown) = (serde_json::Deserializer::from_str(json), None);
    let row = serde_ignored::deserialize(&mut deserializer, |path| {
        // The library shows an option or an enum's variant as a question mark.
        unknown.get_or_insert_with(|| path.to_string().replace("?.", ""));
    })?;
    deserializer.end().map(|()| (row, unknown))
}

/// Parses a row that must have no unknown member. `name` names the row in the error.
pub fn decode<T: DeserializeOwned>(json: &str, name: impl FnOnce() -> String) -> Result<T, DecodeError> {
    match parse(json) {
        Ok((row, None)) => Ok(row),
        Ok((_, Some(member))) => Err(DecodeError::UnknownMember { row: name(), member }),
        Err(cause) => Err(DecodeError::Damaged { row: name(), cause }),
    }
}
