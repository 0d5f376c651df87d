//! Random deployments, scaling and faults. The limits are checked from the outside at every tick.

use std::collections::BTreeSet;

use fastrand::Rng;
use stowline_model::id::TaskId;
use stowline_model::observation::{Health, StopCode, TaskStatus};
use stowline_model::record::Task;
use stowline_model::rules::Strategy;
use stowline_model::service::{DeploymentState, OnFailure, Scheduling, Settings};

use crate::service_harness::{ServiceHarness, settings, template};
use crate::world::{CLUSTER, NODE_MEMORY};

const NODES: [&str; 5] = ["a1", "a2", "b1", "b2", "c1"];
const REPLICAS: [&str; 2] = ["api", "web"];
const DAEMON: &str = "logs";

/// Returns any settings that leave the scheduler room to start or stop one task.
fn random_settings(rng: &mut Rng) -> Settings {
    loop {
        let (desired, minimum, maximum) =
            (rng.u32(..9), [0, 30, 50, 99, 100][rng.usize(..5)], [100, 120, 150, 200][rng.usize(..4)]);
        let (floor, ceiling) = limits(desired, minimum, maximum);
        if floor < ceiling || desired == 0 {
            let mut settings = settings(desired, minimum, maximum);
            settings.circuit_breaker =
                [OnFailure::KeepTrying, OnFailure::Stop, OnFailure::RollBack][rng.usize(..3)].into();
            settings.rebalance = rng.bool();
            settings.grace_seconds = rng.u32(..2) * 20;
            settings.rules.strategies.extend(
                rng.choice([None, None, Some(Strategy::BinpackMemory), Some(Strategy::Random)]).flatten(),
            );
            return settings;
        }
    }
}

/// Works the limits out again, so that a fault in the scheduler's arithmetic shows.
fn limits(desired: u32, minimum: u32, maximum: u32) -> (usize, usize) {
    let share = |percent| f64::from(desired * percent) / 100.0;
    (share(minimum).ceil() as usize, share(maximum).floor() as usize)
}

fn is_healthy(task: &Task) -> bool {
    task.stop.is_none()
        && task.observation.status == TaskStatus::Running
        && task.observation.health == Health::Healthy
}

/// Faults may take a service past its limits, but the scheduler never may.
fn checked_tick(lab: &mut ServiceHarness, seconds: u64) -> usize {
    let ids = |lab: &ServiceHarness, name, which: fn(&Task) -> bool| -> BTreeSet<TaskId> {
        lab.tasks(name).iter().filter(|live| which(&live.task)).map(|live| live.task.id).collect()
    };
    // A node that is lost during the tick takes its tasks with it, which is not the scheduler's doing.
    let before = REPLICAS.map(|name| (ids(lab, name, |_| true), ids(lab, name, is_healthy)));
    lab.advance(seconds);
    lab.commit();
    for name in REPLICAS {
        let standing = lab.control.service_summary(lab.control.service(CLUSTER, name).unwrap(), lab.now);
        let count =
            |status| lab.tasks(name).iter().filter(|live| live.task.observation.status == status).count();
        assert_eq!(
            [standing.pending, standing.running],
            [TaskStatus::Pending, TaskStatus::Running].map(count)
        );
    }
    let mut stops = 0;
    for (name, (all, healthy)) in REPLICAS.into_iter().zip(before) {
        let Settings { desired, minimum_percent, maximum_percent, .. } = lab.service(name).settings;
        let (floor, ceiling) = limits(desired, minimum_percent, maximum_percent);
        let now = ids(lab, name, |_| true);
        assert!(
            now.is_subset(&all) || now.len() <= ceiling,
            "{name} has {} tasks, over {ceiling}",
            now.len()
        );
        let by_scheduler = |id: &&TaskId| {
            lab.disk.tasks[id]
                .stop
                .as_ref()
                .is_some_and(|stop| stop.code == StopCode::ServiceSchedulerInitiated)
        };
        let (stopped, left) = (healthy.iter().filter(by_scheduler).count(), ids(lab, name, is_healthy).len());
        assert!(stopped == 0 || left >= floor, "{name} has {left} healthy tasks, under {floor}");
        stops += stopped;
    }
    let daemons = lab.tasks(DAEMON);
    assert_eq!(daemons.len(), BTreeSet::from_iter(daemons.iter().map(|live| live.task.instance)).len());
    for node in lab.nodes.values() {
        let tasks = &lab.control.instance(CLUSTER, node.id).unwrap().tasks;
        let used: u32 = tasks.iter().map(|&id| lab.control.task(id).unwrap().launch.demand.memory.0).sum();
        assert!(used + lab.remaining(*node).1 <= NODE_MEMORY);
    }
    stops
}

fn disturb(lab: &mut ServiceHarness, rng: &mut Rng, revision: u32) {
    let (name, node, task) = (REPLICAS[rng.usize(..2)], NODES[rng.usize(..5)], rng.choice(lab.live_tasks()));
    let wanted = task.filter(|&task| lab.control.task(task).unwrap().task.stop.is_none());
    match (rng.u32(..40), wanted) {
        (0..=2, _) => lab.change(name, Some(template(revision, rng.u32(100..2500))), |_| ()),
        (3..=4, _) => lab.change(name, None, |settings| *settings = random_settings(rng)),
        (5, _) => lab.change(DAEMON, Some(template(revision, rng.u32(50..300))), |_| ()),
        (6, _) => lab.drain(node, true),
        (7..=8, _) => lab.drain(node, false),
        (9, _) => lab.cut_off(node),
        (10..=11, _) => lab.join(node),
        (12, _) if rng.u32(..4) == 0 => {
            lab.restart();
            NODES.iter().for_each(|node| lab.join(node));
        }
        (13..=14, Some(task)) => _ = lab.observe(task, TaskStatus::Stopped, Health::Unknown),
        (15..=16, Some(task)) => _ = lab.observe(task, TaskStatus::Running, Health::Unhealthy),
        // With the clock stopped, back-off holds, so any further launches would be a loop.
        (18, _) => lab.converge_but_crash(|revision| revision % 2 == 0),
        (17, Some(task)) => {
            let until = lab.now + std::time::Duration::from_secs(60);
            lab.control.protect_task(CLUSTER, task, Some(until)).unwrap();
        }
        _ => {
            lab.live_tasks().into_iter().filter(|_| rng.u32(..3) == 0).for_each(|task| _ = lab.proceed(task))
        }
    }
}

/// Ends the faults and adds room for anything, after which every service must arrive.
fn recover(lab: &mut ServiceHarness) {
    for node in NODES {
        lab.join(node);
        lab.drain(node, false);
    }
    (0..34).for_each(|n| lab.join(&format!("{}x{n}", ["a", "b", "c"][n % 3])));
    for round in 0.. {
        assert!(round < 300, "no end: {:#?}", &lab.events[lab.events.len() - 10..]);
        for name in REPLICAS
            .into_iter()
            .filter(|name| lab.primary(name).1 == DeploymentState::Failed)
            .collect::<Vec<_>>()
        {
            lab.change(name, Some(template(1000, 100)), |_| ());
        }
        let acted = lab.live_tasks().into_iter().filter(|&task| lab.proceed(task)).count();
        let launched = lab.disk.tasks.len();
        checked_tick(lab, 300);
        let rests = lab.control.next_deadline().is_none_or(|at| at > lab.now);
        let sound = lab.live_tasks().iter().all(|id| is_healthy(&lab.disk.tasks[id]));
        if acted == 0
            && rests
            && sound
            && launched == lab.disk.tasks.len()
            && REPLICAS.iter().all(|service| lab.service(service).steady)
        {
            break;
        }
    }
    for name in REPLICAS {
        let service = lab.service(name);
        let arrived = lab.wanted(name, service.primary.template.spec.revision).len();
        assert_eq!((arrived, lab.tasks(name).len()), (service.settings.desired as usize, arrived), "{name}");
        assert_eq!((service.primary.state, service.earlier.len()), (DeploymentState::Completed, 0));
    }
    // Replicas may have filled an old node while its daemon was smaller or the node was away.
    let daemons = BTreeSet::from_iter(lab.tasks(DAEMON).iter().map(|live| live.task.instance));
    assert!(lab.nodes.values().all(|node| daemons.contains(&node.id) || lab.remaining(*node).1 < 300));
}

#[test]
fn the_floor_and_ceiling_hold_at_every_step_and_every_service_converges() {
    let seeds = std::env::var("STOWLINE_SEEDS").map_or(60, |text| text.parse().unwrap());
    let mut stops = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut lab, mut rng) = (ServiceHarness::new(&NODES), Rng::with_seed(seed));
        lab.create(DAEMON, Scheduling::Daemon, settings(0, 0, 100), template(1, 100));
        REPLICAS.iter().for_each(|name| {
            lab.create(name, Scheduling::Replica, random_settings(&mut rng), template(1, 500))
        });
        lab.commit();
        for revision in 2..150 {
            disturb(&mut lab, &mut rng, revision);
            stops += checked_tick(&mut lab, [0, 0, 1, 10][rng.usize(..4)]);
        }
        recover(&mut lab);
    }
    assert!(stops as u64 > 10 * seeds, "only {stops} healthy tasks were stopped, so the walk shows little");
}
