//! Wording that messages of several crates share.

use std::fmt::Display;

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
