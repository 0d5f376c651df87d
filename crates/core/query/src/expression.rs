//! Parsed expressions, and what they mean for one instance.

use std::fmt;
use std::sync::Arc;

use stowline_model::attribute::OS_FAMILY;
use stowline_model::time::Timestamp;

use crate::literal::{Literal, Version};
use crate::operator::Comparison;
use crate::predicate::{Form, Predicate};
use crate::{ParseError, Span, parser};

/// What an expression can ask of a container instance.
pub trait Instance {
    /// Returns `None` if the attribute is missing, and `Some(None)` if it has no value.
    fn attribute(&self, name: &str) -> Option<Option<&str>>;
    /// Returns the groups of the tasks on the instance, in any order. Repeats are harmless.
    fn task_groups(&self) -> impl Iterator<Item = &str>;
    fn agent_connected(&self) -> bool;
    fn ec2_instance_id(&self) -> &str;
    fn agent_version(&self) -> &str;
    fn running_tasks_count(&self) -> u32;
    fn registered_at(&self) -> Timestamp;
}

/// A parsed expression, which is cheap to clone.
#[derive(Clone)]
pub struct Expression {
    source: Arc<str>,
    root: Arc<Term>,
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self, ParseError> {
        Ok(Self { root: Arc::new(parser::parse(source)?), source: source.into() })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn root(&self) -> &Term {
        &self.root
    }

    pub fn matches(&self, instance: &impl Instance) -> bool {
        self.root.matches(instance)
    }

    /// Returns the operands of the outermost `and`s, each with its text. The expression holds when all do.
    pub fn clauses(&self) -> Vec<(&Term, &str)> {
        let (mut clauses, mut pending) = (Vec::new(), vec![self.root()]);
        while let Some(term) = pending.pop() {
            match &term.kind {
                TermKind::All(terms) => pending.extend(terms.iter().rev()),
                _ => clauses.push((term, &self.source[term.span.clone()])),
            }
        }
        clauses
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&self.source).finish()
    }
}

/// A part of an expression.
#[derive(Debug, Clone)]
pub struct Term {
    /// The span leaves out the parentheses around the term itself.
    pub span: Span,
    pub kind: TermKind,
}

#[derive(Debug, Clone)]
pub enum TermKind {
    All(Vec<Term>),
    Any(Vec<Term>),
    Not(Box<Term>),
    Test(Test),
}

impl Term {
    pub fn matches(&self, instance: &impl Instance) -> bool {
        match &self.kind {
            TermKind::All(terms) => terms.iter().all(|term| term.matches(instance)),
            TermKind::Any(terms) => terms.iter().any(|term| term.matches(instance)),
            TermKind::Not(term) => !term.matches(instance),
            TermKind::Test(test) => test.matches(instance),
        }
    }

    /// Returns the term's tests from left to right.
    pub fn tests(&self) -> Vec<&Test> {
        match &self.kind {
            TermKind::All(terms) | TermKind::Any(terms) => terms.iter().flat_map(Self::tests).collect(),
            TermKind::Not(term) => term.tests(),
            TermKind::Test(test) => vec![test],
        }
    }
}

/// A subject, an operator and its argument.
#[derive(Debug, Clone)]
pub enum Test {
    Attribute { name: String, name_span: Span, predicate: Predicate },
    TaskGroup(Predicate),
    AgentConnected(Predicate),
    Ec2InstanceId(Predicate),
    AgentVersion(Comparison, Version),
    RunningTasksCount(Comparison, i64),
    RegisteredAt(Comparison, Timestamp),
}

impl Test {
    /// Makes the test `attribute:NAME == VALUE`. It has no source, so its spans are empty.
    pub fn attribute_equals(name: &str, value: &str) -> Self {
        let values = vec![Literal { text: value.to_owned(), span: 0..0 }];
        Self::attribute(name, Form::OneOf { values, ignore_case: ignores_case(name) })
    }

    /// Makes the test `attribute:NAME exists`, with empty spans.
    pub fn attribute_exists(name: &str) -> Self {
        Self::attribute(name, Form::Exists)
    }

    fn attribute(name: &str, form: Form) -> Self {
        Self::Attribute {
            name: name.to_owned(),
            name_span: 0..0,
            predicate: Predicate { form, negated: false },
        }
    }

    pub fn matches(&self, instance: &impl Instance) -> bool {
        match self {
            Self::Attribute { name, predicate, .. } => predicate.accepts(instance.attribute(name)),
            Self::TaskGroup(predicate) => {
                instance.task_groups().any(|group| predicate.selects(group)) != predicate.negated
            }
            Self::AgentConnected(predicate) => {
                predicate.accepts(Some(Some(if instance.agent_connected() { "true" } else { "false" })))
            }
            Self::Ec2InstanceId(predicate) => predicate.accepts(Some(Some(instance.ec2_instance_id()))),
            Self::AgentVersion(comparison, version) => Version::of_agent(instance.agent_version())
                .is_some_and(|actual| comparison.accepts(actual.cmp(version))),
            Self::RunningTasksCount(comparison, count) => {
                comparison.accepts(i64::from(instance.running_tasks_count()).cmp(count))
            }
            Self::RegisteredAt(comparison, time) => comparison.accepts(instance.registered_at().cmp(time)),
        }
    }
}

/// Whether the attribute's values ignore case. AWS's own sources spell the Linux family both `LINUX` and
/// `linux`.
pub(crate) fn ignores_case(attribute: &str) -> bool {
    attribute == OS_FAMILY
}
