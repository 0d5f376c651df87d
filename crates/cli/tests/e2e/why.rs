//! `stowline why`, on real tasks and services.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use serde_json::{Value, json};
use stowline_testkit::{Registry, busybox_image, wait_for, wait_for_some};

use crate::harness::{Cluster, Home, after, assert_one_line, merged, shell, toolbox};
use crate::ordering::probed_early;
use crate::run::assert_in_order;

const HOST: &str = "stowline://host";

fn with_processes() -> Cluster {
    Cluster::start(Home::without_docker(), &["up", "--allow-host-processes"])
}

/// Waits until the answer has the first phrase, and asserts that the others follow it.
#[track_caller]
fn why(cluster: &Cluster, name: &str, phrases: &[&str]) -> String {
    let name = name.rsplit_once('/').map_or(name, |(_, id)| &id[..8]);
    let told = wait_for_some(phrases[0], || {
        Some(cluster.home.ok(&["why", name])).filter(|answer| answer.contains(phrases[0]))
    });
    println!("{told}");
    assert_in_order(&told, phrases);
    told
}

fn serve(cluster: &Cluster, name: &str, container: Value, more: Value) {
    let definition = cluster.register(&[container], json!({"family": name}));
    let service = json!({"serviceName": name, "taskDefinition": definition, "desiredCount": 1});
    cluster.call("CreateService", merged(service, more));
}

#[test]
fn a_chain_of_waits_is_followed_to_a_health_check_before_and_after_it_times_out() {
    let cluster = with_processes();
    let chain = |more: Value| {
        let check = probed_early(
            json!({"healthCheck": {"command": ["CMD-SHELL", r"printf 'no \033[2Jtable'; exit 1"]}}),
        );
        cluster.launch(&[
            shell("app", HOST, "sleep 999", after("migrate", "SUCCESS")),
            shell("migrate", HOST, "true", merged(after("db", "HEALTHY"), json!({"essential": false}))),
            shell("db", HOST, r"seq 30; printf 'up\033[2J\n'; exec sleep 999", merged(check, more)),
        ])
    };
    let (waiting, timed_out) = (chain(json!({})), chain(json!({"startTimeout": 2})));
    let evidence = [r"| no \u{1b}[2Jtable", "| 22 ", "| 30 ", r"| up\u{1b}[2J"];
    cluster.task_is(&timed_out, "STOPPED");
    let links = [
        "Failed: Container app never started, because db did not pass its health check in time.",
        "app waited for migrate to exit with code 0.",
        "migrate waited for db to be healthy.",
    ];
    why(&cluster, &timed_out, &[&links[..], &evidence, &["help: "]].concat());
    let links = [
        "Waiting: Container app is waiting, because db has not passed its health check yet.",
        "app waits for migrate to exit with code 0.",
        "migrate waits for db to be healthy.",
    ];
    assert!(!why(&cluster, &waiting, &[&links[..], &evidence].concat()).contains("| 21\n"));
    cluster.call("StopTask", json!({"task": waiting, "reason": "enough"}));
    why(&cluster, &waiting, &["Fine: It was stopped on request: enough."]);
    assert_one_line(cluster.home.run(&["why", "nothing"]), 1, "no service or task nothing");
}

#[test]
fn an_exit_code_and_a_missing_secret_are_put_into_words() {
    let cluster = with_processes();
    let role = json!({"executionRoleArn": "arn:aws:iam::000000000000:role/test"});
    let launch =
        |script, more| cluster.run(&cluster.register(&[shell("app", HOST, script, more)], role.clone()));
    let secret = json!({"secrets": [{"name": "KEY", "valueFrom": "/shop/key"}]});
    for (task, phrases) in [
        (launch("true", json!({})), &["Fine: Container app exited with code 0."][..]),
        (
            launch("no-such-tool", json!({})),
            &["Failed: ", "127, which means that a command was not found", "| sh"],
        ),
        (
            launch("/dev/null", json!({})),
            &["Failed: ", "126, which means that a command could not be executed"],
        ),
        (
            launch("true", secret),
            &["Failed: Container app could not get a secret: ", "put-parameter --name /shop/key"],
        ),
    ] {
        cluster.task_is(&task, "STOPPED");
        why(&cluster, &task, phrases);
    }
}

#[test]
fn a_pull_is_seen_under_way_and_failed_and_so_is_a_container_out_of_memory() {
    let Some(image) = busybox_image() else { return };
    let (cluster, registry) = (Cluster::start(Home::new(), &["up"]), Registry::start());
    let absent = cluster.launch(&[shell("app", &registry.reference("absent"), "true", json!({}))]);
    let greedy = cluster.launch(&[shell("app", image, "exec tail /dev/zero", json!({"memory": 16}))]);
    why(
        &cluster,
        &absent,
        &["Failed: Container app could not pull its image: ", "help: Check the image's name"],
    );
    why(&cluster, &greedy, &["Failed: Container app ran out of memory at its limit of 16 MiB", "137"]);

    registry.hold();
    let definition = json!({"family": "slow", "containerDefinitions": [shell("app", &registry.publish("slow"), "true", json!({}))]});
    let file = cluster.home.file("slow.json", definition);
    let run = cluster.home.spawn(&["run", &file]);
    run.wait_to_print("has pulled ");
    let task = cluster.call("ListTasks", json!({}))["taskArns"][0].as_str().unwrap().to_owned();
    let reason = cluster.task(&task)["containers"][0]["reason"].take();
    let (figures, percent) = stowline_model::pull::read(reason.as_str().unwrap()).unwrap();
    assert!(percent <= 50 && figures.contains(" MiB"), "{figures}");
    why(&cluster, &task, &["Waiting: Container app is pulling ", "/slow: ", " MiB ("]);
    // The progress is a sample, which the store never sees.
    let backup = cluster.home.path("backup");
    cluster.home.ok(&["backup", &backup]);
    let stored = std::fs::read_to_string(backup).unwrap();
    assert!(stored.contains(task.rsplit('/').next().unwrap()) && !stored.contains("Pulling its image"));

    let pty = openpty(&Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut watched = Command::new(env!("CARGO_BIN_EXE_stowline"))
        .args(["run", &file])
        .env_clear()
        .envs(cluster.home.variables.iter().cloned())
        .env("TERM", "vt100")
        .stdout(pty.slave)
        .spawn()
        .unwrap();
    let screen = File::from(pty.master);
    fcntl(&screen, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let mut shown = String::new();
    wait_for("a bar", || {
        let _ = (&screen).read_to_string(&mut shown);
        shown.contains("app  [") && shown.contains(" MiB (")
    });
    registry.release();
    assert!(wait_for_some("the run to end", || watched.try_wait().unwrap()).success());
    assert_eq!(run.finish().code, Some(0));
    assert_eq!(cluster.task(&task)["containers"][0]["reason"], Value::Null);
}

#[test]
fn a_node_is_blamed_when_it_drains_goes_silent_and_is_lost_and_stored_lines_outlast_it() {
    let cluster = Cluster::start(Home::without_docker(), &["server", "--lost-after", "4s"]);
    let (agent, node) = cluster.agent("box", &["--allow-host-processes"]);
    let options = json!({"awslogs-group": "/ecs/test", "awslogs-stream-prefix": "p"});
    let stored = json!({"logConfiguration": {"logDriver": "awslogs", "options": options}});
    let crashed = cluster.launch(&[shell("app", HOST, "echo last words; exit 3", stored)]);
    let task = cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
    cluster.home.ok(&["logs", "-f", &crashed]);
    cluster.task_is(&crashed, "STOPPED");
    cluster
        .call("UpdateContainerInstancesState", json!({"containerInstances": [node], "status": "DRAINING"}));
    why(
        &cluster,
        &task,
        &["Fine: It has been running on box", "box is being drained: it belongs to no service"],
    );
    drop(agent);
    why(&cluster, &task, &["Blocked: Its node box is disconnected.", "last heard of: It has been running"]);
    why(&cluster, &task, &["Failed: Its node box was lost", "help: Check that the agent runs on box"]);
    why(&cluster, &crashed, &["Failed: Container app exited with code 3.", "| last words"]);
}

#[test]
fn a_service_shows_its_crash_loop_and_then_why_it_was_rolled_back() {
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--allow-host-processes", "--settle-time", "2s"]);
    let broken = shell("app", HOST, "echo bad config; exit 7", json!({}));
    serve(&cluster, "loop", broken.clone(), json!({}));
    let breaker = json!({"deploymentCircuitBreaker": {"enable": true, "rollback": true}});
    serve(
        &cluster,
        "web",
        toolbox("app", &["pause"], json!({})),
        json!({"deploymentConfiguration": breaker}),
    );
    let cause = "Container app exited with code 7.";
    let told = why(&cluster, "loop", &["backing off", "circuit breaker is off", "| bad config"]);
    assert!(told.starts_with("Failed: ") && told.contains(cause), "{told}");
    why(&cluster, "loop", &["Failed: Tasks of loop:1 keep failing."]);

    why(&cluster, "web", &["Fine: It is steady on web:1, with 1 of 1 task running."]);
    cluster.register(&[broken], json!({"family": "web"}));
    cluster.call("UpdateService", json!({"service": "web", "taskDefinition": "web:2"}));
    let headline = "Failed: The deployment of web:2 was rolled back to web:1 by the circuit breaker, after 3";
    why(&cluster, "web", &[headline, cause, "| bad config"]);
}

#[test]
fn a_service_that_has_no_room_or_no_leeway_says_so() {
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "0s"]);
    let _nodes = cluster.simulate(json!([{"count": 1, "cpu": 1024, "memory": 512}]));
    serve(&cluster, "big", toolbox("app", &["pause"], json!({"memory": 600})), json!({}));
    why(
        &cluster,
        "big",
        &["Blocked: It cannot place 1 task: the nearest node is ", "needs 600 MiB", "Funnel"],
    );
    let json: Value = serde_json::from_str(&cluster.home.ok(&["why", "big", "--json"])).unwrap();
    assert_eq!((&json["condition"], &json["placement"]["placed"]), (&json!("blocked"), &json!(0)));

    let tight = json!({"deploymentConfiguration": {"minimumHealthyPercent": 60, "maximumPercent": 150}});
    serve(&cluster, "tight", toolbox("app", &["pause"], json!({})), tight);
    why(&cluster, "tight", &["Fine: It is steady"]);
    cluster.call("UpdateService", json!({"service": "tight", "forceNewDeployment": true}));
    why(
        &cluster,
        "tight",
        &["Blocked: Its rollout is stuck", "60 keeps 1 task healthy", "150 allows 1", "help: Lower"],
    );
    let leeway = json!({"minimumHealthyPercent": 0, "maximumPercent": 150});
    cluster.call("UpdateService", json!({"service": "tight", "deploymentConfiguration": leeway}));
    why(&cluster, "tight", &["Fine: It is steady"]);
}

#[test]
fn a_health_check_is_quoted_once_and_not_against_a_container_that_exited() {
    let cluster = with_processes();
    let check = probed_early(
        json!({"healthCheck": {"command": ["CMD-SHELL", "echo not yet; exit 1"], "startPeriod": 300}}),
    );
    let flag = cluster.home.path("flag");
    let script = format!("until [ -e '{flag}' ]; do sleep 0.1; done; exit 3");
    serve(&cluster, "web", shell("app", HOST, &script, check), json!({}));
    let told = why(&cluster, "web", &["| not yet"]);
    assert_eq!(told.matches("has not passed its health check yet").count(), 1, "{told}");
    let task = cluster.call("ListTasks", json!({}))["taskArns"][0].as_str().unwrap().to_owned();
    cluster.home.file("flag", "");
    assert!(!why(&cluster, &task, &["exited with code 3"]).contains("health check"));
}

#[test]
fn a_health_check_that_was_cut_short_is_left_out_of_the_timeline() {
    let cluster = with_processes();
    let containers = [("cut", 137), ("failed", 7)].map(|(name, code)| {
        let command = format!("echo >> '{}'; exit {code}", cluster.home.path(name));
        let check =
            probed_early(json!({"healthCheck": {"command": ["CMD-SHELL", command], "startPeriod": 300}}));
        shell(name, HOST, "exec sleep 999", check)
    });
    let task = cluster.launch(&containers);
    // A second probe begins only once the first one's result is recorded.
    let probed_twice = |name| std::fs::read(cluster.home.path(name)).is_ok_and(|runs| runs.len() > 1);
    wait_for("two probes of each", || probed_twice("cut") && probed_twice("failed"));
    cluster.home.ok(&["stop", &task, "--wait"]);
    let shown = cluster.home.ok(&["tasks", "show", &task]);
    assert!(shown.contains("| exit code 7") && !shown.contains("| exit code 137"), "{shown}");
}

#[test]
fn a_health_check_whose_program_is_missing_is_quoted_with_advice() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["up"]);
    let more = probed_early(
        json!({"healthCheck": {"command": ["CMD", "curl"], "startPeriod": 300}, "stopTimeout": 2}),
    );
    let task = cluster.launch(&[shell("app", image, "exec sleep 999", more)]);
    why(&cluster, &task, &["Its health check said:", "curl", "help: The health check runs inside"]);
    cluster.call("StopTask", json!({"task": task, "reason": "enough"}));
    let told = why(&cluster, &task, &["stopped on request: enough."]);
    assert_eq!(told.starts_with("Waiting"), told.contains("is being stopped"), "{told}");
    cluster.task_is(&task, "STOPPED");
}

#[test]
fn a_child_that_is_killed_for_memory_is_named_unless_the_container_succeeds() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["up"]);
    let [failing, living, succeeding] = ["exit 1", "exec sleep 999", "exit 0"].map(|then| {
        cluster.launch(&[shell("app", image, &format!("tail /dev/zero; {then}"), json!({"memory": 16}))])
    });
    let failed = cluster.task_is(&failing, "STOPPED");
    assert!(failed["containers"][0]["reason"].to_string().contains("OutOfMemoryError"), "{failed}");
    why(&cluster, &failing, &["ran out of memory at its limit of 16 MiB", "exited with code 1"]);
    why(&cluster, &living, &["ran out of memory at its limit of 16 MiB", "a process was killed"]);
    assert!(cluster.home.ok(&["tasks", "show", &living]).contains("ran out of memory"));
    assert_eq!(cluster.task_is(&succeeding, "STOPPED")["containers"][0]["reason"], Value::Null);
    assert!(!why(&cluster, &succeeding, &["exited with code 0"]).contains("memory"));
}
