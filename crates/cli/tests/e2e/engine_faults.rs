//! A node tells the truth after its agent was away. Restarts of the engine need a private one, so they
//! are in the interop suite `guard`.

use serde_json::{Value, json};
use stowline_testkit::{EngineRelay, busybox_image, engine, wait_for};

use crate::harness::{Cluster, shell, text};

fn container(task: &Value) -> &str {
    text(&task["containers"][0]["runtimeId"])
}

fn is_running(task: &Value) -> bool {
    engine::inspect(container(task)).is_some_and(|found| found["State"]["Running"] == true)
}

#[test]
fn containers_that_end_while_the_agent_is_down_are_reported_as_they_ended() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &[]);
    let restarts = json!({"restartPolicy": {"enabled": true, "ignoredExitCodes": [137]}});
    let arns = [json!({}), restarts, json!({}), json!({})]
        .map(|more| cluster.launch(&[shell("main", image, "sleep 600", more)]));
    let [killed, not_restarted, removed, untouched] = arns.map(|arn| cluster.task_is(&arn, "RUNNING"));
    let started_at = |task| engine::inspect(container(task)).unwrap()["State"]["StartedAt"].take();
    let starts = [&killed, &not_restarted, &untouched].map(started_at);

    agent.kill();
    cluster.wait_until_connected("node", false);
    engine::kill(container(&killed));
    engine::kill(container(&not_restarted));
    engine::remove(container(&removed));
    wait_for("them to die", || ![&killed, &not_restarted, &removed].into_iter().any(is_running));
    let _agent = cluster.agent("node", &[]);

    for (task, code) in [(&killed, json!(137)), (&not_restarted, json!(137)), (&removed, Value::Null)] {
        let ended = cluster.task_is(text(&task["taskArn"]), "STOPPED");
        assert_eq!(ended["stopCode"], "EssentialContainerExited");
        assert_eq!(ended["containers"][0]["exitCode"], code);
        let reason = ended["containers"][0]["reason"].as_str().unwrap_or_default();
        assert_eq!(reason.starts_with("ContainerVanishedError"), code.is_null(), "{reason}");
    }
    assert_eq!([&killed, &not_restarted, &untouched].map(started_at), starts);
    assert!(is_running(&untouched));
    assert_eq!(cluster.task(text(&untouched["taskArn"]))["lastStatus"], "RUNNING");
}

#[test]
fn a_container_that_ends_while_the_engine_is_away_is_reported_when_it_is_back() {
    let Some(image) = busybox_image() else { return };
    let (mut cluster, relay) = (Cluster::server(), EngineRelay::start());
    let _agent = cluster.agent_on(&relay.address(), "node", &[]);
    for take_away in [EngineRelay::kill, EngineRelay::freeze] {
        let arn = cluster.launch(&[shell("main", image, "sleep 600", json!({}))]);
        let task = cluster.task_is(&arn, "RUNNING");
        take_away(&relay);
        engine::kill(container(&task));
        relay.resume();
        assert_eq!(cluster.task_is(&arn, "STOPPED")["containers"][0]["exitCode"], 137);
    }
}
