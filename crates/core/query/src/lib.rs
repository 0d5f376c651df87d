//! The cluster query language of `memberOf` constraints and instance filters.
//!
//! [`Expression::parse`] checks everything that can be wrong with an expression, so evaluating one never
//! fails. [`contradiction`] and [`advice`] examine expressions with no cluster at hand.

mod advice;
mod contradiction;
mod error;
mod expression;
mod literal;
mod operator;
mod parser;
mod pattern;
mod predicate;
mod text;

pub use advice::{Advice, advice};
pub use contradiction::{Contradiction, Place, contradiction};
pub use error::ParseError;
pub use expression::{Expression, Instance, Term, TermKind, Test};
pub use literal::Version;
pub use operator::Comparison;
pub use predicate::Predicate;
pub use text::{escape, excerpt};

/// Byte offsets into an expression's source.
pub type Span = std::ops::Range<usize>;

/// The longest expression, in characters.
pub const MAX_LENGTH: usize = 2000;
/// The deepest nesting. A `(` is one level, and so is a `not` with or without its `(`.
pub const MAX_DEPTH: usize = 32;
