//! The rule for a task that names no OS: if both Linux and Windows instances suit it, it uses Linux.
//!
//! Whether an instance suits a task must not depend on how busy it is. Otherwise a Linux image would
//! spill onto Windows just when the Linux instances are full, draining or away.

use fixedbitset::FixedBitSet;
use stowline_model::attribute::OS_TYPE;
use stowline_model::platform::OsType;
use stowline_query::Test;

use crate::fleet::Fleet;
use crate::request::Request;
use crate::rule::Rule;

pub(crate) struct OsChoice<'a> {
    request: &'a Request,
    /// Linux, then Windows. `None` unless the fleet has both.
    systems: Option<[FixedBitSet; 2]>,
    fleet: &'a Fleet,
}

impl<'a> OsChoice<'a> {
    pub(crate) fn new(fleet: &'a Fleet, request: &'a Request) -> Self {
        let systems = [OsType::Linux, OsType::Windows]
            .map(|os| fleet.select_test(&Test::attribute_equals(OS_TYPE, os.as_str())));
        Self { request, systems: systems.iter().all(|set| !set.is_clear()).then_some(systems), fleet }
    }

    /// Whether only Linux is used, supposing that the request's rule at `dropped` were gone.
    fn linux_only(&self, dropped: Option<usize>) -> bool {
        let Some(systems) = &self.systems else { return false };
        let rules = self.request.rules().iter().enumerate();
        let kept = rules.filter(|&(index, _)| Some(index) != dropped).map(|(_, rule)| rule);
        if kept.clone().any(Rule::names_os) {
            return false;
        }
        let suited = self.meeting(kept);
        systems.iter().all(|system| !system.is_disjoint(&suited))
    }

    /// The instances of the kind that these rules ask for, however busy they are.
    fn meeting(&self, rules: impl Iterator<Item = &'a Rule>) -> FixedBitSet {
        let mut suited = self.fleet.present().clone();
        for rule in rules {
            match rule {
                Rule::Attribute(_, test) => suited.intersect_with(&self.fleet.select_test(test)),
                Rule::MemberOf(clause) => suited.intersect_with(&self.fleet.select_when_idle(&clause.term)),
                _ => {}
            }
        }
        suited
    }

    /// The instances that suit the request, under this rule too.
    pub(crate) fn suited(&self) -> FixedBitSet {
        let mut suited = self.meeting(self.request.rules().iter());
        self.narrow(&mut suited, usize::MAX);
        suited
    }

    /// Removes from `set` the instances that would be passed over if the rule at `dropped` were gone.
    pub(crate) fn narrow(&self, set: &mut FixedBitSet, dropped: usize) {
        if let Some([linux, _]) = self.systems.as_ref().filter(|_| self.linux_only(Some(dropped))) {
            set.intersect_with(linux);
        }
    }

    /// The request's rules that apply to this fleet, each with its index.
    pub(crate) fn rules_in_force(&self) -> impl Iterator<Item = (usize, &'a Rule)> + use<'a> {
        let linux_only = self.linux_only(None);
        let rules = self.request.rules().iter().enumerate();
        rules.filter(move |(_, rule)| linux_only || !matches!(rule, Rule::LinuxFirst(_)))
    }
}
