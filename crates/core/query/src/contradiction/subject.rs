//! Whether some value of one subject gives each of its tests the wanted truth.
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

/// Tests on different subjects never affect each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject<'a> {
    /// `ecs.os-type` and `ecs.os-family` together.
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

    /// A bound on the work of [`Self::possible`]: each value that is named is tried against each test.
    pub(super) fn cost(self, assumptions: &[Assumption<'_>]) -> usize {
        let (mut values, mut comparisons) = (if self == Self::Os { 1 << LINUX_FAMILY.len() } else { 1 }, 0);
        for assumption in assumptions {
            let (named, compared) = match wish(assumption).map(|wish| &wish.predicate.form) {
                Some(Form::OneOf { values, .. }) => (values.len(), values.len()),
                Some(Form::Matches(_)) => (1, PATTERN_COST),
                _ => (1, 1),
            };
            values += named;
            comparisons += compared;
        }
        values * comparisons
    }

    /// `assumptions` are all on this subject.
    pub(super) fn possible(self, assumptions: &[Assumption<'_>]) -> bool {
        let wishes: Vec<Wish<'_>> = assumptions.iter().filter_map(wish).collect();
        match self {
            Self::Os => os_possible(assumptions),
            Self::Attribute(_) => {
                all_met(&wishes, None) || all_met(&wishes, Some(None)) || some_value(&wishes)
            }
            Self::TaskGroup => {
                // An instance can hold many groups, so each that is asked for need only avoid the forbidden.
                let (asked, mut forbidden): (Vec<_>, Vec<_>) =
                    wishes.into_iter().partition(|wish| wish.positive());
                asked.into_iter().all(|wish| {
                    forbidden.push(wish);
                    let possible = some_value(&forbidden);
                    forbidden.pop();
                    possible
                })
            }
            Self::AgentConnected => {
                ["true", "false"].into_iter().any(|value| all_met(&wishes, Some(Some(value))))
            }
            Self::Ec2InstanceId => some_value(&wishes),
            Self::AgentVersion => version_possible(assumptions),
            Self::RunningTasksCount => integer_possible(assumptions, 0),
            Self::RegisteredAt => integer_possible(assumptions, i64::MIN),
        }
    }
}

/// An assumption about a text value.
#[derive(Clone, Copy)]
struct Wish<'a> {
    predicate: &'a Predicate,
    wanted: bool,
}

impl Wish<'_> {
    /// Whether the positive form of the operator must hold, given that there is a value.
    fn positive(&self) -> bool {
        self.wanted != self.predicate.negated
    }
}

fn wish<'a>(assumption: &Assumption<'a>) -> Option<Wish<'a>> {
    match assumption.test {
        Test::Attribute { predicate, .. }
        | Test::TaskGroup(predicate)
        | Test::AgentConnected(predicate)
        | Test::Ec2InstanceId(predicate) => Some(Wish { predicate, wanted: assumption.wanted }),
        Test::AgentVersion(..) | Test::RunningTasksCount(..) | Test::RegisteredAt(..) => None,
    }
}

fn all_met(wishes: &[Wish<'_>], attribute: Option<Option<&str>>) -> bool {
    wishes.iter().all(|wish| wish.predicate.accepts(attribute) == wish.wanted)
}

/// A list that the value must be in, if there is one.
fn candidates<'a>(wishes: &[Wish<'a>]) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    wishes.iter().find_map(|wish| match &wish.predicate.form {
        Form::OneOf { values, .. } if wish.positive() => Some(values.iter().map(|value| value.text.as_str())),
        _ => None,
    })
}

/// For subjects whose values are case-sensitive.
fn some_value(wishes: &[Wish<'_>]) -> bool {
    match candidates(wishes) {
        Some(mut values) => values.any(|value| all_met(wishes, Some(Some(value)))),
        None => unlisted_value(wishes),
    }
}

/// Looks only at what holds whatever the lists say.
fn unlisted_value(wishes: &[Wish<'_>]) -> bool {
    let agree = |first: &Wish<'_>, second: &Wish<'_>| match (&first.predicate.form, &second.predicate.form) {
        (Form::Exists, _) => first.positive(),
        (Form::Matches(a), Form::Matches(b)) => a.source != b.source || first.positive() == second.positive(),
        _ => true,
    };
    wishes.iter().all(|first| wishes.iter().all(|second| agree(first, second))) && range_has_value(wishes)
}

/// A value that is not a number is ordered bytewise even against numbers: `2a` is above 10 and below 5.
/// So a range is empty only if it is empty both for numbers and for other text.
fn range_has_value(wishes: &[Wish<'_>]) -> bool {
    let bounds: Vec<(Comparison, &str)> = wishes
        .iter()
        .filter_map(|wish| match &wish.predicate.form {
            Form::Order(comparison, bound) => {
                Some((if wish.positive() { *comparison } else { comparison.opposite() }, bound.text.as_str()))
            }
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
    let on = |attribute: &str| -> Vec<Wish<'_>> {
        let named = |a: &&Assumption<'_>| matches!(a.test, Test::Attribute { name, .. } if name == attribute);
        assumptions.iter().filter(named).filter_map(wish).collect()
    };
    let (on_type, on_family) = (on(OS_TYPE), on(OS_FAMILY));
    let family_possible = |os| match os {
        OsType::Linux => spellings(LINUX_FAMILY).any(|family| all_met(&on_family, Some(Some(&family)))),
        OsType::Windows => {
            // A listed family stands for all its spellings, which only other lists treat alike.
            let lists: Vec<_> = on_family
                .iter()
                .filter(|wish| matches!(wish.predicate.form, Form::OneOf { .. }))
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

/// `word` in every mixture of upper and lower case.
fn spellings(word: &str) -> impl Iterator<Item = String> {
    (0..1u32 << word.len()).map(move |lowered| {
        word.char_indices()
            .map(|(at, c)| if lowered >> at & 1 == 1 { c.to_ascii_lowercase() } else { c })
            .collect()
    })
}

/// The truth of a comparison changes only at its literal, so the literals and their neighbours decide.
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
