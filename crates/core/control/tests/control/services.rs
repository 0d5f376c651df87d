//! A replica service between deployments: health, scaling, drains, lost nodes and its end.

use std::time::Duration;

use stowline_control::{Effect, Error};
use stowline_model::event::{Blocker, EventKind};
use stowline_model::observation::Health::{Healthy, Unhealthy, Unknown};
use stowline_model::observation::TaskStatus::{Running, Stopped, Stopping};
use stowline_model::options::Drain;
use stowline_model::rules::Strategy;
use stowline_model::service::{DeploymentState, Scheduling, ServiceStatus, Settings, Template};

use crate::events::{is_unable, no_room};
use crate::service_harness::{ServiceHarness, edited, settings, template};
use crate::world::{CLUSTER, NODE_MEMORY};

#[test]
fn an_unhealthy_task_stays_until_its_replacement_is_healthy_or_out_of_grace() {
    for recovers in [true, false] {
        let mut lab = ServiceHarness::new(&["a1"])
            .with_web(Settings { grace_seconds: 300, ..settings(1, 100, 200) }, 100);
        let old = lab.wanted("web", 1)[0];
        lab.wait(301);
        lab.see(old, Running, Unhealthy);
        lab.wait(1);
        let new = lab.wanted("web", 1)[1];
        lab.see(new, Running, Unhealthy);
        lab.wait(90);
        assert_eq!(lab.wanted("web", 1), [old, new]);
        if recovers {
            lab.see(new, Running, Healthy)
        } else {
            lab.wait(210)
        }
        assert_eq!(
            lab.control.task(old).unwrap().task.stop.as_ref().unwrap().reason,
            "Task failed container health checks"
        );
        assert_eq!(lab.wanted("web", 1)[0], new);
    }
}

#[test]
fn with_no_room_above_the_count_unhealthy_tasks_go_one_at_a_time() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(3, 100, 100), 100);
    let sick = lab.wanted("web", 1);
    sick.iter().for_each(|&task| lab.see(task, Running, Unhealthy));
    lab.wait(60);
    assert_eq!(lab.wanted("web", 1).len(), 2);
    lab.converge();
    assert!(lab.service("web").steady && lab.wanted("web", 1).iter().all(|task| !sick.contains(task)));
}

#[test]
fn scaling_in_undoes_the_strategy() {
    let mut lab = ServiceHarness::new(&["a1", "a2", "b1"]).with_web(settings(8, 100, 200), 100);
    assert_eq!(lab.layout("web"), "a1 a1 a2 a2 b1 b1 b1 b1");
    lab.change("web", None, |settings| settings.desired = 4);
    lab.settle();
    assert_eq!(lab.layout("web"), "a1 a2 b1 b1");

    let mut packed = settings(6, 100, 200);
    packed.rules.strategies = vec![Strategy::BinpackMemory];
    let mut lab = ServiceHarness::new(&["a1", "a2"]).with_web(packed, 1000);
    lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
    lab.converge();
    lab.change("web", None, |settings| settings.desired = 4);
    lab.settle();
    assert_eq!(lab.layout("web"), "a1 a1 a1 a1");
}

#[test]
fn a_protected_task_outlasts_scale_in_and_a_deployment_until_its_time_is_up() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(3, 100, 200), 100);
    let (kept, until) = (lab.wanted("web", 1)[2], lab.now + Duration::from_secs(60));
    lab.control.protect_task(CLUSTER, kept, Some(until)).unwrap();
    lab.change("web", None, |settings| settings.desired = 1);
    lab.converge();
    lab.deploy("web", template(2, 100));
    lab.converge();
    assert_eq!(
        (
            lab.wanted("web", 1),
            lab.count_events(|event| matches!(
                event,
                EventKind::Blocked(Blocker::ProtectedTasks { count: 1, .. })
            ))
        ),
        (vec![kept], 1)
    );
    lab.wait(60);
    assert_eq!(lab.wanted("web", 1), []);
}

#[test]
fn a_new_zone_gets_its_share_with_each_task_started_before_one_is_stopped() {
    let mut lab =
        ServiceHarness::new(&["a1"]).with_web(Settings { rebalance: true, ..settings(5, 100, 200) }, 100);
    lab.join("b1");
    lab.settle();
    assert_eq!(lab.layout("web"), "a1 a1 a1 a1 a1 b1");
    lab.converge();
    assert_eq!((lab.layout("web").as_str(), lab.service("web").steady), ("a1 a1 a1 b1 b1", true));

    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 100, 200), 100);
    lab.join("b1");
    lab.converge();
    assert_eq!(lab.layout("web"), "a1 a1");
}

#[test]
fn a_node_that_dials_again_makes_no_work_for_a_steady_service_and_a_lost_one_does() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]).with_web(settings(2, 100, 200), 100);
    let node = lab.nodes["a1"];
    let now = lab.now;
    lab.control.disconnect(node.link, node.id, now);
    assert!(lab.control.next_deadline().unwrap() > now);
    lab.wait(61);
    lab.converge();
    assert_eq!(lab.layout("web"), "a2 a2");
}

#[test]
fn a_large_service_rolls_in_bounded_steps_with_rests_between() {
    let tiny = |revision| edited(template(revision, 1), |container| container.cpu = Default::default());
    let mut lab = ServiceHarness::new(&["a1", "b1"]);
    lab.create("web", Scheduling::Replica, settings(1300, 100, 200), tiny(1));
    let roll = |lab: &mut ServiceHarness, revision| {
        let mut steps = 0;
        while lab.primary("web") != (revision, DeploymentState::Completed) {
            let stopping = |lab: &ServiceHarness| {
                lab.tasks("web").iter().filter(|live| live.task.stop.is_some()).count()
            };
            let before = (lab.tasks("web").len(), stopping(lab));
            lab.now = lab.now + Duration::from_millis(500);
            lab.settle();
            if before.0 >= 1000 {
                assert!(lab.tasks("web").len() <= before.0 + 250 && stopping(lab) <= before.1 + 250);
            }
            assert!(revision == 1 || lab.tasks("web").len() - stopping(lab) >= 1300);
            for task in lab.live_tasks() {
                lab.proceed(task);
            }
            steps += 1;
            assert!(steps < 60, "the rollout is stuck");
        }
    };
    roll(&mut lab, 1);
    lab.deploy("web", tiny(2));
    roll(&mut lab, 2);
    assert_eq!(lab.wanted("web", 2).len(), 1300);
}

#[test]
fn a_step_is_bounded_whatever_stops_the_tasks() {
    let tiny = |revision| edited(template(revision, 3), |container| container.cpu = Default::default());
    let causes: [&dyn Fn(&mut ServiceHarness); 2] =
        [&|lab| lab.drain("a1", true), &|lab| lab.change("web", Some(tiny(2)), |_| ())];
    for cause in causes {
        // The tasks stay pending, and leave no room for their replacements.
        let mut lab = ServiceHarness::new(&["a1"]);
        lab.create("web", Scheduling::Replica, settings(1365, 0, 200), tiny(1));
        (0..6).for_each(|_| lab.wait(1));
        assert_eq!(lab.wanted("web", 1).len(), 1365);
        cause(&mut lab);
        for left in [1115, 865] {
            lab.wait(1);
            assert_eq!(lab.wanted("web", 1).len(), left);
        }
    }
}

#[test]
fn a_waiting_service_places_as_soon_as_there_is_room_and_sets_no_timer() {
    let mut lab = ServiceHarness::new(&[]);
    let idle = lab.control.next_deadline();
    lab.create("web", Scheduling::Replica, settings(2, 100, 200), template(1, NODE_MEMORY));
    lab.settle();
    assert_eq!(
        (
            lab.count_events(|event| matches!(event, EventKind::Blocked(Blocker::EmptyCluster))),
            lab.control.next_deadline()
        ),
        (1, idle)
    );
    lab.join("a1");
    lab.join("a2");
    let other = lab.run(1, None);
    lab.converge();
    assert_eq!((lab.tasks("web").len(), lab.control.next_deadline()), (1, idle));
    lab.see(other, Stopped, Unknown);
    assert_eq!(lab.layout("web"), "a1 a2");
}

#[test]
fn a_drain_starts_replacements_first_and_leaves_standalone_tasks() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, 50, 200), 100);
    let standalone = lab.run(1, None);
    lab.join("a2");
    lab.drain("a1", true);
    lab.settle();
    assert_eq!(lab.layout("web"), "a1 a1 a2 a2");
    lab.converge();
    assert_eq!((lab.layout("web").as_str(), lab.status(standalone)), ("a2 a2", Running));
}

#[test]
fn with_nowhere_to_go_a_drain_stops_at_the_floor() {
    for (minimum, maximum, left) in [(100, 200, "a1 a1"), (100, 100, "a1 a1"), (50, 200, "a1"), (0, 100, "")]
    {
        let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(2, minimum, maximum), 100);
        lab.drain("a1", true);
        lab.converge();
        assert_eq!(
            (lab.layout("web").as_str(), lab.count_events(is_unable)),
            (left, 1),
            "{minimum}/{maximum}"
        );
    }
}

#[test]
fn the_tasks_of_a_lost_node_are_replaced_without_blame() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]).with_web(settings(2, 100, 200), 100);
    lab.cut_off("a2");
    lab.wait(59);
    assert_eq!(lab.layout("web"), "a1 a2");
    lab.wait(1);
    assert_eq!((lab.layout("web").as_str(), lab.service("web").primary.back_off), ("a1 a1", None));
}

#[test]
fn replacement_pauses_while_over_a_third_of_a_large_fleet_is_gone() {
    let names: Vec<_> = (0..10).map(|n| format!("a{n}")).collect();
    let mut lab = ServiceHarness::new(&names.iter().map(String::as_str).collect::<Vec<_>>())
        .with_web(settings(10, 100, 200), 100);
    names[..4].iter().for_each(|name| lab.cut_off(name));
    lab.wait(600);
    assert_eq!(
        (
            lab.layout("web"),
            lab.count_events(|event| matches!(event, EventKind::Blocked(Blocker::LostNodes)))
        ),
        (names.join(" "), 1)
    );
    lab.join("a0");
    lab.wait(59);
    assert_eq!(lab.layout("web"), names.join(" "));
    lab.wait(1);
    assert_eq!(lab.layout("web"), "a0 a0 a4 a4 a5 a5 a6 a7 a8 a9");
}

#[test]
fn a_task_leaves_the_feed_a_delay_before_it_is_signalled_even_across_a_restart() {
    let mut lab = ServiceHarness::new(&["a1"]);
    let exposed = Template {
        drain: Drain::ServerDelay,
        ..edited(template(1, 100), |container| container.advertised = true)
    };
    lab.create("web", Scheduling::Replica, settings(1, 100, 200), exposed);
    lab.settle();
    let task = lab.wanted("web", 1)[0];
    let endpoints = |lab: &ServiceHarness| lab.control.endpoints(CLUSTER, lab.now).unwrap().len();
    lab.see(task, Running, Unknown);
    assert_eq!(endpoints(&lab), 0);
    lab.see(task, Running, Healthy);
    lab.restart();
    assert_eq!(endpoints(&lab), 1);

    lab.change("web", None, |settings| settings.desired = 0);
    lab.settle();
    assert_eq!((endpoints(&lab), lab.control.task(task).unwrap().task.last_status()), (0, "DEACTIVATING"));
    lab.restart();
    lab.join("a1");
    lab.advance(9);
    assert_eq!(lab.desired().run[0].tasks, [task]);
    lab.advance(1);
    assert!(matches!(&lab.commit()[..], [Effect::Send(_, desired)] if desired.stop[0].task == task));
}

#[test]
fn a_deleted_service_drains_then_frees_its_name_and_its_cluster() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    let (task, now) = (lab.wanted("web", 1)[0], lab.now);
    assert_eq!(lab.control.delete_service(CLUSTER, "web", false, now), Err(Error::ServiceScaled));
    lab.control.delete_service(CLUSTER, "web", true, now).unwrap();
    lab.settle();
    lab.see(task, Stopping, Unknown);
    assert_eq!(lab.service("web").status, ServiceStatus::Draining);
    assert_eq!(lab.control.delete_cluster(CLUSTER, now), Err(Error::ClusterHasServices));
    lab.see(task, Stopped, Unknown);
    assert_eq!(lab.service("web").status, ServiceStatus::Inactive { since: now });

    lab.create("web", Scheduling::Replica, settings(1, 100, 200), template(2, 100));
    lab.wait(3600);
    lab.restart();
    assert_eq!(lab.wanted("web", 2).len(), 1);
}

#[test]
fn a_task_that_could_not_start_is_tried_on_another_node() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]);
    lab.create("web", Scheduling::Replica, settings(1, 100, 200), template(1, 100));
    lab.settle();
    for (layout, pause) in [("a1", 1), ("a2", 2), ("a1", 4)] {
        assert_eq!(lab.layout("web"), layout);
        lab.see(lab.wanted("web", 1)[0], Stopped, Unknown);
        lab.wait(pause);
    }
}

#[test]
fn a_server_that_has_just_started_waits_for_its_agents_before_it_says_that_there_is_no_room() {
    let mut lab = ServiceHarness::new(&["a1"]).with_web(settings(1, 100, 200), 100);
    lab.change("web", None, |settings| settings.desired = 2);
    lab.commit();
    lab.restart();
    lab.wait(14);
    assert_eq!(lab.count_events(is_unable), 0);
    lab.wait(1);
    assert_eq!(lab.count_events(no_room("AGENT", "")), 1);
}

#[test]
fn two_troubles_are_each_reported_once_and_neither_keeps_a_service_from_being_deleted() {
    let names: Vec<_> = (0..10).map(|n| format!("a{n}")).collect();
    let mut lab = ServiceHarness::new(&names.iter().map(String::as_str).collect::<Vec<_>>())
        .with_web(settings(10, 100, 200), NODE_MEMORY);
    lab.change("web", None, |settings| settings.desired = 11);
    names[..4].iter().for_each(|name| lab.cut_off(name));
    for _ in 0..5 {
        lab.join("a9");
        lab.wait(60);
    }
    assert_eq!(
        (
            lab.count_events(|event| matches!(event, EventKind::Blocked(Blocker::LostNodes))),
            lab.count_events(no_room("RESOURCE:MEMORY", ""))
        ),
        (1, 1)
    );
    let now = lab.now;
    lab.control.delete_service(CLUSTER, "web", true, now).unwrap();
    lab.converge();
    assert_eq!(lab.service("web").status, ServiceStatus::Inactive { since: now });
}

#[test]
fn a_task_drains_for_as_long_as_its_launch_says() {
    for (drain, seconds) in [(Drain::None, 0), (Drain::ServerDelay, 10), (Drain::Seconds(25), 25)] {
        let mut lab = ServiceHarness::new(&["a1"]);
        lab.create("web", Scheduling::Replica, settings(1, 100, 200), Template { drain, ..template(1, 100) });
        lab.converge();
        let (task, now) = (lab.wanted("web", 1)[0], lab.now);
        lab.stop(task, "test").unwrap();
        let signal_at = lab.control.task(task).unwrap().task.signal_at.unwrap_or(now);
        assert_eq!(signal_at.since(now).as_secs(), seconds, "{drain:?}");
    }
}
