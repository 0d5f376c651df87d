//! The operators of a test, and their spellings.

use std::cmp::Ordering;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Whether the comparison holds. `ordering` is that of the instance's value against the literal.
    pub const fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// Returns false if this is a lower bound and `upper` an upper one, with nothing between them. `order` is
    /// that of this bound's value against the other's.
    pub(crate) const fn overlaps(self, upper: Self, order: Ordering) -> bool {
        match (self, upper) {
            (Self::GreaterOrEqual, Self::LessOrEqual) => order.is_le(),
            (Self::Greater | Self::GreaterOrEqual, Self::Less | Self::LessOrEqual) => order.is_lt(),
            _ => true,
        }
    }

    pub(crate) const fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Compare(Comparison),
    Exists { negated: bool },
    In { negated: bool },
    Matches { negated: bool },
}

/// The operators' spellings. Each symbol comes before any that is a prefix of it.
pub(crate) const SPELLINGS: [(&str, Operator); 22] = [
    ("==", Operator::Compare(Comparison::Equal)),
    ("equals", Operator::Compare(Comparison::Equal)),
    ("!=", Operator::Compare(Comparison::NotEqual)),
    ("not_equals", Operator::Compare(Comparison::NotEqual)),
    (">=", Operator::Compare(Comparison::GreaterOrEqual)),
    ("greater_than_equal", Operator::Compare(Comparison::GreaterOrEqual)),
    (">", Operator::Compare(Comparison::Greater)),
    ("greater_than", Operator::Compare(Comparison::Greater)),
    ("<=", Operator::Compare(Comparison::LessOrEqual)),
    ("less_than_equal", Operator::Compare(Comparison::LessOrEqual)),
    ("<", Operator::Compare(Comparison::Less)),
    ("less_than", Operator::Compare(Comparison::Less)),
    ("exists", Operator::Exists { negated: false }),
    ("!exists", Operator::Exists { negated: true }),
    ("not_exists", Operator::Exists { negated: true }),
    ("in", Operator::In { negated: false }),
    ("!in", Operator::In { negated: true }),
    ("not_in", Operator::In { negated: true }),
    ("=~", Operator::Matches { negated: false }),
    ("matches", Operator::Matches { negated: false }),
    ("!~", Operator::Matches { negated: true }),
    ("not_matches", Operator::Matches { negated: true }),
];
