//! The rule for a task that names no OS: if instances or node groups of both systems suit it, it uses Linux.
//!
//! Whether an instance suits a task must not depend on how busy it is. Otherwise a Linux image would spill
//! onto Windows just when the Linux instances are full, draining or disconnected.

use fixedbitset::FixedBitSet;
use stowline_model::attribute::OS_TYPE;
use stowline_model::platform::OsType;
use stowline_query::Test;

use crate::fleet::Fleet;
use crate::request::Request;
use crate::rule::Rule;

pub(crate) struct OsChoice<'a> {
    request: &'a Request,
    /// Whether the instances and node groups include both systems.
    mixed: bool,
    fleet: &'a Fleet,
}

impl Fleet {
    fn of_system(&self, os: OsType) -> FixedBitSet {
        self.select_test(&Test::attribute_equals(OS_TYPE, os.as_str()))
    }

    /// Says, for Linux and then Windows, whether an instance or a node group of that system meets the rules.
    pub(crate) fn systems_meeting<'a>(&self, rules: impl Iterator<Item = &'a Rule> + Clone) -> [bool; 2] {
        self.with_group_templates().fold([false; 2], |[linux, windows], fleet| {
            let suited = fleet.meeting(rules.clone());
            let suits = |os| !fleet.of_system(os).is_disjoint(&suited);
            [linux || suits(OsType::Linux), windows || suits(OsType::Windows)]
        })
    }
}

impl<'a> OsChoice<'a> {
    pub(crate) fn new(fleet: &'a Fleet, request: &'a Request) -> Self {
        Self { request, mixed: fleet.systems_meeting(std::iter::empty()) == [true; 2], fleet }
    }

    /// Whether only Linux is used, supposing that the request's rule at `dropped` were gone.
    fn linux_only(&self, dropped: Option<usize>) -> bool {
        let rules = self.request.rules().iter().enumerate();
        let kept = rules.filter(|&(index, _)| Some(index) != dropped).map(|(_, rule)| rule);
        self.mixed && !kept.clone().any(Rule::names_os) && self.fleet.systems_meeting(kept) == [true; 2]
    }

    /// Returns the instances that meet the request's constraints and this choice of OS.
    pub(crate) fn suited(&self) -> FixedBitSet {
        let mut suited = self.fleet.meeting(self.request.rules().iter());
        self.narrow(&mut suited, usize::MAX);
        suited
    }

    /// Removes from `set` the instances that would be passed over if the rule at `dropped` were gone.
    pub(crate) fn narrow(&self, set: &mut FixedBitSet, dropped: usize) {
        if self.linux_only(Some(dropped)) {
            set.intersect_with(&self.fleet.of_system(OsType::Linux));
        }
    }

    /// Returns the request's rules that apply to this fleet, each with its index.
    pub(crate) fn rules_in_force(&self) -> impl Iterator<Item = (usize, &'a Rule)> + use<'a> {
        let fleet = self.fleet;
        let linux_only = self.linux_only(None);
        let avoids =
            !fleet.faults(&Rule::NotSetAside).is_empty() && fleet.has_working(self.request, self.suited());
        self.request.rules().iter().enumerate().filter(move |(_, rule)| match rule {
            Rule::LinuxFirst(_) => linux_only,
            Rule::Unimpaired => !fleet.faults(rule).is_empty(),
            Rule::NotSetAside => avoids,
            _ => true,
        })
    }
}
