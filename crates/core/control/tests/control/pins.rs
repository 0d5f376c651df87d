//! A deployment runs one build of each image.

use stowline_model::id::TaskId;
use stowline_model::observation::{ContainerObservation, Fault, Health, TaskObservation, TaskStatus};
use stowline_model::service::Scheduling;
use stowline_model::spec::ImagePin;

use crate::service_harness::{ServiceHarness, edited, settings, template};

fn with_three(nodes: &[&str]) -> (ServiceHarness, Vec<TaskId>) {
    let mut lab = ServiceHarness::new(nodes);
    lab.create("web", Scheduling::Replica, settings(3, 100, 200), template(1, 100));
    lab.settle();
    let tasks = lab.wanted("web", 1);
    (lab, tasks)
}

fn pulled(lab: &mut ServiceHarness, task: TaskId, digest: &str, status: TaskStatus) {
    let container = ContainerObservation { image_digest: Some(digest.into()), ..Default::default() };
    let health = if status == TaskStatus::Running { Health::Healthy } else { Health::Unknown };
    assert!(lab.tell_of(
        task,
        TaskObservation { status, health, containers: vec![container], ..Default::default() }
    ));
    lab.settle();
}

fn pins(lab: &ServiceHarness) -> Vec<Option<&str>> {
    let pins = lab.orders.values().map(|spec| match &spec.containers[0].pin {
        Some(ImagePin::Digest(digest) | ImagePin::Id(digest)) => Some(digest.as_str()),
        None => None,
    });
    pins.collect()
}

#[test]
fn the_other_tasks_are_sent_once_the_first_has_found_its_digest() {
    let (mut lab, tasks) = with_three(&["a1"]);
    lab.restart();
    lab.join("a1");
    lab.settle();
    assert_eq!(pins(&lab), [None]);
    assert!(lab.orders[&tasks[0]].resolves_images);
    pulled(&mut lab, tasks[0], "one", TaskStatus::Pending);
    assert_eq!(pins(&lab), [None, Some("one"), Some("one")]);

    lab.restart();
    lab.join("a1");
    lab.change("web", None, |settings| settings.desired = 4);
    lab.settle();
    assert_eq!(pins(&lab), [Some("one"); 4]);
    lab.orders.clear();
    lab.deploy("web", template(1, 100));
    assert_eq!(pins(&lab), [None]);
}

#[test]
fn the_next_task_takes_over_from_one_that_fails() {
    let (mut lab, tasks) = with_three(&["a1"]);
    lab.fail_to_start(tasks[0], Some(Fault::Task));
    assert_eq!(Vec::from_iter(lab.orders.keys().copied()), tasks[..2]);
}

#[test]
fn a_task_that_pulled_another_build_while_its_node_was_away_is_replaced() {
    let (mut lab, tasks) = with_three(&["a1", "a2", "a3"]);
    let away = ["a1", "a2", "a3"].into_iter().find(|node| lab.on("web", node) == [tasks[0]]).unwrap();
    lab.cut_off(away);
    lab.settle();
    pulled(&mut lab, tasks[1], "two", TaskStatus::Running);
    lab.join(away);
    pulled(&mut lab, tasks[0], "one", TaskStatus::Running);
    lab.converge();
    let kept = lab.wanted("web", 1);
    assert!(kept.len() == 3 && !kept.contains(&tasks[0]) && kept.contains(&tasks[1]));
}

#[test]
fn nothing_waits_for_an_image_that_is_not_pinned() {
    let unpinned = [
        edited(template(1, 100), |container| container.follows_tag = true),
        edited(template(1, 100), |container| container.image = "app@sha256:00".into()),
        edited(template(1, 100), |container| container.image = "stowline://toolbox".into()),
    ];
    for template in unpinned {
        let mut lab = ServiceHarness::new(&["a1"]);
        lab.create("web", Scheduling::Replica, settings(3, 100, 200), template);
        lab.settle();
        assert_eq!(pins(&lab), [None; 3]);
    }
}
