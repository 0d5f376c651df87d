//! Checks the values for which Traefik disables a router, after it has read the feed.
//!
//! A refusal fails a deployment, so each check passes whatever it is not sure of.

use std::net::IpAddr;

use serde_json::Value;

/// Checks that the text is an IP address, or a range in CIDR notation.
pub(super) fn address_range(text: &str) -> Result<(), String> {
    let (address, bits) = text.split_once('/').unwrap_or((text, "0"));
    match (address.parse::<IpAddr>(), bits.parse::<u8>()) {
        (Ok(IpAddr::V4(_)), Ok(..=32)) | (Ok(IpAddr::V6(_)), Ok(..=128)) => Ok(()),
        _ => Err(format!("{text:?} is not an IP address or a CIDR range")),
    }
}

/// Returns the length of a character class whose `[` has been read.
fn class_length(text: &str) -> Option<usize> {
    let body = text.strip_prefix('^').unwrap_or(text);
    let mut rest = body.strip_prefix(']').unwrap_or(body);
    loop {
        let mut characters = rest.chars();
        rest = match characters.next()? {
            ']' => return Some(text.len() - characters.as_str().len()),
            '\\' => characters.next().map(|_| characters.as_str())?,
            '[' if rest.starts_with("[:") => {
                rest.split_once(":]").map_or(characters.as_str(), |(_, after)| after)
            }
            _ => characters.as_str(),
        };
    }
}

/// Finds the usual faults in one of Go's regular expressions. The `regex` crate cannot judge, since it refuses
/// some that Go accepts, such as `{name}` and `[[]`.
pub(super) fn regex(pattern: &str) -> Result<(), String> {
    let error = |what: &str| Err(format!("the regular expression {pattern:?} has {what}"));
    let (mut characters, mut depth, mut can_repeat) = (pattern.chars(), 0_usize, false);
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match character {
            '\\' => match characters.next() {
                None => return error("a backslash at its end"),
                Some('Q') => characters = rest.split_once("\\E").map_or("", |(_, after)| after).chars(),
                Some('1'..='9') if !characters.as_str().starts_with(|c: char| c.is_digit(8)) => {
                    return error("a backreference, which Go does not support");
                }
                Some(_) => {}
            },
            '[' => match class_length(rest) {
                Some(length) => characters = rest[length..].chars(),
                None => return error("a [ that is not closed"),
            },
            '(' if ["?=", "?!", "?<=", "?<!"].iter().any(|lookaround| rest.starts_with(lookaround)) => {
                return error("a lookahead or lookbehind, which Go does not support");
            }
            '(' => {
                depth += 1;
                characters = rest.strip_prefix('?').unwrap_or(rest).chars();
            }
            ')' if depth == 0 => return error("a ) that closes nothing"),
            ')' => depth -= 1,
            '*' | '+' | '?' if !can_repeat => return error(&format!("a {character} that repeats nothing")),
            '*' | '+' | '?' => characters = rest.strip_prefix('?').unwrap_or(rest).chars(),
            _ => {}
        }
        can_repeat = !"(|*+?".contains(character);
    }
    if depth > 0 { error("a ( that is not closed") } else { Ok(()) }
}

/// Checks a user's entry. The error does not quote it, since it holds a password's hash.
fn user(text: &str, form: &str) -> Result<(), String> {
    let fits = text.matches(':').count() == form.matches(':').count();
    fits.then_some(()).ok_or_else(|| format!("each user has the form {form}"))
}

fn statuses(text: &str) -> Result<(), String> {
    let fits = text.split('-').take(2).all(|code| code.parse::<i64>().is_ok());
    fits.then_some(()).ok_or_else(|| format!("{text:?} is not a status or a range such as 500-599"))
}

/// Returns the text of an option, or each text of its list.
pub(super) fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// Checks the options of one kind of middleware. An error names its option.
pub(super) fn middleware(kind: &str, options: &Value) -> Result<(), (&'static str, String)> {
    let each = |option: &'static str, check: fn(&str) -> Result<(), String>| {
        texts(&options[option]).try_for_each(check).map_err(|reason| (option, reason))
    };
    let needs = |option: &'static str| match texts(&options[option]).any(|text| !text.is_empty()) {
        true => Ok(()),
        false => Err((option, format!("{kind} needs this option"))),
    };
    match kind {
        "addPrefix" => needs("prefix"),
        "basicAuth" => each("users", |text| user(text, "NAME:HASH")),
        "circuitBreaker" => needs("expression"),
        "compress"
            if options["excludedContentTypes"].is_array() && options["includedContentTypes"].is_array() =>
        {
            Err(("includedContentTypes", "give this or excludedContentTypes, and not both".to_owned()))
        }
        "digestAuth" => each("users", |text| user(text, "NAME:REALM:HASH")),
        "errors" => needs("service").and(each("status", statuses)),
        "forwardAuth" => needs("address").and(each("authResponseHeadersRegex", regex)),
        "headers" => each("accessControlAllowOriginListRegex", regex),
        "ipAllowList" | "ipWhiteList" => needs("sourceRange").and(each("sourceRange", address_range)),
        "redirectRegex" | "replacePathRegex" | "stripPrefixRegex" => each("regex", regex),
        "redirectScheme" => needs("scheme"),
        "retry" if options["attempts"].as_i64().is_none_or(|attempts| attempts < 1) => {
            Err(("attempts", "retry needs at least one attempt".to_owned()))
        }
        "retry" => each("status", statuses),
        _ => Ok(()),
    }
}
