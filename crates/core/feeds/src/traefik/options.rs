//! Reads one label as an option of Traefik's, with a value of the right type.
//!
//! Traefik drops a whole document for one field that it cannot read, so nothing passes unchecked.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::endpoint;

/// Traefik reads the feed as YAML, which limits the length of a key.
const MAX_NAME_BYTES: usize = 255;
/// A plugin's options may nest, and each level costs stack.
const MAX_WORDS: usize = 32;
/// Traefik joins the items of a list with this while it decodes them.
const LIST_SEPARATOR: char = '║';

#[derive(Clone, Copy)]
enum Kind {
    Text,
    List,
    Flag,
    Number,
    Duration,
    Port,
    Switch,
}

static OPTIONS: LazyLock<Vec<(Vec<&str>, Kind)>> = LazyLock::new(|| {
    let mut options = Vec::new();
    for line in include_str!("options.txt").lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        let prefix = words.next().unwrap_or_default();
        for word in words {
            let (name, kind) = word.split_once(':').unwrap_or((word, "text"));
            let kind = match kind {
                "text" => Kind::Text,
                "list" => Kind::List,
                "flag" => Kind::Flag,
                "number" => Kind::Number,
                "duration" => Kind::Duration,
                "port" => Kind::Port,
                "switch" => Kind::Switch,
                other => unreachable!("options.txt names the kind {other}"),
            };
            options.push((prefix.split('.').chain(name.split('.')).collect(), kind));
        }
    }
    options
});

pub(super) fn index(word: &str) -> Option<u8> {
    word.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

fn fits(pattern: &str, word: &str) -> bool {
    match pattern {
        "*" | "**" => index(word).is_none(),
        "[]" => index(word).is_some(),
        _ => pattern.eq_ignore_ascii_case(word),
    }
}

fn name(word: &str) -> Result<String, String> {
    let is_plain = !word.contains(|c: char| c.is_control() || "@[]".contains(c));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&word.len()) {
        return Ok(word.to_owned());
    }
    Err(format!("a name has 1 to {MAX_NAME_BYTES} bytes, and no @, bracket or control character"))
}

/// Returns the option's path, in Traefik's spelling, and its value. `key` is a label without `traefik.`.
pub(super) fn read(key: &str, text: &str) -> Result<(Vec<String>, Value), String> {
    let key = key.replace('[', ".[");
    let words: Vec<_> = key.split('.').collect();
    if words.len() > MAX_WORDS {
        return Err(format!("a label has at most {MAX_WORDS} parts"));
    }
    let shared =
        |pattern: &[&str]| pattern.iter().zip(&words).take_while(|(part, word)| fits(part, word)).count();
    let is_whole = |pattern: &[&str]| pattern.len() == words.len() || pattern.ends_with(&["**"]);
    let found = OPTIONS.iter().find(|(pattern, _)| is_whole(pattern) && shared(pattern) == pattern.len());
    let Some((pattern, kind)) = found else {
        let known = OPTIONS.iter().map(|(pattern, _)| shared(pattern)).max().unwrap_or(0);
        return Err(match words.get(known) {
            Some(word) => format!("{word:?} is not a known option here"),
            None => "this is a section; name one of its options".to_owned(),
        });
    };
    let pattern = pattern.iter().copied().chain(std::iter::repeat("**"));
    let path = pattern.zip(&words).enumerate().map(|(place, (pattern, &word))| match pattern {
        // An indexed item is a section, so a name must follow.
        "**" if index(word).is_some() && words.get(place + 1).is_some_and(|next| index(next).is_none()) => {
            Ok(word.to_owned())
        }
        "*" | "**" => name(word),
        "[]" => Ok(word.to_owned()),
        _ => Ok(pattern.to_owned()),
    });
    Ok((path.collect::<Result<_, _>>()?, value(*kind, text)?))
}

pub(super) fn flag(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// Parses an integer. Traefik accepts Go's radix prefixes and underscores too.
fn number(text: &str) -> Option<i64> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let mut prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)].into_iter();
    prefixed.find_map(|(prefix, radix)| i64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok())
}

fn value(kind: Kind, text: &str) -> Result<Value, String> {
    if text.contains(LIST_SEPARATOR) {
        return Err(format!("Traefik reserves the character {LIST_SEPARATOR}"));
    }
    let word = text.trim();
    Ok(match kind {
        Kind::Text => text.into(),
        Kind::List => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
        Kind::Flag => flag(word)?.into(),
        Kind::Number => number(word).ok_or("expected a whole number")?.into(),
        Kind::Duration if is_duration(word) => word.into(),
        Kind::Duration => return Err("expected a duration such as 500ms, 10s or 1h30m".to_owned()),
        Kind::Port => endpoint::port(word)?.into(),
        Kind::Switch if word.is_empty() || flag(word)? => json!({}),
        Kind::Switch => false.into(),
    })
}

/// Tells whether the text is whole seconds, or a duration in Go's notation that Go can hold.
fn is_duration(text: &str) -> bool {
    const MAX_SECONDS: f64 = 9e9;
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest.bytes().all(|byte| byte.is_ascii_digit()) {
        return rest.parse::<u32>().is_ok();
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut seconds = 0.0;
    while !rest.is_empty() {
        let (count, tail) = rest.split_at(rest.find(|c| !numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return false,
        };
        let Ok(count) = count.parse::<f64>() else { return false };
        seconds += count * scale;
        rest = tail;
    }
    seconds < MAX_SECONDS
}
