//! What the simulator has found in the core.

use std::sync::Arc;
use std::time::Duration;

use stowline_control::{AgentHello, AttributeChange, Resource};
use stowline_model::attribute::capability::HANDOVER;
use stowline_model::capacity::{MachineState, ManagedScaling};
use stowline_model::event::{Blocker, DataBlocker, EventKind};
use stowline_model::id::TaskId;
use stowline_model::link::StrandedTask;
use stowline_model::observation::Health::{Healthy, Unknown};
use stowline_model::observation::TaskStatus::{Pending, Running, Stopped};
use stowline_model::observation::{ContainerObservation, Stop, StopCode, TaskObservation};
use stowline_model::record::Tag;
use stowline_model::rules::Strategy;
use stowline_model::service::DeploymentState::{Completed, InProgress};
use stowline_model::service::{OnFailure, Scheduling, Settings, Template};
use stowline_model::spec::{Mount, Volume, VolumeSource};
use stowline_model::stateful::STATEFUL_TAG;

use crate::cloud_harness::{CloudHarness, IDLE, group, task};
use crate::service_harness::{ServiceHarness, settings, template};
use crate::world::{CLUSTER, NODE_MEMORY, STORE, greeting};

fn with_data(mut template: Template) -> Template {
    let spec = Arc::make_mut(&mut template.spec);
    spec.volumes = vec![Volume { name: "data".into(), source: VolumeSource::HostPath("/srv".into()) }];
    spec.containers[0].mounts = vec![Mount { volume: "data".into(), path: "/data".into(), read_only: false }];
    template
}

/// An agent of this release connects again, and has yet to list its stranded tasks.
fn reconnect(lab: &mut ServiceHarness, name: &str, greeting: AgentHello) {
    let node = lab.greet(AgentHello { store: Some(STORE.into()), session: Some(1), ..greeting }).unwrap();
    lab.nodes.insert(name.into(), node);
    lab.settle();
}

fn list_stranded(lab: &mut ServiceHarness, name: &str, services: &[&str]) {
    let stranded = |service: &&str| StrandedTask {
        task: TaskId::new(999, 1),
        definition: None,
        service: Some((*service).into()),
    };
    let node = lab.nodes[name];
    lab.control.report_stranded(node.link, node.id, services.iter().map(stranded).collect());
    lab.settle();
}

fn with_handover() -> ServiceHarness {
    let (mut lab, mut greeting) = (ServiceHarness::new(&[]), greeting("a1"));
    greeting.facts.attributes.insert(HANDOVER.into(), None);
    let node = lab.greet(greeting).unwrap();
    lab.nodes.insert("a1".into(), node);
    lab
}

fn managed() -> CloudHarness {
    CloudHarness::managed([group("rack")], ManagedScaling::default())
}

/// Makes a group with one empty node, and returns that node's name too.
fn with_one_machine() -> (CloudHarness, String) {
    let mut cloud = managed();
    let first = cloud.start(&task(100), 1)[0];
    cloud.run_on();
    cloud.see(first, Stopped, Unknown);
    let name = cloud.hosts.keys().next().unwrap().clone();
    (cloud, name)
}

#[test]
fn a_stateful_service_waits_for_a_returning_node_to_list_its_stranded_tasks() {
    let mut lab = ServiceHarness::new(&["a1"]);
    lab.cut_off("a1");
    lab.create("db", Scheduling::Replica, settings(1, 100, 200), with_data(template(1, 100)));
    reconnect(&mut lab, "a1", greeting("a1"));
    lab.wait(20);
    assert_eq!(lab.layout("db"), "");
    list_stranded(&mut lab, "a1", &[]);
    assert_eq!(lab.layout("db"), "a1");
}

#[test]
fn a_waiting_stateful_task_is_not_placed_beside_a_stranded_one() {
    let (mut cloud, name) = with_one_machine();
    cloud.cut_off(&name);
    cloud.serve("db", 1, with_data(task(100)));
    cloud.settle();
    let greeting = cloud.hosts[&name].greeting.clone();
    reconnect(&mut cloud, &name, greeting);
    list_stranded(&mut cloud, &name, &["db"]);
    assert_eq!(cloud.count("PROVISIONING"), 1);
    list_stranded(&mut cloud, &name, &[]);
    assert_eq!(cloud.layout("db"), name);
}

#[test]
fn a_task_that_waited_while_its_service_was_released_binds_it_to_its_node() {
    let mut cloud = managed();
    cloud.serve("db", 1, with_data(task(100)));
    cloud.settle();
    let now = cloud.now;
    cloud.control.release_service(CLUSTER, "db", now).unwrap();
    cloud.run_on();
    assert_eq!(cloud.service("db").data.homes.len(), 1);
}

#[test]
fn a_waiting_task_that_is_stopped_is_not_said_to_be_on_a_lost_node() {
    let mut cloud = managed();
    cloud.serve("db", 1, with_data(task(100)));
    cloud.settle();
    cloud.deploy("db", with_data(task(200)));
    assert_eq!(
        cloud.count_events(|event| matches!(
            event,
            EventKind::Blocked(Blocker::Data(
                DataBlocker::TaskOnLostNode { .. } | DataBlocker::DataOnLostNode { .. }
            ))
        )),
        0
    );
}

#[test]
fn a_successor_does_not_wait_for_ever_once_its_service_is_no_longer_stateful() {
    let mut lab = with_handover();
    lab.create("db", Scheduling::Replica, settings(1, 100, 200), with_data(template(1, 100)));
    lab.converge();
    lab.deploy("db", with_data(template(2, 100)));
    let successor = lab.wanted("db", 2)[0];
    lab.change("db", None, |settings| settings.desired = 2);
    lab.settle();
    assert!(!lab.wanted("db", 2).contains(&successor));
    assert_eq!(lab.wanted("db", 1).len(), 1);
}

#[test]
fn a_successor_does_not_wait_for_ever_once_its_deployment_has_failed() {
    let mut lab = with_handover();
    lab.create("db", Scheduling::Replica, settings(1, 100, 200), with_data(template(1, 100)));
    lab.settle();
    let old = lab.wanted("db", 1);
    lab.see(old[0], Running, Unknown);
    lab.deploy("db", with_data(template(2, 100)));
    let (rollout, now) = (lab.service("db").service_deployment.id.clone(), lab.now);
    lab.control.stop_service_deployment(CLUSTER, "db", &rollout, None, now).unwrap();
    lab.settle();
    assert_eq!((lab.wanted("db", 1), lab.wanted("db", 2)), (old, vec![]));
}

#[test]
fn protection_does_not_let_a_second_writer_start() {
    let mut cloud = managed();
    cloud.serve("db", 2, with_data(task(100)));
    cloud.settle();
    let until = cloud.now + Duration::from_secs(600);
    for task in cloud.wanted("db", 1) {
        cloud.control.protect_task(CLUSTER, task, Some(until)).unwrap();
    }
    cloud.change("db", None, |settings| settings.desired = 1);
    cloud.settle();
    assert_eq!(cloud.wanted("db", 1).len(), 1);
}

#[test]
fn a_task_on_a_lost_node_is_replaced_once_its_service_is_no_longer_stateful() {
    let mut lab = ServiceHarness::new(&["a1"]);
    lab.create("db", Scheduling::Replica, settings(1, 100, 200), with_data(template(1, 100)));
    lab.converge();
    lab.join("a2");
    lab.cut_off("a1");
    lab.wait(300);
    lab.change("db", None, |settings| settings.desired = 2);
    lab.settle();
    assert_eq!(lab.layout("db"), "a2 a2");
}

#[test]
fn a_clock_that_is_set_back_does_not_hide_a_pause() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    let (node, now) = (lab.nodes["a1"], lab.now.before(Duration::from_secs(300)));
    lab.now = now;
    lab.control.note_awake(now);
    lab.control.disconnect(node.link, node.id, now.before(Duration::from_secs(100)));
    lab.wait(1);
    assert_eq!(lab.layout("web"), "a1");
}

#[test]
fn a_stranded_writer_holds_its_service_back_until_its_node_has_had_the_order_to_stop() {
    let mut lab = ServiceHarness::new(&["a1"]);
    list_stranded(&mut lab, "a1", &["db"]);
    lab.create("db", Scheduling::Replica, settings(1, 100, 200), with_data(template(1, 100)));
    lab.control.stop_stranded(CLUSTER, &[TaskId::new(999, 1)].into()).unwrap();
    lab.settle();
    assert_eq!(lab.layout("db"), "");
    list_stranded(&mut lab, "a1", &[]);
    assert_eq!(lab.layout("db"), "a1");
}

#[test]
fn a_task_that_waited_before_its_service_became_stateful_does_not_take_it_from_its_data() {
    let (mut cloud, _) = with_one_machine();
    cloud.serve("db", 2, with_data(task(NODE_MEMORY / 4 * 3)));
    cloud.settle();
    let tasks = cloud.wanted("db", 1);
    cloud.see(tasks[0], Running, Healthy);
    cloud.stop(tasks[0], "unwanted").unwrap();
    cloud.change("db", None, |settings| settings.desired = 1);
    cloud.settle();
    assert_eq!((cloud.service("db").data.homes.len(), cloud.wanted("db", 1)), (1, vec![]));
}

#[test]
fn no_task_is_told_to_wait_for_one_that_its_agent_may_not_have_heard_of() {
    let mut lab = with_handover();
    lab.create("db", Scheduling::Replica, settings(1, 100, 200), with_data(template(1, 100)));
    lab.settle();
    lab.deploy("db", with_data(template(2, 100)));
    assert_eq!((lab.wanted("db", 1), lab.wanted("db", 2)), (vec![], vec![]));
    lab.converge();
    assert_eq!(lab.primary("db"), (2, Completed));
}

#[test]
fn a_service_that_becomes_stateful_keeps_the_task_that_is_up_to_date() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 100, 150), 100);
    lab.change("web", Some(template(2, 100)), |settings| settings.minimum_percent = 150);
    lab.settle();
    let new = lab.wanted("web", 2);
    lab.see(new[0], Running, Healthy);
    let tag = Tag { key: STATEFUL_TAG.into(), value: "true".into() };
    lab.control.tag(&Resource::Service(CLUSTER.into(), "web".into()), vec![tag]).unwrap();
    lab.settle();
    assert_eq!((lab.wanted("web", 1), lab.wanted("web", 2)), (vec![], new));
}

#[test]
fn a_stop_whose_order_the_store_has_lost_is_no_failure_of_the_deployment() {
    let mut lab = ServiceHarness::new(&["a1"]);
    let settings = Settings { circuit_breaker: OnFailure::Stop.into(), ..settings(3, 100, 200) };
    lab.create("web", Scheduling::Replica, settings, template(1, 100));
    lab.settle();
    let codes = [StopCode::ServiceSchedulerInitiated, StopCode::UserInitiated, StopCode::TerminationNotice];
    for (task, code) in lab.wanted("web", 1).into_iter().zip(codes) {
        let stop = Some(Stop { code, reason: "told to".into() });
        assert!(lab.tell_of(task, TaskObservation { status: Stopped, stop, ..Default::default() }));
    }
    assert_eq!((lab.primary("web").1, lab.service("web").primary.failed_tasks), (InProgress, 0));
}

#[test]
fn an_older_healthy_task_does_not_draw_every_retry_to_its_broken_node() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    lab.join("a2");
    lab.drain("a2", true);
    lab.deploy("web", template(2, 100));
    lab.drain("a2", false);
    lab.change("web", None, |settings| settings.rules.strategies = vec![Strategy::BinpackMemory]);
    let first = lab.wanted("web", 2)[0];
    lab.fail_to_start(first, None);
    lab.wait(2);
    assert_eq!(lab.layout("web"), "a1 a2");
}

#[test]
fn no_task_is_moved_for_a_zone_that_its_replacement_would_avoid() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 100, 200), 100);
    lab.join("b1");
    lab.change("web", None, |settings| settings.desired = 3);
    lab.settle();
    let tried = lab.on("web", "b1")[0];
    lab.see(tried, Stopped, Unknown);
    lab.change("web", None, |settings| (settings.desired, settings.rebalance) = (2, true));
    lab.wait(2);
    assert_eq!(
        (
            lab.layout("web").as_str(),
            lab.count_events(|event| matches!(event, EventKind::Rebalancing { .. }))
        ),
        ("a1 a1", 0)
    );
}

#[test]
fn a_task_is_replaced_if_an_earlier_one_pins_another_build_after_it_was_sent() {
    let mut lab = ServiceHarness::new(&["a1"]);
    lab.create("web", Scheduling::Replica, settings(2, 100, 200), template(1, 100));
    lab.settle();
    let tasks = lab.wanted("web", 1);
    lab.stop(tasks[0], "unwanted").unwrap();
    lab.settle();
    for (task, digest) in tasks.iter().zip(["one", "two"]) {
        let containers =
            vec![ContainerObservation { image_digest: Some(digest.into()), ..Default::default() }];
        assert!(lab.tell_of(*task, TaskObservation { status: Pending, containers, ..Default::default() }));
    }
    lab.settle();
    assert_eq!(lab.wanted("web", 1).iter().filter(|id| !tasks.contains(id)).count(), 2);
}

#[test]
fn a_machine_whose_joining_the_store_has_lost_joins_again_with_its_launch_token() {
    let mut cloud = managed();
    cloud.start(&task(100), 1);
    cloud.converge();
    cloud.drive();
    let (old, name) = (cloud.disk.clone(), cloud.hosts.keys().next().unwrap().clone());
    cloud.boot(&name);
    let seen = cloud.desired().position;
    cloud.disk = old;
    cloud.restart();
    let greeting = AgentHello { seen, ..cloud.hosts[&name].greeting.clone() };
    reconnect(&mut cloud, &name, greeting);
    assert_eq!((cloud.states(), cloud.control.rewound_at()), (vec![MachineState::Running], Some(cloud.now)));
}

#[test]
fn a_machine_is_not_idle_while_its_stranded_tasks_run_or_stop() {
    let (mut cloud, name) = with_one_machine();
    list_stranded(&mut cloud, &name, &["web"]);
    cloud.pass(IDLE + 10);
    assert_eq!(cloud.states(), [MachineState::Running]);
    cloud.control.stop_stranded(CLUSTER, &[TaskId::new(999, 1)].into()).unwrap();
    list_stranded(&mut cloud, &name, &[]);
    cloud.scale(0);
    cloud.pass(60);
    assert_eq!(cloud.states(), [MachineState::Draining]);
    cloud.pass(70);
    assert_eq!(cloud.size("rack"), 0);
}

/// The daemon `agent` runs on a3, and is moving `web` from a1 to a2.
fn with_move() -> ServiceHarness {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), NODE_MEMORY / 2);
    ["a2", "a3"].into_iter().for_each(|name| lab.join(name));
    let edge = |name| AttributeChange {
        instance: lab.nodes[name].id,
        name: "role".into(),
        value: Some("edge".into()),
    };
    let changes = ["a1", "a3"].map(edge);
    lab.control.put_attributes(CLUSTER, &changes).unwrap();
    let mut daemon = template(1, NODE_MEMORY / 4 * 3);
    daemon.rules.member_of = vec!["attribute:role == edge".into()];
    lab.create("agent", Scheduling::Daemon, settings(0, 0, 100), daemon);
    lab.settle();
    assert_eq!(lab.layout("web"), "a1 a2");
    lab
}

#[test]
fn a_daemon_that_no_longer_suits_a_node_stops_moving_its_tasks() {
    let mut lab = with_move();
    let mut elsewhere = template(2, 100);
    elsewhere.rules.member_of = vec!["attribute:role == none".into()];
    lab.deploy("agent", elsewhere);
    assert_eq!(lab.layout("web"), "a1");
}

#[test]
fn a_daemon_gives_its_room_back_once_the_task_in_its_way_has_nowhere_to_go() {
    let mut lab = with_move();
    lab.drain("a2", true);
    lab.converge();
    assert_eq!(lab.remaining(lab.nodes["a1"]).1, NODE_MEMORY / 2);
}
