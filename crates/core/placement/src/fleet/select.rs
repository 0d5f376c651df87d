//! Tests, terms and rules as sets of instances. Every set returned spans the fleet, and holds only
//! instances that are present.

use fixedbitset::FixedBitSet;
use stowline_query::{Term, TermKind, Test};

use super::{Fleet, Slot};
use crate::request::Request;
use crate::rule::{ASSUMED_CAPABILITIES_KEY, Rule};

impl Fleet {
    /// Returns the instances that pass `rule` now.
    pub(crate) fn passing(&self, rule: &Rule, request: &Request) -> FixedBitSet {
        match rule {
            Rule::Active => self.active.clone(),
            Rule::Connected => self.connected.clone(),
            Rule::Unimpaired | Rule::NotSetAside => {
                let mut set = self.present.clone();
                self.faults(rule).keys().for_each(|&slot| set.remove(slot));
                set
            }
            Rule::Instance(id) => {
                let mut set = FixedBitSet::with_capacity(self.slots());
                set.extend(self.slot(*id));
                set
            }
            Rule::Providers(_) | Rule::Attribute(..) => self.meeting([rule].into_iter()),
            Rule::LinuxFirst(test) => self.select_test(test),
            Rule::MemberOf(clause) => self.select(&clause.term),
            Rule::DistinctInstance => {
                let mut set = self.present.clone();
                self.groups.shares(request.group()).for_each(|(slot, _)| set.remove(slot));
                set
            }
            Rule::Amount(resource) => {
                let needed = resource.needed(request.demand());
                let words = self.free(*resource).chunks(usize::BITS as usize).map(|amounts| {
                    amounts
                        .iter()
                        .enumerate()
                        .fold(0, |word, (bit, &free)| word | usize::from(free >= needed) << bit)
                });
                let mut set = FixedBitSet::with_capacity_and_blocks(self.slots(), words);
                set.intersect_with(&self.present);
                set
            }
            Rule::Ports(_) | Rule::PortLimit(_) => self.scan(|slot| self.view(slot).passes(rule, request)),
        }
    }

    /// Returns the instances of the kind that these rules ask for, however busy they are.
    pub(crate) fn meeting<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> FixedBitSet {
        let sets = rules.filter_map(|rule| match rule {
            Rule::Providers(providers) => {
                providers.iter().map(|(_, test)| self.select_test(test)).reduce(|set, other| &set | &other)
            }
            Rule::Attribute(requirement, test) => {
                let mut set = self.select_test(test);
                if requirement.is_assumed() {
                    self.attributes.add_holders(ASSUMED_CAPABILITIES_KEY, None, &mut set);
                }
                Some(set)
            }
            Rule::MemberOf(clause) => Some(self.select_when_idle(&clause.term)),
            _ => None,
        });
        sets.reduce(|set, other| &set & &other).unwrap_or_else(|| self.present.clone())
    }

    pub(crate) fn select(&self, term: &Term) -> FixedBitSet {
        self.combine(term, true, &|_, _| false)
    }

    /// Returns the instances that would match `term` if connection and load were no obstacle. A test that
    /// requires a task of some group still counts, because only instances that run one can meet it.
    fn select_when_idle(&self, term: &Term) -> FixedBitSet {
        self.combine(term, true, &|test, wanted| match test {
            Test::AgentConnected(_) | Test::RunningTasksCount(..) => true,
            Test::TaskGroup(predicate) => wanted == predicate.is_negated(),
            _ => false,
        })
    }

    /// Returns the instances on which `term` has the value `wanted`. A test that is `waived` counts as having
    /// the value needed.
    fn combine(&self, term: &Term, wanted: bool, waived: &dyn Fn(&Test, bool) -> bool) -> FixedBitSet {
        match (&term.kind, wanted) {
            (TermKind::Not(inner), _) => self.combine(inner, !wanted, waived),
            (TermKind::All(terms), true) | (TermKind::Any(terms), false) => {
                terms.iter().fold(self.present.clone(), |mut set, term| {
                    set.intersect_with(&self.combine(term, wanted, waived));
                    set
                })
            }
            (TermKind::Any(terms), true) | (TermKind::All(terms), false) => {
                terms.iter().fold(self.empty_set(), |mut set, term| {
                    set.union_with(&self.combine(term, wanted, waived));
                    set
                })
            }
            (TermKind::Test(test), _) if waived(test, wanted) => self.present.clone(),
            (TermKind::Test(test), _) => self.complement_if(!wanted, self.select_test(test)),
        }
    }

    pub(crate) fn select_test(&self, test: &Test) -> FixedBitSet {
        let mut set = self.empty_set();
        match test {
            Test::Attribute { name, predicate, .. } if predicate.takes_value() => {
                self.attributes.add_holders(name, Some(predicate), &mut set);
                set
            }
            Test::Attribute { name, predicate, .. } => {
                self.attributes.add_holders(name, None, &mut set);
                self.complement_if(predicate.is_negated(), set)
            }
            Test::TaskGroup(predicate) => {
                self.groups.add_hosts(predicate, &mut set);
                self.complement_if(predicate.is_negated(), set)
            }
            Test::AgentConnected(predicate) => {
                for connected in [true, false] {
                    if predicate.accepts(Some(Some(&connected.to_string()))) {
                        set.union_with(&self.complement_if(!connected, self.connected.clone()));
                    }
                }
                set
            }
            Test::Ec2InstanceId(_)
            | Test::AgentVersion(..)
            | Test::RunningTasksCount(..)
            | Test::RegisteredAt(..) => self.scan(|slot| test.matches(&self.view(slot))),
        }
    }

    fn scan(&self, passes: impl Fn(Slot) -> bool) -> FixedBitSet {
        let mut set = self.empty_set();
        set.extend(self.present.ones().filter(|&slot| passes(slot)));
        set
    }

    fn empty_set(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.slots())
    }

    fn complement_if(&self, condition: bool, mut set: FixedBitSet) -> FixedBitSet {
        if condition {
            set.symmetric_difference_with(&self.present);
        }
        set
    }
}
