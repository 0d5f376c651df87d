//! Conditions on JSON messages, such as `{ $.level = "error" && $.took > 100 }`.

use serde_json::Value;

use super::condition::{Comparison, Condition};
use super::scanner::Scanner;

pub(crate) struct Json(Condition<(Vec<Step>, Test)>);

enum Step {
    Member(String),
    Index(usize),
    Every,
}

enum Test {
    Absent,
    Is(Value),
    Compare(Comparison),
}

impl Json {
    /// Parses from after the opening brace to the end of the pattern.
    pub(super) fn parse(scanner: &mut Scanner<'_>) -> Result<Self, String> {
        let condition =
            Condition::parse(scanner, &mut |scanner| Ok((selector(scanner)?, Test::parse(scanner)?)))?;
        scanner.require("}")?;
        scanner.finish(Self(condition))
    }

    pub(super) fn matches(&self, message: &str) -> bool {
        let Ok(message) = serde_json::from_str(message) else { return false };
        self.0.holds(&|(path, test)| match test {
            Test::Absent => !any_selected(&message, path, &|_| true),
            Test::Is(expected) => any_selected(&message, path, &|value| value == expected),
            Test::Compare(comparison) => any_selected(&message, path, &|value| accepts(comparison, value)),
        })
    }
}

fn selector(scanner: &mut Scanner<'_>) -> Result<Vec<Step>, String> {
    const STOPS: &str = ".[]=!<>(){}&|";
    scanner.require("$")?;
    let mut path = Vec::new();
    loop {
        let dotted = scanner.take(".");
        if scanner.take("[") {
            let quoted = scanner.between('\'')?.map_or_else(|| scanner.quoted(), |name| Ok(Some(name)))?;
            path.push(match quoted {
                Some(name) => Step::Member(name),
                None if scanner.take("*") => Step::Every,
                None => {
                    Step::Index(scanner.word(STOPS, "an index")?.parse().map_err(|_| "an index is a number")?)
                }
            });
            scanner.require("]")?;
        } else if dotted {
            let name = scanner.word(STOPS, "a member's name")?;
            path.push(if name == "*" { Step::Every } else { Step::Member(name.to_owned()) });
        } else {
            return Ok(path);
        }
    }
}

/// Tells whether any value that `path` selects is `wanted`.
fn any_selected(value: &Value, path: &[Step], wanted: &dyn Fn(&Value) -> bool) -> bool {
    let Some((step, rest)) = path.split_first() else { return wanted(value) };
    let descend = |inner: &Value| any_selected(inner, rest, wanted);
    match (step, value) {
        (Step::Member(name), _) => value.get(name).is_some_and(descend),
        (Step::Index(index), _) => value.get(index).is_some_and(descend),
        (Step::Every, Value::Array(items)) => items.iter().any(descend),
        (Step::Every, Value::Object(members)) => members.values().any(descend),
        (Step::Every, _) => false,
    }
}

fn accepts(comparison: &Comparison, value: &Value) -> bool {
    match value {
        Value::String(text) => comparison.accepts_text(text),
        Value::Number(number) => {
            number.as_f64().is_some_and(|found| comparison.accepts_number(found, &number.to_string()))
        }
        Value::Bool(truth) => comparison.accepts_text(&truth.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => false,
    }
}

impl Test {
    fn parse(scanner: &mut Scanner<'_>) -> Result<Self, String> {
        if scanner.take("NOT") {
            return scanner.require("EXISTS").map(|()| Self::Absent);
        }
        if scanner.take("IS") {
            let values = [("NULL", Value::Null), ("TRUE", true.into()), ("FALSE", false.into())];
            let found = values.into_iter().find(|(word, _)| scanner.take(word));
            return found
                .map(|(_, value)| Self::Is(value))
                .ok_or_else(|| scanner.expected("NULL, TRUE or FALSE"));
        }
        let comparison = Comparison::parse(scanner, "(){}&|")?;
        comparison.map(Self::Compare).ok_or_else(|| scanner.expected("a comparison"))
    }
}
