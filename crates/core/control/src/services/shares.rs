//! Starting a replica service's tasks, and keeping each capacity provider to its share of them.

use std::cmp::Ordering;

use stowline_model::capacity::ProviderShare;
use stowline_model::service::Deployment;
use stowline_placement::{Failure, Request};

use super::pass::{MAX_LAUNCHES, Member, Pass};
use crate::capacity::{self, Pool, last_turn};

/// Bounds the splitting of one pass, which is done task by task.
const MAX_SPLIT: usize = 10 * MAX_LAUNCHES;

#[derive(Default)]
pub(super) struct Attempt {
    pub(super) tried: usize,
    /// Those that wait for a node too.
    pub(super) started: usize,
    pub(super) failures: Vec<Failure>,
}

/// How many of the primary deployment's tasks each of its providers has.
pub(super) struct Tally {
    strategy: Vec<ProviderShare>,
    held: Vec<usize>,
    /// For each member, its provider's position.
    shares: Vec<Option<usize>>,
}

impl Tally {
    /// Of two members, that whose provider is further over its share is the greater.
    pub(super) fn compare(&self, a: usize, b: usize) -> Ordering {
        let turn = |at: usize| last_turn(&self.strategy[at], self.held[at]);
        match (self.shares[a], self.shares[b]) {
            (Some(a), Some(b)) => turn(a).compare(turn(b)).then(a.cmp(&b)),
            (a, b) => b.cmp(&a),
        }
    }

    pub(super) fn remove(&mut self, member: usize) {
        self.shares[member].inspect(|&at| self.held[at] -= 1);
    }
}

impl Pass<'_> {
    pub(super) fn pools(&mut self, deployment: &Deployment, request: &Request) -> Vec<Pool> {
        self.control.pools(&self.service.cluster, &deployment.template.strategy, request, self.now)
    }

    /// How many of `count` more tasks each pool is owed.
    pub(super) fn split(&self, deployment: &Deployment, pools: &[Pool], count: usize) -> Vec<usize> {
        if pools.len() == 1 {
            return vec![count];
        }
        // No task of a fallback is current, but those that stay still count.
        let is_target = self.service.target().is_some_and(|target| target.id == deployment.id);
        let stays = |it: &Member| if is_target { self.is_current(it) } else { !it.stopping && !it.draining };
        let held = |pool: &Pool| {
            self.count(|it| it.deployment == deployment.id && it.provider == pool.provider && stays(it))
        };
        capacity::split(pools, &Vec::from_iter(pools.iter().map(held)), count.min(MAX_SPLIT))
    }

    pub(super) fn tally(&self) -> Tally {
        let primary = &self.service.primary;
        let strategy = primary.template.strategy.clone();
        let share = |it: &Member| {
            let provider = it.provider.as_deref().filter(|_| it.deployment == primary.id && !it.stopping)?;
            strategy.iter().position(|share| share.provider == provider)
        };
        let shares: Vec<_> = self.members.iter().map(share).collect();
        let mut held = vec![0; strategy.len()];
        shares.iter().flatten().for_each(|&at| held[at] += 1);
        Tally { strategy, held, shares }
    }

    /// Why a member that waits will get no new node.
    pub(super) fn hindrance(&self, member: &Member) -> Option<&str> {
        self.control.hindrance(member.provider.as_deref().filter(|_| member.is_waiting())?)
    }

    /// Whether a task that found no room in the pool would get a new node.
    pub(super) fn would_grow(&mut self, pool: &Pool) -> bool {
        pool.own_provider().is_some_and(|provider| self.control.hindrance(provider).is_none())
            && matches!(self.control.wait_in(&self.service.cluster, pool, self.now), Some(Ok(_)))
    }

    /// Starts up to `wanted` tasks, within the ceiling. Stopping tasks count towards it, so a maximum
    /// of 100 % really never has more than the desired number at once.
    pub(super) fn launch(&mut self, deployment: &Deployment, pools: &[Pool], wanted: usize) -> Attempt {
        let tried =
            self.admit(wanted.min(self.service.settings.ceiling().saturating_sub(self.members.len())));
        let mut owed = self.split(deployment, pools, wanted);
        let (mut seats, mut failures) = (Vec::new(), Vec::new());
        // What a full pool leaves of this pass's allowance goes to the others, within what they are owed.
        let first = self.split(deployment, pools, tried).into_iter().enumerate();
        for (at, limit) in first.chain((0..pools.len()).map(|at| (at, usize::MAX))) {
            let count = limit.min(owed[at]).min(tried - seats.len());
            if count == 0 {
                continue;
            }
            let placement = self.place_warily(&deployment.template.spec, &pools[at].request, count);
            let (found, refused) =
                self.control.seat(&self.service.cluster, &pools[at], placement, count, self.now);
            owed[at] = if found.len() < count { 0 } else { owed[at] - count };
            seats.extend(found);
            failures.extend(refused);
        }
        let started = seats.len();
        self.start(deployment, &pools[0].request, seats);
        self.wants_room |= started < tried;
        Attempt { tried, started, failures }
    }
}
