//! Chooses the instances for a batch of identical tasks, exactly as choosing one at a time would.
//!
//! Spreading over an attribute scores a whole bucket, so one pick changes the rank of many instances.
//! Candidates are therefore split into cells that share all their buckets. Inside a cell only an
//! instance's own scores matter, and they change only when it is picked. Between cells, bucket scores
//! only rise during a batch, so a stale rank is a lower bound and is refreshed when it comes to the top.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};

use fastrand::Rng;
use fixedbitset::FixedBitSet;
use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::rules::Strategy;

use crate::fleet::{Fleet, Slot};
use crate::request::Request;
use crate::resource::Resource;
use crate::rule::Rule;

const MAX_STRATEGIES: usize = 5;

/// Fills in the default, and leaves out what can break no tie: a repeat, or anything after `random`.
pub(crate) fn effective_strategies(given: &[Strategy]) -> Vec<Strategy> {
    if given.is_empty() {
        return vec![Strategy::SpreadAttribute(AVAILABILITY_ZONE.to_owned()), Strategy::SpreadInstances];
    }
    let mut kept = Vec::new();
    for strategy in given.iter().take(MAX_STRATEGIES) {
        if !kept.contains(strategy) && kept.last() != Some(&Strategy::Random) {
            kept.push(strategy.clone());
        }
    }
    kept
}

/// Returns the instance for each of up to `count` copies, in order. `eligible` passes every rule but those on
/// static ports, which are checked here, and only on the few instances that rank well enough to matter.
pub(crate) fn choose(
    fleet: &Fleet,
    request: &Request,
    eligible: &FixedBitSet,
    count: usize,
    rng: &mut Rng,
) -> Vec<Slot> {
    if count == 0 || eligible.is_clear() {
        return Vec::new();
    }
    let mut scores = Scores::new(fleet, request);
    let mut cells = scores.shortlist(eligible, count, rng);
    let heads = cells
        .iter()
        .enumerate()
        .filter_map(|(index, cell)| Some(Reverse((scores.rank(&cell.peek()?.0), index))));
    let mut queue: BinaryHeap<_> = heads.collect();

    let mut chosen = Vec::new();
    while chosen.len() < count {
        let Some(mut top) = queue.peek_mut() else { break };
        let Reverse((known, index)) = *top;
        let cell = &mut cells[index];
        if let Some(mut head) = cell.peek_mut().filter(|head| scores.rank(&head.0) == known) {
            chosen.push(head.0.slot as Slot);
            match scores.take(head.0, rng) {
                Some(again) => head.0 = again,
                None => drop(PeekMut::pop(head)),
            }
        }
        match cell.peek() {
            Some(head) => top.0.0 = scores.rank(&head.0),
            None => drop(PeekMut::pop(top)),
        }
    }
    chosen
}

/// An instance's own scores, 32 bits each, with the first strategy's highest. Lower is better. There are at
/// most four: the group's tasks, free CPU, free memory, and last either a random value or the rank of its id.
type OwnScores = u128;
/// All the scores of an instance, in the order of the strategies.
type Rank = [u32; MAX_STRATEGIES + 1];
type Cell = BinaryHeap<Reverse<Candidate>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    own: OwnScores,
    slot: u32,
    /// How many copies the instance has been given in this batch.
    copies: u32,
}

enum Score<'a> {
    /// The group's tasks in the instance's bucket.
    Bucket(Spread),
    /// The group's tasks on the instance.
    Tasks(Vec<u32>),
    Free {
        column: &'a [u32],
        needed: u32,
    },
}

struct Spread {
    bucket_of: Vec<u32>,
    tasks: Vec<u32>,
}

struct Scores<'a> {
    fleet: &'a Fleet,
    request: &'a Request,
    scores: Vec<Score<'a>>,
    /// Whether the last ties are broken at random, instead of by id.
    random: bool,
}

impl<'a> Scores<'a> {
    fn new(fleet: &'a Fleet, request: &'a Request) -> Self {
        let staying = |(slot, count): (Slot, u32)| {
            (slot, count.saturating_sub(request.leaving_from(|| fleet.view(slot).id())))
        };
        let shares = || fleet.groups().shares(request.group()).map(staying);
        let free = |resource: Resource| Score::Free {
            column: fleet.free(resource),
            needed: resource.needed(request.demand()),
        };
        let score = |strategy: &Strategy| match strategy {
            Strategy::Random => None,
            Strategy::BinpackCpu => Some(free(Resource::Cpu)),
            Strategy::BinpackMemory => Some(free(Resource::Memory)),
            Strategy::SpreadInstances => {
                let mut tasks = vec![0; fleet.slots()];
                shares().for_each(|(slot, count)| tasks[slot] = count);
                Some(Score::Tasks(tasks))
            }
            Strategy::SpreadAttribute(name) => {
                let (bucket_of, buckets) = fleet.attributes().buckets(name, fleet.slots());
                let mut tasks = vec![0; buckets];
                shares().for_each(|(slot, count)| tasks[bucket_of[slot] as usize] += count);
                Some(Score::Bucket(Spread { bucket_of, tasks }))
            }
        };
        let scores = request.strategies().iter().filter_map(score).collect();
        Self { fleet, request, scores, random: request.strategies().contains(&Strategy::Random) }
    }

    /// Returns the best `count` instances of each cell. No other can be reached in `count` picks.
    fn shortlist(&self, eligible: &FixedBitSet, count: usize, rng: &mut Rng) -> Vec<Cell> {
        let (cell_of, cells) = self.cells(eligible);
        let columns: Vec<&[u32]> = self.scores.iter().filter_map(Score::own_column).collect();
        let port_rules: Vec<&Rule> =
            self.request.rules().iter().filter(|rule| rule.concerns_static_ports()).collect();
        let id_rank = self.fleet.id_rank();

        let mut lists = vec![Vec::<Candidate>::new(); cells];
        let mut cutoffs = vec![OwnScores::MAX; cells];
        for slot in eligible.ones() {
            let last = if self.random { next_tick(0, rng) } else { id_rank[slot] };
            let own = columns.iter().fold(0, |own, column| own << 32 | OwnScores::from(column[slot])) << 32
                | OwnScores::from(last);
            let cell = cell_of[slot] as usize;
            if own > cutoffs[cell]
                || !port_rules.iter().all(|rule| self.fleet.view(slot).passes(rule, self.request))
            {
                continue;
            }
            let list = &mut lists[cell];
            list.push(Candidate { own, slot: slot as u32, copies: 0 });
            if list.len() / 2 >= count {
                cutoffs[cell] = list.select_nth_unstable(count - 1).1.own;
                list.truncate(count);
            }
        }
        lists.into_iter().map(|list| list.into_iter().map(Reverse).collect()).collect()
    }

    /// Returns each eligible slot's cell, and the number of cells.
    fn cells(&self, eligible: &FixedBitSet) -> (Cow<'_, [u32]>, usize) {
        let mut spreads = self.scores.iter().filter_map(|score| match score {
            Score::Bucket(spread) => Some(spread),
            Score::Tasks(_) | Score::Free { .. } => None,
        });
        let Some(first) = spreads.next() else { return (vec![0; self.fleet.slots()].into(), 1) };
        let (mut cell_of, mut cells) = (Cow::from(&first.bucket_of), first.tasks.len());
        for spread in spreads {
            let mut numbers = BTreeMap::new();
            let cell_of = cell_of.to_mut();
            for slot in eligible.ones() {
                let next = numbers.len() as u32;
                cell_of[slot] = *numbers.entry((cell_of[slot], spread.bucket_of[slot])).or_insert(next);
            }
            cells = numbers.len();
        }
        (cell_of, cells)
    }

    fn rank(&self, candidate: &Candidate) -> Rank {
        let mut rank = Rank::default();
        for (place, score) in rank.iter_mut().zip(&self.scores) {
            *place = score.of(candidate);
        }
        rank[MAX_STRATEGIES] = candidate.own as u32;
        rank
    }

    /// Records a pick. Returns the candidate rescored, if it can take another copy.
    fn take(&mut self, mut candidate: Candidate, rng: &mut Rng) -> Option<Candidate> {
        let slot = candidate.slot as Slot;
        candidate.copies += 1;
        let mut own = 0;
        for score in &mut self.scores {
            match score {
                Score::Bucket(spread) => spread.tasks[spread.bucket_of[slot] as usize] += 1,
                Score::Tasks(_) | Score::Free { .. } => {
                    own = own << 32 | OwnScores::from(score.of(&candidate))
                }
            }
        }
        let last = if self.random { next_tick(candidate.own as u32, rng) } else { candidate.own as u32 };
        candidate.own = own << 32 | OwnScores::from(last);

        let view = self.fleet.view(slot).with(self.request, candidate.copies);
        let mut changeable = self.request.rules().iter().filter(|rule| rule.changes_with_tasks());
        changeable.all(|rule| view.passes(rule, self.request)).then_some(candidate)
    }
}

impl Score<'_> {
    /// Returns each instance's score before the batch, unless the score belongs to a bucket.
    fn own_column(&self) -> Option<&[u32]> {
        match self {
            Self::Bucket(_) => None,
            Self::Tasks(column) => Some(column),
            Self::Free { column, .. } => Some(column),
        }
    }

    fn of(&self, candidate: &Candidate) -> u32 {
        let slot = candidate.slot as Slot;
        match self {
            Self::Bucket(spread) => spread.tasks[spread.bucket_of[slot] as usize],
            Self::Tasks(column) => column[slot].saturating_add(candidate.copies),
            Self::Free { column, needed } => column[slot] - needed * candidate.copies,
        }
    }
}

/// Returns the next tick of an instance's exponential clock, as the bits of a float, which sort as the float
/// does. Such clocks have no memory, so the earliest is a uniform choice at every pick. A fresh uniform draw
/// would favour the instance just picked.
fn next_tick(since: u32, rng: &mut Rng) -> u32 {
    (f32::from_bits(since) - (1.0 - rng.f32()).ln()).abs().to_bits()
}
