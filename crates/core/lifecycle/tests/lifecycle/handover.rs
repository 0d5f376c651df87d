//! A task that replaces another pulls its images, and creates nothing until that one has stopped.

use serde_json::{Value, json};
use stowline_model::observation::{StopCode, TaskStatus};

use crate::rules::{on, world};
use crate::script::REPLACED;
use crate::world::World;

fn successor(mut case: Value, failing_step: Option<&str>) -> World {
    case["handoverAt"] = 500.into();
    case["containers"] = json!([
        {"name": "prep", "essential": false, "startTimeout": 5, "runs": [{"runTime": 1, "exitCode": 0}]},
        {"name": "db", "dependsOn": on("prep", "SUCCESS"), "pullDelay": 10, "fail": failing_step},
    ]);
    world(case)
}

#[test]
fn every_image_is_pulled_and_no_timeout_runs_until_the_handover() {
    let mut world = successor(json!({"config": {"dependencyDeadline": 60}}), None);
    world.crash(100_000, 1000);
    assert!(!world.run_until(9999).images_ready);
    assert!(world.run_until(10_000).images_ready);
    let held = world.run_until(499_999);
    assert_eq!((held.status, held.images_ready), (TaskStatus::Pending, true));
    for name in ["prep", "db"] {
        assert!(world.seen(name).reason.as_ref().unwrap().contains(&format!("task {REPLACED} to stop")));
        assert_eq!(world.truth_of(name).created_at, None);
    }
    assert_eq!(world.run_until(501_000).status, TaskStatus::Running);
    assert_eq!(world.seen("db").reason, None);
}

#[test]
fn a_failed_pull_fails_the_task_before_its_images_are_ready() {
    let mut world = successor(json!({}), Some("pull"));
    let task = world.run_until(10_000);
    assert_eq!((task.status, task.stop.unwrap().code), (TaskStatus::Stopped, StopCode::TaskFailedToStart));
    assert!(world.reports.iter().all(|report| !report.images_ready));
}

#[test]
fn a_stop_ends_a_held_task_at_once() {
    let mut world = successor(json!({"stopTaskAt": 20}), None);
    assert_eq!(world.run_until(20_000).status, TaskStatus::Stopped);
    world.run_until(600_000);
    assert_eq!(world.truth_of("prep").created_at, None);
}

#[test]
fn a_task_that_looks_up_its_deployments_images_pulls_them_all_at_once() {
    let containers = json!([
        {"name": "prep", "essential": false, "runs": [{"runTime": 100, "exitCode": 0}]},
        {"name": "db", "dependsOn": on("prep", "SUCCESS")},
    ]);
    for resolves in [true, false] {
        let mut world = world(json!({"resolvesImages": resolves, "containers": containers}));
        world.run_until(50_000);
        assert_eq!(world.seen("db").timeline.pull_stopped_at.is_some(), resolves);
    }
}
