//! What the commands of a shell script print, and into which files.

use std::collections::BTreeMap;

use super::cursor::{Command, Lines, Scan};
use super::words::{self, Call};

/// Pipes and groups are followed this far back.
const MAX_STEPS: usize = 8;
/// A format is repeated for each argument, so its length bounds what `printf` can add.
const MAX_FORMAT_BYTES: usize = 256;

pub(super) struct Target {
    pub(super) path: String,
    pub(super) appends: bool,
}

/// Returns the files that a command's output goes to. `variables` holds those that were given a plain value.
pub(super) fn targets(command: &Command, call: &Call, variables: &BTreeMap<&str, String>) -> Vec<Target> {
    let path = |word: &String| {
        let name = word.trim_matches('"').strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
        name.and_then(|name| variables.get(name).cloned()).unwrap_or_else(|| words::value(word))
    };
    let redirected = command.outputs.last().map(|word| Target { path: path(word), appends: command.appends });
    let own_words = &command.words[command.words.len() - call.arguments.len()..];
    let appends = call.has("-a") || call.has("--append");
    let copied = own_words.iter().filter(|word| call.program == "tee" && !word.starts_with('-'));
    redirected.into_iter().chain(copied.map(|word| Target { path: path(word), appends })).collect()
}

/// Returns what a command reads from its here-document or its pipe.
pub(super) fn input(scan: &Scan, command: &Command) -> Lines {
    read(scan, command, MAX_STEPS)
}

/// Returns what a command prints, or nothing if that is unknown.
pub(super) fn printed(scan: &Scan, command: &Command) -> Lines {
    print(scan, command, MAX_STEPS)
}

fn read(scan: &Scan, command: &Command, steps: usize) -> Lines {
    match (command.document, command.source, steps.checked_sub(1)) {
        (Some(index), ..) => scan.documents[index].clone(),
        (None, Some(index), Some(steps)) => print(scan, &scan.commands[index], steps),
        _ => Vec::new(),
    }
}

fn print(scan: &Scan, command: &Command, steps: usize) -> Lines {
    let call = Call::of(command);
    match call.program.as_str() {
        "echo" => echo(command.line, &call.arguments),
        "printf" => printf(command.line, &call.arguments).unwrap_or_default(),
        "tee" => read(scan, command, steps),
        "cat" if call.operands().next().is_none() => read(scan, command, steps),
        _ => command.members.iter().flat_map(|&index| print(scan, &scan.commands[index], steps)).collect(),
    }
}

/// Splits text at its escaped line breaks too. Those are not breaks in the script, so their lines share a
/// number.
fn with_escapes(first: usize, text: &str) -> Lines {
    let split = |(line, text): (usize, String)| {
        Vec::from_iter(words::unescaped(&text).lines().map(|text| (line, text.to_owned())))
    };
    words::lines(first, text).into_iter().flat_map(split).collect()
}

fn echo(line: usize, arguments: &[String]) -> Lines {
    let is_option =
        |word: &&String| word.strip_prefix('-').is_some_and(|flags| flags.chars().all(|c| "neE".contains(c)));
    let (options, words) = arguments.split_at(arguments.iter().take_while(is_option).count());
    let has = |letter| options.iter().any(|option| option.contains(letter));
    let mut text = words.join(" ");
    // A later command may write the rest of the line.
    text.extend(has('n').then_some(words::UNKNOWN));
    if has('e') { with_escapes(line, &text) } else { words::lines(line, &text) }
}

fn printf(line: usize, arguments: &[String]) -> Option<Lines> {
    let (format, values) = arguments.split_first()?;
    let pieces = Vec::from_iter(format.replace("%d", "%s").split("%s").map(words::unescaped));
    let (first, others) = pieces.split_first().filter(|_| !pieces.iter().any(|piece| piece.contains('%')))?;
    if others.is_empty() {
        return Some(with_escapes(line, format));
    }
    let mut text = String::new();
    for round in values.chunks(others.len()).filter(|_| format.len() <= MAX_FORMAT_BYTES) {
        text += first;
        text.extend(round.iter().zip(others).flat_map(|(value, piece)| [value.as_str(), piece]));
    }
    Some(text.lines().map(|text| (line, text.to_owned())).collect())
}
