//! `deploy` and `scale`: what they change, and how they end.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{Registry, docker_available, wait_for};

use crate::console::page;
use crate::harness::{Cluster, Finished, Home, Process, assert_one_line, merged, shell, toolbox};
use crate::node_health::assert_says;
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

fn task_arns(cluster: &Cluster) -> Value {
    cluster.call("ListTasks", json!({}))["taskArns"].take()
}

#[test]
fn a_mistaken_traefik_label_fails_the_deployment_and_leaves_the_old_tasks_serving() {
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--settle-time", "0s", "--deactivation-delay", "0s"]);
    let home = &cluster.home;
    let labelled = |labels: Value| {
        let labels =
            merged(json!({"traefik.enable": "true", "traefik.http.routers.web.rule": "Host(`a`)"}), labels);
        let more = json!({"portMappings": [{"containerPort": 8080}], "dockerLabels": labels});
        file(home, toolbox("app", &["serve", "8080"], more), json!({}))
    };
    home.ok(&["deploy", &labelled(json!({}))]);
    let serving = || (task_arns(&cluster), home.ok(&["feed", "show"]));
    let before = serving();
    assert_says(&before.1, &["Host(`a`)", "http://"]);
    for (label, value, cause) in [
        ("traefik.http.routers.web.rulle", "Host(`b`)", "not a known option"),
        ("traefik.http.routers.web.rule", "Host(`a`", "at the end of the rule"),
        ("traefik.http.routers.web.middlewares", "auth@flie", "no provider"),
        ("traefik.http.services.web.loadbalancer.server.port", "80", "not published"),
        ("traefik.enable", "yes", "true or false"),
        ("traefik.http.routers.web.service", "wbe", "defines traefik.http.services.wbe"),
        ("traefik.http.routers.web.middlewares", "zip", "defines traefik.http.middlewares.zip"),
    ] {
        let ended = home.run(&["deploy", &labelled(json!({label: value})), "--json"]);
        assert_ends(ended, "rolledBack", &["Failed: The deployment", "goes back to web:1"]);
        assert_says(&home.ok(&["why", "web"]), &["rolled back to web:1 because", label, cause]);
        assert_eq!(serving(), before);
    }
    let mistaken = json!({"traefik.http.routers.web.rule": "Hots(`a`)"});
    assert_eq!(home.run(&["deploy", &labelled(mistaken.clone()), "--detach"]).code, Some(1));

    let off = json!({"deploymentCircuitBreaker": {"enable": false, "rollback": false}});
    cluster.call("UpdateService", json!({"service": "web", "deploymentConfiguration": off}));
    assert_ends(
        home.run(&["deploy", &labelled(mistaken.clone()), "--json"]),
        "failed",
        &["was stopped because", "Hots"],
    );
    assert_eq!(serving(), before);
    assert!(home.ok(&["deploy", &labelled(json!({}))]).ends_with("runs 1 task of web:1\n"));
    assert_eq!(serving(), before);
    let shared = labelled(json!({"traefik.http.middlewares.zip.compress": "true"}));
    home.ok(&["deploy", &shared, "--service", "shared", "--count", "0"]);
    home.ok(&["deploy", &labelled(json!({"traefik.http.routers.web.middlewares": "zip"}))]);
    assert_ends(
        home.run(&["deploy", &labelled(mistaken), "--json", "--service", "new"]),
        "failed",
        &["Failed: ", "Hots"],
    );
    let Cluster { server, home: _home, .. } = cluster;
    server.signal(Signal::SIGTERM);
    server.finish();
}

#[test]
fn an_update_that_returns_to_an_earlier_deployment_completes_and_is_no_failure_of_the_newer() {
    let (cluster, _nodes) = simulated("0s");
    let home = &cluster.home;
    home.ok(&["deploy", &pausing(home, json!({}))]);
    let before = (web(&cluster)["deployments"][0]["id"].take(), task_arns(&cluster));
    let too_big = pausing(home, json!({"memory": 5000}));
    let watcher = home.spawn(&["deploy", &too_big, "--json", "--blocked-timeout", "1h"]);
    watcher.wait_to_print("cannot place");
    assert!(home.ok(&["deploy", &pausing(home, json!({}))]).ends_with("runs 1 task of web:1\n"));
    assert_eq!((web(&cluster)["deployments"][0]["id"].take(), task_arns(&cluster)), before);
    assert_ends(watcher.finish(), "replaced", &["has taken the place"]);
}

#[test]
fn deploy_waits_for_as_many_failures_as_the_services_own_threshold() {
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--allow-host-processes", "--settle-time", "1h"]);
    let home = &cluster.home;
    let path = file(home, shell("app", "stowline://host", "exit 7", json!({})), json!({}));
    home.ok(&["deploy", &path, "--count", "0"]);
    let threshold = json!({"type": "COUNT", "value": 7});
    let breaker = json!({"enable": false, "rollback": false, "thresholdConfiguration": threshold});
    cluster.call(
        "UpdateService",
        json!({"service": "web", "deploymentConfiguration": {"deploymentCircuitBreaker": breaker}}),
    );
    assert_ends(home.run(&["deploy", &path, "--count", "3", "--force", "--json"]), "failing", &["code 7"]);
    assert!(web(&cluster)["deployments"][0]["failedTasks"].as_u64() >= Some(7));
}

#[test]
fn deploy_and_why_show_the_pinned_digest_and_the_tasks_that_wait_for_it() {
    if !docker_available() {
        return;
    }
    let (cluster, registry) =
        (Cluster::start(Home::new(), &["up", "--settle-time", "0s"]), Registry::start());
    let (home, image) = (&cluster.home, registry.publish("pinned"));
    let path = file(home, shell("app", &image, "exec sleep 600", json!({"stopTimeout": 2})), json!({}));
    registry.hold();
    let watcher = home.spawn(&["deploy", &path, "--count", "2"]);
    watcher.wait_to_print("app: Pulling its image");
    let second = task_arns(&cluster)[1].as_str().unwrap().to_owned();
    assert_says(&home.ok(&["why", &second]), &["Waiting: It waits for its deployment's first task"]);
    registry.release();
    let said = watcher.finish().out;
    let pinned =
        format!("pinned to {}", cluster.task(&second)["containers"][0]["imageDigest"].as_str().unwrap());
    assert_says(&said, &[&pinned, "runs 2 tasks"]);
    assert_says(&home.ok(&["why", "web"]), &[&pinned]);
}

#[test]
fn an_awsvpc_service_publishes_its_ports_only_when_asked_and_deploy_says_when_they_go() {
    if !docker_available() {
        return;
    }
    let cluster = Cluster::start(Home::new(), &["up", "--settle-time", "0s", "--deactivation-delay", "0s"]);
    let home = &cluster.home;
    let deploy = |is_listed: bool, flags: &[&str]| {
        let labels = json!({"traefik.enable": is_listed.to_string()});
        let more = json!({"portMappings": [{"containerPort": 8080}], "dockerLabels": labels});
        let path = file(home, toolbox("app", &["serve", "8080"], more), json!({"networkMode": "awsvpc"}));
        let Finished { code, out, err } = home.run(&[&["deploy", &path], flags].concat());
        assert_eq!(code, Some(0), "{out}{err}");
        (home.ok(&["tasks"]).contains("->8080"), err.contains("will no longer be published"))
    };
    assert_eq!(deploy(false, &[]), (false, false));
    assert_eq!(deploy(false, &["--assign-public-ip", "enabled"]), (true, false));
    assert_eq!(deploy(false, &["--assign-public-ip", "disabled"]), (false, false));
    assert_eq!(deploy(true, &[]), (true, false));
    assert_eq!(deploy(false, &[]), (false, true));
}

#[test]
fn a_stateful_service_is_deployed_shown_kept_by_a_drain_and_released() {
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "0s", "--lost-after", "1h"]);
    if !docker_available() {
        return;
    }
    let home = &cluster.home;
    let (mut agent, node) = cluster.agent("first", &[]);
    let says = |arguments: &[&str], words: &[&str]| assert_says(&home.ok(arguments), words);
    let path = pausing(home, json!({}));
    home.ok(&["deploy", &path]);
    assert_one_line(home.run(&["services", "release", "web"]), 1, "stateful");
    let tags = json!([{"key": "stowline:stateful", "value": "true"}]);
    cluster.call("TagResource", json!({"resourceArn": web(&cluster)["serviceArn"], "tags": tags}));
    says(&["deploy", &path, "--force", "--blocked-timeout", "0s"], &["runs 1 task of web:1"]);
    says(&["services"], &["STATEFUL", "STEADY", "data on first"]);
    says(&["why", "web"], &["Fine: ", "It is stateful, and its data is on first."]);
    says(&["nodes", "show", "first"], &["Data of", "web"]);
    assert_says(&page(&cluster, "/services/web"), &["Its data is on first", "Release"]);
    assert_says(
        &page(&cluster, &format!("/nodes/{}", node.rsplit('/').next().unwrap())),
        &["Has the data of"],
    );

    let _second = cluster.agent("second", &[]);
    let drained = home.run(&["nodes", "drain", "first", "--wait", "--timeout", "1h"]);
    assert_eq!(drained.code, Some(1));
    assert_says(
        &drained.err,
        &["web is stateful, and stays on first", "services release web", "stateful tasks stay"],
    );
    agent.kill();
    let removed = home.run(&["nodes", "remove", "first", "--force"]);
    assert_says(&removed.err, &["has the data of the stateful service web"]);
    wait_for("the service to wait", || home.ok(&["services"]).contains("is stateful, and waits for first"));
    says(
        &["why", "web"],
        &["Blocked: It starts no task, because its data is on first", "services release web"],
    );

    says(&["services", "release", "web"], &["its data does not follow, and stays on first"]);
    wait_for("it to move", || home.ok(&["services"]).contains("data on second"));
    says(&["audit"], &["stowline:ReleaseService", "service=web"]);
}
