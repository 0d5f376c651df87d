//! Container ordering on real Docker, with the faults that ECS users have reported.

use serde_json::{Value, json};
use stowline_testkit::{Registry, busybox_image};

use crate::harness::{Cluster, Home, after, merged, pluck, shell, text};

const SERVE: &str = "trap 'exit 0' TERM; touch /tmp/ready; sleep 600 & wait";

fn optional(more: Value) -> Value {
    merged(json!({"essential": false}), more)
}

pub(crate) fn probed_early(more: Value) -> Value {
    merged(json!({"dockerLabels": {"stowline.early-probes": "true"}}), more)
}

fn up(flags: &[&str], variables: &[(&str, &str)]) -> Option<(Cluster, &'static str)> {
    let image = busybox_image()?;
    let mut home = Home::new();
    variables.iter().for_each(|variable| home.set(*variable));
    Some((Cluster::start(home, &[&["up"], flags].concat()), image))
}

#[test]
fn a_start_dependency_that_exits_during_a_slow_pull_has_still_started() {
    let Some((cluster, image)) = up(&[], &[]) else { return };
    let registry = Registry::start();
    let large = registry.publish("large");
    registry.hold();
    let arn = cluster.launch(&[
        shell("a", &large, SERVE, after("b", "START")),
        shell("b", image, "true", optional(json!({}))),
    ]);

    registry.wait_for_download();
    let task = cluster.task_when(&arn, |task| task["containers"][1]["lastStatus"] == "STOPPED");
    assert_eq!(
        (&task["lastStatus"], &task["containers"][0]["lastStatus"]),
        (&json!("PENDING"), &json!("PENDING"))
    );
    registry.release();

    let task = cluster.task_is(&arn, "RUNNING");
    assert_eq!(pluck(&task["containers"], "lastStatus"), json!(["RUNNING", "STOPPED"]));
    assert_eq!(task["containers"][0]["imageDigest"], registry.digest("large"));
}

#[test]
fn a_failure_two_links_down_stops_the_task_unless_only_optional_containers_wait() {
    let Some((cluster, image)) = up(&[], &[]) else { return };
    let chain = |essential: bool| {
        let link = |name, edge| shell(name, image, SERVE, merged(edge, json!({"essential": essential})));
        let seed = shell("seed", image, "exit 3", optional(json!({})));
        vec![seed, link("store", after("seed", "SUCCESS")), link("front", after("store", "START"))]
    };
    let failing = cluster.launch(&chain(true));
    let surviving = cluster.launch(&[chain(false), vec![shell("main", image, SERVE, json!({}))]].concat());

    let task = cluster.task_is(&failing, "STOPPED");
    assert_eq!(pluck(&task["containers"], "exitCode"), json!([3, 143, 143]));
    assert_eq!(pluck(&task["containers"], "runtimeId").as_array().unwrap()[1..], [Value::Null, Value::Null]);
    assert!(
        task["stopCode"] == "TaskFailedToStart" && text(&task["stoppedReason"]).contains("seed"),
        "{task}"
    );
    assert_eq!(
        pluck(&cluster.task_is(&surviving, "RUNNING")["containers"], "exitCode"),
        json!([3, 143, 143, null])
    );
}

#[test]
fn a_container_that_could_not_start_satisfies_no_condition() {
    let Some((cluster, image)) = up(&[], &[]) else { return };
    let prep = shell("prep", image, "", optional(json!({"command": ["/no/such/binary"]})));
    let launch =
        |condition| cluster.launch(&[prep.clone(), shell("app", image, SERVE, after("prep", condition))]);
    for arn in ["START", "COMPLETE", "SUCCESS"].map(launch) {
        let task = cluster.task_is(&arn, "STOPPED");
        assert_eq!(task["stopCode"], "TaskFailedToStart");
        assert!(text(&task["containers"][0]["reason"]).starts_with("CannotStartContainerError"), "{task}");
        assert_eq!(pluck(&cluster.timeline(&arn), "startedAt"), json!([null, null]));
    }
}

#[test]
fn a_dependency_that_never_turns_healthy_is_named_and_then_timed_out() {
    let never = |image, more| {
        let check = json!({"healthCheck": {"command": ["CMD", "false"], "interval": 5, "retries": 2}});
        [
            shell("cache", image, SERVE, merged(check, more)),
            shell("app", image, SERVE, after("cache", "HEALTHY")),
        ]
    };
    let Some((patient, image)) = up(&[], &[]) else { return };
    let Some((hasty, _)) = up(&["--dependency-deadline", "2s"], &[]) else { return };
    let waiting = patient.launch(&never(image, json!({})));
    let by_timeout = patient.launch(&never(image, json!({"startTimeout": 2})));
    let by_deadline = hasty.launch(&never(image, json!({})));

    for (cluster, arn) in [(&patient, by_timeout), (&hasty, by_deadline)] {
        let task = cluster.task_is(&arn, "STOPPED");
        assert!(
            task["stopCode"] == "TaskFailedToStart" && text(&task["stoppedReason"]).contains("timed out"),
            "{task}"
        );
    }
    let reason = |task: &Value| task["containers"][1]["reason"].as_str().unwrap_or_default().to_owned();
    let task = patient.task_when(&waiting, |task| reason(task).contains("UNHEALTHY"));
    assert!(task["lastStatus"] == "PENDING" && reason(&task).contains("cache"), "{task}");
}

#[test]
fn a_failed_pull_up_front_uses_the_cache_or_stops_the_task() {
    let variables =
        [("ECS_PULL_DEPENDENT_CONTAINERS_UPFRONT", "true"), ("ECS_IMAGE_PULL_BEHAVIOR", "default")];
    let Some((cluster, _)) = up(&[], &variables) else { return };
    let registry = Registry::start();
    let image = registry.publish("app");
    let launch = |app: &str| {
        let prep = shell("prep", &image, "true", optional(json!({})));
        cluster.task_is(
            &cluster.launch(&[prep, shell("app", app, "exit 5", after("prep", "SUCCESS"))]),
            "STOPPED",
        )
    };
    assert_eq!(launch(&image)["containers"][1]["exitCode"], 5);
    registry.withdraw("app");
    assert_eq!(launch(&image)["containers"][1]["exitCode"], 5);
    let missing = launch(&registry.reference("missing"));
    assert!(text(&missing["stoppedReason"]).contains("CannotPullContainerError"), "{missing}");
}

#[test]
fn a_helper_is_signalled_only_after_its_user_has_stopped_for_every_kind_of_edge() {
    let Some((cluster, image)) = up(&[], &[]) else { return };
    let slow = "trap 'sleep 1; exit 0' TERM; touch /tmp/ready; sleep 600 & wait";
    let ready = probed_early(json!({"healthCheck": {"command": ["CMD", "test", "-e", "/tmp/ready"]}}));
    let edges =
        [json!({"links": ["kv"]}), json!({"volumesFrom": [{"sourceContainer": "kv"}]}), after("kv", "START")];
    let arns = edges.map(|edge| {
        cluster.launch(&[
            shell("kv", image, SERVE, ready.clone()),
            shell("web", image, slow, merged(edge, ready.clone())),
        ])
    });
    for arn in &arns {
        cluster.task_when(arn, |task| task["healthStatus"] == "HEALTHY");
        cluster.call("StopTask", json!({"task": arn}));
    }
    for arn in &arns {
        assert_eq!(pluck(&cluster.task_is(arn, "STOPPED")["containers"], "exitCode"), json!([0, 0]));
        let timeline = cluster.timeline(arn);
        let at = |container: usize, step: &str| timeline[container][step].as_f64().unwrap();
        assert!(
            at(1, "signalledAt") < at(1, "stoppedAt") && at(1, "stoppedAt") <= at(0, "signalledAt"),
            "{timeline}"
        );
    }
}

#[test]
fn the_first_health_check_comes_after_its_interval() {
    let Some((cluster, image)) = up(&[], &[]) else { return };
    let check = json!({"healthCheck": {"command": ["CMD", "true"], "interval": 5}});
    let arn = cluster
        .launch(&[shell("db", image, SERVE, check), shell("app", image, SERVE, after("db", "HEALTHY"))]);
    cluster.task_is(&arn, "RUNNING");
    let timeline = cluster.timeline(&arn);
    let at = |container: usize, step: &str| timeline[container][step].as_f64().unwrap();
    assert!(at(1, "unblockedAt") - at(0, "startedAt") > 4.99, "{timeline}");
}
