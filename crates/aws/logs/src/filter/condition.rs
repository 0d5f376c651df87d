//! Comparisons, and their joining with `&&`, `||` and parentheses.

use std::cmp::Ordering;

use regex::Regex;

use super::scanner::{Scanner, compile};

const MAX_DEPTH: usize = 32;

pub(crate) enum Condition<Test> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Test(Test),
}

pub(super) type Parse<'a, Test> = &'a mut dyn FnMut(&mut Scanner<'_>) -> Result<Test, String>;

impl<Test> Condition<Test> {
    pub(super) fn parse(scanner: &mut Scanner<'_>, test: Parse<'_, Test>) -> Result<Self, String> {
        Self::alternatives(scanner, test, 0)
    }

    fn alternatives(scanner: &mut Scanner<'_>, test: Parse<'_, Test>, depth: usize) -> Result<Self, String> {
        if depth > MAX_DEPTH {
            return Err(format!("parentheses can nest {MAX_DEPTH} deep"));
        }
        let (mut any, mut all) = (Vec::new(), Vec::new());
        loop {
            if scanner.take("(") {
                all.push(Self::alternatives(scanner, test, depth + 1)?);
                scanner.require(")")?;
            } else {
                all.push(Self::Test(test(scanner)?));
            }
            if !scanner.take("&&") {
                any.push(Self::All(std::mem::take(&mut all)));
                if !scanner.take("||") {
                    return Ok(Self::Any(any));
                }
            }
        }
    }

    pub(super) fn tests(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::tests).sum(),
            Self::Test(_) => 1,
        }
    }

    pub(super) fn holds(&self, passes: &dyn Fn(&Test) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(passes)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(passes)),
            Self::Test(test) => passes(test),
        }
    }
}

pub(crate) enum Comparison {
    /// `number` holds the operand too, if the operand can be read as a number.
    Equal {
        text: Regex,
        number: Option<f64>,
        negated: bool,
    },
    Order {
        accepts: fn(Ordering) -> bool,
        number: f64,
    },
}

/// Parses a finite number. Rust's own parser also accepts words such as `inf` and `NaN`.
fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

impl Comparison {
    /// Returns `None` if no operator comes next. An operand without quotes ends at one of `stops`.
    pub(super) fn parse(scanner: &mut Scanner<'_>, stops: &str) -> Result<Option<Self>, String> {
        let orders = ["<=", ">=", "<", ">"].into_iter();
        let mut orders = orders.zip([Ordering::is_le, Ordering::is_ge, Ordering::is_lt, Ordering::is_gt]);
        if let Some((symbol, accepts)) = orders.find(|(symbol, _)| scanner.take(symbol)) {
            let number = finite(scanner.word(stops, "a number")?);
            let number = number.ok_or_else(|| format!("{symbol} needs a number"))?;
            return Ok(Some(Self::Order { accepts, number }));
        }
        let negated = scanner.take("!=");
        if !negated && !scanner.take("=") {
            return Ok(None);
        }
        if scanner.take("=") {
            return Err("write = in place of ==".to_owned());
        }
        if let Some(text) = scanner.regex()? {
            return Ok(Some(Self::Equal { text, number: None, negated }));
        }
        let operand =
            scanner.quoted()?.map_or_else(|| scanner.word(stops, "a value").map(str::to_owned), Ok)?;
        let parts: Vec<_> = operand.split('*').map(regex::escape).collect();
        let text = compile(&format!("(?s)^{}$", parts.join(".*")))?;
        Ok(Some(Self::Equal { text, number: finite(&operand), negated }))
    }

    pub(super) fn accepts_text(&self, found: &str) -> bool {
        match self {
            Self::Equal { text, negated, .. } => text.is_match(found) != *negated,
            Self::Order { .. } => self.accepts_field(found),
        }
    }

    /// Compares untyped text, which counts as a number if it can be read as one.
    pub(super) fn accepts_field(&self, found: &str) -> bool {
        match finite(found) {
            Some(number) => self.accepts_number(number, found),
            None => matches!(self, Self::Equal { .. }) && self.accepts_text(found),
        }
    }

    pub(super) fn accepts_number(&self, found: f64, as_written: &str) -> bool {
        match self {
            Self::Equal { number: Some(number), negated, .. } => (found == *number) != *negated,
            Self::Equal { .. } => self.accepts_text(as_written),
            Self::Order { accepts, number } => found.partial_cmp(number).is_some_and(accepts),
        }
    }
}
