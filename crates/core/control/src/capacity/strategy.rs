//! Capacity provider strategies: which providers a task can use, and how many tasks each gets.

use std::cmp::Ordering;
use std::sync::Arc;

use stowline_model::capacity::{ProviderShare, is_built_in};
use stowline_model::platform::OsType;
use stowline_model::time::Timestamp;
use stowline_placement::{PlacementFailure, Request};

use crate::{Control, Error};

const MAX_SHARES: usize = 20;

/// `Pool` is the nodes of one provider of a strategy or, with no strategy, all nodes.
#[derive(Clone)]
pub(crate) struct Pool {
    pub(crate) provider: Option<Arc<str>>,
    /// The request is confined to the pool's nodes.
    pub(crate) request: Request,
    base: u32,
    weight: u32,
}

/// A turn says when a provider's next task is due. A lower turn comes sooner.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    beyond_base: Option<u64>,
    weight: u32,
}

impl Turn {
    fn after(held: usize, base: u32, weight: u32) -> Self {
        Self { beyond_base: (held as u64).checked_sub(base.into()), weight }
    }

    /// Applies Sainte-Laguë's rule, which keeps every count within about one of its exact share.
    pub(crate) fn compare(self, other: Self) -> Ordering {
        match (self.beyond_base, other.beyond_base) {
            (Some(own), Some(others)) if self.weight > 0 || other.weight > 0 => {
                ((2 * own + 1) * u64::from(other.weight)).cmp(&((2 * others + 1) * u64::from(self.weight)))
            }
            (own, others) => own.cmp(&others),
        }
    }
}

/// Returns the turn of the last of a provider's `held` tasks. The provider with the latest turn is the first to lose a
/// task.
pub(crate) fn last_turn(share: &ProviderShare, held: usize) -> Turn {
    Turn::after(held.saturating_sub(1), share.base(), share.weight())
}

/// Returns how many of `count` more tasks each pool gets, when they hold so many already.
pub(crate) fn split(pools: &[Pool], held: &[usize], count: usize) -> Vec<usize> {
    if pools.len() == 1 {
        return vec![count];
    }
    let mut added = vec![0; pools.len()];
    for _ in 0..count {
        let turn = |at: usize| Turn::after(held[at] + added[at], pools[at].base, pools[at].weight);
        let Some(next) = (0..pools.len()).min_by(|&a, &b| turn(a).compare(turn(b))) else { break };
        added[next] += 1;
    }
    added
}

/// Checks a strategy. One that has only built-in providers merely labels tasks, so little is asked of it.
pub(super) fn check_shares(strategy: &[ProviderShare], associated: &[String]) -> Result<(), Error> {
    let own = || strategy.iter().filter(|share| !is_built_in(&share.provider));
    if let Some(share) = own().find(|share| !associated.contains(&share.provider)) {
        return Err(Error::Capacity(format!(
            "The specified capacity provider strategy cannot contain a capacity provider that is not \
             associated with the cluster. Associate {:?} with the cluster, or specify a valid capacity provider.",
            share.provider
        )));
    }
    let repeats = |at: usize| strategy[..at].iter().any(|share| share.provider == strategy[at].provider);
    let problem = match (own().count(), strategy.len()) {
        (_, all) if all > MAX_SHARES => "can contain at most 20 capacity providers",
        (0, _) => return Ok(()),
        (own, all) if own < all => "cannot mix FARGATE or FARGATE_SPOT with other capacity providers",
        (_, all) if (0..all).any(repeats) => "cannot contain a capacity provider twice",
        _ if own().filter(|share| share.base() > 0).count() > 1 => {
            "can give a base to only one capacity provider"
        }
        (_, 2..) if own().all(|share| share.weight() == 0) => {
            "needs a capacity provider with a weight above zero"
        }
        _ => return Ok(()),
    };
    Err(Error::Capacity(format!("A capacity provider strategy {problem}.")))
}

impl Pool {
    fn of(share: &ProviderShare, request: &Request) -> Self {
        let provider = &share.provider;
        let request = if is_built_in(provider) { request.clone() } else { request.within(&[provider]) };
        Self { provider: Some(provider.as_str().into()), request, base: share.base(), weight: share.weight() }
    }

    /// Returns the pool's provider, unless that is a built-in one.
    pub(crate) fn own_provider(&self) -> Option<&str> {
        self.provider.as_deref().filter(|name| !is_built_in(name))
    }
}

impl Control {
    pub(crate) fn check_strategy(&self, cluster: &str, strategy: &[ProviderShare]) -> Result<(), Error> {
        check_shares(strategy, &self.cluster(cluster)?.record.providers)
    }

    /// Returns the pools that a task is split over, of which there is at least one. A provider whose nodes could never
    /// take the task gets no share, unless that is true of all.
    pub(crate) fn pools(
        &mut self,
        cluster: &str,
        strategy: &[ProviderShare],
        request: &Request,
        now: Timestamp,
    ) -> Vec<Pool> {
        let pools: Vec<_> = strategy.iter().map(|share| Pool::of(share, request)).collect();
        match pools.len() {
            0 => return vec![Pool { provider: None, request: request.clone(), base: 0, weight: 1 }],
            1 => return pools,
            _ => {}
        }
        // The system is chosen by constraints alone, so that a Linux task too large for its group stays off Windows.
        let systems: Vec<_> = pools.iter().map(|pool| self.systems(cluster, pool)).collect();
        let linux_only =
            !request.names_os() && systems.iter().flatten().any(|found| found.contains(&OsType::Linux));
        let suits = |systems: &Option<Vec<OsType>>| {
            systems.as_ref().is_none_or(|found| found.iter().any(|&os| os == OsType::Linux || !linux_only))
        };
        let pools = narrowed(pools, systems.iter().map(suits).collect());
        let fits = pools.iter().map(|pool| self.could_grow_for(cluster, pool, now)).collect();
        narrowed(pools, fits)
    }

    /// Returns why the providers that were given none of some refused tasks could not take one either.
    pub(crate) fn refusals_without_share(
        &mut self,
        cluster: &str,
        strategy: &[ProviderShare],
        request: &Request,
        (pools, shares): (&[Pool], &[usize]),
        now: Timestamp,
    ) -> Vec<PlacementFailure> {
        let has_share = |pool: &Pool| {
            pools.iter().zip(shares).any(|(other, &share)| share > 0 && other.provider == pool.provider)
        };
        let others = strategy.iter().map(|share| Pool::of(share, request)).filter(|pool| !has_share(pool));
        let refusals = others.filter_map(|pool| {
            let refusal = self.wait_in(cluster, &pool, now)?.err()?;
            (!self.clusters.get(cluster)?.fleet.explain(&pool.request, 1).fits()).then_some(refusal)
        });
        refusals.collect()
    }

    /// Returns false only for a pool whose new nodes could not take its task.
    fn could_grow_for(&mut self, cluster: &str, pool: &Pool, now: Timestamp) -> bool {
        let group = pool.own_provider().and_then(|provider| self.scalable_group(cluster, provider));
        let group = group.map(|(group, _)| group.spec.name.clone());
        group.is_none_or(|group| self.new_node_refusal(&group, &pool.request, now).is_none())
    }

    /// Returns the systems that meet the constraints of a pool's task, or `None` if the pool has no nodes to judge by.
    fn systems(&self, cluster: &str, pool: &Pool) -> Option<Vec<OsType>> {
        let provider = pool.own_provider()?;
        let fleet = &self.clusters.get(cluster)?.fleet;
        fleet.knows_provider(provider).then(|| fleet.systems(&pool.request))
    }
}

/// Returns the pools that are marked, unless none is.
fn narrowed(pools: Vec<Pool>, marks: Vec<bool>) -> Vec<Pool> {
    let any = marks.contains(&true);
    pools.into_iter().zip(marks).filter(|&(_, marked)| marked || !any).map(|(pool, _)| pool).collect()
}
