//! What agents are told apart from their tasks, and the samples that they send.

use stowline_control::{AgentHello, AttributeChange, Effect, Resource};
use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::id::TaskId;
use stowline_model::link::{MAX_KEYS_PER_UPDATE, NodeState, Sample, StateKey, StateKind, StateUpdate};
use stowline_model::observation::{ContainerObservation, TaskObservation, TaskReport, TaskStatus};
use stowline_model::pull::PullProgress;
use stowline_model::record::Tag;
use stowline_model::resources::CpuUnits;
use stowline_model::time::Timestamp;

use crate::world::{CLUSTER, Node, World, greeting};

fn subscribe(world: &mut World, key: &str, kinds: &[StateKind]) -> Node {
    let mut greeting = AgentHello { subscriptions: kinds.iter().copied().collect(), ..greeting(key) };
    greeting.facts.capacity.cpu = CpuUnits(1 << 20);
    world.greet(greeting).unwrap()
}

fn tag(world: &mut World, resource: Resource, value: &str) {
    world.control.tag(&resource, vec![Tag { key: "team".into(), value: value.into() }]).unwrap();
}

/// Commits, and returns the updates, which must all be for this node and come before its task orders.
fn updates(world: &mut World, node: Node) -> Vec<StateUpdate> {
    let effects = world.commit();
    assert!(effects.is_sorted_by_key(|effect| matches!(effect, Effect::Send(..))), "{effects:?}");
    let update = |effect| {
        let Effect::State(link, update) = effect else { return None };
        assert_eq!(link, node.link);
        Some(update)
    };
    effects.into_iter().filter_map(update).collect()
}

fn follow(world: &mut World, node: Node, copy: &mut NodeState) {
    updates(world, node).into_iter().for_each(|update| copy.apply(update).unwrap());
}

#[test]
fn a_node_gets_its_whole_state_and_then_only_its_own_changes() {
    let (mut world, mut copy) = (World::new(), NodeState::default());
    let node = subscribe(&mut world, "a", &StateKind::ALL);
    let task = world.run(64, None);
    tag(&mut world, Resource::Task(task), "red");
    follow(&mut world, node, &mut copy);
    assert_eq!(copy.task_tags(task).unwrap()["team"], "red");

    let other = subscribe(&mut world, "b", &StateKind::ALL);
    assert_eq!(
        updates(&mut world, other)[0].put.iter().map(|entry| entry.key()).collect::<Vec<_>>(),
        [StateKey::Instance]
    );
    world.control.set_draining(CLUSTER, node.id, true).unwrap();
    world.run(64, None);
    assert_eq!(updates(&mut world, node), []);

    tag(&mut world, Resource::Instance(node.id), "blue");
    let zone = AttributeChange { instance: node.id, name: AVAILABILITY_ZONE.into(), value: Some("z".into()) };
    world.control.put_attributes(CLUSTER, &[zone]).unwrap();
    let [update] = &updates(&mut world, node)[..] else { panic!("two changes make one update") };
    assert_eq!((update.version, update.put.len()), (2, 1));
    copy.apply(update.clone()).unwrap();
    let instance = copy.instance().unwrap();
    assert_eq!((instance.zone.as_deref(), &*instance.tags["team"]), (Some("z"), "blue"));

    world.control.untag(&Resource::Task(task), &["team".into()]).unwrap();
    follow(&mut world, node, &mut copy);
    assert_eq!(copy.task_tags(task), None);
    tag(&mut world, Resource::Task(task), "green");
    follow(&mut world, node, &mut copy);
    world.report(node, task, 1, TaskStatus::Stopped);
    assert_eq!(updates(&mut world, node)[0].remove, [StateKey::TaskTags(task)]);
}

#[test]
fn a_change_that_was_never_committed_never_reaches_the_node() {
    let (mut world, mut copy) = (World::new(), NodeState::default());
    let node = subscribe(&mut world, "a", &StateKind::ALL);
    tag(&mut world, Resource::Instance(node.id), "committed");
    follow(&mut world, node, &mut copy);
    tag(&mut world, Resource::Instance(node.id), "lost");
    // The update is in the batch that holds the record, and that batch fails.
    let batch = world.control.take_batch();
    assert!(batch.changes.records.len() == 1 && matches!(batch.effects[..], [Effect::State(..)]));
    world.restart();
    let node = subscribe(&mut world, "a", &StateKind::ALL);
    follow(&mut world, node, &mut copy);
    assert_eq!(copy.instance().unwrap().tags["team"], "committed");
}

#[test]
fn an_agent_gets_only_the_kinds_that_it_asked_for() {
    let mut world = World::new();
    subscribe(&mut world, "a", &StateKind::ALL);
    let task = world.run(64, None);
    world.commit();
    for (kinds, expected) in
        [(&[][..], vec![]), (&[StateKind::TaskTags, StateKind::Unknown], vec![StateKey::TaskTags(task)])]
    {
        // The first change is pending for the link that is about to be replaced.
        tag(&mut world, Resource::Task(task), "before");
        let node = subscribe(&mut world, "a", kinds);
        for value in ["whole", "changed"] {
            tag(&mut world, Resource::Task(task), value);
            tag(&mut world, Resource::Instance(node.id), value);
            let sent = updates(&mut world, node);
            assert_eq!(sent.len(), expected.len());
            assert_eq!(
                Vec::from_iter(sent.iter().flat_map(|update| &update.put).map(|entry| entry.key())),
                expected
            );
        }
    }
}

#[test]
fn a_large_state_comes_in_bounded_updates() {
    let (mut world, mut copy) = (World::new(), NodeState::default());
    subscribe(&mut world, "a", &[]);
    let tasks = Vec::from_iter((0..2 * MAX_KEYS_PER_UPDATE).map(|_| world.run(1, None)));
    tasks.iter().for_each(|&task| tag(&mut world, Resource::Task(task), "red"));
    let node = subscribe(&mut world, "a", &StateKind::ALL);
    let sent = updates(&mut world, node);
    let shapes = Vec::from_iter(sent.iter().map(|update| (update.version, update.put.len(), update.more)));
    assert_eq!(shapes, [(1, MAX_KEYS_PER_UPDATE, true), (2, MAX_KEYS_PER_UPDATE, true), (3, 1, false)]);
    sent.into_iter().for_each(|update| copy.apply(update).unwrap());
    assert!(tasks.iter().all(|&task| copy.task_tags(task).is_some()));
}

fn report_pull(world: &mut World, node: Node, task: TaskId, sequence: u64, stopped_at: Option<Timestamp>) {
    let mut container = ContainerObservation::default();
    (container.timeline.pull_started_at, container.timeline.pull_stopped_at) = (Some(world.now), stopped_at);
    let observation = TaskObservation { containers: vec![container], ..TaskObservation::default() };
    world.control.report(node.link, node.id, vec![TaskReport { task, sequence, observation }], world.now);
    world.commit();
}

fn sample_pull(world: &mut World, node: Node, task: TaskId, mebibytes: u64) {
    let progress = PullProgress { done_bytes: mebibytes << 20, total_bytes: 4 << 20, queued_layers: 0 };
    world.control.report_samples(
        node.link,
        node.id,
        vec![Sample::Unknown, Sample::Pull { task, container: 0, progress }],
    );
}

fn reason(world: &World, task: TaskId) -> Option<String> {
    world.control.task_with_samples(task).unwrap().task.observation.containers.remove(0).reason
}

#[test]
fn a_pull_is_shown_while_it_lasts_and_costs_no_commit() {
    let mut world = World::new();
    let (node, task) = (world.connect("a"), world.run(64, None));
    report_pull(&mut world, node, task, 1, None);
    (1..=2).for_each(|mebibytes| sample_pull(&mut world, node, task, mebibytes));
    assert!(!world.control.has_batch());
    assert_eq!(reason(&world, task).unwrap(), "Pulling its image: 2.0 of 4.0 MiB (50%)");

    // Nor does a sample reach the store with another change of its task.
    tag(&mut world, Resource::Task(task), "red");
    world.commit();
    assert_eq!(world.disk.tasks[&task].observation.containers[0].reason, None);
    let now = world.now;
    report_pull(&mut world, node, task, 2, Some(now));
    assert_eq!(reason(&world, task), None);
}

#[test]
fn a_sample_counts_only_on_the_current_link_of_the_tasks_own_node() {
    let mut world = World::new();
    let (displaced, task) = (world.connect("a"), world.run(64, None));
    report_pull(&mut world, displaced, task, 1, None);
    sample_pull(&mut world, displaced, task, 1);
    let (current, stranger) = (world.connect("a"), world.connect("b"));
    [displaced, stranger].into_iter().for_each(|node| sample_pull(&mut world, node, task, 1));
    assert_eq!(reason(&world, task), None);
    sample_pull(&mut world, current, task, 1);
    assert!(reason(&world, task).is_some());
}
