//! What a test asks of a text value.

use crate::literal::{Literal, compare_values};
use crate::operator::Comparison;
use crate::pattern::Pattern;

/// An operator with its argument.
#[derive(Debug, Clone)]
pub struct Predicate {
    pub(crate) form: Form,
    /// Whether the operator is `!=`, `!in`, `!~` or `!exists`. That differs from `not`: see
    /// [`Self::accepts`].
    pub(crate) negated: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Form {
    Exists,
    /// Equality is a list of one.
    OneOf {
        values: Vec<Literal>,
        ignore_case: bool,
    },
    Order(Comparison, Literal),
    Matches(Pattern),
}

impl Predicate {
    /// Tests an attribute that is missing (`None`), is valueless or has a value. Without a value, every test
    /// that takes one is false, negative operators included.
    pub fn accepts(&self, attribute: Option<Option<&str>>) -> bool {
        match (&self.form, attribute) {
            (Form::Exists, _) => attribute.is_some() != self.negated,
            (_, Some(Some(value))) => self.selects(value) != self.negated,
            (_, None | Some(None)) => false,
        }
    }

    /// Whether the positive form of the operator holds for `value`.
    pub fn selects(&self, value: &str) -> bool {
        match &self.form {
            Form::Exists => true,
            Form::OneOf { values, ignore_case: false } => values.iter().any(|v| v.text == value),
            Form::OneOf { values, ignore_case: true } => {
                values.iter().any(|v| v.text.eq_ignore_ascii_case(value))
            }
            Form::Order(comparison, bound) => comparison.accepts(compare_values(value, &bound.text)),
            Form::Matches(pattern) => pattern.matches(value),
        }
    }

    pub fn is_negated(&self) -> bool {
        self.negated
    }

    pub fn takes_value(&self) -> bool {
        !matches!(self.form, Form::Exists)
    }

    /// Returns every value that [`Self::selects`], if they can be listed, so that an index can look them up.
    pub fn listed(&self) -> Option<impl Iterator<Item = &str>> {
        match &self.form {
            Form::OneOf { values, ignore_case: false } => {
                Some(values.iter().map(|value| value.text.as_str()))
            }
            _ => None,
        }
    }
}
