//! The tokenizer for filter patterns.

use regex::{Regex, RegexBuilder};

/// CloudWatch Logs has the same limit.
const MAX_REGEXES: usize = 2;

pub(super) fn compile(expression: &str) -> Result<Regex, String> {
    RegexBuilder::new(expression).size_limit(1 << 20).build().map_err(|error| {
        let error = error.to_string();
        let cause =
            error.lines().last().unwrap_or_default().trim_start_matches("error: ").trim_end_matches('.');
        format!("%{expression}% is not a usable regular expression ({cause})")
    })
}

/// A scanner consumes a pattern from the left. Every call skips white space first.
pub(super) struct Scanner<'a> {
    rest: &'a str,
    regexes: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text, regexes: 0 }
    }

    pub(super) fn is_done(&self) -> bool {
        self.rest.trim_start().is_empty()
    }

    /// Consumes `symbol` if it comes next, in either case.
    pub(super) fn take(&mut self, symbol: &str) -> bool {
        let split = self.rest.trim_start().split_at_checked(symbol.len());
        split
            .filter(|(head, _)| head.eq_ignore_ascii_case(symbol))
            .map(|(_, rest)| self.rest = rest)
            .is_some()
    }

    pub(super) fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at its end"),
            rest => format!("expected {what} at `{rest:.20}`"),
        }
    }

    pub(super) fn require(&mut self, symbol: &str) -> Result<(), String> {
        if self.take(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    /// Returns `parsed` if the whole pattern has been consumed.
    pub(super) fn finish<T>(&self, parsed: T) -> Result<T, String> {
        if self.is_done() { Ok(parsed) } else { Err(self.expected("nothing more")) }
    }

    /// Consumes the text up to white space or one of `stops`.
    pub(super) fn word(&mut self, stops: &str, what: &str) -> Result<&'a str, String> {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| c.is_whitespace() || stops.contains(c)).unwrap_or(text.len());
        self.rest = &text[end..];
        if end == 0 { Err(self.expected(what)) } else { Ok(&text[..end]) }
    }

    pub(super) fn quoted(&mut self) -> Result<Option<String>, String> {
        self.between('"')
    }

    pub(super) fn between(&mut self, quote: char) -> Result<Option<String>, String> {
        let Some(inside) = self.rest.trim_start().strip_prefix(quote) else { return Ok(None) };
        let (mut text, mut characters) = (String::new(), inside.chars());
        while let Some(character) = characters.next() {
            if character == quote {
                self.rest = characters.as_str();
                return Ok(Some(text));
            }
            let escapes = character == '\\' && characters.as_str().starts_with([quote, '\\']);
            text.extend(if escapes { characters.next() } else { Some(character) });
        }
        Err(format!("a {quote} is never closed"))
    }

    pub(super) fn regex(&mut self) -> Result<Option<Regex>, String> {
        if !self.take("%") {
            return Ok(None);
        }
        let expression;
        (expression, self.rest) = self.rest.split_once('%').ok_or("a % is never closed")?;
        self.regexes += 1;
        if self.regexes > MAX_REGEXES {
            return Err(format!("it can have at most {MAX_REGEXES} regular expressions"));
        }
        compile(expression).map(Some)
    }
}
