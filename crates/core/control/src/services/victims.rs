//! Which tasks to stop: the least use first, and among equals the reverse of how they were placed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::rules::Strategy;

use super::pass::{Fitness, Member, Pass};

/// Bounds the ranking of one pass. What it stops stirs the service again, so the rest follows.
const MAX_RANKED: usize = 100;
/// More tasks than this that are all being replaced go newest first, which undoes their placement too.
const MAX_RANKED_FOR_REPLACEMENT: usize = 1000;

/// One strategy's view: each member is in a bucket, and the heaviest bucket gives up a task first.
struct Scale {
    buckets: Vec<usize>,
    weights: Vec<i64>,
    /// What stopping each member adds to its bucket.
    changes: Vec<i64>,
}

impl Scale {
    /// `key` gives a member's bucket, that bucket's weight without any member, and the member's change.
    fn new<K: Ord>(members: &[Member], mut key: impl FnMut(&Member) -> (K, i64, i64)) -> Self {
        let mut scale = Self { buckets: Vec::new(), weights: Vec::new(), changes: Vec::new() };
        let mut numbers = BTreeMap::new();
        for member in members {
            let (key, weight, change) = key(member);
            let bucket = *numbers.entry(key).or_insert_with(|| {
                scale.weights.push(weight);
                scale.weights.len() - 1
            });
            if !member.stopping {
                scale.weights[bucket] -= change;
            }
            scale.buckets.push(bucket);
            scale.changes.push(change);
        }
        scale
    }
}

impl Pass<'_> {
    fn scale(&mut self, strategy: &Strategy) -> Scale {
        let control = &mut *self.control;
        let fleet = &control.clusters[&self.service.cluster].fleet;
        match strategy {
            Strategy::Random => Scale::new(&self.members, |member| (member.id, control.rng.i64(..), 0)),
            Strategy::SpreadInstances => Scale::new(&self.members, |member| (member.instance, 0, -1)),
            Strategy::SpreadAttribute(name) => Scale::new(&self.members, |member| {
                (control.instances.get(&member.instance).and_then(|it| it.record.value_of(name)), 0, -1)
            }),
            // The emptiest instance gives first, so that it can become free.
            Strategy::BinpackCpu | Strategy::BinpackMemory => {
                let of = |cpu: u32, memory: u32| {
                    i64::from(if *strategy == Strategy::BinpackCpu { cpu } else { memory })
                };
                let size = |member: &Member| of(member.launch.demand.cpu.0, member.launch.demand.memory.0);
                let mut without_members = BTreeMap::new();
                for member in &self.members {
                    let free =
                        || fleet.remaining(member.instance).map_or(0, |left| of(left.cpu.0, left.memory.0));
                    *without_members.entry(member.instance).or_insert_with(free) += size(member);
                }
                Scale::new(&self.members, |member| {
                    (member.instance, without_members[&member.instance], size(member))
                })
            }
        }
    }

    /// Up to `count` of the candidates, in the order that they should go.
    pub(super) fn choose_victims(&mut self, mut candidates: Vec<usize>, count: usize) -> Vec<usize> {
        // A task on a silent node may be dead already, so stopping it costs the least.
        let worth = |member: &Member| (member.fitness, member.connected, !member.draining);
        if count >= candidates.len() {
            candidates.sort_by_key(|&index| worth(&self.members[index]));
            return candidates;
        }
        let is_replaced = |&index: &usize| !self.is_up_to_date(&self.members[index]);
        if candidates.len() > MAX_RANKED_FOR_REPLACEMENT && candidates.iter().all(is_replaced) {
            candidates.sort_unstable_by_key(|&index| (worth(&self.members[index]), Reverse(index)));
            candidates.truncate(count);
            return candidates;
        }
        let mut strategies = self.service.launch_settings(&self.service.primary).rules.strategies.clone();
        if strategies.is_empty() {
            strategies =
                vec![Strategy::SpreadAttribute(AVAILABILITY_ZONE.to_owned()), Strategy::SpreadInstances];
        }
        let mut scales: Vec<_> = strategies.iter().map(|strategy| self.scale(strategy)).collect();
        let mut tally = self.tally();
        let mut chosen = Vec::new();
        while chosen.len() < count.min(MAX_RANKED) {
            let first = (0..candidates.len()).min_by(|&a, &b| {
                let [a, b] = [candidates[a], candidates[b]];
                let weights =
                    |index: usize| scales.iter().map(move |scale| scale.weights[scale.buckets[index]]);
                let by_worth = worth(&self.members[a]).cmp(&worth(&self.members[b]));
                // Of two unhealthy tasks the older has had its chance; of two others the newer has done less.
                let by_age =
                    if self.members[a].fitness == Fitness::Unhealthy { a.cmp(&b) } else { b.cmp(&a) };
                by_worth
                    .then_with(|| tally.compare(b, a))
                    .then_with(|| weights(b).cmp(weights(a)))
                    .then(by_age)
            });
            let Some(first) = first else { break };
            let index = candidates.swap_remove(first);
            scales.iter_mut().for_each(|scale| scale.weights[scale.buckets[index]] += scale.changes[index]);
            tally.remove(index);
            chosen.push(index);
        }
        chosen
    }

    /// Stops up to `count` of the candidates, but none that is protected or holds the floor. Returns how many.
    pub(super) fn stop_some(&mut self, mut candidates: Vec<usize>, count: usize) -> usize {
        if count == 0 || self.stops_left() == 0 {
            return 0;
        }
        candidates.retain(|&index| !self.members[index].protected);
        let among = |which: fn(&Member) -> bool| {
            candidates.iter().filter(|&&index| which(&self.members[index])).count()
        };
        // Those that are not healthy are chosen first, and then those on silent nodes.
        let above_floor = self.count(Member::is_healthy).saturating_sub(self.service.settings.floor());
        let healthy = above_floor.min(among(|it| it.is_healthy() && !it.connected) + self.spare_healthy());
        let allowed = among(|it| !it.is_healthy()) + healthy;
        let mut victims = self.choose_victims(candidates, count.min(allowed));
        victims.truncate(self.stops_left());
        victims.iter().for_each(|&index| self.stop(index));
        victims.len()
    }
}
