//! Managed scaling: how far groups grow for waiting tasks, and when they shrink.

use std::time::Duration;

use stowline_control::Error;
use stowline_model::attribute::capability;
use stowline_model::capacity::MachineState::{Draining, Running};
use stowline_model::capacity::{CapacityProvider, GroupSpec, ManagedScaling};
use stowline_model::event::{Blocker, EventKind};
use stowline_model::observation::{Health, StopCode, TaskStatus};
use stowline_model::resources::{Mebibytes, PortRange, Protocol};
use stowline_model::service::{DeploymentState, Scheduling, Template};
use stowline_model::spec::PortMapping;

use crate::cloud_harness::{CloudHarness, IDLE, WINDOWS, group, share, task, windows_group};
use crate::events::is_unable;
use crate::service_harness::{edited, settings, template};
use crate::world::CLUSTER;

fn with_port(template: Template) -> Template {
    let mapping = PortMapping { container: PortRange::single(80), host: Some(80), protocol: Protocol::Tcp };
    edited(template, |container| container.ports = vec![mapping])
}

fn with_rules(mut template: Template, edit: impl FnOnce(&mut stowline_model::rules::Rules)) -> Template {
    edit(&mut template.rules);
    template
}

fn rack_of(maximum: u32) -> CloudHarness {
    CloudHarness::managed([GroupSpec { maximum, ..group("rack") }], ManagedScaling::default())
}

#[test]
fn scaling_from_zero_launches_just_what_placement_needs() {
    let distinct = with_rules(task(100), |rules| rules.distinct_instance = true);
    let few = with_rules(task(100), |rules| rules.member_of = vec!["runningTasksCount < 2".into()]);
    for (requests, nodes) in [
        (vec![(task(1024), 1)], 1),
        (vec![(task(1024), 9)], 3),
        (vec![(task(1000), 3), (task(3000), 3)], 3),
        (vec![(with_port(task(100)), 4)], 4),
        (vec![(task(1900), 4), (with_port(task(2000)), 4)], 4),
        (vec![(distinct, 3)], 3),
        (vec![(few, 5)], 3),
    ] {
        let mut cloud = CloudHarness::rack();
        let tasks: usize = requests.iter().map(|(template, count)| cloud.start(template, *count).len()).sum();
        cloud.drive();
        assert_eq!((cloud.made, cloud.count("PROVISIONING")), (nodes, tasks));
        cloud.run_on();
        assert_eq!((cloud.made, cloud.count("RUNNING")), (nodes, tasks));
    }
}

#[test]
fn machines_on_their_way_are_counted_even_after_a_reload() {
    let mut cloud = CloudHarness::rack();
    for expected in [1, 1, 1, 1, 2] {
        cloud.start(&task(1024), 1);
        cloud.drive();
        cloud.reload();
        assert_eq!(cloud.made, expected);
    }
    cloud.run_on();
    assert_eq!((cloud.made, cloud.count("RUNNING")), (2, 5));
}

#[test]
fn a_new_server_launches_nothing_for_tasks_that_fit_on_nodes_still_to_reconnect() {
    let mut cloud = CloudHarness::rack();
    cloud.start(&task(1024), 1);
    cloud.run_on();
    cloud.restart();
    cloud.start(&task(1024), 1);
    cloud.pass(5);
    cloud.boot("m01");
    cloud.run_on();
    assert_eq!((cloud.made, cloud.count("RUNNING")), (1, 2));
}

#[test]
fn daemons_take_their_room_first_and_never_keep_a_node() {
    let mut cloud = CloudHarness::rack();
    cloud.create("agent", Scheduling::Daemon, settings(0, 0, 100), with_port(template(1, 2048)));
    cloud.run_on();
    assert_eq!(cloud.made, 0);
    assert!(cloud.request(&with_port(task(1)), 1).failures[0].detail.contains("has a task on port 80"));
    cloud.serve("web", 4, task(1024));
    cloud.drive();
    assert_eq!(cloud.made, 2);
    cloud.run_on();
    assert_eq!((cloud.made, cloud.layout("agent")), (2, "m01 m02".into()));

    cloud.change("web", None, |settings| settings.desired = 0);
    cloud.run_on();
    cloud.pass(IDLE - 1);
    assert_eq!(cloud.states(), [Running, Running]);
    cloud.pass(1);
    assert_eq!(cloud.states(), [Draining, Draining], "the daemons have yet to stop");
    cloud.run_on();
    assert_eq!((cloud.hosts.len(), cloud.control.cluster(CLUSTER).unwrap().instances.len()), (0, 0));
}

#[test]
fn a_service_that_a_daemon_left_no_room_for_starts_once_the_daemon_is_gone() {
    let mut cloud = CloudHarness::rack();
    cloud.create("agent", Scheduling::Daemon, settings(0, 0, 100), template(1, 2048));
    cloud.serve("web", 1, task(3000));
    cloud.run_on();
    assert_eq!(cloud.made, 0);
    let now = cloud.now;
    cloud.control.delete_service(CLUSTER, "agent", true, now).unwrap();
    cloud.run_on();
    assert_eq!(cloud.layout("web"), "m01");
}

#[test]
fn each_task_grows_only_a_group_of_its_own_system() {
    let both = Template { strategy: vec![share("win", 0, 1), share("rack", 0, 1)], ..task(3000) };
    let windows = with_rules(both.clone(), |rules| rules.os_family = Some(WINDOWS.into()));
    let mut cloud = CloudHarness::managed([group("rack"), windows_group("win")], ManagedScaling::default());
    cloud.create("agent", Scheduling::Daemon, settings(0, 0, 100), template(1, 100));
    cloud.start(&windows, 2);
    cloud.run_on();
    assert_eq!((cloud.size("rack"), cloud.size("win")), (0, 2));
    assert_eq!(cloud.layout("agent"), "", "it names no OS, and a Linux group suits it");
    cloud.serve("web", 3, both);
    cloud.run_on();
    assert_eq!((cloud.size("rack"), cloud.size("win"), cloud.layout("agent")), (3, 2, "m03 m04 m05".into()));

    let refused = cloud.request(&Template { strategy: vec![share("rack", 0, 1)], ..windows }, 1);
    assert_eq!((refused.tasks.len(), refused.failures[0].reason), (0, "ATTRIBUTE"));
    cloud.start(&Template { strategy: vec![share("win", 0, 1)], ..task(3000) }, 1);
    cloud.run_on();
    assert_eq!((cloud.size("rack"), cloud.size("win")), (3, 3), "its strategy leaves it no Linux");
}

#[test]
fn a_task_too_large_for_one_group_uses_another_only_of_the_same_system() {
    for (mut other, nodes) in [(group("other"), 2), (windows_group("other"), 0)] {
        other.shape.capacity.memory = Mebibytes(8000);
        let mut cloud = CloudHarness::managed([group("rack"), other], ManagedScaling::default());
        let large = Template { strategy: vec![share("rack", 0, 1), share("other", 0, 1)], ..task(5000) };
        let launched = cloud.request(&large, 2);
        cloud.run_on();
        assert_eq!((launched.tasks.len(), cloud.size("other"), cloud.made), (nodes, nodes, nodes));
    }
}

#[test]
fn a_lost_node_does_not_stand_in_for_the_minimum() {
    let mut cloud =
        CloudHarness::managed([GroupSpec { minimum: 1, ..group("rack") }], ManagedScaling::default());
    cloud.scale(2);
    cloud.run_on();
    cloud.cut_off("m01");
    cloud.pass(2 * IDLE);
    assert_eq!(cloud.states(), [Running, Running]);
}

#[test]
fn a_task_that_no_node_of_the_group_could_hold_fails_at_once() {
    let needs = |name: &str| with_rules(task(1), |rules| rules.required_attributes = vec![name.into()]);
    let elsewhere = with_rules(task(1), |rules| rules.member_of = vec!["attribute:rack == r2".into()]);
    let mut cloud = CloudHarness::rack();
    for (template, words) in [
        (task(5000), "needs 5000 MiB, has 4096"),
        (elsewhere, "rack is r1"),
        (needs(capability::HOST_PROCESSES), "--allow-host-processes"),
    ] {
        let refused = cloud.request(&template, 1);
        assert!(refused.tasks.is_empty() && refused.failures[0].detail.contains(words), "{refused:?}");
    }
    cloud.serve("web", 1, task(5000));
    cloud.run_on();
    assert_eq!((cloud.made, cloud.count_events(|event| matches!(event, EventKind::Blocked(Blocker::NoRoom(failure)) if failure.detail.contains("Growing node group rack would not help")))), (0, 1));

    cloud.start(&needs(capability::DOCKER), 1);
    let mut larger = group("rack");
    larger.shape.capacity.memory = Mebibytes(8000);
    cloud.put(larger, None);
    cloud.run_on();
    assert!(cloud.service("web").steady);
    assert_eq!((cloud.made, cloud.count("STOPPED")), (1, 1), "the node turned out to have no Docker");
}

#[test]
fn a_group_whose_nodes_are_smaller_than_declared_learns_so() {
    let mut cloud = CloudHarness::rack();
    let large = cloud.start(&task(3000), 1)[0];
    cloud.drive();
    cloud.hosts.get_mut("m01").unwrap().greeting.facts.capacity.memory = Mebibytes(2000);
    cloud.run_on();
    let stop = cloud.stored(large).stop.clone().unwrap();
    assert!(stop.reason.contains("needs 3000 MiB, has 2000"), "{stop:?}");
    assert_eq!((stop.code, cloud.reported("it has 2000 MiB, not 4096")), (StopCode::TaskFailedToStart, 1));
    cloud.pass(IDLE);
    cloud.reload();
    assert_eq!((cloud.request(&task(3000), 1).tasks.len(), cloud.made, cloud.hosts.len()), (0, 1, 0));
    cloud.put(group("rack"), None);
    cloud.start(&task(3000), 1);
}

#[test]
fn a_group_does_not_grow_while_an_empty_node_of_it_refuses_the_task() {
    let mut cloud = CloudHarness::rack();
    cloud.start(&with_rules(task(1), |rules| rules.member_of = vec!["ec2InstanceId !~ m.*".into()]), 1);
    cloud.run_on();
    assert_eq!((cloud.made, cloud.reported("has an empty node that cannot take them")), (1, 1));
}

#[test]
fn a_waiting_task_can_be_stopped_and_has_a_deadline() {
    let mut cloud = rack_of(1);
    let tasks = cloud.start(&task(3000), 3);
    cloud.run_on();
    cloud.stop(tasks[1], "enough").unwrap();
    cloud.pass(1799);
    cloud.reload();
    let statuses =
        |cloud: &CloudHarness| Vec::from_iter(tasks.iter().map(|&id| cloud.stored(id).last_status()));
    assert_eq!(statuses(&cloud), ["RUNNING", "STOPPED", "PROVISIONING"]);
    cloud.pass(1);
    let reason = &cloud.stored(tasks[2]).stop.as_ref().unwrap().reason;
    assert!(reason.contains("within 1800 s"), "{reason}");
    assert_eq!((cloud.stored(tasks[2]).placed_on(), cloud.made), (None, 1));
    assert_eq!(cloud.control.cluster(CLUSTER).unwrap().count(TaskStatus::Pending), 0);
}

#[test]
fn target_capacity_keeps_spare_nodes_until_nothing_runs() {
    let mut cloud =
        CloudHarness::managed([group("rack")], ManagedScaling { target_capacity: 50, ..Default::default() });
    cloud.serve("web", 2, task(3000));
    cloud.run_on();
    cloud.pass(2 * IDLE);
    assert_eq!((cloud.made, cloud.hosts.len()), (4, 4));
    cloud.change("web", None, |settings| settings.desired = 0);
    cloud.run_on();
    cloud.pass(IDLE);
    assert_eq!((cloud.made, cloud.hosts.len()), (4, 0));
}

#[test]
fn steps_are_bounded_and_a_full_step_warms_up_before_the_next() {
    let steps =
        ManagedScaling { minimum_step: 2, maximum_step: 3, warm_up_seconds: 100, ..Default::default() };
    let mut cloud = CloudHarness::managed([GroupSpec { minimum: 0, maximum: 7, ..group("rack") }], steps);
    cloud.start(&task(3000), 1);
    cloud.run_on();
    assert_eq!(cloud.made, 2);
    cloud.pass(100);
    cloud.start(&task(3000), 9);
    cloud.run_on();
    cloud.pass(99);
    assert_eq!(cloud.made, 5);
    cloud.pass(1);
    cloud.run_on();
    assert_eq!((cloud.made, cloud.reported("is at its maximum of 7")), (7, 1));
}

#[test]
fn a_deployment_at_the_maximum_takes_the_room_of_old_tasks_down_to_the_floor() {
    let next = Template { strategy: task(1).strategy, ..template(2, 3000) };
    for (minimum, state) in [(50, DeploymentState::Completed), (100, DeploymentState::InProgress)] {
        let mut cloud = rack_of(2);
        cloud.serve_with("web", settings(2, minimum, 200), task(3000));
        cloud.run_on();
        cloud.deploy("web", next.clone());
        cloud.run_on();
        assert_eq!((cloud.primary("web"), cloud.made), ((2, state), 2));
        assert_eq!(cloud.count_events(is_unable), usize::from(minimum == 100), "{:#?}", cloud.events);
    }
}

#[test]
fn a_deployment_at_its_ceiling_grows_the_group_for_tasks_that_fit_nowhere_else() {
    let mut cloud = CloudHarness::rack();
    cloud.serve_with("web", settings(2, 50, 100), task(1000));
    cloud.start(&task(2000), 1);
    cloud.run_on();
    cloud.deploy("web", Template { strategy: task(1).strategy, ..template(2, 4000) });
    cloud.run_on();
    assert_eq!(
        (cloud.primary("web"), cloud.made, cloud.count_events(is_unable)),
        ((2, DeploymentState::Completed), 3, 0)
    );
}

#[test]
fn scaling_in_by_hand_waits_for_every_task_and_stops_daemons_last() {
    let mut cloud = CloudHarness::empty();
    cloud.put(group("rack"), Some(1));
    cloud.create("agent", Scheduling::Daemon, settings(0, 0, 100), template(1, 100));
    cloud.run_on();
    let alone = cloud.start(&template(1, 100), 1)[0];
    cloud.run_on();
    cloud.scale(0);
    cloud.run_on();
    cloud.pass(2 * IDLE);
    cloud.reload();
    cloud.stop(alone, "done").unwrap();
    cloud.see(alone, TaskStatus::Stopping, Health::Unknown);
    cloud.drive();
    assert_eq!((cloud.states(), cloud.layout("agent")), (vec![Draining], "m01".into()));
    cloud.see(alone, TaskStatus::Stopped, Health::Unknown);
    cloud.drive();
    assert_eq!((cloud.states(), cloud.layout("agent")), (vec![Draining], String::new()));
    cloud.run_on();
    assert_eq!((cloud.states(), cloud.hosts.len()), (vec![], 0));
}

#[test]
fn a_draining_node_is_recalled_before_another_is_launched() {
    let mut cloud = rack_of(1);
    cloud.start(&task(100), 1);
    cloud.run_on();
    cloud.scale(0);
    cloud.run_on();
    assert_eq!(cloud.states(), [Draining]);
    cloud.start(&task(100), 1);
    cloud.run_on();
    assert_eq!((cloud.states(), cloud.made, cloud.count("RUNNING")), (vec![Running], 1, 2));
}

#[test]
fn protection_keeps_a_node_from_being_drained() {
    let mut cloud = CloudHarness::empty();
    cloud.put(group("rack"), Some(1));
    cloud.serve_with("web", settings(1, 0, 200), template(1, 100));
    cloud.run_on();
    let (id, until) = (cloud.wanted("web", 1)[0], cloud.now + Duration::from_secs(50));
    cloud.control.protect_task(CLUSTER, id, Some(until)).unwrap();
    cloud.scale(0);
    cloud.pass(49);
    assert_eq!(cloud.states(), [Running]);
    cloud.pass(1);
    assert_eq!(cloud.states(), [Draining]);

    let mut cloud = CloudHarness::rack();
    let provider =
        CapacityProvider { protects_busy_nodes: true, ..cloud.control.provider("rack").unwrap().clone() };
    cloud.control.update_provider(provider).unwrap();
    cloud.start(&task(100), 1);
    cloud.scale(2);
    cloud.run_on();
    cloud.scale(0);
    cloud.run_on();
    assert_eq!((cloud.states(), cloud.count("RUNNING")), (vec![Running], 1));
}

#[test]
fn a_stack_is_taken_down_in_terraforms_order() {
    let mut cloud = CloudHarness::rack();
    cloud.serve("web", 1, task(100));
    cloud.run_on();
    let now = cloud.now;
    assert!(matches!(cloud.control.put_cluster_providers(CLUSTER, vec![], vec![]), Err(Error::InUse(_))));
    assert!(matches!(cloud.control.delete_provider("rack"), Err(Error::Capacity(_))));
    cloud.control.delete_service(CLUSTER, "web", true, now).unwrap();
    cloud.run_on();
    cloud.control.put_cluster_providers(CLUSTER, vec![], vec![]).unwrap();
    cloud.control.delete_provider("rack").unwrap();
    assert_eq!(cloud.control.delete_cluster(CLUSTER, now), Err(Error::ClusterHasInstances));
    cloud.run_on();
    cloud.control.delete_cluster(CLUSTER, now).unwrap();
    assert_eq!(cloud.control.scale_group("rack", 1, now), Err(Error::ClusterNotFound));
}

#[test]
fn turning_managed_scaling_off_keeps_the_nodes_and_fails_what_waits() {
    let mut cloud = rack_of(1);
    let tasks = cloud.start(&task(3000), 2);
    cloud.run_on();
    let provider =
        CapacityProvider { scaling_enabled: false, ..cloud.control.provider("rack").unwrap().clone() };
    cloud.control.update_provider(provider).unwrap();
    cloud.run_on();
    assert!(cloud.stored(tasks[1]).stop.as_ref().unwrap().reason.contains("managed scaling is off"));
    cloud.stop(tasks[0], "done").unwrap();
    cloud.run_on();
    cloud.pass(2 * IDLE);
    assert_eq!(cloud.states(), [Running]);
}

#[test]
fn thousands_of_waiting_tasks_get_exactly_their_nodes() {
    let mut cloud = rack_of(100);
    cloud.serve("web", 3000, task(64));
    // A service of this size rests between its steps.
    for _ in 0..12 {
        cloud.drive();
        cloud.pass(1);
    }
    assert_eq!(cloud.made, 47);
    Vec::from_iter(cloud.hosts.keys().cloned()).iter().for_each(|id| cloud.boot(id));
    cloud.run_on();
    assert_eq!((cloud.made, cloud.count("RUNNING")), (47, 3000));
}
