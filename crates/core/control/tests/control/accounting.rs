use stowline_control::{Error, Limits};
use stowline_model::observation::{
    Binding, ContainerObservation, StopCode, TaskObservation, TaskReport, TaskStatus,
};
use stowline_model::resources::{PortRange, Protocol};

use crate::world::{NODE_MEMORY, World};

#[test]
fn a_task_that_stops_slowly_does_not_hold_up_one_that_fits_beside_it() {
    let mut world = World::new();
    let node = world.connect("a");
    let slow = world.run(256, None);
    world.stop(slow, "slow").unwrap();
    world.report(node, slow, 1, TaskStatus::Stopping);
    world.commit();
    let other = world.run(256, None);
    assert_eq!(world.desired().run[0].tasks, [other]);
}

#[test]
fn resources_are_held_until_a_task_has_stopped_and_then_all_come_back() {
    let mut world = World::new();
    let node = world.connect("a");
    let empty = world.remaining(node);
    let first = world.run(NODE_MEMORY, Some(8080));
    world.stop(first, "done").unwrap();
    world.report(node, first, 1, TaskStatus::Stopping);
    let second = world.launch(NODE_MEMORY, None, 1).unwrap();
    assert_eq!((second.tasks.len(), second.failures[0].reason), (0, "RESOURCE:MEMORY"));
    world.report(node, first, 2, TaskStatus::Stopped);
    world.commit();

    // Stopped within the batch that placed it, so its agent hears only of the stop.
    let third = world.run(NODE_MEMORY, Some(8080));
    world.stop(third, "never mind").unwrap();
    let desired = world.desired();
    assert_eq!((desired.run.len(), desired.stop[0].task), (0, third));
    world.report(node, third, 0, TaskStatus::Stopped);
    assert_eq!(world.desired().release, [third]);
    assert_eq!(world.remaining(node), empty);
    assert_eq!(world.disk.tasks[&third].observation.containers.len(), 1);
}

#[test]
fn the_first_cause_of_a_stop_is_kept() {
    let mut world = World::new();
    let node = world.connect("a");
    let (asked, exited) = (world.run(1, None), world.run(1, None));
    world.stop(asked, "first").unwrap();
    world.stop(asked, "second").unwrap();
    world.report(node, asked, 1, TaskStatus::Stopped);
    world.report(node, exited, 1, TaskStatus::Stopping);
    world.stop(exited, "late").unwrap();
    world.commit();
    assert_eq!(world.disk.tasks[&asked].stop.as_ref().unwrap().reason, "first");
    assert_eq!(world.disk.tasks[&exited].stop.as_ref().unwrap().code, StopCode::EssentialContainerExited);
}

#[test]
fn a_restart_keeps_what_tasks_hold() {
    let mut world = World::new();
    let node = world.connect("a");
    world.run(1000, Some(8080));
    world.commit();
    world.restart();
    assert_eq!(world.remaining(node), (2048 - 128, NODE_MEMORY - 1000, 1));
    world.connect("a");
    assert_eq!(world.launch(1, Some(8080), 1).unwrap().failures[0].reason, "RESOURCE:PORTS");
}

#[test]
fn a_request_past_a_fleet_limit_places_nothing() {
    let mut world = World::with(Limits { max_tasks: 3, max_instances: 1, ..Limits::default() });
    assert_eq!(world.launch(1, None, 1).unwrap_err(), Error::NoInstances);
    world.connect("a");
    world.launch(1, None, 2).unwrap();
    world.commit();
    assert!(matches!(world.launch(1, None, 2), Err(Error::Limit { limit: 3, .. })));
    assert!(world.greet(crate::world::greeting("b")).unwrap_err().message.contains("--max-instances"));
    assert!(!world.control.has_batch());
}

#[test]
fn a_port_that_a_node_has_chosen_is_not_given_to_a_task_that_names_it() {
    let mut world = World::new();
    let node = world.connect("a");
    let task = world.run(1, None);
    let (container, host) = (PortRange::single(80), PortRange::single(40000));
    let bindings = vec![Binding { address: "0.0.0.0".into(), container, host, protocol: Protocol::Tcp }];
    let containers = vec![ContainerObservation { bindings, ..Default::default() }];
    let observation = TaskObservation { status: TaskStatus::Running, containers, ..Default::default() };
    world.control.report(node.link, node.id, vec![TaskReport { task, sequence: 1, observation }], world.now);
    world.commit();
    assert_eq!(world.launch(1, Some(40000), 1).unwrap().failures[0].reason, "RESOURCE:PORTS");
    world.restart();
    let node = world.connect("a");
    assert_eq!(world.launch(1, Some(40000), 1).unwrap().failures[0].reason, "RESOURCE:PORTS");
    world.report(node, task, 2, TaskStatus::Stopped);
    assert_eq!(world.launch(1, Some(40000), 1).unwrap().tasks.len(), 1);
}
