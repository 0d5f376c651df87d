//! Filter patterns: terms, a condition on JSON, or space-delimited columns.

mod columns;
mod condition;
mod json;
mod scanner;
#[cfg(test)]
mod tests;

use regex::Regex;

use self::columns::Columns;
use self::json::Json;
use self::scanner::{Scanner, compile};

const MAX_LENGTH: usize = 1024;

pub(crate) enum Pattern {
    Terms { all: Vec<Regex>, any: Vec<Regex>, none: Vec<Regex> },
    Json(Json),
    Columns(Columns),
}

impl Pattern {
    /// Parses a pattern. The error says what is wrong, with no full stop.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.chars().count() > MAX_LENGTH {
            return Err(format!("it can have at most {MAX_LENGTH} characters"));
        }
        let mut scanner = Scanner::new(text);
        if scanner.take("{") {
            return Json::parse(&mut scanner).map(Self::Json);
        }
        if scanner.take("[") {
            // A pattern such as [ERROR] is refused, because as one column it would match every message.
            let inside = text.split(']').next().unwrap_or_default();
            if inside.contains(char::is_alphanumeric) && !inside.contains([',', '=', '<', '>']) {
                return Err("to find text that begins with [, put it in double quotes; to name fields, put \
                            commas between them"
                    .to_owned());
            }
            return Columns::parse(&mut scanner).map(Self::Columns);
        }
        let (mut all, mut any, mut none) = (Vec::new(), Vec::new(), Vec::new());
        while !scanner.is_done() {
            let list = if scanner.take("?") {
                &mut any
            } else if scanner.take("-") {
                &mut none
            } else {
                &mut all
            };
            if let Some(regex) = scanner.regex()? {
                list.push(regex);
                continue;
            }
            let term = scanner.quoted()?.map_or_else(|| scanner.word("", "a term").map(str::to_owned), Ok)?;
            // A quoted space is the documented way to match everything.
            list.push(compile(&regex::escape(if term == " " { "" } else { &term }))?);
        }
        // CloudWatch Logs ignores optional terms when there are others.
        if !all.is_empty() || !none.is_empty() {
            any.clear();
        }
        Ok(Self::Terms { all, any, none })
    }

    pub(crate) fn matches(&self, message: &str) -> bool {
        match self {
            Self::Terms { all, any, none } => {
                let occurs = |term: &Regex| term.is_match(message);
                all.iter().all(occurs)
                    && (any.is_empty() || any.iter().any(occurs))
                    && !none.iter().any(occurs)
            }
            Self::Json(condition) => condition.matches(message),
            Self::Columns(columns) => columns.matches(message),
        }
    }
}
