//! The commands that list, show, stop and drain.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use stowline_testkit::wait_for_some;

use crate::harness::{Cluster, Finished, Home, Process, assert_one_line, pluck, text, toolbox};

const HOSTILE: &str = "a\u{1b}[2J\u{9b}\u{202e}\nb";

fn json_of(home: &Home, arguments: &[&str]) -> Value {
    serde_json::from_str(&home.ok(&[arguments, &["--json"]].concat())).unwrap()
}

fn count(home: &Home, arguments: &[&str]) -> usize {
    json_of(home, arguments).as_array().unwrap().len()
}

fn short(arn: &Value) -> &str {
    &text(arn).rsplit('/').next().unwrap()[..8]
}

/// Starts a cluster with the service `web`, and waits until its tasks run.
fn serving(fleet: Value, tasks: &str) -> (Cluster, Process) {
    let cluster =
        Cluster::start(Home::new(), &["server", "--settle-time", "0s", "--deactivation-delay", "0s"]);
    let nodes = cluster.simulate(fleet);
    let definition =
        json!({"family": "web", "containerDefinitions": [toolbox("app", &["pause"], json!({}))]});
    cluster.home.ok(&["deploy", &cluster.home.file("web.json", definition), "--count", tasks]);
    (cluster, nodes)
}

fn program(home: &Home, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stowline"));
    command.env_clear().envs(home.variables.iter().cloned()).current_dir(home.path("")).args(arguments);
    command
}

#[test]
fn an_empty_cluster_says_what_to_do_next_and_a_wrong_name_where_to_look() {
    let cluster = Cluster::server();
    let home = &cluster.home;
    for (command, hint) in
        [("nodes", "agent"), ("services", "deploy"), ("tasks", "run"), ("events", "deploy")]
    {
        assert_one_line(home.run(&[command]), 0, &format!("stowline {hint}"));
        assert_eq!(json_of(home, &[command]), json!([]));
    }
    assert!(home.run(&["status"]).err.contains("has no nodes yet"));
    assert_one_line(home.run(&["nodes", "show", "abc"]), 1, "has no node abc; see `stowline nodes`");
    assert_one_line(home.run(&["tasks", "show", "abc"]), 1, "has no task abc");
    assert_one_line(home.run(&["scale", "web", "1"]), 1, "has no service web");
    assert_one_line(home.run(&["status", "--cluster", "lab"]), 1, "there is no cluster lab");
    cluster.call("CreateCluster", json!({"clusterName": "lab"}));
    assert_one_line(
        home.run(&["tasks", "show", "abc", "--cluster", "lab"]),
        1,
        "`stowline tasks --cluster lab`",
    );
    assert_one_line(home.run(&["events", "--limit", "3"]), 0, "stowline deploy");
}

#[test]
fn the_shared_flags_may_stand_before_a_command() {
    let cluster = Cluster::server();
    let home = &cluster.home;
    cluster.call("CreateCluster", json!({"clusterName": "show"}));
    for command in [
        &["nodes", "--cluster", "show", "show", "abc"][..],
        &["--cluster=show", "nodes", "--json", "attributes", "list", "abc"],
    ] {
        assert_one_line(home.run(command), 1, "cluster show has no node abc");
    }
    assert_eq!(home.ok(&["--json", "tasks", "--cluster", "show", "ls"]), "[]\n");
    for command in [
        &["--json", "completions", "bash"][..],
        &["nodes", "--cluster"],
        &["nodes", "--os", "linux", "show", "abc"],
    ] {
        assert_eq!(home.run(command).code, Some(2), "{command:?}");
    }
}

#[test]
fn check_and_run_print_nothing_but_json_when_asked() {
    let home = Home::without_docker();
    let task = |container| json!({"family": "job", "containerDefinitions": [container]});
    let good = home.file("good.json", task(toolbox("app", &["echo", "hello"], json!({}))));
    let bad = home.file("bad.json", task(json!({"name": "app"})));
    let checked = home.run(&["check", "--json", &good, &bad, "absent.json"]);
    let verdicts: Value = serde_json::from_str(&checked.out).unwrap();
    assert_eq!((checked.code, pluck(&verdicts, "valid")), (Some(1), json!([true, false, false])));
    assert_eq!(verdicts[1]["findings"][0]["severity"], "error");
    assert!(text(&verdicts[2]["findings"][0]["message"]).starts_with("cannot read absent.json"));

    let ran = home.run(&["run", "--json", &good]);
    let ended: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!((ran.code, &ended["task"]["containers"][0]["exitCode"]), (Some(0), &json!(0)));
    assert!(ran.err.contains("hello\n"), "{}", ran.err);
}

#[test]
fn user_data_and_group_files_get_the_verdicts_that_definitions_do() {
    let home = Home::without_docker();
    let group = home.ok(&["example", "groups/local"]);
    let cases = [
        (
            "bootstrap",
            "#!/bin/bash\necho hello\n",
            "<powershell>\necho ECS_CLUSTER=a >> /etc/ecs/ecs.config\n</powershell>",
        ),
        ("group", &group, "name: lab\nmaximun: 3\n"),
    ];
    for (command, good, bad) in cases {
        let check = |file: &str| {
            let checked = home.run(&[command, "check", "--json", file]);
            let [verdict]: [Value; 1] = serde_json::from_str(&checked.out).unwrap();
            assert_eq!((&verdict["file"], verdict["valid"] == true), (&json!(file), checked.code == Some(0)));
            verdict
        };
        assert_eq!(check(&home.file("good", good))["valid"], true, "{command}");
        let refused = check(&home.file("bad", bad));
        let first = &refused["findings"][0];
        assert_eq!(
            json!([refused["valid"], first["severity"], first["lines"]]),
            json!([false, "error", [2]]),
            "{refused}"
        );
        assert!(text(&check("absent")["findings"][0]["message"]).starts_with("cannot read absent"));
    }
}

#[test]
fn every_table_calls_a_rollout_the_same_and_an_overtaken_one_replaced() {
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "1h"]);
    let _nodes = cluster.simulate(json!([{"count": 1, "cpu": 1024, "memory": 1024}]));
    let home = &cluster.home;
    let definition =
        json!({"family": "web", "containerDefinitions": [toolbox("app", &["pause"], json!({}))]});
    let file = home.file("web.json", definition);
    let watcher = home.spawn(&["deploy", &file]);
    watcher.wait_to_print("s  web has started 1 task");
    watcher.wait_to_print("1/1 running");
    for command in ["status", "services"] {
        assert!(home.ok(&[command]).contains(" DEPLOYING "), "{command}");
    }
    let stuck = json!({"minimumHealthyPercent": 60, "maximumPercent": 150});
    cluster.call(
        "UpdateService",
        json!({"service": "web", "forceNewDeployment": true, "deploymentConfiguration": stuck}),
    );
    let shown = home.ok(&["services", "show", "web"]);
    assert_eq!(shown.matches("IN_PROGRESS").count(), 1, "{shown}");
}

#[test]
fn lists_are_filtered_and_bounded_and_stopped_tasks_come_newest_first() {
    let fleet = json!([
        {"count": 3, "cpu": 1024, "memory": 4096, "attributes": {"ecs.availability-zone": "a", "disk": "fast ssd"}},
        {"count": 2, "cpu": 1024, "memory": 4096, "attributes": {"ecs.os-family": "WINDOWS_SERVER_2022_CORE"}},
    ]);
    let (cluster, _nodes) = serving(fleet, "120");
    let home = &cluster.home;
    for (flags, expected) in [
        (&["--os", "Windows"][..], 2),
        (&["--zone", "a", "--status", "active"], 3),
        (&["--attribute", "disk=fast ssd"], 3),
        (&["--attribute", "disk", "--filter", "runningTasksCount == 0 or runningTasksCount > 500"], 0),
        (&["list", "--status", "disconnected"], 0),
    ] {
        assert_eq!(count(home, &[&["nodes"], flags].concat()), expected, "{flags:?}");
    }
    let cut = home.run(&["tasks"]);
    assert!(cut.out.lines().count() == 101 && cut.err.contains("more tasks"), "{}", cut.err);
    let whole = home.run(&["tasks", "--limit", "120"]);
    assert_eq!((whole.out.lines().count(), whole.err.as_str()), (121, ""));
    let node = json_of(home, &["nodes", "--zone", "a"])[0].take();
    assert_eq!(
        node["runningTasksCount"],
        count(home, &["tasks", "--node", short(&node["containerInstanceArn"])])
    );
    let status = home.ok(&["status"]);
    assert!(status.contains("120 running") && status.contains("WINDOWS_SERVER_2022_CORE"), "{status}");

    let mut arns = pluck(&json_of(home, &["tasks", "--limit", "120"]), "taskArn");
    arns.as_array_mut().unwrap().reverse();
    assert_one_line(home.run(&["services", "delete", "web"]), 1, "--force");
    home.ok(&["scale", "web", "0", "--wait"]);
    assert_eq!(pluck(&json_of(home, &["tasks", "--stopped", "--limit", "500"]), "taskArn"), arns);
    assert_eq!(count(home, &["tasks", "--all", "--service", "web", "--limit", "7"]), 7);
    home.ok(&["services", "delete", "web"]);
    assert_eq!(count(home, &["services"]), 0);
}

#[test]
fn a_task_is_stopped_by_a_short_id_and_its_reason_stays_text() {
    let (cluster, _nodes) = serving(json!([{"count": 1, "cpu": 1024, "memory": 1024}]), "1");
    let home = &cluster.home;
    let follower = home.spawn(&["events", "web", "--follow", "--tail", "1"]);
    follower.wait_to_print("steady state");
    let old = json_of(home, &["tasks"])[0]["taskArn"].take();
    assert_one_line(home.run(&["stop", short(&old), "web"]), 1, "`stowline scale web 0`");
    assert_eq!(cluster.task(text(&old))["desiredStatus"], "RUNNING");
    assert!(home.ok(&["stop", short(&old), "--reason", HOSTILE, "--wait"]).ends_with("web has stopped\n"));

    for command in [&["tasks", "--stopped"][..], &["tasks", "show", short(&old)]] {
        assert!(home.ok(command).contains("a\\u{1b}[2J\\u{9b}\\u{202e}\\nb\n"), "{command:?}");
        assert!(home.ok(&[command, &["--json"]].concat()).is_ascii());
    }
    assert_eq!(json_of(home, &["tasks", "show", short(&old)])["task"]["stoppedReason"], HOSTILE);
    let new = wait_for_some("a replacement", || {
        json_of(home, &["tasks"]).get(0).map(|task| task["taskArn"].clone())
    });
    follower.wait_to_print(&format!("web  has started 1 task: (task {}).", short(&new)));
    assert_eq!(follower.out().matches("has started").count(), 1);
    assert!(home.ok(&["services", "show", "web"]).contains(&format!("\n{}  web:1", short(&new))));
}

#[test]
fn a_drain_waits_for_the_last_task_and_gives_up_when_one_has_nowhere_to_go() {
    let (cluster, _nodes) = serving(json!([{"count": 2, "cpu": 1024, "memory": 1024}]), "2");
    let home = &cluster.home;
    let nodes = json_of(home, &["nodes"]);
    let (first, second) = (text(&nodes[0]["ec2InstanceId"]), short(&nodes[1]["containerInstanceArn"]));
    let request = json!({"taskDefinition": "web", "containerInstances": [nodes[0]["containerInstanceArn"]]});
    let standalone = cluster.call("StartTask", request)["tasks"][0]["taskArn"].take();
    assert_one_line(home.run(&["nodes", "remove", first]), 1, "drain it first");

    let drain = home.spawn(&["nodes", "drain", first, "--wait"]);
    drain.wait_to_print(&format!("task {} belongs to no service", short(&standalone)));
    home.ok(&["stop", short(&standalone)]);
    let Finished { code, out, .. } = drain.finish();
    assert!(code == Some(0) && out.ends_with("is drained\n"), "{out}");
    assert_eq!(
        pluck(&json_of(home, &["tasks", "--node", first, "--all"]), "lastStatus"),
        json!(["STOPPED", "STOPPED"])
    );

    let stuck = home.run(&["nodes", "drain", second, "--wait", "--blocked-timeout", "0s"]);
    assert!(stuck.code == Some(1) && stuck.err.contains("cannot place"), "{}", stuck.err);
    home.ok(&["nodes", "remove", first]);
    home.ok(&["nodes", "activate", second]);
    assert_eq!(pluck(&json_of(home, &["nodes"]), "status"), json!(["ACTIVE"]));

    home.ok(&["nodes", "attributes", "set", second, "rack=r4", "ssd"]);
    assert!(home.ok(&["nodes", "show", second]).contains("rack=r4, ssd\n"));
    assert_one_line(
        home.run(&["nodes", "attributes", "unset", second, "ssd", "sdd"]),
        1,
        "no attribute called sdd",
    );
    home.ok(&["nodes", "attributes", "unset", second, "ssd"]);
    let listed = home.ok(&["nodes", "attributes", "list", second]);
    assert!(listed.contains("\nrack ") && !listed.contains("ssd"), "{listed}");
}

#[test]
fn a_bundled_example_runs_through_a_pipe_and_its_logs_are_found_by_a_short_id() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    let home = &cluster.home;
    let mut example = program(home, &["example", "ordered-start"]).stdout(Stdio::piped()).spawn().unwrap();
    let ran = program(home, &["run", "-"]).stdin(example.stdout.take().unwrap()).output();
    assert!(example.wait().unwrap().success() && ran.unwrap().status.success());
    let task = json_of(home, &["tasks", "--stopped"])[0]["taskArn"].take();
    let line = json_of(home, &["logs", short(&task), "--container", "app"]);
    assert_eq!((text(&line["message"]), short(&line["task"])), ("hello from the app", short(&task)));
    assert_eq!(json_of(home, &["env"])["STOWLINE_ENDPOINT"], cluster.url());
    assert_one_line(home.run(&["example", "nothing"]), 1, "only ordered-start, web");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (cluster, _nodes) = serving(json!([{"count": 1, "cpu": 1024, "memory": 1024}]), "1");
    for command in [&["events", "--follow"][..], &["tasks", "--json"], &["status"], &["completions", "bash"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut child =
            program(&cluster.home, command).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        wait_for_some("the command to end", || child.try_wait().unwrap());
        let ended = child.wait_with_output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{command:?}: {ended:?}");
    }
    assert!(cluster.home.ok(&["completions", "bash"]).contains("--blocked-timeout"));
}
