//! No second writer starts while an engine is away, or after the server has restarted or forgotten a task.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use stowline_testkit::{EngineRelay, busybox_image, engine};

use super::{Data, assert_undisturbed, only_task_on, server};
use crate::harness::{shell, text};
use crate::services::{IDLE, arn};

#[test]
fn a_handover_outlasts_a_silent_engine_and_a_restart_of_the_server() {
    let Some(image) = busybox_image() else { return };
    let (mut data, mut cluster, relay) = (Data::new(), server(), EngineRelay::start());
    let (_first, home) = cluster.agent_on(&relay.address(), "first", &[]);
    // The container ignores SIGTERM, so the test decides when it ends.
    let stubborn = json!({"command": ["sleep", "600"], "stopTimeout": 120});
    cluster.create("db", &data.register(&cluster, image, stubborn), json!({"desiredCount": 1}));
    // This task is given up, which shows when the engine has been silent for long enough.
    let idle = cluster.register(&[shell("web", image, IDLE, json!({}))], json!({}));
    cluster.create("web", &idle, json!({"desiredCount": 1}));
    let (old, bystander) = (only_task_on(&cluster, &home), cluster.deployed("web").remove(0));
    let _second = cluster.agent("second", &[]);

    relay.freeze();
    cluster.task_is(arn(&bystander), "STOPPED");
    cluster.wait_to_say("db", "may still be running on");
    assert_undisturbed(&cluster, &old);
    cluster.force("db");
    relay.resume();
    cluster.task_is(arn(&old), "STOPPING");

    relay.kill();
    cluster.restart();
    cluster.wait_until_connected("first", true);
    data.assert_one_at_a_time(1);
    engine::kill(text(&old["containers"][0]["runtimeId"]));
    relay.resume();
    assert_ne!(arn(&only_task_on(&cluster, &home)), arn(&old));
    data.assert_one_at_a_time(2);
}

#[test]
fn a_writer_that_the_store_has_forgotten_must_stop_before_another_starts() {
    let Some(image) = busybox_image() else { return };
    let (mut data, mut cluster) = (Data::new(), server());
    let (_first, home) = cluster.agent("first", &[]);
    cluster.create("db", &data.register(&cluster, image, json!({})), json!({"desiredCount": 1}));
    only_task_on(&cluster, &home);
    let _second = cluster.agent("second", &[]);
    let store = cluster.home.path("stowline/stowline.db");
    cluster.server.signal(Signal::SIGTERM);
    cluster.server.wait_to_end();
    let older = fs::read(&store).unwrap();
    cluster.restart();
    cluster.force("db");
    let forgotten = only_task_on(&cluster, &home);

    cluster.server.kill();
    fs::remove_file(format!("{store}-wal")).unwrap();
    fs::write(&store, older).unwrap();
    cluster.restart();
    cluster.wait_to_say("db", "its stranded (task");
    data.assert_one_at_a_time(2);

    cluster.home.ok(&["tasks", "stranded", "--stop", arn(&forgotten)]);
    only_task_on(&cluster, &home);
    data.assert_one_at_a_time(3);
}
