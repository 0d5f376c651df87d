//! The circuit breaker, back-off, and what going back restores.

use std::sync::Arc;

use stowline_control::Deploy;
use stowline_model::event::{EventKind, FailureCause};
use stowline_model::observation::Fault;
use stowline_model::observation::Health::{Healthy, Unknown};
use stowline_model::observation::TaskStatus::{Running, Stopped};
use stowline_model::options::VpcConfiguration;
use stowline_model::service::DeploymentState::{Completed, Failed, InProgress};
use stowline_model::service::{OnFailure, Scheduling, Settings, Template, Threshold};

use crate::service_harness::{ServiceHarness, settings, template};
use crate::world::{CLUSTER, NODE_MEMORY};

fn with_rollback(desired: u32) -> Settings {
    Settings { circuit_breaker: OnFailure::RollBack.into(), ..settings(desired, 100, 200) }
}

fn pending(lab: &ServiceHarness) -> stowline_model::id::TaskId {
    lab.tasks("web").iter().find(|live| live.task.running_at.is_none()).unwrap().task.id
}

#[test]
fn a_healthy_task_resets_the_breaker_unless_that_is_turned_off() {
    for (keeps_failure_count, expected) in [(false, InProgress), (true, Failed)] {
        let mut lab = ServiceHarness::new(&["a1"]);
        let mut settings = with_rollback(5);
        settings.circuit_breaker.reset_on_healthy_task = keeps_failure_count.then_some(false);
        lab.create("web", Scheduling::Replica, settings, template(1, 100));
        for step in 0..5 {
            lab.wait(10);
            match step % 2 {
                0 => lab.fail_to_start(pending(&lab), Some(Fault::Task)),
                _ => lab.see(pending(&lab), Running, Healthy),
            }
        }
        assert_eq!(lab.primary("web").1, expected);
    }
}

#[test]
fn the_threshold_is_a_count_or_a_share_of_the_desired_count() {
    let of = |desired, threshold| {
        let mut settings = with_rollback(desired);
        settings.circuit_breaker.threshold = Some(threshold);
        settings.threshold()
    };
    assert_eq!([1, 25, 1000].map(|desired| of(desired, Threshold::default())), [3, 13, 200]);
    assert_eq!([0, 25, 1000].map(|desired| of(desired, Threshold::UnboundedPercent(50))), [1, 13, 500]);
    assert_eq!(of(1000, Threshold::Count(2)), 2);
}

#[test]
fn a_revision_whose_tasks_all_die_soon_after_becoming_healthy_is_rolled_back() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(with_rollback(2), 100);
    lab.deploy("web", template(2, 100));
    for _ in 0..3 {
        lab.wait(5);
        let task = pending(&lab);
        lab.see(task, Running, Healthy);
        lab.wait(6);
        lab.see(task, Stopped, Unknown);
    }
    lab.converge();
    assert_eq!(lab.primary("web"), (1, Completed));
}

#[test]
fn tasks_that_keep_dying_early_are_started_ever_later_until_one_lasts() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    let mut gaps = Vec::new();
    for _ in 0..6 {
        lab.wait(6);
        lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
        gaps.push((0..).find(|_| !lab.tasks("web").is_empty() || (lab.wait(1), false).1).unwrap());
        lab.converge();
    }
    assert_eq!(
        (gaps, lab.count_events(|event| matches!(event, EventKind::SteadyState))),
        (vec![0, 1, 2, 4, 8, 16], 1)
    );
    lab.wait(60);
    assert!(lab.service("web").steady);
    lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
    assert_eq!(lab.tasks("web").len(), 1);
}

#[test]
fn going_back_to_what_still_runs_replaces_nothing() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 100, 200), 100);
    let (good, now) = (lab.wanted("web", 1), lab.now);
    for template in [template(2, NODE_MEMORY + 1), template(1, 100)] {
        lab.control
            .update_service(CLUSTER, "web", settings(2, 100, 200), Deploy::Changed(template), now)
            .unwrap();
        lab.converge();
    }
    assert_eq!((lab.primary("web"), lab.wanted("web", 1)), ((1, Completed), good));
    assert_eq!(lab.count_events(|event| matches!(event, EventKind::StartedTasks(_))), 0);
}

#[test]
fn a_rollback_restores_all_that_tasks_are_launched_with() {
    let in_subnet = |revision, subnet: &str| {
        let mut template = template(revision, 100);
        let subnets = Some(vec![subnet.to_owned()]);
        template.options.network = Some(Arc::new(VpcConfiguration { subnets, ..Default::default() }));
        template
    };
    let mut lab = ServiceHarness::new(&["a1"]);
    lab.create(
        "web",
        Scheduling::Replica,
        Settings { execute_command: true, ..with_rollback(1) },
        in_subnet(1, "old"),
    );
    lab.converge();
    lab.change("web", Some(in_subnet(2, "new")), |settings| {
        settings.execute_command = false;
        settings.rules.member_of = vec!["attribute:rack == nowhere".into()];
    });
    let (rollout, now) = (lab.service("web").service_deployment.id.clone(), lab.now);
    lab.control.stop_service_deployment(CLUSTER, "web", &rollout, Some(true), now).unwrap();
    lab.converge();
    lab.restart();
    lab.join("a1");
    let stopped = lab.wanted("web", 1)[0];
    lab.stop(stopped, "test").unwrap();
    lab.converge();
    let replacement = lab.tasks("web")[0];
    assert!(replacement.task.id != stopped && replacement.launch.options.execute_command);
    assert_eq!(replacement.launch.options.network, in_subnet(1, "old").options.network);
}

#[test]
fn a_revision_that_could_never_serve_fails_and_replaces_nothing() {
    let flawed = |revision| Template { defect: Some("a label is wrong".into()), ..template(revision, 100) };
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 0, 100), 100);
    let good = lab.wanted("web", 1);
    lab.deploy("web", flawed(2));
    lab.converge();
    assert_eq!((lab.primary("web"), lab.wanted("web", 1)), ((2, Failed), good));

    lab.create("new", Scheduling::Replica, settings(1, 100, 200), flawed(1));
    lab.converge();
    assert_eq!((lab.primary("new").1, lab.count_events(|event| matches!(event, EventKind::DeploymentFailed { cause: FailureCause::Defect(defect), .. } if defect == "a label is wrong"))), (Failed, 2));
}
