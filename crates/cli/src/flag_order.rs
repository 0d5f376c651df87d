//! Lets the flags that most commands share stand before a subcommand, as in `nodes --cluster lab show a1`.
//!
//! They are not clap's global flags, because some commands lack them or give them another meaning.

use std::ffi::OsString;

use clap::Command;

/// The shared flags, each with the number of words that it takes up.
const SHARED: [(&str, usize); 3] = [("cluster", 2), ("data-dir", 2), ("json", 1)];

fn shared(word: &str) -> Option<(&'static str, usize)> {
    let flag = word.strip_prefix("--")?;
    let (name, has_value) = flag.split_once('=').map_or((flag, false), |(name, _)| (name, true));
    let (name, length) = SHARED.into_iter().find(|(known, _)| *known == name)?;
    Some((name, if has_value { 1 } else { length }))
}

/// Moves each shared flag to the innermost command that takes it. One that none takes stays, for clap to
/// refuse.
pub(crate) fn reorder(cli: &Command, arguments: &[OsString]) -> Vec<OsString> {
    let Some((program, mut rest)) = arguments.split_first() else { return Vec::new() };
    let (mut command, mut levels, mut flags) = (cli, vec![(cli, vec![program.clone()])], Vec::new());
    while let Some(word) = rest.first().and_then(|word| word.to_str()).filter(|_| command.has_subcommands()) {
        if let Some(inner) = command.find_subcommand(word) {
            levels.push((inner, vec![word.into()]));
            (command, rest) = (inner, &rest[1..]);
        } else if let Some((name, length)) = shared(word).filter(|(_, length)| *length <= rest.len()) {
            flags.push((name, &rest[..length], levels.len() - 1));
            rest = &rest[length..];
        } else {
            break;
        }
    }
    for (name, words, given_at) in flags {
        let taker = levels
            .iter()
            .rposition(|(level, _)| level.get_arguments().any(|argument| argument.get_long() == Some(name)));
        levels[taker.unwrap_or(given_at)].1.extend_from_slice(words);
    }
    levels.into_iter().flat_map(|(_, words)| words).chain(rest.iter().cloned()).collect()
}
