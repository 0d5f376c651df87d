//! Finds constraints that no instance could ever meet.
//!
//! The search tries every way of making the constraints true, and asks [`subject`] whether the tests
//! on each subject can then hold together. Both err towards "possible", as does running out of work,
//! so a contradiction that is reported is real.

mod subject;

use std::collections::BTreeSet;
use std::fmt;

use stowline_model::attribute::{CPU_ARCHITECTURE, OS_FAMILY, OS_TYPE};

use self::subject::{Assumption, Subject};
use crate::Span;
use crate::expression::{Expression, Term, TermKind, Test};
use crate::text::excerpt;

/// The search's budget, roughly in comparisons of one value with another. It is spent in a few milliseconds.
const WORK_LIMIT: usize = 500_000;
/// This limit bounds the stack, since the search recurses once for each `or` that it is inside.
const MAX_OPEN_CHOICES: usize = 200;
const MAX_QUOTED: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contradiction {
    /// One line that quotes the clashing constraints, and is safe to print.
    pub message: String,
    /// The clashing constraints, in the order given. Unless the work limit was reached, none of them could be
    /// left out.
    pub places: Vec<Place>,
}

impl fmt::Display for Contradiction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// The value of `runtimePlatform.operatingSystemFamily`.
    OsFamily,
    /// The value of `runtimePlatform.cpuArchitecture`.
    CpuArchitecture,
    /// One of the [clauses](Expression::clauses) of the expression at `index`.
    Expression { index: usize, span: Span },
}

struct Clause<'a> {
    place: Place,
    term: &'a Term,
    text: &'a str,
}

/// Returns the clash among a task's `runtimePlatform` and `memberOf` constraints, if one is certain.
///
/// All that is assumed of instances is that `ecs.os-type` is `linux` or `windows`, and that `ecs.os-family`
/// belongs to it.
pub fn contradiction(
    os_family: Option<&str>,
    cpu_architecture: Option<&str>,
    expressions: &[&Expression],
) -> Option<Contradiction> {
    let equals =
        |name, value: &str| Term { span: 0..0, kind: TermKind::Test(Test::attribute_equals(name, value)) };
    let platform = [
        os_family.map(|text| (Place::OsFamily, equals(OS_FAMILY, text), text)),
        cpu_architecture
            .map(|text| (Place::CpuArchitecture, equals(CPU_ARCHITECTURE, &text.to_ascii_lowercase()), text)),
    ];
    let mut clauses: Vec<Clause<'_>> = platform
        .iter()
        .flatten()
        .map(|(place, term, text)| Clause { place: place.clone(), term, text })
        .collect();
    for (index, expression) in expressions.iter().enumerate() {
        for (term, text) in expression.clauses() {
            clauses.push(Clause { place: Place::Expression { index, span: term.span.clone() }, term, text });
        }
    }

    let mut search = Search {
        work_left: WORK_LIMIT,
        assumed: Vec::new(),
        open_choices: 0,
        failed_subjects: BTreeSet::new(),
    };
    if search.possible(clauses.iter()) {
        return None;
    }
    clauses.retain(|clause| {
        clause.term.tests().into_iter().any(|test| search.failed_subjects.contains(&Subject::of(test)))
    });
    // Dropping from the end leaves the first clash when there are several.
    for index in (0..clauses.len()).rev() {
        if !search.possible(clauses[..index].iter().chain(&clauses[index + 1..])) {
            clauses.remove(index);
        }
    }
    Some(Contradiction { message: message(&clauses), places: clauses.into_iter().map(|c| c.place).collect() })
}

/// A term, and the truth value that it must have.
type Goal<'a> = (&'a Term, bool);

struct Search<'a> {
    work_left: usize,
    assumed: Vec<Assumption<'a>>,
    open_choices: usize,
    /// The subjects on which some way of meeting the constraints has failed.
    failed_subjects: BTreeSet<Subject<'a>>,
}

impl<'a> Search<'a> {
    fn possible<'c>(&mut self, clauses: impl Iterator<Item = &'c Clause<'a>>) -> bool
    where
        'a: 'c,
    {
        self.assumed.clear();
        self.work_left == 0 || self.meet(clauses.map(|clause| (clause.term, true)).collect(), Vec::new())
    }

    /// Whether all of `goals`, and one alternative of each of `choices`, can be added to what is assumed.
    fn meet(&mut self, mut goals: Vec<Goal<'a>>, mut choices: Vec<(&'a [Term], bool)>) -> bool {
        let mut touched = Vec::new();
        while let Some((term, wanted)) = goals.pop() {
            match (&term.kind, wanted) {
                (TermKind::Not(inner), _) => goals.push((inner, !wanted)),
                (TermKind::All(terms), true) | (TermKind::Any(terms), false) => {
                    goals.extend(terms.iter().map(|term| (term, wanted)));
                }
                (TermKind::All(terms), false) | (TermKind::Any(terms), true) => choices.push((terms, wanted)),
                (TermKind::Test(test), _) => {
                    self.assumed.push(Assumption { test, wanted });
                    touched.push(Subject::of(test));
                }
            }
        }
        touched.sort_unstable();
        touched.dedup();
        for subject in touched {
            let related: Vec<_> =
                self.assumed.iter().filter(|a| Subject::of(a.test) == subject).copied().collect();
            // One huge list is passed over, so that it cannot hide a plain clash on another subject.
            let cost = Some(subject.cost(&related)).filter(|&cost| cost <= WORK_LIMIT / 4);
            if !self.spend(self.assumed.len() + cost.unwrap_or(0)) {
                return true;
            }
            if cost.is_some() && !subject.possible(&related) {
                self.failed_subjects.insert(subject);
                return false;
            }
        }

        let Some((alternatives, wanted)) = choices.pop() else { return true };
        if self.open_choices == MAX_OPEN_CHOICES || !self.spend(alternatives.len() * (choices.len() + 1)) {
            return true;
        }
        let settled = self.assumed.len();
        self.open_choices += 1;
        let met = alternatives.iter().any(|alternative| {
            self.assumed.truncate(settled);
            self.meet(vec![(alternative, wanted)], choices.clone())
        });
        self.open_choices -= 1;
        met
    }

    fn spend(&mut self, work: usize) -> bool {
        self.work_left = self.work_left.saturating_sub(work);
        self.work_left > 0
    }
}

fn message(clauses: &[Clause<'_>]) -> String {
    let mut quoted: Vec<String> = clauses
        .iter()
        .take(MAX_QUOTED)
        .map(|clause| match clause.place {
            Place::OsFamily => format!("runtimePlatform.operatingSystemFamily {}", excerpt(clause.text)),
            Place::CpuArchitecture => {
                format!("runtimePlatform.cpuArchitecture {}", excerpt(&clause.text.to_ascii_uppercase()))
            }
            Place::Expression { .. } => format!("`{}`", excerpt(clause.text)),
        })
        .collect();
    if clauses.len() > MAX_QUOTED {
        quoted.push(format!("{} more", clauses.len() - MAX_QUOTED));
    }
    let last = quoted.pop().unwrap_or_default();
    let claim = match quoted.len() {
        0 => format!("{last} can never hold"),
        1 => format!("{} and {last} cannot both hold", quoted[0]),
        _ => format!("{} and {last} cannot all hold", quoted.join(", ")),
    };

    let tests: Vec<&Test> = clauses.iter().flat_map(|clause| clause.term.tests()).collect();
    let count =
        |wanted| tests.iter().filter(|t| matches!(t, Test::Attribute { name, .. } if name == wanted)).count();
    match (count(OS_TYPE), count(OS_FAMILY), tests.len()) {
        (1, 0, 1) => format!("{claim}, because {OS_TYPE} is always `linux` or `windows`"),
        (0, 1, 1) => format!("{claim}, because {OS_FAMILY} is always LINUX or a Windows family"),
        (1, 1, 2) => format!("{claim}, because an instance's OS family belongs to its OS type"),
        _ => claim,
    }
}
