//! Starting a replica service's tasks, and keeping each capacity provider to its share of them.

use std::cmp::Ordering;

use stowline_model::capacity::ProviderShare;
use stowline_model::service::Deployment;
use stowline_placement::{PlacementFailure, Request};

use super::reconciler::{MAX_LAUNCHES, ServiceReconciler, ServiceTask};
use crate::capacity::{self, Pool, last_turn};

/// One pass splits at most this many tasks between providers, because it does so task by task.
const MAX_SPLIT: usize = 10 * MAX_LAUNCHES;

#[derive(Default)]
pub(super) struct LaunchAttempt {
    pub(super) tried: usize,
    /// The count includes the tasks that wait for a node.
    pub(super) started: usize,
    pub(super) failures: Vec<PlacementFailure>,
}

/// `ProviderCounts` is how many of the primary deployment's tasks each of its providers has.
pub(super) struct ProviderCounts {
    strategy: Vec<ProviderShare>,
    held: Vec<usize>,
    /// Each task has the position of its provider in the strategy.
    shares: Vec<Option<usize>>,
}

impl ProviderCounts {
    /// Of two tasks, the one whose provider is further over its share is the greater.
    pub(super) fn compare(&self, a: usize, b: usize) -> Ordering {
        let turn = |at: usize| last_turn(&self.strategy[at], self.held[at]);
        match (self.shares[a], self.shares[b]) {
            (Some(a), Some(b)) => turn(a).compare(turn(b)).then(a.cmp(&b)),
            (a, b) => b.cmp(&a),
        }
    }

    pub(super) fn remove(&mut self, task: usize) {
        self.shares[task].inspect(|&at| self.held[at] -= 1);
    }
}

impl ServiceReconciler<'_> {
    pub(super) fn pools(&mut self, deployment: &Deployment, request: &Request) -> Vec<Pool> {
        self.control.pools(&self.service.cluster, &deployment.template.strategy, request, self.now)
    }

    /// Returns how many of `count` more tasks each pool is owed.
    pub(super) fn split(&self, deployment: &Deployment, pools: &[Pool], count: usize) -> Vec<usize> {
        if pools.len() == 1 {
            return vec![count];
        }
        // No task of a fallback is current, but those that stay still count.
        let is_target = self.service.target().is_some_and(|target| target.id == deployment.id);
        let stays = |task: &ServiceTask| {
            if is_target { self.is_current(task) } else { !task.stopping && !task.draining }
        };
        let held = |pool: &Pool| {
            self.count(|task| {
                task.deployment == deployment.id && task.provider == pool.provider && stays(task)
            })
        };
        capacity::split(pools, &Vec::from_iter(pools.iter().map(held)), count.min(MAX_SPLIT))
    }

    pub(super) fn provider_counts(&self) -> ProviderCounts {
        let primary = &self.service.primary;
        let strategy = primary.template.strategy.clone();
        let share = |task: &ServiceTask| {
            let provider =
                task.provider.as_deref().filter(|_| task.deployment == primary.id && !task.stopping)?;
            strategy.iter().position(|share| share.provider == provider)
        };
        let shares: Vec<_> = self.tasks.iter().map(share).collect();
        let mut held = vec![0; strategy.len()];
        shares.iter().flatten().for_each(|&at| held[at] += 1);
        ProviderCounts { strategy, held, shares }
    }

    /// Returns why a waiting task will get no new node.
    pub(super) fn scale_out_blocker(&self, task: &ServiceTask) -> Option<&str> {
        self.control.scale_out_blocker(task.provider.as_deref().filter(|_| task.is_waiting())?)
    }

    /// Returns whether a task that found no room in the pool would get a new node.
    pub(super) fn would_grow(&mut self, pool: &Pool) -> bool {
        pool.own_provider().is_some_and(|provider| self.control.scale_out_blocker(provider).is_none())
            && matches!(self.control.wait_in(&self.service.cluster, pool, self.now), Some(Ok(_)))
    }

    /// Starts up to `wanted` tasks, within the ceiling. Stopping tasks count towards it, so a maximum
    /// of 100 % really never has more than the desired number at once.
    pub(super) fn launch(&mut self, deployment: &Deployment, pools: &[Pool], wanted: usize) -> LaunchAttempt {
        let tried = self.admit(wanted.min(self.service.settings.ceiling().saturating_sub(self.tasks.len())));
        let mut owed = self.split(deployment, pools, wanted);
        let (mut assignments, mut failures) = (Vec::new(), Vec::new());
        // What a full pool leaves of this pass's allowance goes to the others, within what they are owed.
        let first = self.split(deployment, pools, tried).into_iter().enumerate();
        for (at, limit) in first.chain((0..pools.len()).map(|at| (at, usize::MAX))) {
            let count = limit.min(owed[at]).min(tried - assignments.len());
            if count == 0 {
                continue;
            }
            let placement =
                self.place_avoiding_failures(&deployment.template.spec, &pools[at].request, count);
            let (found, refused) =
                self.control.assign_in_pool(&self.service.cluster, &pools[at], placement, count, self.now);
            owed[at] = if found.len() < count { 0 } else { owed[at] - count };
            assignments.extend(found);
            failures.extend(refused);
        }
        let started = assignments.len();
        self.start(deployment, &pools[0].request, assignments);
        self.wants_room |= started < tried;
        LaunchAttempt { tried, started, failures }
    }
}
