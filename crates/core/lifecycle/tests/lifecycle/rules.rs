//! Single rules, and the dependency faults that users of ECS have reported.

use std::sync::Arc;

use serde_json::{Value, json};
use stowline_lifecycle::{
    Action, Event, Exit, Found, Image, Lifecycle, Operation, Outcome, Settings, Started,
};
use stowline_model::observation::{ContainerStatus, Fault, Health, RuntimeKind, Stop, StopCode, TaskStatus};
use stowline_model::spec::{Condition, Dependency, TaskSpec};
use stowline_model::time::Timestamp;

use crate::script::Script;
use crate::world::World;

pub(crate) fn world(case: Value) -> World {
    World::new(Script::parse(&case).unwrap(), None)
}

pub(crate) fn on(name: &str, condition: &str) -> Value {
    json!([{"containerName": name, "condition": condition}])
}

fn failure(world: &mut World) -> String {
    let task = world.run_until(1_000_000);
    let stop = task.stop.unwrap();
    assert_eq!((task.status, stop.code), (TaskStatus::Stopped, StopCode::TaskFailedToStart));
    stop.reason
}

fn probe_times(world: &World, name: &str) -> Vec<i64> {
    let truth = world.truth_of(name);
    truth.probes.iter().map(|(at, _)| at - truth.starts[0]).collect()
}

/// Makes a task of one container whose start has been asked for.
fn starting() -> (Lifecycle, impl Fn(Outcome) -> Event) {
    let spec = world(json!({"containers": [{"name": "app"}]})).script.spec;
    let (mut task, actions) = Lifecycle::new(Arc::new(spec), Settings::default(), Timestamp(0));
    let pull = actions[0];
    task.handle(pull.answer(Outcome::Pulled(Image::default())), Timestamp(0));
    let created = Outcome::Created { runtime: RuntimeKind::Docker, id: "id".to_owned() };
    assert_eq!(task.handle(pull.answer(created), Timestamp(0))[0].operation, Operation::Start);
    (task, move |outcome| pull.answer(outcome))
}

fn user_stop() -> Event {
    Event::Stop(Stop { code: StopCode::UserInitiated, reason: "enough".to_owned() })
}

#[test]
fn a_failure_passes_down_a_chain_and_the_reason_names_its_root() {
    let chain = |essential: bool| {
        world(json!({"containers": [
            {"name": "front", "essential": essential, "dependsOn": on("store", "START")},
            {"name": "store", "essential": essential, "dependsOn": on("seed", "SUCCESS")},
            {"name": "seed", "essential": false, "runs": [{"runTime": 1, "exitCode": 3}]},
            {"name": "main"},
        ]}))
    };
    let mut world = chain(true);
    assert_eq!(
        failure(&mut world),
        "Task failed to start: container store: CannotStartContainerError: dependency graph: seed:SUCCESS \
         (seed exited with code 3) cannot be met as dependency did not exit successfully."
    );
    for name in ["front", "store"] {
        assert_eq!((world.seen(name).exit_code, world.truth_of(name).created_at), (Some(143), None));
    }
    assert_eq!(chain(false).run_until(100_000).status, TaskStatus::Running);
}

/// This case is from amazon-ecs-agent's issues 2350 and 2152.
#[test]
fn a_container_that_never_started_meets_no_condition() {
    for condition in ["START", "COMPLETE", "SUCCESS", "HEALTHY"] {
        let mut world = world(json!({"containers": [
            {"name": "app", "dependsOn": on("prep", condition)},
            {"name": "prep", "essential": false, "fail": "start", "health": []},
        ]}));
        let reason = failure(&mut world);
        assert!(
            reason.ends_with("Cause: container prep: CannotStartContainerError: scripted failure"),
            "{reason}"
        );
        assert!(world.seen("app").reason.as_ref().unwrap().ends_with("because dependency will never start"));
        assert_eq!(world.truth_of("app").created_at, None);
    }
}

#[test]
fn a_dependency_that_never_turns_healthy_is_named_and_then_times_out() {
    for (timeout, ends_at, limit) in
        [(json!(20), 21_000, "startTimeout of 20s"), (json!(null), 61_000, "deadline of 1m")]
    {
        let mut world = world(json!({"config": {"dependencyDeadline": 60}, "containers": [
            {"name": "app", "dependsOn": on("cache", "HEALTHY")},
            {"name": "cache", "health": [], "startTimeout": timeout},
        ]}));
        for (at, state) in
            [(0, "PENDING"), (2000, "RUNNING, health UNKNOWN"), (15_000, "RUNNING, health UNHEALTHY")]
        {
            world.run_until(at);
            let said = if at == 0 { "" } else { ". The health check of cache said: not ready" };
            assert_eq!(
                world.seen("app").reason,
                Some(format!("Waiting for cache:HEALTHY (cache is {state}){said}"))
            );
        }
        let reason = failure(&mut world);
        assert!(reason.contains(limit) && reason.ends_with("its health check said: not ready"), "{reason}");
        assert!(world.seen("app").reason.as_ref().unwrap().ends_with("has timed out."));
        assert_eq!(world.seen("app").timeline.stopped_at, Some(Timestamp(ends_at)));
    }
}

#[test]
fn a_failed_upfront_pull_stops_the_task_without_waiting() {
    let mut world = world(json!({"config": {"pullUpfront": true}, "containers": [
        {"name": "app", "dependsOn": on("prep", "SUCCESS"), "fail": "pull", "pullDelay": 3},
        {"name": "prep", "essential": false, "runs": [{"runTime": 500, "exitCode": 0}]},
    ]}));
    assert!(failure(&mut world).contains("container app: CannotPullContainerError"));
    assert_eq!(world.truth_of("prep").stops, [3000]);
}

#[test]
fn every_kind_of_edge_orders_the_shutdown() {
    for (key, edge) in
        [("links", json!(["kv"])), ("volumesFrom", json!(["kv"])), ("dependsOn", on("kv", "START"))]
    {
        let containers = json!([{"name": "kv"}, {"name": "web", "stopDelay": 4, key: edge}]);
        let mut world = world(json!({"stopTaskAt": 50, "containers": containers}));
        assert_eq!(world.run_until(100_000).status, TaskStatus::Stopped);
        assert_eq!(
            (world.truth_of("web").stops[0], world.truth_of("kv").stops[0]),
            (50_000, 54_000),
            "{key}"
        );
    }
}

#[test]
fn a_check_that_passes_during_set_up_releases_no_waiter_unless_early_probes_are_asked_for() {
    let health = [(0, "HEALTHY"), (4, "UNHEALTHY"), (5, "HEALTHY")]
        .map(|(at, status)| json!({"at": at, "status": status}));
    let check = json!({"command": ["CMD", "check"], "interval": 10});
    for (early, first_probe) in [(false, 10_000), (true, 250)] {
        let mut world = world(json!({"containers": [
            {"name": "db", "pullDelay": 0, "healthCheck": check, "health": health, "earlyProbes": early},
            {"name": "app", "pullDelay": 0, "dependsOn": on("db", "HEALTHY")},
        ]}));
        world.run_until(60_000);
        assert_eq!(
            (probe_times(&world, "db")[0], world.truth_of("app").starts[0]),
            (first_probe, first_probe)
        );
    }
}

#[test]
fn early_probes_double_their_pause_and_only_scheduled_ones_count() {
    let mut world = world(json!({"containers": [{"name": "db", "health": [], "pullDelay": 0}]}));
    assert_eq!(world.run_until(9999).health, Health::Unknown);
    assert_eq!(world.run_until(15_000).health, Health::Unhealthy);
    assert_eq!(probe_times(&world, "db"), [250, 750, 1750, 3750, 5000, 10_000, 15_000]);
}

#[test]
fn an_awaited_container_is_probed_often_for_a_minute() {
    let containers = json!([{"name": "db", "health": []}, {"name": "app", "dependsOn": on("db", "HEALTHY")}]);
    let mut world = world(json!({"containers": containers}));
    world.run_until(120_000);
    for pair in probe_times(&world, "db").windows(2).filter(|pair| !(60_000..65_000).contains(&pair[0])) {
        let pause = pair[1] - pair[0];
        assert!(if pair[0] < 60_000 { pause <= 750 } else { pause == 5000 }, "{pair:?}");
    }
}

#[test]
fn the_start_period_excuses_failures_until_the_first_pass() {
    let check = json!({"command": ["CMD", "check"], "interval": 5, "retries": 1, "startPeriod": 60});
    let with = |health| {
        world(json!({"containers": [{"name": "db", "pullDelay": 0, "healthCheck": check, "health": health}]}))
    };
    let mut slow = with(json!([]));
    assert_eq!(slow.run_until(59_000).health, Health::Unknown);
    assert_eq!(slow.run_until(60_000).health, Health::Unhealthy);
    let mut relapsing = with(json!([{"at": 0, "status": "HEALTHY"}, {"at": 7, "status": "UNHEALTHY"}]));
    assert_eq!(relapsing.run_until(9000).health, Health::Healthy);
    assert_eq!(relapsing.run_until(10_000).health, Health::Unhealthy);
    assert_eq!(probe_times(&relapsing, "db"), [250, 5000, 10_000]);
}

#[test]
fn only_essential_containers_with_checks_count_for_task_health() {
    let health = |containers: Value| world(json!({"containers": containers})).run_until(60_000).health;
    let (well, plain) =
        (json!({"name": "a", "health": [{"at": 1, "status": "HEALTHY"}]}), json!({"name": "b"}));
    assert_eq!(health(json!([plain])), Health::Unknown);
    assert_eq!(
        health(json!([well, plain, {"name": "c", "essential": false, "health": []}])),
        Health::Healthy
    );
    assert_eq!(health(json!([well, {"name": "c", "health": []}])), Health::Unhealthy);
    assert_eq!(health(json!([well, {"name": "c", "health": [], "pullDelay": 100}])), Health::Unknown);
}

#[test]
fn a_condition_met_while_the_agent_was_down_does_not_time_out() {
    for (condition, key, value) in [
        ("SUCCESS", "runs", json!([{"runTime": 10, "exitCode": 0}])),
        ("HEALTHY", "health", json!([{"at": 10, "status": "HEALTHY"}])),
    ] {
        let mut world = world(json!({"containers": [
            {"name": "app", "dependsOn": on("prep", condition)},
            {"name": "prep", "essential": false, "startTimeout": 20, key: value},
        ]}));
        world.crash(5000, 100_000);
        assert_eq!(world.run_until(200_000).status, TaskStatus::Running, "{condition}");
    }
}

#[test]
fn a_crash_does_not_renew_the_stop_timeout() {
    let mut world = world(json!({"stopTaskAt": 10, "containers": [{"name": "app", "stopDelay": 999}]}));
    world.crash(20_000, 5000);
    world.run_until(100_000);
    assert_eq!(world.truth_of("app").stops, [10_000, 40_000]);
}

#[test]
fn a_container_that_cannot_be_killed_keeps_its_task_stopping_but_not_its_dependency_running() {
    let app = json!({"name": "app", "stopDelay": 999, "fail": "kill", "dependsOn": on("db", "START")});
    let mut world = world(json!({"stopTaskAt": 10, "containers": [app, {"name": "db"}]}));
    assert_eq!(world.run_until(70_000).status, TaskStatus::Stopping);
    let reason = world.seen("app").reason.as_deref();
    assert_eq!(reason, Some("CannotStopContainerError: 5 kills failed: permission denied"));
    assert_eq!(
        ["app", "db"].map(|name| world.seen(name).status),
        [ContainerStatus::Running, ContainerStatus::Stopped]
    );
    assert_eq!(world.run_until(200_000).status, TaskStatus::Stopped);
    assert_eq!(world.seen("app").exit_code, Some(137));
}

#[test]
fn a_lost_container_is_not_reported_stopped_until_it_is_discarded() {
    let (mut task, answer) = starting();
    task.handle(answer(Outcome::Started(Started::default())), Timestamp(1));
    task.handle(answer(Outcome::Lost("CannotInspectContainerError: no".to_owned().into())), Timestamp(2));
    let statuses = |task: &Lifecycle| (task.status(), task.observation().containers[0].status);
    assert_eq!(statuses(&task), (TaskStatus::Stopping, ContainerStatus::Running));
    task.handle(answer(Outcome::Discarded), Timestamp(3));
    assert_eq!(statuses(&task), (TaskStatus::Stopped, ContainerStatus::Stopped));
}

/// The scripted runtime blames the node for each failure of its own.
#[test]
fn the_root_of_a_failed_chain_says_whose_fault_it_was() {
    for (key, value, fault) in [
        ("fail", json!("create"), Some(Fault::Node)),
        ("runs", json!([{"runTime": 1, "exitCode": 3}]), Some(Fault::Task)),
        ("startTimeout", json!(5), Some(Fault::Task)),
        ("runs", json!([{"runTime": 1, "exitCode": null}]), None),
    ] {
        let containers = json!([
            {"name": "app", "dependsOn": on("prep", "SUCCESS")},
            {"name": "prep", "essential": false, key: value},
        ]);
        assert_eq!(world(json!({"containers": containers})).run_until(100_000).fault, fault, "{containers}");
    }
    let harmless = json!([{"name": "app"}, {"name": "side", "essential": false, "fail": "start"}]);
    assert_eq!(world(json!({"stopTaskAt": 50, "containers": harmless})).run_until(100_000).fault, None);
}

#[test]
fn a_task_that_cannot_be_run_stops_before_any_action() {
    let sound = world(json!({"containers": [{"name": "a"}, {"name": "b", "dependsOn": on("a", "START")}]}));
    let with_edge = |container: &str, condition| {
        let mut spec = sound.script.spec.clone();
        spec.containers[0].depends_on.push(Dependency { container: container.to_owned(), condition });
        spec
    };
    let unsupported = vec!["Volume data is on EFS.".to_owned()];
    for (spec, cause) in [
        (TaskSpec { unsupported, ..sound.script.spec.clone() }, "Volume data is on EFS."),
        (with_edge("b", Condition::Start), "cycle"),
        (with_edge("ghost", Condition::Start), "ghost"),
        (with_edge("b", Condition::Healthy), "no health check"),
        (TaskSpec::default(), "no container is essential"),
    ] {
        let (task, actions) = Lifecycle::new(Arc::new(spec), Settings::default(), Timestamp(0));
        assert_eq!((task.status(), actions), (TaskStatus::Stopped, vec![]));
        assert!(task.observation().stop.unwrap().reason.contains(cause), "{cause}");
    }
}

#[test]
fn a_stop_waits_for_the_start_in_flight() {
    let (mut task, answer) = starting();
    assert_eq!((task.handle(user_stop(), Timestamp(1)), task.status()), (vec![], TaskStatus::Stopping));
    let actions = task.handle(answer(Outcome::Started(Started::default())), Timestamp(2));
    assert_eq!(actions[0].operation, Operation::Signal);
    assert_eq!(task.observation().started_at, None);
}

#[test]
fn setting_the_clock_back_does_not_put_off_the_kill() {
    let (mut task, answer) = starting();
    let noon = 43_200_000;
    for event in [answer(Outcome::Started(Started::default())), user_stop(), answer(Outcome::Signalled)] {
        task.handle(event, Timestamp(noon));
    }
    assert_eq!(task.deadline(), Some(Timestamp(noon + 30_000)));
    task.handle(Event::Tick, Timestamp(1000));
    assert_eq!(task.deadline(), Some(Timestamp(31_000)));
}

#[test]
fn the_memory_flag_gives_a_reason_only_to_a_failed_exit() {
    for (code, reason) in [
        (137, Some("OutOfMemoryError: Container killed due to memory usage")),
        (
            1,
            Some("OutOfMemoryError: A process was killed due to memory usage, and the container then exited"),
        ),
        (0, None),
    ] {
        let (mut task, answer) = starting();
        task.handle(
            answer(Outcome::Exited(Exit { code: Some(code), out_of_memory: true, at: None })),
            Timestamp(5),
        );
        let seen = task.observation();
        assert_eq!(seen.containers[0].reason.as_deref(), reason);
        assert_eq!(
            (seen.started_at, seen.stop.unwrap().code),
            (Some(Timestamp(5)), StopCode::EssentialContainerExited)
        );
    }
}

#[test]
fn a_start_that_was_never_answered_is_discarded_before_the_task_has_stopped() {
    let refused = || Outcome::StartFailed("CannotStartContainerError: no".to_owned().into());
    let operations = |actions: Vec<Action>| actions.iter().map(|action| action.operation).collect::<Vec<_>>();
    let restore = |task: &Lifecycle| {
        let spec = world(json!({"containers": [{"name": "app"}]})).script.spec;
        Lifecycle::restore(Arc::new(spec), Settings::default(), task.state().clone(), Timestamp(1))
    };
    for (crashes, is_stopped) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut task, answer) = starting();
        if crashes {
            task = restore(&task).0;
        } else {
            task.handle(answer(Outcome::InDoubt), Timestamp(1));
        }
        let not_yet = answer(Outcome::Inspected(Found::NeverStarted));
        let [first, last] = if is_stopped { [user_stop(), not_yet] } else { [not_yet, answer(refused())] };
        task.handle(first, Timestamp(2));
        assert_eq!(operations(task.handle(last, Timestamp(3))), [Operation::Discard]);
        assert_eq!(task.status(), TaskStatus::Stopping);
        assert_eq!(operations(restore(&task).1), [Operation::Discard]);
        task.handle(answer(Outcome::Discarded), Timestamp(4));
        assert_eq!((task.status(), restore(&task).1), (TaskStatus::Stopped, vec![]));
    }
    let (mut task, answer) = starting();
    assert_eq!(task.handle(answer(refused()), Timestamp(1)), []);
}
