//! The indexed engine against the reference, over seeded histories of a fleet.
//!
//! `PLACEMENT_SEEDS=N` runs more seeds than the default.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use stowline_model::id::InstanceId;
use stowline_model::resources::{CpuUnits, Mebibytes};
use stowline_model::rules::{Rules, Strategy};
use stowline_placement::{Explanation, Fleet, PlacementFailure, Remaining, Request, RuleKind};
use stowline_query::Expression;

use crate::reference::{Job, REASONS, Reference, amounts};
use crate::scenario;

struct History {
    rng: Rng,
    fleet: Fleet,
    reference: Reference,
    reasons_seen: BTreeSet<&'static str>,
}

/// A guard that names the seed when an assertion fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the failing seed is {}", self.0);
        }
    }
}

fn compile(job: &Job) -> Request {
    Request::new(job.demand.clone(), &job.group, &job.rules).unwrap()
}

impl History {
    fn new(seed: u64, nodes: usize) -> Self {
        let (fleet, reference, reasons_seen) = Default::default();
        let mut history = Self { rng: Rng::with_seed(seed), fleet, reference, reasons_seen };
        (0..nodes).for_each(|_| history.join());
        history
    }

    /// Adds an instance. Ids come out of order, and sometimes share their sequence number.
    fn join(&mut self) {
        let id = InstanceId::new(self.rng.u64(..50), self.rng.u64(..));
        self.upsert(id);
    }

    fn upsert(&mut self, id: InstanceId) {
        let node = scenario::node(&mut self.rng);
        self.fleet.upsert(id, node.clone());
        self.reference.machine(id).node = node;
    }

    fn leave(&mut self, id: InstanceId) {
        self.fleet.remove(id);
        self.reference.machines.remove(&id);
    }

    fn any_instance(&mut self) -> Option<InstanceId> {
        self.rng.choice(self.reference.machines.keys()).copied()
    }

    fn step(&mut self) {
        let Some(id) = self.any_instance() else { return self.join() };
        let job = scenario::job(&mut self.rng);
        match self.rng.u8(..18) {
            0 => self.join(),
            1 => self.leave(id),
            2 => self.upsert(id),
            3 => {
                let node = &mut self.reference.machine(id).node;
                node.connected = !node.connected;
                self.fleet.set_connected(id, node.connected);
            }
            4 => {
                let node = &mut self.reference.machine(id).node;
                node.draining = !node.draining;
                self.fleet.set_draining(id, node.draining);
            }
            5 => {
                self.fleet.reserve(id, &job.demand, &job.group);
                self.reference.start(id, &job);
            }
            6..=9 => {
                let tasks = &mut self.reference.machine(id).tasks;
                for (demand, group) in tasks.extract_if(.., |_| self.rng.u8(..4) > 0) {
                    self.fleet.release(id, &demand, &group);
                }
            }
            10 => self.filter(),
            11 => self.start_task(id, &job),
            _ => self.run_task(&job),
        }
        self.compare_remaining();
    }

    fn filter(&mut self) {
        let filter = Expression::parse(&scenario::expression(&mut self.rng, 3)).unwrap();
        let matching = self.reference.machines.iter().filter(|(_, machine)| filter.matches(*machine));
        assert_eq!(
            self.fleet.matching(&filter),
            matching.map(|(&id, _)| id).collect::<Vec<_>>(),
            "{filter:?}"
        );
    }

    fn compare_remaining(&self) {
        assert_eq!(self.fleet.is_empty(), self.reference.machines.is_empty());
        for (&id, machine) in &self.reference.machines {
            let [cpu, memory, gpus, ..] = machine.free().map(|free| free.max(0) as u32);
            let expected =
                Remaining { cpu: CpuUnits(cpu), memory: Mebibytes(memory), gpus, ports: machine.ports() };
            assert_eq!(self.fleet.remaining(id), Some(expected));
        }
    }

    /// Records a task that the engine placed, and asserts that it over-commits nothing.
    fn record_placed(&mut self, id: InstanceId, job: &Job) {
        assert!(self.reference.machine(id).ports().is_disjoint(&job.demand.ports), "{job:?}");
        self.reference.start(id, job);
        let machine = self.reference.machine(id);
        assert!(
            machine.free().into_iter().zip(amounts(&job.demand)).all(|(free, need)| need == 0 || free >= 0)
        );
        assert!(job.demand.ports.is_empty() || machine.ports().len() <= 100);
    }

    fn start_task(&mut self, id: InstanceId, job: &Job) {
        let (request, expected) = (compile(job), self.reference.refusals(job)[&id]);
        let verdict = self.fleet.verdict(id, &request).unwrap();
        assert_eq!(verdict.checks.iter().find_map(|check| check.reason.as_deref()), expected, "{job:?}");
        assert_eq!(verdict.fits(), expected.is_none());
        assert_eq!(
            self.fleet.place_on(id, &request).err().map(|failure| failure.reason),
            expected,
            "{job:?}"
        );
        if expected.is_none() {
            self.record_placed(id, job);
        }
    }

    fn run_task(&mut self, job: &Job) {
        let most = if self.rng.u8(..4) == 0 { 25 } else { 4 };
        let (request, count) = (compile(job), self.rng.u32(..=most));
        let explanation = self.fleet.explain(&request, count);
        assert_eq!(
            explanation.funnel.iter().any(|step| step.kind == RuleKind::LinuxFirst),
            self.reference.linux_only(job)
        );
        match explanation.room {
            Some(room) => assert_eq!(self.copies_placed(&request, room as u32 + 1), room, "{job:?}"),
            None => assert_eq!(self.copies_placed(&request, 200), 200, "{job:?}"),
        }

        let placement = self.fleet.place(&request, count, &mut self.rng);
        let mut shares = BTreeMap::new();
        for &id in &placement.instances {
            let best = self.reference.best(job);
            assert!(best.contains(&id), "{id} is not among {best:?} for {job:?}");
            self.record_placed(id, job);
            *shares.entry(id).or_insert(0) += 1;
        }

        assert_eq!(explanation.placed as usize, placement.instances.len());
        assert_eq!(explanation.fits(), placement.instances.len() == count as usize);
        if !job.rules.strategies.contains(&Strategy::Random) || !explanation.fits() {
            let explained = explanation.placements.iter().map(|share| (share.instance, share.copies));
            assert_eq!(explained.collect::<BTreeMap<_, _>>(), shares, "{job:?}");
        }
        if explanation.fits() {
            assert_eq!(placement.failures, []);
        } else {
            self.check_refusal(job, &placement.failures, &explanation);
            self.check_relaxations(job, &explanation);
        }
    }

    fn copies_placed(&self, request: &Request, count: u32) -> u64 {
        self.fleet.clone().place(request, count, &mut Rng::with_seed(0)).instances.len() as u64
    }

    fn check_refusal(&mut self, job: &Job, failures: &[PlacementFailure], explanation: &Explanation) {
        let refusals = self.reference.refusals(job);
        let reasons: BTreeSet<&str> =
            refusals.values().map(|refusal| refusal.expect("there was room")).collect();
        assert_eq!(failures.iter().map(|failure| failure.reason).collect::<BTreeSet<_>>(), reasons);
        assert_eq!(
            failures.iter().map(|failure| failure.instance).collect::<BTreeSet<_>>().len(),
            refusals.len().min(10)
        );
        for failure in failures {
            assert_eq!(Some(failure.reason), refusals[&failure.instance], "{job:?}");
        }
        self.reasons_seen.extend(reasons);

        assert_eq!(explanation.nearest[0].instance, failures[0].instance);
        for miss in &explanation.nearest {
            let checks = self.fleet.verdict(miss.instance, &compile(job)).unwrap().checks;
            assert_eq!(miss.lacks, checks.into_iter().filter(|check| !check.passed).collect::<Vec<_>>());
        }
        // The dry run, which only assumed the earlier copies, must agree with what is now really there.
        assert_eq!(explanation.funnel, self.fleet.explain(&compile(job), 1).funnel);
        let mut removed = BTreeMap::new();
        for step in explanation.funnel.iter().filter(|step| step.removed > 0) {
            *removed.entry(reason_of(step.kind)).or_insert(0) += step.removed as usize;
        }
        for (reason, removed) in &removed {
            assert_eq!(refusals.values().filter(|refusal| **refusal == Some(reason)).count(), *removed);
        }
        assert_eq!(removed.values().sum::<usize>(), refusals.len());
    }

    /// Asserts that each change to the request that helps is offered, with the right number, and that no
    /// other is.
    fn check_relaxations(&self, job: &Job, explanation: &Explanation) {
        let compare = |kind: RuleKind, changed: Vec<Job>| {
            let gains = changed.iter().map(|job| self.reference.eligible(job).len()).filter(|&gain| gain > 0);
            let offered = explanation.relaxations.iter().filter(|relaxation| relaxation.kind == kind);
            assert_eq!(
                offered.map(|r| r.instances as usize).collect::<Vec<_>>(),
                gains.collect::<Vec<_>>(),
                "{kind:?} {job:?}"
            );
        };
        let with = |rules: Rules| Job::new(job.demand.clone(), &job.group, rules);
        let rules = || job.rules.clone();

        let mut clauses: Vec<&str> =
            job.expressions().iter().flat_map(Expression::clauses).map(|(_, text)| text).collect();
        let mut seen = BTreeSet::new();
        clauses.retain(|&clause| seen.insert(clause));
        let without = |dropped: &&str| {
            let member_of =
                clauses.iter().filter(|&clause| clause != dropped).map(|&clause| clause.to_owned()).collect();
            with(Rules { member_of, ..rules() })
        };
        compare(RuleKind::MemberOf, clauses.iter().map(without).collect());
        compare(RuleKind::DistinctInstance, vec![with(Rules { distinct_instance: false, ..rules() })]);
        compare(
            RuleKind::RequiredAttribute,
            vec![with(Rules { required_attributes: Vec::new(), ..rules() })],
        );
        let platform = [Rules { os_family: None, ..rules() }, Rules { cpu_architecture: None, ..rules() }];
        compare(RuleKind::RuntimePlatform, platform.map(with).into());

        // Memory comes in steps of 128 MiB here.
        let smaller = (0..job.demand.memory.0 / 128).rev().map(|steps| {
            let mut job = job.clone();
            job.demand.memory = Mebibytes(steps * 128);
            job
        });
        compare(
            RuleKind::Memory,
            smaller.filter(|job| !self.reference.eligible(job).is_empty()).take(1).collect(),
        );
    }
}

fn reason_of(kind: RuleKind) -> &'static str {
    REASONS[match kind {
        RuleKind::Active => 0,
        RuleKind::Connected => 1,
        RuleKind::RuntimePlatform | RuleKind::RequiredAttribute => 2,
        RuleKind::MemberOf => 3,
        RuleKind::LinuxFirst => 4,
        RuleKind::DistinctInstance => 5,
        RuleKind::Cpu => 6,
        RuleKind::Memory => 7,
        RuleKind::TcpPorts => 8,
        RuleKind::Gpu => 9,
        RuleKind::UdpPorts => 10,
        RuleKind::Healthy | RuleKind::Data => unreachable!("no history has a broken node or a stateful task"),
    }]
}

fn seeds() -> u64 {
    std::env::var("PLACEMENT_SEEDS").map_or(80, |seeds| seeds.parse().unwrap())
}

#[test]
fn the_engine_and_its_explanations_agree_with_the_reference() {
    let mut reasons_seen = BTreeSet::new();
    for seed in (0..seeds()).map(Seed) {
        let mut history = History::new(seed.0, seed.0 as usize % 20);
        (0..50).for_each(|_| history.step());
        reasons_seen.append(&mut history.reasons_seen);
    }
    assert_eq!(reasons_seen, REASONS.into(), "the histories must reach every reason");
}

/// The fleet is large enough for the index to turn its lists into bitsets and back, and for slots to be
/// reused.
#[test]
fn the_engine_and_the_reference_agree_while_a_large_fleet_shrinks_and_grows() {
    for seed in (0..seeds().div_ceil(80)).map(Seed) {
        let mut history = History::new(seed.0, 300);
        for round in 0..6 {
            (0..8).for_each(|_| history.step());
            for _ in 0..90 {
                match history.any_instance() {
                    Some(id) if round < 3 => history.leave(id),
                    _ => history.join(),
                }
            }
            (0..5).for_each(|_| history.filter());
        }
    }
}
