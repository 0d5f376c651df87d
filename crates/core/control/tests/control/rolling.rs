//! Rolling deployments, and what happens when they go wrong.

use stowline_control::Error;
use stowline_model::event::{Blocker, EventKind, FailureCause};
use stowline_model::observation::Health::{Healthy, Unhealthy, Unknown};
use stowline_model::observation::TaskStatus::{Running, Stopped, Stopping};
use stowline_model::service::DeploymentState::{Completed, Failed, InProgress};
use stowline_model::service::{OnFailure, Scheduling, ServiceDeploymentStatus, Settings};

use crate::events::{is_unable, is_unable_to_place, no_room};
use crate::service_harness::{ServiceHarness, edited, settings, template};
use crate::world::{CLUSTER, NODE_MEMORY};

fn guarded(desired: u32, on_failure: OnFailure) -> Settings {
    Settings { circuit_breaker: on_failure.into(), ..settings(desired, 100, 200) }
}

#[test]
fn an_old_task_stops_only_once_a_new_one_is_healthy_even_where_the_floor_would_allow_more() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 50, 200), 100);
    lab.deploy("web", template(2, 100));
    let new = lab.wanted("web", 2);
    lab.see(new[0], Running, Unknown);
    assert_eq!((lab.wanted("web", 1).len(), new.len()), (2, 2));
    lab.see(new[0], Running, Healthy);
    assert_eq!(lab.wanted("web", 1).len(), 1);
    lab.converge();
    assert_eq!((lab.primary("web"), lab.service("web").earlier.len()), ((2, Completed), 0));
    assert_eq!(
        (
            lab.count_events(|event| matches!(event, EventKind::DeploymentCompleted(_))),
            lab.count_events(|event| matches!(event, EventKind::SteadyState)),
            lab.count_events(is_unable)
        ),
        (1, 1, 0)
    );
}

#[test]
fn a_task_with_no_health_check_counts_as_healthy_after_the_settle_time() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    lab.deploy("web", edited(template(2, 100), |container| container.health_check = None));
    lab.see(lab.wanted("web", 2)[0], Running, Unknown);
    lab.wait(4);
    assert_eq!(lab.wanted("web", 1).len(), 1);
    lab.wait(1);
    assert_eq!(lab.wanted("web", 1).len(), 0);
}

#[test]
fn percentages_that_leave_no_play_stall_with_one_event_until_they_are_changed() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(3, 100, 125), 100);
    lab.deploy("web", template(2, 100));
    lab.join("a2");
    lab.converge();
    assert_eq!(
        (
            lab.wanted("web", 1).len(),
            lab.count_events(|event| matches!(event, EventKind::Blocked(Blocker::Percentages)))
        ),
        (3, 1)
    );
    lab.change("web", None, |settings| settings.maximum_percent = 134);
    lab.converge();
    assert_eq!(lab.primary("web"), (2, Completed));
}

#[test]
fn a_revision_that_fits_nowhere_says_why_and_costs_no_old_task() {
    for maximum in [100, 200] {
        let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 0, maximum), 100);
        lab.deploy("web", template(2, NODE_MEMORY + 1));
        lab.converge();
        assert_eq!((lab.wanted("web", 1).len(), lab.primary("web")), (2, (2, InProgress)));
        assert_eq!(
            [
                lab.count_events(is_unable_to_place),
                lab.count_events(no_room("RESOURCE:MEMORY", "needs 4097 MiB"))
            ],
            [1; 2]
        );
    }
}

#[test]
fn distinct_instance_on_one_node_blocks_a_rollout_unless_the_floor_is_zero() {
    for (minimum, expected) in [(100, InProgress), (0, Completed)] {
        let mut settings = settings(1, minimum, 200);
        settings.rules.distinct_instance = true;
        let mut lab = ServiceHarness::new(&["a1"]).with_web(settings, 100);
        lab.deploy("web", template(2, 100));
        lab.converge();
        let blocked = usize::from(expected == InProgress);
        assert_eq!((lab.primary("web").1, lab.wanted("web", 1).len()), (expected, blocked));
        assert_eq!(
            lab.count_events(no_room("DistinctInstance placement constraint unsatisfied.", "")),
            blocked
        );
    }
}

#[test]
fn on_a_full_node_the_release_itself_starts_the_next_task() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 50, 200), NODE_MEMORY / 2);
    lab.deploy("web", template(2, NODE_MEMORY / 2));
    let leaving = lab.tasks("web").into_iter().find(|live| live.task.stop.is_some()).unwrap().task.id;
    lab.see(leaving, Stopping, Unknown);
    assert_eq!((lab.wanted("web", 1).len(), lab.wanted("web", 2).len()), (1, 0));
    lab.see(leaving, Stopped, Unknown);
    assert_eq!((lab.wanted("web", 2).len(), lab.count_events(is_unable)), (1, 0));
}

#[test]
fn several_small_tasks_give_way_to_one_large_one() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(4, 0, 200), 1000);
    lab.change("web", Some(template(2, 3500)), |settings| settings.desired = 1);
    lab.converge();
    assert_eq!(lab.primary("web"), (2, Completed));
}

#[test]
fn tasks_that_start_and_then_crash_trip_the_breaker_and_roll_back() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(guarded(1, OnFailure::RollBack), 100);
    let (first, old) = (lab.service("web").primary.id, lab.wanted("web", 1));
    lab.deploy("web", edited(template(2, 100), |container| container.health_check = None));
    for failed in 0..3 {
        assert_eq!(lab.service("web").primary.failed_tasks, failed);
        let task = lab.wanted("web", 2)[0];
        lab.see(task, Running, Unknown);
        lab.wait(2);
        lab.see(task, Stopped, Unknown);
        lab.wait(2);
    }
    let service = lab.service("web");
    assert_eq!(
        (service.primary.id, service.primary.state, service.service_deployment.status),
        (first, Completed, ServiceDeploymentStatus::RolledBack)
    );
    assert_eq!(lab.wanted("web", 1), old);
    assert_eq!(
        [
            lab.count_events(|event| matches!(
                event,
                EventKind::DeploymentFailed { cause: FailureCause::CircuitBreaker, .. }
            )),
            lab.count_events(|event| *event == EventKind::RollingBack { to: first })
        ],
        [1, 1]
    );
}

fn fail_health_checks(lab: &mut ServiceHarness, revision: u32, times: usize) {
    for _ in 0..times {
        lab.wait(10);
        lab.see(*lab.wanted("web", revision).last().unwrap(), Running, Unhealthy);
        lab.converge_stops();
    }
}

impl ServiceHarness {
    fn converge_stops(&mut self) {
        for task in self.live_tasks() {
            if self.control.task(task).unwrap().task.stop.is_some() {
                self.see(task, Stopped, Unknown);
            }
        }
    }
}

#[test]
fn failing_health_checks_roll_back_too_or_say_that_there_is_nothing_to_return_to() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(guarded(1, OnFailure::RollBack), 100);
    lab.deploy("web", template(2, 100));
    fail_health_checks(&mut lab, 2, 3);
    assert_eq!((lab.primary("web"), lab.tasks("web").len()), ((1, Completed), 1));

    let mut lab = ServiceHarness::new(&["a1"]);
    lab.create("web", Scheduling::Replica, guarded(1, OnFailure::RollBack), template(1, 100));
    fail_health_checks(&mut lab, 1, 3);
    let launched = lab.disk.tasks.len();
    lab.wait(1000);
    assert_eq!((lab.primary("web"), lab.disk.tasks.len()), ((1, Failed), launched));
    assert_eq!(lab.count_events(|event| matches!(event, EventKind::NothingToRollBackTo(_))), 1);
}

#[test]
fn behind_a_failed_deployment_the_last_good_one_still_replaces_its_tasks() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(guarded(2, OnFailure::Stop), 100);
    lab.deploy("web", template(2, 100));
    fail_health_checks(&mut lab, 2, 3);
    assert_eq!(
        (lab.primary("web"), lab.service("web").service_deployment.status),
        ((2, Failed), ServiceDeploymentStatus::Stopped)
    );
    lab.wanted("web", 2).into_iter().for_each(|task| lab.see(task, Stopped, Unknown));
    lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
    assert_eq!((lab.wanted("web", 1).len(), lab.wanted("web", 2).len()), (2, 0));
}

#[test]
fn failed_launches_are_retried_at_doubling_pauses_that_a_success_ends() {
    let mut lab = ServiceHarness::new(&["a1"]);
    lab.create("web", Scheduling::Replica, settings(3, 100, 200), template(1, 100));
    lab.settle();
    for pause in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        lab.wanted("web", 1).into_iter().for_each(|task| lab.see(task, Stopped, Unknown));
        lab.wait(pause - 1);
        assert_eq!(lab.tasks("web").len(), 0, "{pause}");
        lab.wait(1);
        assert_eq!(lab.tasks("web").len(), 3, "{pause}");
    }
    assert_eq!(lab.count_events(|event| matches!(event, EventKind::TasksKeepFailing)), 1);
    lab.converge();
    lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
    assert_eq!(lab.tasks("web").len(), 3);
}

#[test]
fn an_operator_can_stop_a_rollout_and_go_back() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    let finished = lab.service("web").service_deployment.id.clone();
    lab.deploy("web", template(2, 100));
    let (id, now) = (lab.service("web").service_deployment.id.clone(), lab.now);
    assert_eq!(
        lab.control.stop_service_deployment(CLUSTER, "web", &finished, None, now),
        Err(Error::ServiceDeploymentEnded)
    );
    lab.control.stop_service_deployment(CLUSTER, "web", &id, Some(true), now).unwrap();
    lab.converge();
    assert_eq!(
        (lab.primary("web"), lab.service("web").service_deployment.status),
        ((1, Completed), ServiceDeploymentStatus::RolledBack)
    );
}

#[test]
fn a_drain_goes_through_while_a_deployment_is_stuck_or_has_failed() {
    for (memory, on_failure, minimum, maximum) in [
        (NODE_MEMORY + 1, OnFailure::KeepTrying, 100, 200),
        (100, OnFailure::KeepTrying, 100, 200),
        (100, OnFailure::Stop, 100, 200),
        (100, OnFailure::Stop, 50, 100),
    ] {
        let mut lab = ServiceHarness::new(&["a1", "a2"])
            .with_web(Settings { circuit_breaker: on_failure.into(), ..settings(2, minimum, maximum) }, 100);
        lab.deploy("web", template(2, memory));
        for _ in 0..3 {
            lab.wait(10);
            lab.converge_but_crash(|revision| revision == 2);
        }
        let launched = lab.disk.tasks.len();
        lab.drain("a1", true);
        lab.converge_but_crash(|revision| revision == 2);
        assert_eq!(
            (lab.layout("web").as_str(), lab.disk.tasks.len()),
            ("a2 a2", launched + 1),
            "{on_failure:?}"
        );
    }
}

#[test]
fn a_task_on_a_silent_node_is_not_trusted_to_hold_the_floor() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]).with_web(settings(2, 50, 200), NODE_MEMORY);
    lab.cut_off("a2");
    lab.deploy("web", template(2, NODE_MEMORY));
    assert_eq!((lab.layout("web").as_str(), lab.count_events(is_unable)), ("a1 a2", 0));
    lab.join("a2");
    lab.converge();
    assert_eq!(lab.primary("web"), (2, Completed));
}

#[test]
fn a_deployment_spreads_its_own_tasks_wherever_the_old_ones_are() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(4, 100, 200), 100);
    lab.join("a2");
    lab.deploy("web", template(2, 100));
    lab.converge();
    assert_eq!(lab.layout("web"), "a1 a1 a2 a2");
}

#[test]
fn a_service_stands_as_failing_only_until_a_task_has_outlasted_the_failures() {
    let failing = |lab: &ServiceHarness| {
        lab.control.service_summary(lab.control.service(CLUSTER, "web").unwrap(), lab.now).failing
    };
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 1);
    for deaths in 1..=3 {
        lab.wait(10);
        lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
        lab.wait(2);
        lab.converge();
        assert_eq!(failing(&lab), deaths > 1);
    }
    lab.wait(60);
    assert!(!failing(&lab));

    lab.deploy("web", template(2, 1));
    for _ in 0..4 {
        lab.converge_but_crash(|revision| revision == 2);
        assert!(failing(&lab));
        lab.wait(10);
    }
    lab.converge();
    assert_eq!((lab.primary("web"), failing(&lab)), ((2, Completed), false));
}
