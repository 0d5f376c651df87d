//! Random requests, reports, faults and restarts, with the invariants checked at every commit.

use std::collections::BTreeMap;

use fastrand::Rng;
use stowline_control::{Control, Effect, Limits, LinkId};
use stowline_model::id::TaskId;
use stowline_model::observation::TaskStatus;
use stowline_model::record::{Task, TaskFilter};

use crate::world::{CLUSTER, NODE_MEMORY, Node, World, greeting};

const STATUSES: [TaskStatus; 4] =
    [TaskStatus::Pending, TaskStatus::Running, TaskStatus::Stopping, TaskStatus::Stopped];

/// `AgentViews` is what each connected agent believes: its tasks, and whether each should stop.
type AgentViews = BTreeMap<LinkId, BTreeMap<TaskId, bool>>;

fn step(world: &mut World, nodes: &mut Vec<Node>, rng: &mut Rng) {
    let node = rng.choice(nodes.iter().copied());
    let task = rng.choice(world.disk.tasks.values().map(|task| (task.id, task.instance)));
    match (rng.u32(..20), node, task) {
        (0..=2, ..) => nodes.extend(world.greet(greeting(&format!("node{}", rng.u32(..5))))),
        (3..=7, ..) => {
            drop(world.launch(rng.u32(1..2000), rng.bool().then(|| rng.u16(80..83)), rng.u32(1..5)))
        }
        (8..=9, _, Some((task, _))) => drop(world.stop(task, "asked")),
        (10..=15, Some(any), Some((task, instance))) => {
            let owner = nodes.iter().copied().rfind(|node| node.id == instance).filter(|_| rng.u32(..8) > 0);
            world.report(owner.unwrap_or(any), task, rng.u64(..8), STATUSES[rng.usize(..4)]);
        }
        (16, Some(node), _) => world.control.disconnect(node.link, node.id, world.now),
        (17, Some(node), _) if rng.u32(..4) == 0 => world.control.leave(node.link, node.id, world.now),
        (17, Some(node), _) => drop(world.control.set_draining(CLUSTER, node.id, rng.bool())),
        (18, ..) if rng.u32(..4) == 0 => world.restart(),
        _ => world.advance(rng.u64(..40)),
    }
}

fn deliver(effects: Vec<Effect>, beliefs: &mut AgentViews) {
    for effect in effects {
        let Effect::Send(link, desired) = effect else { continue };
        assert_eq!(desired.complete, !beliefs.contains_key(&link));
        let tasks = beliefs.entry(link).or_default();
        tasks.extend(desired.run.iter().flat_map(|order| &order.tasks).map(|&task| (task, false)));
        tasks.extend(desired.stop.iter().map(|order| (order.task, true)));
        tasks.retain(|task, _| !desired.release.contains(task));
    }
}

/// Pages through the index, and compares it with a scan of the disk.
fn check_listing(world: &World, control: &Control) {
    for (group, by) in [(None, None), (Some("group"), Some("80")), (None, Some("81")), (Some("other"), None)]
    {
        let [group, started_by] = [group, by].map(|label| label.map(str::to_owned));
        let selects = |task: &&Task| {
            let launch = &world.disk.launches[&task.launch];
            task.stop.is_none()
                && group.as_ref().is_none_or(|group| *group == launch.group)
                && (started_by.is_none() || started_by == launch.started_by)
        };
        let expected = Vec::from_iter(world.disk.tasks.values().filter(selects).map(|task| task.id));
        let filter = TaskFilter { cluster: CLUSTER.into(), group, started_by, ..TaskFilter::default() };
        // A page may end on a task that has stopped since.
        for after in world.disk.tasks.keys().rev().take(12).copied().map(Some).chain([None]) {
            let page = Vec::from_iter(expected.iter().copied().filter(|&id| Some(id) > after).take(3));
            assert_eq!(control.wanted_tasks(&filter, after, 3), page);
        }
    }
}

fn check(world: &World, before: &BTreeMap<TaskId, Task>, beliefs: &AgentViews) {
    let (live, disk) = (&world.control, &world.disk);
    for (id, task) in &disk.tasks {
        assert_eq!(
            live.task(*id).map(|live| &live.task),
            task.ended_at.is_none().then_some(task),
            "memory is the disk"
        );
        let Some(earlier) = before.get(id) else { continue };
        assert!(task.observation.status >= earlier.observation.status, "a task only moves forward");
        assert!(earlier.stop.is_none() || earlier.stop == task.stop);
        assert!(earlier.ended_at.is_none() || earlier == task);
    }
    let reloaded = disk.load(Limits::default(), world.now);
    check_listing(world, live);
    check_listing(world, &reloaded);
    let clusters = [live.cluster(CLUSTER).unwrap(), reloaded.cluster(CLUSTER).unwrap()];
    assert_eq!(clusters[0].instances, clusters[1].instances);
    let unended = || disk.tasks.values().filter(|task| task.ended_at.is_none());
    for cluster in clusters {
        for status in &STATUSES[..3] {
            assert_eq!(
                cluster.count(*status),
                unended().filter(|task| task.observation.status == *status).count()
            );
        }
        assert!(unended().all(|task| cluster.instances.contains(&task.instance)));
        for &id in &cluster.instances {
            let tasks = || unended().filter(|task| task.instance == id);
            let demands = || tasks().map(|task| &disk.launches[&task.launch].demand);
            let left = cluster.fleet.remaining(id).unwrap();
            assert_eq!(left.memory.0 + demands().map(|demand| demand.memory.0).sum::<u32>(), NODE_MEMORY);
            assert_eq!(left.ports.len(), demands().map(|demand| demand.ports.len()).sum::<usize>());
            if let Some(link) = live.instance(CLUSTER, id).unwrap().link() {
                let believed = &beliefs[&link];
                assert!(believed.keys().eq(tasks().map(|task| &task.id)), "an agent knows exactly its tasks");
                // A stop that the agent itself reported need not be sent back to it.
                let asked = |task: &Task| task.stop.as_ref().is_some_and(|stop| stop.reason == "asked");
                assert!(tasks().all(|task| if believed[&task.id] {
                    task.stop.is_some()
                } else {
                    !asked(task)
                }));
            }
        }
    }
}

#[test]
fn memory_disk_and_agents_agree_and_no_node_is_over_committed() {
    let mut ended = 0;
    for seed in 0..60 {
        println!("seed {seed}");
        let (mut world, mut rng) = (World::new(), Rng::with_seed(seed));
        let (mut nodes, mut beliefs) = (Vec::new(), AgentViews::new());
        for _ in 0..80 {
            let before = world.disk.tasks.clone();
            (0..rng.u32(1..5)).for_each(|_| step(&mut world, &mut nodes, &mut rng));
            deliver(world.commit(), &mut beliefs);
            check(&world, &before, &beliefs);
        }
        ended += world.disk.tasks.values().filter(|task| task.ended_at.is_some()).count();
    }
    assert!(ended > 500, "only {ended} tasks ended, so the walk shows little");
}
