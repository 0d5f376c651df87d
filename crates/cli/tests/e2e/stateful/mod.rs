//! A stateful service has one writer, and stays on the node that has its data.
//!
//! The agents share one engine, so a second copy on either node would write to the same volume.

mod faults;
mod postgres;

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::{Value, json};
use stowline_testkit::engine::{self, CleanupGuard};
use stowline_testkit::{Registry, busybox_image, free_port, http_get, unique, wait_for};

use crate::harness::{Api, Cluster, Home, assert_one_line, merged, shell, text};
use crate::services::{IDLE, INVALID, arn, inspect, said};

const LABEL: &str = "stateful-test";
/// This script takes a while to stop, so a successor that does not wait for it is seen beside it.
const WRITER: &str = "trap 'sleep 1; exit' TERM; sleep 600 & wait";

/// This holds a volume, and the engine's record of the containers that have used it.
struct Data {
    name: String,
    sweep: CleanupGuard,
    /// This records when each run of a container began and ended.
    runs: BTreeMap<SystemTime, Option<SystemTime>>,
}

impl Data {
    fn new() -> Self {
        let name = unique("data");
        Self { sweep: CleanupGuard::label(LABEL, &name), name, runs: BTreeMap::new() }
    }

    fn volume(&self) -> Value {
        let docker = json!({"scope": "shared", "autoprovision": true, "labels": {LABEL: self.name}});
        json!({"name": self.name, "dockerVolumeConfiguration": docker})
    }

    fn writer(&self, image: &str, more: Value) -> Value {
        let own = json!({
            "dockerLabels": {LABEL: self.name},
            "mountPoints": [{"sourceVolume": self.name, "containerPath": "/data"}],
        });
        shell("db", image, WRITER, merged(own, more))
    }

    fn register(&self, api: &Api, image: &str, more: Value) -> String {
        api.register(&[self.writer(image, more)], json!({"volumes": [self.volume()]}))
    }

    /// An agent keeps only the newest dead containers, so this must be asked after every replacement.
    fn has_had_two_writers(&mut self) -> bool {
        for state in self.sweep.containers().iter().filter_map(|id| engine::inspect(id)) {
            // The engine gives the year 1 for what has not happened, and that does not parse.
            let time = |member: &str| humantime::parse_rfc3339(text(&state["State"][member])).ok();
            if let Some(start) = time("StartedAt") {
                self.runs.insert(start, time("FinishedAt").filter(|&finish| finish >= start));
            }
        }
        let mut successions = self.runs.values().zip(self.runs.keys().skip(1));
        successions.any(|(finish, next_start)| finish.is_none_or(|finish| finish > *next_start))
    }

    #[track_caller]
    fn assert_one_at_a_time(&mut self, runs: usize) {
        assert!(!self.has_had_two_writers(), "two writers ran at once: {:#?}", self.runs);
        assert_eq!(self.runs.len(), runs);
    }
}

fn server() -> Cluster {
    Cluster::start(Home::new(), &["server", "--settle-time", "0s", "--lost-after", "6s"])
}

#[track_caller]
fn only_task_on(api: &Api, instance: &str) -> Value {
    let mut tasks = api.deployed("db");
    assert!(tasks.len() == 1 && tasks[0]["containerInstanceArn"] == instance, "{instance}: {tasks:#?}");
    tasks.remove(0)
}

#[track_caller]
fn assert_undisturbed(api: &Api, task: &Value) {
    assert_eq!(api.task(arn(task))["desiredStatus"], "RUNNING");
    assert_eq!(inspect(task)["State"]["Running"], true);
}

#[test]
fn the_old_task_stays_until_its_successor_fits_and_has_its_image() {
    let Some(image) = busybox_image() else { return };
    let (registry, mut data, cluster) = (Registry::start(), Data::new(), server());
    let (_small, home) = cluster.agent("small", &["--memory", "1000"]);
    let first = data.register(&cluster, image, json!({"memory": 600}));
    // These percentages would stop the old task of any other service at once.
    let stop_first = json!({"minimumHealthyPercent": 0, "maximumPercent": 100});
    cluster.create("db", &first, json!({"desiredCount": 1, "deploymentConfiguration": stop_first}));
    let old = only_task_on(&cluster, &home);
    let _large = cluster.agent("large", &["--memory", "4000"]);
    let deploy = |image: &str, memory: u32| {
        let definition = data.register(&cluster, image, json!({"memory": memory}));
        cluster.update("db", json!({"taskDefinition": definition}));
    };

    deploy(&registry.reference("missing"), 600);
    cluster.service_when("db", |service| service["deployments"][0]["failedTasks"].as_u64() >= Some(1));
    assert_undisturbed(&cluster, &old);

    deploy(image, 2000);
    cluster.wait_to_say("db", "has insufficient memory available");
    assert_undisturbed(&cluster, &old);

    // This one fits only in the old task's place.
    registry.hold();
    deploy(&registry.publish("next"), 700);
    registry.wait_for_download();
    assert_undisturbed(&cluster, &old);
    registry.release();
    assert_ne!(arn(&only_task_on(&cluster, &home)), arn(&old));
    data.assert_one_at_a_time(2);
}

#[test]
fn a_fixed_host_port_passes_to_the_successor_on_the_same_node() {
    let Some(image) = busybox_image() else { return };
    let (mut data, cluster, port) = (Data::new(), server(), free_port());
    let (_first, home) = cluster.agent("first", &[]);
    let script = "echo run >> /data/index.html; trap 'sleep 1; exit' TERM; httpd -fp 80 -h /data & wait";
    let web =
        json!({"command": ["sh", "-c", script], "portMappings": [{"containerPort": 80, "hostPort": port}]});
    cluster.create("db", &data.register(&cluster, image, web), json!({"desiredCount": 1}));
    only_task_on(&cluster, &home);
    wait_for("the first page", || http_get(port).as_deref() == Some("run\n"));
    let _second = cluster.agent("second", &[]);

    cluster.force("db");
    only_task_on(&cluster, &home);
    wait_for("the second page", || http_get(port).as_deref() == Some("run\nrun\n"));
    data.assert_one_at_a_time(2);
    assert_eq!(cluster.tasks_in("db", "STOPPED").len(), 1);
}

#[test]
fn its_node_is_remembered_at_a_count_of_zero_and_over_a_restart_of_the_server() {
    let Some(image) = busybox_image() else { return };
    let (mut data, mut cluster) = (Data::new(), server());
    let (mut first, home) = cluster.agent("first", &[]);
    cluster.create("db", &data.register(&cluster, image, json!({})), json!({"desiredCount": 1}));
    let old = only_task_on(&cluster, &home);
    let _second = cluster.agent("second", &[]);
    cluster.update("db", json!({"desiredCount": 0}));
    cluster.task_is(arn(&old), "STOPPED");

    first.kill();
    cluster.restart();
    cluster.wait_until_connected("second", true);
    cluster.update("db", json!({"desiredCount": 1}));
    cluster
        .service_when("db", |service| service["runningCount"] == 1 || said(service, "its data is on first"));
    assert_eq!(cluster.tasks_of("db"), [Value::Null; 0]);

    let _first = cluster.agent("first", &[]);
    only_task_on(&cluster, &home);
    data.assert_one_at_a_time(2);
}

#[test]
fn a_released_service_leaves_a_draining_or_lost_node_and_then_stays_on_the_next() {
    let Some(image) = busybox_image() else { return };
    let (mut data, cluster) = (Data::new(), server());
    let (_first, first) = cluster.agent("first", &[]);
    cluster.create("db", &data.register(&cluster, image, json!({})), json!({"desiredCount": 1}));
    let old = only_task_on(&cluster, &first);
    let (mut doomed, second) = cluster.agent("second", &[]);

    cluster.set_state(&first, "DRAINING");
    cluster.wait_to_say("db", "`stowline services release db` lets it move");
    let answer = cluster.home.ok(&["services", "release", "db"]);
    assert!(answer.contains("does not follow") && answer.contains("first"), "{answer}");
    cluster.task_is(arn(&old), "STOPPED");
    let moved = only_task_on(&cluster, &second);
    data.assert_one_at_a_time(2);

    cluster.set_state(&first, "ACTIVE");
    doomed.kill();
    cluster.wait_until_connected("second", false);
    cluster.wait_to_say("db", "may still be running on");
    data.assert_one_at_a_time(2);
    assert!(cluster.home.ok(&["services", "release", "db"]).contains("second"));
    cluster.task_is(arn(&moved), "STOPPED");
    let last = only_task_on(&cluster, &first);

    let _second = cluster.agent("second", &[]);
    wait_for("the leftover to stop", || inspect(&moved)["State"]["Running"] == false);
    assert_undisturbed(&cluster, &last);

    cluster.create(
        "web",
        &cluster.register(&[shell("web", image, IDLE, json!({}))], json!({})),
        json!({"desiredCount": 0}),
    );
    assert_one_line(cluster.home.run(&["services", "release", "web"]), 1, "not stateful");
}

#[test]
fn its_volumes_its_count_and_its_tag_decide_whether_a_service_is_stateful() {
    let Some(image) = busybox_image() else { return };
    let [lasting, scratch] = ["/var/tmp", "/tmp"].map(|parent| tempfile::tempdir_in(parent).unwrap());
    let host = |directory: &tempfile::TempDir| Some(json!({"host": {"sourcePath": directory.path()}}));
    let (shared, own) = (None, Some(json!({})));
    let tag = |value: &str| json!({"tags": [{"key": "stowline:stateful", "value": value}]});
    let mut cases = [
        ("host-path", host(&lasting), false, json!({}), true),
        ("tagged-true", own, false, tag("true"), true),
        ("tagged-false", shared.clone(), false, tag("false"), false),
        ("read-only", host(&lasting), true, json!({}), false),
        ("temporary", host(&scratch), false, json!({}), false),
        ("two-tasks", shared, false, json!({"desiredCount": 2}), false),
    ]
    .map(|case| (Data::new(), case));
    let cluster = server();
    let _agent = cluster.agent("node", &[]);

    for (data, (name, source, read_only, more, _)) in &cases {
        let volume =
            source.clone().map_or(data.volume(), |source| merged(source, json!({"name": data.name})));
        let mut writer = data.writer(image, json!({}));
        writer["mountPoints"][0]["readOnly"] = json!(read_only);
        let definition = cluster.register(&[writer], json!({"volumes": [volume], "networkMode": "none"}));
        cluster.create(name, &definition, merged(json!({"desiredCount": 1}), more.clone()));
    }
    for (_, (name, ..)) in &cases {
        cluster.deployed(name);
        cluster.force(name);
    }
    for (data, (name, .., is_stateful)) in &mut cases {
        cluster.deployed(name);
        let found = (!data.has_had_two_writers(), said(&cluster.service(name), "is stateful"));
        assert_eq!(found, (*is_stateful, *is_stateful), "{name}");
    }

    let name = "tagged-false";
    let retag = |value| merged(json!({"resourceArn": cluster.service(name)["serviceArn"]}), tag(value));
    cluster.refuses("TagResource", retag("yes"), INVALID, "must be true or false");
    cluster.call("TagResource", retag("true"));
    cluster.force(name);
    cluster.wait_to_say(name, "is stateful, so it stops");
}
