//! Placing tasks, and the dry runs that share its rules and ranking.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastrand::Rng;
use stowline_model::id::InstanceId;
use stowline_query::Instance;

use crate::evaluation::{Evaluation, size};
use crate::explanation::{Explanation, Share, Verdict};
use crate::fleet::{Fleet, Slot};
use crate::os_choice::OsChoice;
use crate::request::Request;
use crate::rule::reason;
use crate::{rank, report, wording};

/// A dry run ranks at most this many copies, however many are asked for.
const MAX_RANKED: u32 = 100_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Placement {
    /// The instance of each task that was placed, in the order chosen.
    pub instances: Vec<InstanceId>,
    /// Why the next task found no place: at most 10 instances, nearest first, covering every reason. The list
    /// is empty if all tasks were placed, or if the fleet has no instances.
    pub failures: Vec<PlacementFailure>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlacementFailure {
    pub instance: InstanceId,
    /// ECS's text for the first check that the instance fails. See [`reason`].
    pub reason: &'static str,
    /// One line that is safe to print, with the instance's failed checks, the funnel and any contradiction.
    pub detail: String,
}

impl Fleet {
    /// Places as many as fit of `count` identical tasks, and reserves them.
    pub fn place(&mut self, request: &Request, count: u32, rng: &mut Rng) -> Placement {
        let instances = self.place_quietly(request, count, rng);
        let failures = if instances.len() < count as usize { self.failures(request) } else { Vec::new() };
        Placement { instances, failures }
    }

    /// Places tasks as [`Self::place`] does, without the cost of saying why the rest did not fit.
    pub fn place_quietly(&mut self, request: &Request, count: u32, rng: &mut Rng) -> Vec<InstanceId> {
        self.place_without(request, count, &BTreeSet::new(), rng)
    }

    /// Places tasks as [`Self::place_quietly`] does, but on none of the `excluded` instances.
    pub fn place_without(
        &mut self,
        request: &Request,
        count: u32,
        excluded: &BTreeSet<InstanceId>,
        rng: &mut Rng,
    ) -> Vec<InstanceId> {
        let mut eligible = self.present().clone();
        excluded.iter().filter_map(|&id| self.slot(id)).for_each(|slot| eligible.remove(slot));
        for (_, rule) in OsChoice::new(self, request).rules_in_force() {
            if !rule.concerns_static_ports() {
                eligible.intersect_with(&self.passing(rule, request));
            }
        }
        let slots = rank::choose(self, request, &eligible, count as usize, rng);
        self.reserve_on(&slots, request.demand(), request.group());
        slots.iter().map(|&slot| self.view(slot).id()).collect()
    }

    fn failures(&self, request: &Request) -> Vec<PlacementFailure> {
        let evaluation = Evaluation::new(self, request);
        let funnel = evaluation.funnel();
        let failure = |(slot, reason)| {
            let view = self.view(slot);
            let detail = report::one_line(
                view.ec2_instance_id(),
                &evaluation.failed_checks(slot),
                &funnel,
                request.contradiction(),
            );
            PlacementFailure { instance: view.id(), reason, detail }
        };
        evaluation.rejected().into_iter().map(failure).collect()
    }

    /// Applies the placement rules to one instance, and reserves the task there if it passes.
    pub fn place_on(&mut self, id: InstanceId, request: &Request) -> Result<(), PlacementFailure> {
        let Some(slot) = self.slot(id) else {
            let detail = "The cluster has no such container instance.".to_owned();
            return Err(PlacementFailure { instance: id, reason: reason::MISSING, detail });
        };
        let view = self.view(slot);
        let rules = OsChoice::new(self, request).rules_in_force().map(|(_, rule)| rule);
        let failed: Vec<_> = rules.filter(|rule| !view.passes(rule, request)).collect();
        if let Some(first) = failed.first() {
            let failed_checks: Vec<_> =
                failed.iter().map(|rule| wording::check(rule, request, &view)).collect();
            let detail =
                report::one_line(view.ec2_instance_id(), &failed_checks, &[], request.contradiction());
            return Err(PlacementFailure { instance: id, reason: first.reason(), detail });
        }
        self.reserve_on(&[slot], request.demand(), request.group());
        Ok(())
    }

    /// Whether [`Self::place_on`] would succeed.
    pub fn fits_on(&self, id: InstanceId, request: &Request) -> bool {
        let mut rules = OsChoice::new(self, request).rules_in_force();
        self.slot(id).is_some_and(|slot| rules.all(|(_, rule)| self.view(slot).passes(rule, request)))
    }

    /// Returns the sorted ids of the instances that meet the constraints, even if they are full, draining or
    /// disconnected.
    pub fn suited(&self, request: &Request) -> Vec<InstanceId> {
        let suited = OsChoice::new(self, request).suited();
        let mut ids: Vec<_> = suited.ones().map(|slot| self.view(slot).id()).collect();
        ids.sort_unstable();
        ids
    }

    /// Returns each check that [`Self::place_on`] would make, or `None` for an unknown instance.
    pub fn verdict(&self, id: InstanceId, request: &Request) -> Option<Verdict> {
        let view = self.view(self.slot(id)?);
        let rules = OsChoice::new(self, request).rules_in_force();
        Some(Verdict {
            instance: id,
            host_name: view.ec2_instance_id().to_owned(),
            checks: rules.map(|(_, rule)| wording::check(rule, request, &view)).collect(),
            contradiction: request.contradiction().map(ToString::to_string),
        })
    }

    /// Says what [`Self::place`] would do, and why.
    pub fn explain(&self, request: &Request, count: u32) -> Explanation {
        let mut evaluation = Evaluation::new(self, request);
        let eligible = evaluation.eligible();
        let rooms: Option<Vec<(Slot, u32)>> =
            eligible.ones().map(|slot| Some((slot, self.view(slot).room(request)?))).collect();
        let room =
            rooms.as_ref().map(|rooms| rooms.iter().map(|&(_, copies)| u64::from(copies)).sum::<u64>());
        let placed = room.and_then(|room| u32::try_from(room).ok()).map_or(count, |room| room.min(count));

        let (shares, nearest, relaxations) = match rooms {
            // Every eligible instance is filled before a copy fails, whatever the strategy.
            Some(rooms) if placed < count => {
                rooms.iter().for_each(|&(slot, copies)| evaluation.assume_placed(slot, copies));
                (rooms, evaluation.nearest(), evaluation.relaxations())
            }
            _ => {
                let ranked = count.min(MAX_RANKED) as usize;
                let mut slots = rank::choose(self, request, &eligible, ranked, &mut Rng::with_seed(0));
                slots.sort_unstable();
                let shares = slots.chunk_by(PartialEq::eq).map(|same| (same[0], same.len() as u32));
                (shares.collect(), Vec::new(), Vec::new())
            }
        };
        Explanation {
            requested: count,
            placed,
            waiting: 0,
            room,
            instances: size(self.present()),
            placements: self.placements(shares),
            funnel: evaluation.funnel(),
            nearest,
            relaxations,
            contradiction: request.contradiction().map(ToString::to_string),
            notes: Vec::new(),
        }
    }

    fn placements(&self, mut shares: Vec<(Slot, u32)>) -> Vec<Share> {
        shares.sort_unstable_by_key(|&(slot, copies)| (Reverse(copies), self.id_rank()[slot]));
        let share = |(slot, copies)| {
            let view = self.view(slot);
            Share { instance: view.id(), host_name: view.ec2_instance_id().to_owned(), copies }
        };
        shares.into_iter().map(share).collect()
    }
}
