//! Reads one label as an option of Traefik's, with a value of the right type.
//!
//! Traefik drops a whole document for one field that it cannot read, so nothing passes unchecked.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::feeds::endpoint;

/// YAML, as which Traefik reads the feed, limits the length of a key.
const MAX_NAME_BYTES: usize = 255;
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
        "*" => index(word).is_none(),
        "[]" => index(word).is_some(),
        _ => pattern.eq_ignore_ascii_case(word),
    }
}

fn name(word: &str) -> Result<String, String> {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if is_plain && (1..=MAX_NAME_BYTES).contains(&word.len()) {
        return Ok(word.to_owned());
    }
    Err(format!("a name has 1 to {MAX_NAME_BYTES} letters, digits, hyphens and underscores"))
}

/// The path of the option in Traefik's spelling, and its value. `key` is a label less `traefik.`.
pub(super) fn read(key: &str, text: &str) -> Result<(Vec<String>, Value), String> {
    let key = key.replace('[', ".[");
    let words: Vec<_> = key.split('.').collect();
    let shared =
        |pattern: &[&str]| pattern.iter().zip(&words).take_while(|(it, word)| fits(it, word)).count();
    let found = OPTIONS.iter().find(|(it, _)| it.len() == words.len() && shared(it) == words.len());
    let Some((pattern, kind)) = found else {
        let known = OPTIONS.iter().map(|(pattern, _)| shared(pattern)).max().unwrap_or(0);
        return Err(match words.get(known) {
            Some(word) => format!("{word:?} is not a known option here"),
            None => "this is a section; name one of its options".to_owned(),
        });
    };
    let path = pattern.iter().zip(&words).map(|(&pattern, &word)| match pattern {
        "*" => name(word),
        "[]" => Ok(word.to_owned()),
        _ => Ok(pattern.to_owned()),
    });
    Ok((path.collect::<Result<_, _>>()?, value(*kind, text)?))
}

fn value(kind: Kind, text: &str) -> Result<Value, String> {
    if text.contains(LIST_SEPARATOR) {
        return Err(format!("Traefik reserves the character {LIST_SEPARATOR}"));
    }
    let word = text.trim();
    let flag = || match word.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("expected true or false"),
    };
    Ok(match kind {
        Kind::Text => text.into(),
        Kind::List => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
        Kind::Flag => flag()?.into(),
        Kind::Number => word.parse::<i64>().map_err(|_| "expected a whole number")?.into(),
        Kind::Duration if is_duration(word) => word.into(),
        Kind::Duration => return Err("expected a duration such as 500ms, 10s or 1h30m".to_owned()),
        Kind::Port => endpoint::port(word)?.into(),
        Kind::Switch if word.is_empty() || flag()? => json!({}),
        Kind::Switch => false.into(),
    })
}

/// Whole seconds, or Go's notation within the range of its nanoseconds.
fn is_duration(text: &str) -> bool {
    const MAX_SECONDS: f64 = 9e9;
    let mut rest = text.strip_prefix('-').unwrap_or(text);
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
            "us" | "µs" => 1e-6,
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
