//! A broken node is noticed, shown and avoided.

use stowline_control::ImpairmentKind;
use stowline_model::node::NodeHealth;
use stowline_model::observation::Fault;
use stowline_model::observation::Health::Healthy;
use stowline_model::observation::TaskStatus::Running;
use stowline_model::service::DeploymentState::{Completed, Failed};
use stowline_model::service::{OnFailure, Scheduling, Settings};

use crate::service_harness::{ServiceHarness, edited, settings, template};
use crate::world::CLUSTER;

fn engine_down() -> NodeHealth {
    NodeHealth { engine: Some("no answer".into()), ..NodeHealth::default() }
}

fn faults(lab: &ServiceHarness, node: &str) -> Vec<ImpairmentKind> {
    lab.control
        .any_instance(lab.nodes[node].id)
        .unwrap()
        .impairments()
        .map(|impairment| impairment.kind)
        .collect()
}

fn unsupervised(lab: &ServiceHarness) -> usize {
    lab.control.service_summary(lab.control.service(CLUSTER, "web").unwrap(), lab.now).unsupervised
}

fn with_breaker(desired: u32) -> Settings {
    Settings { circuit_breaker: OnFailure::Stop.into(), ..settings(desired, 100, 200) }
}

#[test]
fn a_node_without_its_engine_gets_no_task_and_loses_its_service_tasks_in_time() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    let alone = lab.run(1, None);
    lab.converge();
    lab.report_health("a1", engine_down());
    assert_eq!((faults(&lab, "a1"), unsupervised(&lab)), (vec![ImpairmentKind::Engine], 1));
    let refusal = lab.launch(1, None, 1).unwrap().failures.remove(0);
    assert!(refusal.reason == "IMPAIRED" && refusal.detail.contains("no answer"), "{refusal:?}");

    lab.join("a2");
    lab.wait(59);
    assert_eq!(lab.layout("web"), "a1");
    lab.wait(1);
    assert_eq!((lab.layout("web").as_str(), lab.status(alone), unsupervised(&lab)), ("a2", Running, 0));
    lab.report_health("a1", NodeHealth::default());
    lab.drain("a2", true);
    lab.converge();
    assert_eq!(lab.layout("web"), "a1");
}

#[test]
fn a_short_outage_of_the_engine_and_a_full_disk_cost_no_task() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    let tasks = lab.wanted("web", 1);
    lab.report_health("a1", engine_down());
    lab.wait(59);
    lab.report_health("a1", NodeHealth { disk: Some("full".into()), ..NodeHealth::default() });
    lab.wait(600);
    assert_eq!((lab.wanted("web", 1), unsupervised(&lab)), (tasks, 0));
    assert_eq!(lab.launch(1, None, 1).unwrap().failures[0].reason, "IMPAIRED");
}

#[test]
fn a_node_that_fails_what_starts_elsewhere_is_set_aside_and_the_deployment_is_not_blamed() {
    for fault in [None, Some(Fault::Node)] {
        let mut lab = ServiceHarness::new(&["a1"]);
        lab.create("web", Scheduling::Replica, with_breaker(4), template(1, 100));
        lab.settle();
        lab.join("a2");
        lab.on("web", "a1").into_iter().for_each(|task| lab.fail_to_start(task, fault));
        lab.wait(1);
        assert_eq!(lab.service("web").primary.failed_tasks, 0);
        lab.converge();
        assert_eq!((lab.primary("web"), lab.layout("web").as_str()), ((1, Completed), "a2 a2 a2 a2"));
        assert_eq!(faults(&lab, "a1"), [ImpairmentKind::FailedStarts]);
        let launched = lab.launch(1, None, 3).unwrap().tasks;
        assert!(launched.iter().all(|live| live.task.instance == lab.nodes["a2"].id));

        lab.drain("a2", true);
        let last_resort = lab.run(1, None);
        lab.see(last_resort, Running, Healthy);
        assert_eq!(faults(&lab, "a1"), []);
    }
}

#[test]
fn a_node_that_is_set_aside_is_tried_again_less_and_less_often() {
    let mut lab = ServiceHarness::new(&["a1"]);
    for rest in [60, 120] {
        let task = lab.run(1, None);
        lab.fail_to_start(task, Some(Fault::Node));
        lab.wait(rest - 1);
        assert_eq!(faults(&lab, "a1"), [ImpairmentKind::FailedStarts]);
        lab.wait(1);
        assert_eq!(faults(&lab, "a1"), []);
    }
}

#[test]
fn a_revision_that_fails_everywhere_trips_the_breaker_and_accuses_no_node() {
    for nodes in [&["a1"][..], &["a1", "a2"], &["a1", "a2", "a3", "a4", "a5"]] {
        let mut lab = ServiceHarness::new(nodes);
        lab.create("web", Scheduling::Replica, with_breaker(1), template(1, 100));
        for _ in 0..3 {
            lab.wait(10);
            lab.fail_to_start(lab.wanted("web", 1)[0], None);
        }
        assert_eq!(lab.primary("web").1, Failed, "{nodes:?}");
        assert!(nodes.iter().all(|node| faults(&lab, node).is_empty()));
    }
}

#[test]
fn a_task_that_stands_alone_is_not_drawn_to_the_node_where_it_just_failed() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]);
    lab.drain("a1", true);
    lab.launch(100, None, 3).unwrap();
    lab.converge();
    lab.drain("a1", false);
    let first = lab.run(100, None);
    assert_eq!(lab.control.task(first).unwrap().task.instance, lab.nodes["a1"].id);
    lab.fail_to_start(first, None);
    let second = lab.run(100, None);
    assert_eq!(lab.control.task(second).unwrap().task.instance, lab.nodes["a2"].id);
    lab.see(second, Running, Healthy);
    assert_eq!(faults(&lab, "a1"), [ImpairmentKind::FailedStarts]);
}

#[test]
fn the_feeds_drop_what_may_be_dead_unless_nothing_else_is_left() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]);
    let routed = edited(template(1, 100), |container| container.advertised = true);
    lab.create("web", Scheduling::Replica, settings(2, 100, 200), routed);
    lab.converge();
    let listed = |lab: &ServiceHarness| {
        let endpoints = lab.control.endpoints(CLUSTER, lab.now).unwrap();
        let mut names = Vec::from_iter(endpoints.iter().map(|(_, node)| node.facts.host_name.as_str()));
        names.sort_unstable();
        names.join(" ")
    };
    lab.cut_off("a1");
    lab.wait(3);
    assert_eq!((listed(&lab).as_str(), unsupervised(&lab)), ("a2", 1));
    lab.cut_off("a2");
    lab.wait(3);
    assert_eq!(listed(&lab), "a1 a2");

    lab.restart();
    lab.join("a2");
    assert_eq!((listed(&lab).as_str(), unsupervised(&lab)), ("a1 a2", 0));
    lab.join("a1");
    lab.report_health("a1", engine_down());
    assert_eq!(listed(&lab), "a1 a2");
    lab.report_health(
        "a1",
        NodeHealth { unreachable: lab.on("web", "a1").into_iter().collect(), ..engine_down() },
    );
    assert_eq!(listed(&lab), "a2");
}
