//! Decides whether some value of one subject gives each of its tests the wanted result.
//!
//! "No" is certain. "Yes" may mean "cannot tell": patterns are compared with values, never with each other.

use std::cmp::Ordering;

use stowline_model::attribute::{OS_FAMILY, OS_TYPE};
use stowline_model::platform::{LINUX_FAMILY, OsType};

use crate::expression::Test;
use crate::literal::{Decimal, Version};
use crate::operator::Comparison;
use crate::predicate::{Form, Predicate};

/// The cost of running a pattern once, in comparisons.
const PATTERN_COST: usize = 20;

#[derive(Clone, Copy)]
pub(super) struct Assumption<'a> {
    pub(super) test: &'a Test,
    pub(super) wanted: bool,
}

/// What a test examines. Tests on different subjects never affect each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject<'a> {
    /// The attributes `ecs.os-type` and `ecs.os-family`, taken together.
    Os,
    Attribute(&'a str),
    TaskGroup,
    AgentConnected,
    Ec2InstanceId,
    AgentVersion,
    RunningTasksCount,
    RegisteredAt,
}

impl<'a> Subject<'a> {
    pub(super) fn of(test: &'a Test) -> Self {
        match test {
            Test::Attribute { name, .. } if name == OS_TYPE || name == OS_FAMILY => Self::Os,
            Test::Attribute { name, .. } => Self::Attribute(name),
            Test::TaskGroup(_) => Self::TaskGroup,
            Test::AgentConnected(_) => Self::AgentConnected,
            Test::Ec2InstanceId(_) => Self::Ec2InstanceId,
            Test::AgentVersion(..) => Self::AgentVersion,
            Test::RunningTasksCount(..) => Self::RunningTasksCount,
            Test::RegisteredAt(..) => Self::RegisteredAt,
        }
    }

    /// Returns a bound on the work of [`Self::possible`], which tries each value that is named against each
    /// test.
    pub(super) fn cost(self, assumptions: &[Assumption<'_>]) -> usize {
        let (mut values, mut comparisons) = (if self == Self::Os { 1 << LINUX_FAMILY.len() } else { 1 }, 0);
        for assumption in assumptions {
            let (named, compared) = match condition(assumption).map(|condition| &condition.predicate.form) {
                Some(Form::OneOf { values, .. }) => (values.len(), values.len()),
                Some(Form::Matches(_)) => (1, PATTERN_COST),
                _ => (1, 1),
            };
            values += named;
            comparisons += compared;
        }
        values * comparisons
    }

    /// Whether the assumptions, which must all be on this subject, can hold together.
    pub(super) fn possible(self, assumptions: &[Assumption<'_>]) -> bool {
        let conditions: Vec<TextCondition<'_>> = assumptions.iter().filter_map(condition).collect();
        match self {
            Self::Os => os_possible(assumptions),
            Self::Attribute(_) => {
                all_met(&conditions, None) || all_met(&conditions, Some(None)) || some_value(&conditions)
            }
            Self::TaskGroup => {
                // An instance can hold many groups, so each that is asked for need only avoid the forbidden.
                let (asked, mut forbidden): (Vec<_>, Vec<_>) =
                    conditions.into_iter().partition(|condition| condition.positive());
                asked.into_iter().all(|condition| {
                    forbidden.push(condition);
                    let possible = some_value(&forbidden);
                    forbidden.pop();
                    possible
                })
            }
            Self::AgentConnected => {
                ["true", "false"].into_iter().any(|value| all_met(&conditions, Some(Some(value))))
            }
            Self::Ec2InstanceId => some_value(&conditions),
            Self::AgentVersion => version_possible(assumptions),
            Self::RunningTasksCount => integer_possible(assumptions, 0),
            Self::RegisteredAt => integer_possible(assumptions, i64::MIN),
        }
    }
}

/// An assumption about a text value.
#[derive(Clone, Copy)]
struct TextCondition<'a> {
    predicate: &'a Predicate,
    wanted: bool,
}

impl TextCondition<'_> {
    /// Whether the positive form of the operator must hold, given that there is a value.
    fn positive(&self) -> bool {
        self.wanted != self.predicate.negated
    }
}

fn condition<'a>(assumption: &Assumption<'a>) -> Option<TextCondition<'a>> {
    match assumption.test {
        Test::Attribute { predicate, .. }
        | Test::TaskGroup(predicate)
        | Test::AgentConnected(predicate)
        | Test::Ec2InstanceId(predicate) => Some(TextCondition { predicate, wanted: assumption.wanted }),
        Test::AgentVersion(..) | Test::RunningTasksCount(..) | Test::RegisteredAt(..) => None,
    }
}

fn all_met(conditions: &[TextCondition<'_>], attribute: Option<Option<&str>>) -> bool {
    conditions.iter().all(|condition| condition.predicate.accepts(attribute) == condition.wanted)
}

/// Returns a list that the value must be in, if there is one.
fn candidates<'a>(conditions: &[TextCondition<'a>]) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    conditions.iter().find_map(|condition| match &condition.predicate.form {
        Form::OneOf { values, .. } if condition.positive() => {
            Some(values.iter().map(|value| value.text.as_str()))
        }
        _ => None,
    })
}

/// Whether some value meets all the conditions. The subject's values must be case-sensitive.
fn some_value(conditions: &[TextCondition<'_>]) -> bool {
    match candidates(conditions) {
        Some(mut values) => values.any(|value| all_met(conditions, Some(Some(value)))),
        None => unlisted_value(conditions),
    }
}

/// Whether some value could meet the conditions, leaving those with lists aside.
fn unlisted_value(conditions: &[TextCondition<'_>]) -> bool {
    let agree = |first: &TextCondition<'_>, second: &TextCondition<'_>| match (
        &first.predicate.form,
        &second.predicate.form,
    ) {
        (Form::Exists, _) => first.positive(),
        (Form::Matches(a), Form::Matches(b)) => a.source != b.source || first.positive() == second.positive(),
        _ => true,
    };
    conditions.iter().all(|first| conditions.iter().all(|second| agree(first, second)))
        && range_has_value(conditions)
}

/// Whether some value lies within the bounds. One that is not a number is ordered bytewise even against
/// numbers: `2a` is above 10 and below 5. So a range is empty only if it is empty both for numbers and for
/// other text.
fn range_has_value(conditions: &[TextCondition<'_>]) -> bool {
    let bounds: Vec<(Comparison, &str)> = conditions
        .iter()
        .filter_map(|condition| match &condition.predicate.form {
            Form::Order(comparison, bound) => Some((
                if condition.positive() { *comparison } else { comparison.opposite() },
                bound.text.as_str(),
            )),
            _ => None,
        })
        .collect();
    let open = |compare: fn(&str, &str) -> Option<Ordering>| {
        bounds.iter().all(|&(above, low)| {
            bounds
                .iter()
                .all(|&(below, high)| compare(low, high).is_none_or(|order| above.overlaps(below, order)))
        })
    };
    open(|low, high| Some(low.cmp(high)))
        || open(|low, high| match (Decimal::parse(low), Decimal::parse(high)) {
            (Some(low), Some(high)) => Some(low.compare(high)),
            (None, None) => Some(low.cmp(high)),
            _ => None,
        })
}

fn os_possible(assumptions: &[Assumption<'_>]) -> bool {
    let on = |attribute: &str| -> Vec<TextCondition<'_>> {
        let named = |a: &&Assumption<'_>| matches!(a.test, Test::Attribute { name, .. } if name == attribute);
        assumptions.iter().filter(named).filter_map(condition).collect()
    };
    let (on_type, on_family) = (on(OS_TYPE), on(OS_FAMILY));
    let family_possible = |os| match os {
        OsType::Linux => spellings(LINUX_FAMILY).any(|family| all_met(&on_family, Some(Some(&family)))),
        OsType::Windows => {
            // A listed family stands for all its spellings, which only other lists treat alike.
            let lists: Vec<_> = on_family
                .iter()
                .filter(|condition| matches!(condition.predicate.form, Form::OneOf { .. }))
                .copied()
                .collect();
            let fits = |family| OsType::of_family(family) == Some(os) && all_met(&lists, Some(Some(family)));
            unlisted_value(&on_family) && candidates(&lists).is_none_or(|mut families| families.any(fits))
        }
    };
    [OsType::Linux, OsType::Windows]
        .into_iter()
        .any(|os| all_met(&on_type, Some(Some(os.as_str()))) && family_possible(os))
}

/// Returns `word` in every mixture of upper and lower case.
fn spellings(word: &str) -> impl Iterator<Item = String> {
    (0..1u32 << word.len()).map(move |lowered| {
        word.char_indices()
            .map(|(at, c)| if lowered >> at & 1 == 1 { c.to_ascii_lowercase() } else { c })
            .collect()
    })
}

/// Whether some integer meets the assumptions. A comparison's result changes only at its literal, so the
/// literals and their neighbours decide.
fn integer_possible(assumptions: &[Assumption<'_>], least: i64) -> bool {
    let tests: Vec<(Comparison, i64, bool)> = assumptions
        .iter()
        .filter_map(|assumption| match *assumption.test {
            Test::RunningTasksCount(comparison, count) => Some((comparison, count, assumption.wanted)),
            Test::RegisteredAt(comparison, time) => Some((comparison, time.0, assumption.wanted)),
            _ => None,
        })
        .collect();
    let mut values = tests.iter().flat_map(|&(_, n, _)| [n, n.saturating_add(1)]).chain([least]);
    values.any(|value| value >= least && all_compare(&tests, &value))
}

fn version_possible(assumptions: &[Assumption<'_>]) -> bool {
    let tests: Vec<(Comparison, Version, bool)> = assumptions
        .iter()
        .filter_map(|assumption| match assumption.test {
            Test::AgentVersion(comparison, version) => {
                Some((*comparison, version.clone(), assumption.wanted))
            }
            _ => None,
        })
        .collect();
    let longest = tests.iter().map(|(_, version, _)| version.length()).max().unwrap_or(0);
    // An agent whose version cannot be read fails every test.
    tests.iter().all(|&(_, _, wanted)| !wanted)
        || all_compare(&tests, &Version::default())
        || tests.iter().any(|(_, v, _)| all_compare(&tests, v) || all_compare(&tests, &v.just_above(longest)))
}

fn all_compare<T: Ord>(tests: &[(Comparison, T, bool)], value: &T) -> bool {
    tests.iter().all(|(comparison, literal, wanted)| comparison.accepts(value.cmp(literal)) == *wanted)
}
