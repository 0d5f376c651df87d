//! Random graphs under random delays, failures, repeats and crashes. A seed replays a failure, and
//! `STOWLINE_SEEDS` sets how many are tried.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use stowline_lifecycle::Settings;
use stowline_model::spec::{
    Condition, ContainerSpec, Dependency, HealthCheck, HealthCommand, Link, RestartPolicy, TaskSpec,
    VolumesFrom,
};

use crate::checker::check;
use crate::script::{Behaviour, REPLACED, Script};
use crate::world::World;

/// This time is long after everything that a script can do.
const END: i64 = 900_000;

fn container(rng: &mut Rng, earlier: &[ContainerSpec]) -> ContainerSpec {
    let mut container = ContainerSpec {
        name: format!("c{}", earlier.len()),
        essential: rng.u8(..4) == 0,
        start_timeout_seconds: rng.bool().then(|| rng.u32(2..20)),
        stop_timeout_seconds: rng.bool().then(|| rng.u32(1..8)),
        health_check: (rng.u8(..3) == 0).then(|| HealthCheck {
            command: HealthCommand::Shell("check".to_owned()),
            interval_seconds: rng.u32(5..60),
            timeout_seconds: 5,
            retries: rng.u32(1..4),
            start_period_seconds: rng.u32(..10),
        }),
        restart_policy: (rng.u8(..3) == 0).then(|| RestartPolicy {
            ignored_exit_codes: vec![0; rng.usize(..2)],
            attempt_period_seconds: rng.u32(1..4),
        }),
        ..ContainerSpec::default()
    };
    container.docker.labels.insert("stowline.early-probes".to_owned(), rng.bool().to_string());
    for dependency in earlier {
        let name = dependency.name.clone();
        let condition = match rng.u8(..12) {
            0 => Some(Condition::Start),
            1 if !dependency.essential => Some(Condition::Complete),
            2 if !dependency.essential => Some(Condition::Success),
            3..=6 if dependency.health_check.is_some() => Some(Condition::Healthy),
            _ => None,
        };
        container
            .depends_on
            .extend(condition.map(|condition| Dependency { container: name.clone(), condition }));
        match rng.u8(..12) {
            0 => container.links.push(Link { alias: name.clone(), container: name }),
            1 => container.volumes_from.push(VolumesFrom { container: name, read_only: false }),
            _ => {}
        }
    }
    container
}

fn behaviour(rng: &mut Rng, essential: bool) -> Behaviour {
    let failures = ["pull", "create", "start", "restart", "hang", "kill"];
    let runs = if essential && rng.u8(..4) > 0 { 0 } else { rng.usize(..4) };
    let codes = [Some(0), Some(0), Some(0), Some(1), Some(2), None];
    let brief_or_long = |rng: &mut Rng| if rng.u8(..4) == 0 { rng.i64(1..100) } else { rng.i64(1..8000) };
    Behaviour {
        pull_delay: brief_or_long(rng),
        fail: failures.get(rng.usize(..30)).map(|&step| step.to_owned()),
        runs: (0..runs).map(|_| (brief_or_long(rng), codes[rng.usize(..codes.len())])).collect(),
        health: (0..rng.i64(0..4)).map(|step| (step * 4000 + rng.i64(0..4000), rng.u8(..4) > 0)).collect(),
        stop_delay: if rng.u8(..3) == 0 { END * 2 } else { brief_or_long(rng) },
    }
}

fn world(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed);
    let mut containers = Vec::new();
    for _ in 0..rng.usize(1..=7) {
        containers.push(container(rng, &containers));
    }
    containers.last_mut().unwrap().essential = true;
    rng.shuffle(&mut containers);
    let handover_at = (rng.u8(..4) == 0).then(|| rng.i64(0..20_000));
    let script = Script {
        handover_at,
        behaviours: containers.iter().map(|container| behaviour(rng, container.essential)).collect(),
        spec: TaskSpec {
            containers,
            replaces: Vec::from_iter(handover_at.map(|_| REPLACED)),
            ..TaskSpec::default()
        },
        settings: Settings {
            dependency_deadline: Duration::from_secs(30),
            stop_timeout: Duration::from_secs(5),
            pull_upfront: rng.bool(),
            pull_failure_stops_task: rng.bool(),
        },
        stop_at: rng.bool().then(|| rng.i64(0..40_000)),
    };
    let mut world = World::new(script, Some(rng.fork()));
    for _ in 0..rng.usize(..12) {
        let longest = if rng.u8(..6) == 0 { 30_000 } else { 500 };
        world.crash(rng.i64(0..45_000), rng.i64(1..longest));
    }
    world
}

#[test]
fn every_task_settles_and_keeps_its_order_through_faults_and_crashes() {
    let seeds = std::env::var("STOWLINE_SEEDS").map_or(2000, |count| count.parse().unwrap());
    let mut endings = BTreeSet::new();
    for seed in 0..seeds {
        let mut world = world(seed);
        let task = world.run_until(END);
        if let Err(fault) = check(&world) {
            panic!("seed {seed}: {fault}\n{:?}\n{:?}\n{task:?}", world.script, world.truth);
        }
        endings.insert(format!("{:?}", task.stop.map(|stop| stop.code)));
    }
    assert_eq!(endings.len(), 4, "the seeds must reach RUNNING and every stop code: {endings:?}");
}

#[test]
fn the_checker_catches_an_edge_that_was_not_kept() {
    let caught = (0..100).filter(|&seed| {
        let mut world = world(seed);
        let spec = world.script.spec.clone();
        world.script.spec.containers.iter_mut().for_each(|container| container.depends_on.clear());
        world.run_until(END);
        world.script.spec = spec;
        check(&world).is_err_and(|fault| fault.contains("before"))
    });
    assert!(caught.count() > 10);
}
