//! Which tasks to stop: the least use first, and among equals the reverse of how they were placed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::rules::Strategy;

use super::reconciler::{ServiceReconciler, ServiceTask, TaskCondition};

/// One pass ranks at most this many tasks. Stopping them marks the service as dirty again, so the rest follow.
const MAX_RANKED: usize = 100;
/// More tasks than this that are all being replaced go newest first, which undoes their placement too.
const MAX_RANKED_FOR_REPLACEMENT: usize = 1000;

/// A ranking applies one strategy: each task is in a bucket, and the heaviest bucket gives up a task first.
struct StrategyRanking {
    buckets: Vec<usize>,
    weights: Vec<i64>,
    /// Stopping a task adds its change to its bucket's weight.
    changes: Vec<i64>,
}

impl StrategyRanking {
    /// `key` gives a task's bucket, that bucket's weight without any task, and the task's change.
    fn new<K: Ord>(tasks: &[ServiceTask], mut key: impl FnMut(&ServiceTask) -> (K, i64, i64)) -> Self {
        let mut ranking = Self { buckets: Vec::new(), weights: Vec::new(), changes: Vec::new() };
        let mut numbers = BTreeMap::new();
        for task in tasks {
            let (key, weight, change) = key(task);
            let bucket = *numbers.entry(key).or_insert_with(|| {
                ranking.weights.push(weight);
                ranking.weights.len() - 1
            });
            if !task.stopping {
                ranking.weights[bucket] -= change;
            }
            ranking.buckets.push(bucket);
            ranking.changes.push(change);
        }
        ranking
    }
}

impl ServiceReconciler<'_> {
    fn ranking(&mut self, strategy: &Strategy) -> StrategyRanking {
        let control = &mut *self.control;
        let fleet = &control.clusters[&self.service.cluster].fleet;
        match strategy {
            Strategy::Random => StrategyRanking::new(&self.tasks, |task| (task.id, control.rng.i64(..), 0)),
            Strategy::SpreadInstances => StrategyRanking::new(&self.tasks, |task| (task.instance, 0, -1)),
            Strategy::SpreadAttribute(name) => StrategyRanking::new(&self.tasks, |task| {
                (control.instances.get(&task.instance).and_then(|node| node.record.value_of(name)), 0, -1)
            }),
            // The emptiest instance gives first, so that it can become free.
            Strategy::BinpackCpu | Strategy::BinpackMemory => {
                let of = |cpu: u32, memory: u32| {
                    i64::from(if *strategy == Strategy::BinpackCpu { cpu } else { memory })
                };
                let size = |task: &ServiceTask| of(task.launch.demand.cpu.0, task.launch.demand.memory.0);
                let mut without_members = BTreeMap::new();
                for task in &self.tasks {
                    let free =
                        || fleet.remaining(task.instance).map_or(0, |left| of(left.cpu.0, left.memory.0));
                    *without_members.entry(task.instance).or_insert_with(free) += size(task);
                }
                StrategyRanking::new(&self.tasks, |task| {
                    (task.instance, without_members[&task.instance], size(task))
                })
            }
        }
    }

    /// Returns up to `count` of the candidates, in the order in which they should stop.
    pub(super) fn choose_tasks_to_stop(&mut self, mut candidates: Vec<usize>, count: usize) -> Vec<usize> {
        // A task on a silent node may be dead already, so stopping it costs the least.
        let worth = |task: &ServiceTask| (task.condition, task.connected, !task.draining);
        if count >= candidates.len() {
            candidates.sort_by_key(|&index| worth(&self.tasks[index]));
            return candidates;
        }
        let is_replaced = |&index: &usize| !self.is_up_to_date(&self.tasks[index]);
        if candidates.len() > MAX_RANKED_FOR_REPLACEMENT && candidates.iter().all(is_replaced) {
            candidates.sort_unstable_by_key(|&index| (worth(&self.tasks[index]), Reverse(index)));
            candidates.truncate(count);
            return candidates;
        }
        let mut strategies = self.service.launch_settings(&self.service.primary).rules.strategies.clone();
        if strategies.is_empty() {
            strategies =
                vec![Strategy::SpreadAttribute(AVAILABILITY_ZONE.to_owned()), Strategy::SpreadInstances];
        }
        let mut rankings: Vec<_> = strategies.iter().map(|strategy| self.ranking(strategy)).collect();
        let mut provider_counts = self.provider_counts();
        let mut chosen = Vec::new();
        while chosen.len() < count.min(MAX_RANKED) {
            let first = (0..candidates.len()).min_by(|&a, &b| {
                let [a, b] = [candidates[a], candidates[b]];
                let weights = |index: usize| {
                    rankings.iter().map(move |ranking| ranking.weights[ranking.buckets[index]])
                };
                let by_worth = worth(&self.tasks[a]).cmp(&worth(&self.tasks[b]));
                // Of two unhealthy tasks the older has had its chance; of two others the newer has done less.
                let by_age =
                    if self.tasks[a].condition == TaskCondition::Unhealthy { a.cmp(&b) } else { b.cmp(&a) };
                by_worth
                    .then_with(|| provider_counts.compare(b, a))
                    .then_with(|| weights(b).cmp(weights(a)))
                    .then(by_age)
            });
            let Some(first) = first else { break };
            let index = candidates.swap_remove(first);
            rankings
                .iter_mut()
                .for_each(|ranking| ranking.weights[ranking.buckets[index]] += ranking.changes[index]);
            provider_counts.remove(index);
            chosen.push(index);
        }
        chosen
    }

    /// Stops up to `count` of the candidates, but none that is protected or holds the floor. Returns how many.
    pub(super) fn stop_some(&mut self, mut candidates: Vec<usize>, count: usize) -> usize {
        if count == 0 || self.stops_left() == 0 {
            return 0;
        }
        candidates.retain(|&index| !self.tasks[index].protected);
        let among = |which: fn(&ServiceTask) -> bool| {
            candidates.iter().filter(|&&index| which(&self.tasks[index])).count()
        };
        // Those that are not healthy are chosen first, and then those on silent nodes.
        let above_floor = self.count(ServiceTask::is_healthy).saturating_sub(self.service.settings.floor());
        let healthy =
            above_floor.min(among(|task| task.is_healthy() && !task.connected) + self.spare_healthy());
        let allowed = among(|task| !task.is_healthy()) + healthy;
        let mut to_stop = self.choose_tasks_to_stop(candidates, count.min(allowed));
        to_stop.truncate(self.stops_left());
        to_stop.iter().for_each(|&index| self.stop(index));
        to_stop.len()
    }
}
