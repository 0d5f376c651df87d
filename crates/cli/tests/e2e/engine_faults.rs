//! A node tells the truth after its agent was away. Restarts of the engine need a private one, so they
//! are in the interop suite `guard`.

use serde_json::{Value, json};
use stowline_testkit::{EngineRelay, busybox_image, engine, skip, wait_for};

use crate::harness::{Cluster, Home, shell, text, toolbox};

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

#[test]
fn an_agent_on_a_full_disk_says_so_and_carries_on_when_there_is_room() {
    if !stowline_testkit::program_available("unshare") {
        return;
    }
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    if cluster.home.spawn_program("unshare", &["-rm", "true"]).finish().code != Some(0) {
        return skip("this user cannot make a mount namespace");
    }
    let (directory, url, token) = (cluster.home.path("node"), cluster.url(), cluster.token());
    let script = r#"mkdir "$1" && mount -t tmpfs -o size=16m tmpfs "$1" && exec "$0" agent --data-dir "$@""#;
    let agent = [env!("CARGO_BIN_EXE_stowline"), &directory, "--server", &url, "--token", &token];
    let agent = cluster.home.spawn_program("unshare", &[&["-rm", "sh", "-c", script][..], &agent].concat());
    wait_for("the node", || cluster.instances("agentConnected == true").len() == 1);
    let arn = cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
    cluster.task_is(&arn, "RUNNING");

    let filler = format!("/proc/{}/root{directory}/filler", agent.id());
    assert!(std::fs::write(&filler, vec![1; 17 << 20]).is_err());
    cluster.call("StopTask", json!({"task": arn}));
    agent.wait_to_print("this node is impaired: the disk");
    std::fs::remove_file(filler).unwrap();
    agent.wait_to_print("disk is in order again");
    cluster.task_is(&arn, "STOPPED");
}

#[test]
fn only_the_newest_dead_containers_of_a_service_stay_and_all_of_their_output_is_stored() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    let _agent = cluster.agent("node", &[]);
    let options =
        json!({"awslogs-group": "web", "awslogs-create-group": "true", "awslogs-stream-prefix": "web"});
    let logged = json!({"logConfiguration": {"logDriver": "awslogs", "options": options}});
    let script = "trap 'echo last; exit' TERM; echo first; sleep 600 & wait";
    let definition = cluster.register(&[shell("main", image, script, logged)], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 5}),
    );
    let lines = |word: &str| {
        let request = json!({"logGroupName": "web", "filterPattern": word}).to_string();
        let (_, reply) = cluster.send("Logs_20140328.FilterLogEvents", request.as_bytes()).unwrap();
        reply["events"].as_array().map_or(0, Vec::len)
    };
    wait_for("the tasks to start", || lines("first") == 5);
    cluster.call("UpdateService", json!({"service": "web", "desiredCount": 0}));

    let family = definition.rsplit('/').next().unwrap().split(':').next().unwrap();
    let label = format!("com.amazonaws.ecs.task-definition-family={family}");
    wait_for("the oldest containers to go", || engine::containers(&label).len() == 3);
    wait_for("the last lines", || lines("last") == 5);
}

#[test]
fn why_says_that_a_service_task_of_host_processes_is_kept_while_the_engine_is_away() {
    if !stowline_testkit::docker_available() {
        return;
    }
    let (mut cluster, relay) = (Cluster::server(), EngineRelay::start());
    let _agent = cluster.agent_on(&relay.address(), "node", &["--allow-host-processes"]);
    let container = shell("main", "stowline://host", "sleep 600", json!({}));
    let definition = cluster.register(&[container], json!({"networkMode": "host"}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1}),
    );
    let listed = || cluster.call("ListTasks", json!({}))["taskArns"][0].take();
    wait_for("a task", || !listed().is_null());
    let arn = listed();
    cluster.task_is(text(&arn), "RUNNING");
    relay.kill();
    let why = || cluster.home.ok(&["why", text(&arn)]);
    wait_for("the node to be impaired", || why().contains("is impaired"));
    assert!(why().contains("need no engine") && !why().contains("given up"), "{}", why());
}
