//! `deploy` and `scale`: what they change, and how they end.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{Registry, docker_available};

use crate::harness::{Cluster, Finished, Home, Process, assert_one_line, merged, shell, toolbox};
use crate::ordering::probed_early;

fn simulated(settle_time: &str) -> (Cluster, Process) {
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", settle_time]);
    let nodes = cluster.simulate(json!([{"count": 2, "cpu": 1024, "memory": 1024}]));
    (cluster, nodes)
}

fn file(home: &Home, container: Value, more: Value) -> String {
    home.file("web.json", merged(json!({"family": "web", "containerDefinitions": [container]}), more))
}

fn pausing(home: &Home, more: Value) -> String {
    file(home, toolbox("app", &["pause"], more), json!({}))
}

fn web(cluster: &Cluster) -> Value {
    cluster.call("DescribeServices", json!({"services": ["web"]}))["services"][0].clone()
}

fn revisions(cluster: &Cluster) -> usize {
    cluster.call("ListTaskDefinitions", json!({}))["taskDefinitionArns"].as_array().unwrap().len()
}

#[track_caller]
fn assert_ends(Finished { code, out, err }: Finished, outcome: &str, words: &[&str]) {
    let report: Value = serde_json::from_str(&out).unwrap_or_default();
    assert!(code == Some(1) && report["outcome"] == outcome, "{code:?} {out}{err}");
    assert!(words.iter().all(|words| err.contains(words)), "{err}");
}

#[test]
fn deploy_creates_shows_the_difference_and_registers_only_what_is_new() {
    let (cluster, _nodes) = simulated("0s");
    let home = &cluster.home;
    let path = pausing(home, json!({}));
    assert!(home.ok(&["deploy", &path, "--dry-run"]).starts_with("This would create service web"));
    assert_eq!((revisions(&cluster), web(&cluster)), (0, Value::Null));
    assert!(home.ok(&["deploy", &path, "--count", "2"]).ends_with("service web runs 2 tasks of web:1\n"));
    let first = web(&cluster)["deployments"].take();
    assert!(home.ok(&["deploy", &path]).starts_with("Nothing has changed"));
    assert_eq!((revisions(&cluster), &web(&cluster)["deployments"]), (1, &first));

    pausing(home, json!({"environment": [{"name": "MODE", "value": "\u{1b}[2J\u{202e}"}]}));
    let line = "\n  + containerDefinitions[app].environment[MODE].value: \"\\u001b[2J\\u{202e}\"\n";
    assert!(home.ok(&["deploy", &path, "--dry-run"]).ends_with(line));
    assert_eq!(revisions(&cluster), 1);
    let updated = home.ok(&["deploy", &path]);
    assert!(updated.contains(line) && updated.ends_with("runs 2 tasks of web:2\n"), "{updated}");

    let second = web(&cluster)["deployments"][0]["id"].take();
    cluster.call("DeregisterTaskDefinition", json!({"taskDefinition": "web:2"}));
    let forced: Value = serde_json::from_str(&home.ok(&["deploy", &path, "--force", "--json"])).unwrap();
    assert_eq!((&forced["outcome"], &forced["difference"]), (&json!("completed"), &json!([])));
    assert!(revisions(&cluster) == 1 && web(&cluster)["deployments"][0]["id"] != second);
}

#[test]
fn a_service_moves_to_awsvpc_and_back_and_a_daemon_takes_no_count() {
    let (cluster, _nodes) = simulated("0s");
    let home = &cluster.home;
    for mode in ["awsvpc", "bridge", "awsvpc"] {
        let path = file(home, toolbox("app", &["pause"], json!({})), json!({"networkMode": mode}));
        home.ok(&["deploy", &path]);
        assert_eq!(web(&cluster)["networkConfiguration"].is_object(), mode == "awsvpc");
    }
    let path = pausing(home, json!({}));
    assert_one_line(home.run(&["deploy", &path, "--daemon"]), 1, "cannot become a daemon");
    assert!(home.ok(&["deploy", &path, "--service", "logs", "--daemon"]).contains("runs 2 tasks"));
    assert_one_line(home.run(&["scale", "logs", "3"]), 1, "is a daemon");
    assert_eq!(home.run(&["deploy", &path, "--service", "no spaces"]).code, Some(2));
}

#[test]
fn a_rollout_that_fits_nowhere_ends_with_the_reason_and_so_does_a_scale() {
    let (cluster, _nodes) = simulated("0s");
    let home = &cluster.home;
    let path = pausing(home, json!({"memory": 400}));
    home.ok(&["deploy", &path]);
    assert!(home.ok(&["scale", "web", "3", "--wait"]).ends_with("runs 3 tasks of web:1\n"));
    let impatient =
        |arguments: &[&str]| home.run(&[arguments, &["--json", "--blocked-timeout", "0s"]].concat());
    assert_ends(impatient(&["scale", "web", "5", "--wait"]), "blocked", &["cannot place", "400 MiB"]);
    pausing(home, json!({"memory": 5000}));
    assert_ends(impatient(&["deploy", &path, "--count", "1"]), "blocked", &["cannot place", "5000 MiB"]);
    assert_ends(home.run(&["deploy", &path, "--json", "--timeout", "1s"]), "timedOut", &["within 1s"]);
    pausing(home, json!({"memory": 400}));
    assert!(home.ok(&["deploy", &path]).ends_with("runs 1 task of web:1\n"));
    assert_eq!(revisions(&cluster), 2);
}

#[test]
fn a_crashing_revision_ends_the_command_with_its_output_whether_or_not_it_rolls_back() {
    // Only a health check can prove a task here, so a slow machine cannot make a crash look late.
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--allow-host-processes", "--settle-time", "1h"]);
    let home = &cluster.home;
    let good = shell(
        "app",
        "stowline://host",
        "sleep 600",
        probed_early(json!({"healthCheck": {"command": ["CMD", "true"]}})),
    );
    let path = file(home, good, json!({}));
    home.ok(&["deploy", &path, "--count", "3"]);

    file(home, shell("app", "stowline://host", "echo no database; exit 7", json!({})), json!({}));
    assert_ends(
        home.run(&["deploy", &path, "--json"]),
        "rolledBack",
        &["code 7", "| no database", "back to web:1"],
    );
    let off = json!({"deploymentCircuitBreaker": {"enable": false, "rollback": false}});
    cluster.call("UpdateService", json!({"service": "web", "deploymentConfiguration": off}));
    assert_ends(home.run(&["deploy", &path, "--json"]), "failing", &["code 7", "no circuit breaker"]);
    assert_ends(
        home.run(&["deploy", &path, "--json", "--service", "new", "--count", "3"]),
        "failed",
        &["code 7"],
    );
    assert_eq!(revisions(&cluster), 2);
    let Cluster { server, home: _home, .. } = cluster;
    server.signal(Signal::SIGTERM);
    server.finish();
}

#[test]
fn a_watcher_leaves_the_rollout_going_outlasts_a_restart_and_knows_when_it_is_overtaken() {
    let (mut cluster, _nodes) = simulated("1h");
    let path = pausing(&cluster.home, json!({}));
    let watch = |cluster: &Cluster| {
        let watcher = cluster.home.spawn(&["deploy", &path, "--json"]);
        watcher.wait_to_print("1/1 running");
        watcher
    };
    let watcher = watch(&cluster);
    watcher.signal(Signal::SIGINT);
    let Finished { code, err, .. } = watcher.finish();
    assert!(
        code == Some(130) && err.contains("The rollout of web:1 goes on") && !err.contains('\x1b'),
        "{err}"
    );
    assert_eq!(web(&cluster)["deployments"][0]["rolloutState"], "IN_PROGRESS");

    let watcher = watch(&cluster);
    cluster.server.kill();
    watcher.wait_to_print("trying again");
    cluster.restart();
    cluster.home.ok(&["deploy", &path, "--force", "--detach"]);
    assert_ends(watcher.finish(), "replaced", &["a newer deployment"]);
}

#[test]
fn a_rollout_shows_how_far_a_pull_is_and_what_a_health_check_says() {
    if !docker_available() {
        return;
    }
    let (cluster, registry) = (Cluster::start(Home::new(), &["up"]), Registry::start());
    let check = probed_early(
        json!({"healthCheck": {"command": ["CMD-SHELL", "echo not yet; exit 1"]}, "stopTimeout": 2}),
    );
    let path = file(&cluster.home, shell("app", &registry.publish("slow"), "sleep 600", check), json!({}));
    registry.hold();
    let watcher = cluster.home.spawn(&["deploy", &path]);
    watcher.wait_to_print("app: Pulling its image");
    assert!(cluster.home.ok(&["tasks"]).contains("app: Pulling its image"));
    registry.release();
    watcher.wait_to_print("app: its health check has not passed yet: not yet");
}

#[test]
fn a_terminal_gets_a_display_and_colour_unless_it_is_refused() {
    let (cluster, _nodes) = simulated("1h");
    let path = pausing(&cluster.home, json!({}));
    let screen = |no_colour: &str, arguments: &[&str]| {
        let pty = openpty(&Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowline"));
        command.env_clear().envs(cluster.home.variables.iter().cloned());
        command.envs([("TERM", "xterm"), ("NO_COLOR", no_colour)]).args(arguments);
        let mut child = command.stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave).spawn().unwrap();
        drop(command);
        let mut bytes = Vec::new();
        // Linux reports the closing of the other side as an error.
        let _ = File::from(pty.master).read_to_end(&mut bytes);
        child.wait().unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let shown = screen("1", &["deploy", &path, "--timeout", "1s"]);
    assert!(shown.contains("\x1b[2K") && shown.contains("] ") && !shown.contains("\x1b[0m"), "{shown:?}");
    assert!(screen("", &["nodes"]).contains("\x1b[32mACTIVE\x1b[0m"));
    assert!(!screen("1", &["nodes"]).contains('\x1b'));
}
