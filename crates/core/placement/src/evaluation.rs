//! Every rule applied to every instance, and what that shows: the funnel, the nearest instances and
//! the changes that would help.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use stowline_query::Instance;

use crate::explanation::{Check, FunnelStep, NearMiss, Relaxation};
use crate::fleet::{Fleet, Slot, View};
use crate::os_choice::OsChoice;
use crate::request::Request;
use crate::rule::Rule;
use crate::wording;

const MAX_NEAREST: usize = 5;
const MAX_FAILURES: usize = 10;

pub(crate) struct Evaluation<'a> {
    fleet: &'a Fleet,
    request: &'a Request,
    os_choice: OsChoice<'a>,
    /// The steps, with one for each rule in force, in order.
    steps: Vec<Step<'a>>,
    /// For each slot, the copies that are assumed to be there already.
    planned: Vec<u32>,
}

struct Step<'a> {
    /// The rule's index among the request's rules.
    index: usize,
    rule: &'a Rule,
    passing: FixedBitSet,
}

/// How far an instance is from taking the task. The fields are in order of weight.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// How many constraints the instance fails. One of the right kind is nearer than any other, even if it is
    /// full or unavailable.
    failed_constraints: u32,
    /// How early the instance's first failure comes: from 0 for lack of room, up to 4 for belonging to
    /// another provider.
    earliness: u8,
    failed_rules: u32,
    /// The missing part of each amount, in thousandths of the need, summed.
    shortfall: u32,
    id_rank: u32,
}

impl<'a> Evaluation<'a> {
    pub(crate) fn new(fleet: &'a Fleet, request: &'a Request) -> Self {
        let os_choice = OsChoice::new(fleet, request);
        let step = |(index, rule)| Step { index, rule, passing: fleet.passing(rule, request) };
        let steps = os_choice.rules_in_force().map(step).collect();
        Self { fleet, request, os_choice, steps, planned: vec![0; fleet.slots()] }
    }

    /// Assumes that `copies` of the task have been placed on the instance.
    pub(crate) fn assume_placed(&mut self, slot: Slot, copies: u32) {
        self.planned[slot] = copies;
        let view = self.view(slot);
        for step in self.steps.iter_mut().filter(|step| step.rule.changes_with_tasks()) {
            step.passing.set(slot, view.passes(step.rule, self.request));
        }
    }

    fn view(&self, slot: Slot) -> View<'a> {
        self.fleet.view(slot).with(self.request, self.planned[slot])
    }

    pub(crate) fn eligible(&self) -> FixedBitSet {
        self.steps.iter().fold(self.fleet.present().clone(), |set, step| &set & &step.passing)
    }

    pub(crate) fn funnel(&self) -> Vec<FunnelStep> {
        let mut left = self.fleet.present().clone();
        let instances = size(&left);
        let narrow = |step: &Step<'_>| {
            let before = size(&left);
            left.intersect_with(&step.passing);
            let remaining = size(&left);
            FunnelStep {
                kind: step.rule.kind(),
                rule: wording::label(step.rule, self.request),
                removed: before - remaining,
                remaining,
                failing: instances - size(&step.passing),
            }
        };
        self.steps.iter().map(narrow).collect()
    }

    /// Returns the checks that the instance fails, in order.
    pub(crate) fn failed_checks(&self, slot: Slot) -> Vec<Check> {
        let failed = self.steps.iter().filter(|step| !step.passing.contains(slot));
        failed.map(|step| wording::check(step.rule, self.request, &self.view(slot))).collect()
    }

    /// Returns each slot's distance, and the step that it fails first.
    fn distances(&self) -> Vec<(Distance, Option<usize>)> {
        let start = |&id_rank| (Distance { id_rank, ..Distance::default() }, None);
        let mut distances: Vec<_> = self.fleet.id_rank().iter().map(start).collect();
        for (at, step) in self.steps.iter().enumerate() {
            let earliness = match step.rule {
                Rule::Active | Rule::Connected | Rule::Unimpaired | Rule::NotSetAside => 3,
                Rule::Instance(_) | Rule::Providers(_) => 4,
                Rule::Attribute(..) | Rule::LinuxFirst(_) => 2,
                Rule::MemberOf(_) => 1,
                Rule::DistinctInstance | Rule::Amount(_) | Rule::Ports(_) | Rule::PortLimit(_) => 0,
            };
            for slot in (self.fleet.present() ^ &step.passing).ones() {
                let (distance, first) = &mut distances[slot];
                if first.is_none() {
                    (distance.earliness, *first) = (earliness, Some(at));
                }
                distance.failed_constraints += u32::from(step.rule.is_constraint());
                distance.failed_rules += 1;
                if let Rule::Amount(resource) = *step.rule {
                    let needed = u64::from(resource.needed(self.request.demand()));
                    distance.shortfall +=
                        (1000 - u64::from(self.view(slot).free(resource)) * 1000 / needed) as u32;
                }
            }
        }
        distances
    }

    /// Returns the instances for RunTask to report, nearest first, each with its reason. So that no cause is
    /// crowded out, places go first to the nearest for each reason, then to the nearest for each rule.
    pub(crate) fn rejected(&self) -> Vec<(Slot, &'static str)> {
        let distances = self.distances();
        let mut all: Vec<(Distance, Slot, usize)> = self
            .fleet
            .present()
            .ones()
            .filter_map(|slot| Some((distances[slot].0, slot, distances[slot].1?)))
            .collect();

        let mut for_each_rule = BTreeMap::new();
        for &entry in &all {
            let nearest = for_each_rule.entry(entry.2).or_insert(entry);
            *nearest = entry.min(*nearest);
        }
        let mut for_each_rule: Vec<_> = for_each_rule.into_values().collect();
        for_each_rule.sort_unstable();
        let reason = |&(_, _, step): &(Distance, Slot, usize)| self.steps[step].rule.reason();
        let for_each_reason = for_each_rule
            .iter()
            .enumerate()
            .filter(|&(at, entry)| !for_each_rule[..at].iter().any(|nearer| reason(nearer) == reason(entry)));

        if all.len() > MAX_FAILURES {
            all.select_nth_unstable(MAX_FAILURES);
            all.truncate(MAX_FAILURES);
        }
        all.sort_unstable();

        let mut chosen = Vec::new();
        for entry in for_each_reason.map(|(_, entry)| entry).chain(&for_each_rule).chain(&all) {
            if chosen.len() < MAX_FAILURES && !chosen.contains(entry) {
                chosen.push(*entry);
            }
        }
        chosen.sort_unstable();
        chosen.iter().map(|entry| (entry.1, reason(entry))).collect()
    }

    /// Returns the instances that come nearest to fitting. No instance may be eligible.
    pub(crate) fn nearest(&self) -> Vec<NearMiss> {
        let distances = self.distances();
        let mut unseen = self.fleet.present().clone();
        let next = || {
            let slot = unseen.ones().min_by_key(|&slot| distances[slot].0)?;
            let mut alike = unseen.clone();
            for step in &self.steps {
                if step.passing.contains(slot) {
                    alike.intersect_with(&step.passing);
                } else {
                    alike.difference_with(&step.passing);
                }
            }
            unseen.difference_with(&alike);
            let view = self.view(slot);
            Some(NearMiss {
                instance: view.id(),
                host_name: view.ec2_instance_id().to_owned(),
                lacks: self.failed_checks(slot),
                alike: size(&alike) - 1,
            })
        };
        std::iter::from_fn(next).take(MAX_NEAREST).collect()
    }

    /// Returns the single changes that would place the task. No instance may be eligible.
    pub(crate) fn relaxations(&self) -> Vec<Relaxation> {
        // The rule for tasks that name no OS is left out here, since dropping another can turn it on or off.
        let (mut failed_one, mut failed_more) = (FixedBitSet::new(), FixedBitSet::new());
        for step in self.steps.iter().filter(|step| !matches!(step.rule, Rule::LinuxFirst(_))) {
            let failing = self.fleet.present() ^ &step.passing;
            failed_more.union_with(&(&failed_one & &failing));
            failed_one.union_with(&failing);
        }
        let relax = |step: &Step<'_>| {
            let mut gained = self.fleet.present().clone();
            if matches!(step.rule, Rule::LinuxFirst(_)) {
                gained.difference_with(&failed_one);
            } else {
                gained.difference_with(&failed_more);
                gained.difference_with(&(&failed_one & &step.passing));
                if !gained.is_clear() {
                    self.os_choice.narrow(&mut gained, step.index);
                }
            }
            self.relaxation(step.rule, gained.ones().collect())
        };
        // Giving up a constraint changes what the task is for, so those come last.
        let (constraints, others): (Vec<_>, Vec<_>) =
            self.steps.iter().partition(|step| step.rule.is_constraint());
        others.into_iter().rev().chain(constraints).filter_map(relax).collect()
    }

    /// Describes giving up `rule`. `gained` holds the instances that would then take the task.
    fn relaxation(&self, rule: &Rule, mut gained: Vec<Slot>) -> Option<Relaxation> {
        if let Rule::Amount(resource) = *rule {
            let most = gained.iter().map(|&slot| self.view(slot).free(resource)).max()?;
            gained.retain(|&slot| self.view(slot).free(resource) == most);
        }
        let example = self.view(*gained.iter().min_by_key(|&&slot| self.fleet.id_rank()[slot])?);
        Some(Relaxation {
            kind: rule.kind(),
            rule: wording::label(rule, self.request),
            change: wording::remedy(rule, self.request, &example),
            instances: gained.len() as u32,
        })
    }
}

pub(crate) fn size(set: &FixedBitSet) -> u32 {
    set.count_ones(..) as u32
}
