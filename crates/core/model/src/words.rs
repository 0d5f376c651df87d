//! Wording and display helpers that several crates share.

use std::fmt::Display;

/// An id is shortened to this many characters for people to read.
pub const SHORT_ID_LENGTH: usize = 8;

/// Returns an optional member of an API shape as text, which is empty if the member is absent.
pub fn text(member: &Option<String>) -> &str {
    member.as_deref().unwrap_or_default()
}

/// Returns an optional member of an API shape as a count, which is zero if the member is absent or negative.
pub fn count(member: Option<i32>) -> u64 {
    member.and_then(|count| count.try_into().ok()).unwrap_or(0)
}

/// Returns what an ARN ends with: an id, a name or `FAMILY:REVISION`. A bare name is returned whole.
pub fn last_part(reference: &str) -> &str {
    reference.rsplit('/').next().unwrap_or_default()
}

/// Returns the start of the id that an ARN ends with.
pub fn short_id(reference: &str) -> &str {
    let id = last_part(reference);
    &id[..id.floor_char_boundary(SHORT_ID_LENGTH)]
}

/// Returns words such as "1 task" or "2 tasks". The noun's plural must be regular.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Returns a command to suggest, which means that cluster too.
pub fn command(cluster: &str, arguments: &str) -> String {
    match cluster {
        "default" => format!("`stowline {arguments}`"),
        name => format!("`stowline {arguments} --cluster {name}`"),
    }
}
