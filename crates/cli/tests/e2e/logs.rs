//! Stored logs and `stowline logs`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, wait_for};

use crate::harness::{Cluster, Home, assert_one_line, merged, pluck, shell, text};
use crate::monitoring::metric;

const HOST: &str = "stowline://host";
const HOST_PROCESSES: [&str; 1] = ["--allow-host-processes"];

fn stored(options: Value) -> Value {
    let options = merged(json!({"awslogs-group": "/ecs/test", "awslogs-stream-prefix": "p"}), options);
    json!({"logConfiguration": {"logDriver": "awslogs", "options": options}})
}

fn id(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap()
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

fn up() -> Cluster {
    Cluster::start(Home::without_docker(), &["up", HOST_PROCESSES[0]])
}

/// Returns shell text that waits for a file in the home.
fn wait_for_file(cluster: &Cluster, name: &str) -> String {
    format!("until [ -e {} ]; do sleep 0.05; done", cluster.home.path(name))
}

#[test]
fn each_line_is_stored_once_while_the_agent_and_the_server_are_killed() {
    let Some(image) = busybox_image() else { return };
    let mut cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &[]);
    let script =
        "trap 'echo last; exit' TERM; i=1; while :; do seq $i $((i+49)); i=$((i+50)); sleep 0.02; done";
    let task = cluster.launch(&[shell("app", image, script, stored(json!({})))]);
    let follower = cluster.home.spawn(&["logs", "-f", &id(&task)[..6]]);
    let more = || {
        let before = follower.out().len();
        wait_for("more lines", || follower.out().len() > before);
    };
    more();
    agent.kill();
    agent = cluster.agent("node", &[]).0;
    more();
    cluster.server.kill();
    agent.kill();
    agent = cluster.home.agent(&cluster.url(), "node", &[]);
    cluster.restart();
    more();
    cluster.call("StopTask", json!({"task": task}));
    let followed = follower.finish();
    let count = followed.out.lines().count() as u32 - 1;
    assert!(followed.out == numbers(count) + "last\n", "{}", followed.err);
    assert_eq!((followed.code, followed.err.as_str()), (Some(0), ""));

    agent.kill();
    assert_eq!(cluster.home.ok(&["logs", &task, "--tail", "2"]), format!("{count}\nlast\n"));
    let request =
        json!({"logGroupName": "/ecs/test", "logStreamName": format!("p/app/{}", id(&task)), "limit": 1});
    assert_eq!(
        pluck(&cluster.call("Logs_20140328.GetLogEvents", request)["events"], "message"),
        json!(["last"])
    );
}

#[test]
fn a_container_writes_on_while_the_server_hangs() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let _agent = cluster.agent("node", &[HOST_PROCESSES[0], "--cleanup-wait", "0s"]);
    let done = cluster.home.path("done");
    let script = format!("{}; seq 3000; : > {done}", wait_for_file(&cluster, "go"));
    let task = cluster.launch(&[shell("app", HOST, &script, stored(json!({})))]);
    cluster.task_is(&task, "RUNNING");
    cluster.server.signal(Signal::SIGSTOP);
    cluster.home.file("go", "");
    wait_for("the output", || std::path::Path::new(&done).exists());
    cluster.server.signal(Signal::SIGCONT);
    assert!(cluster.home.ok(&["logs", "-f", &task]) == numbers(3000));
}

#[test]
fn stored_and_unstored_containers_are_merged_by_time_and_stay_text() {
    let cluster = up();
    let [first, second] = ["first", "second"].map(|name| cluster.home.path(name));
    let app = format!(
        "echo one; sleep 0.05; : > {first}; {}; printf 'three\\033[2J\\n' >&2; sleep 999",
        wait_for_file(&cluster, "second")
    );
    let side = format!("{}; echo two; sleep 0.05; : > {second}; sleep 999", wait_for_file(&cluster, "first"));
    let task =
        cluster.launch(&[shell("app", HOST, &app, stored(json!({}))), shell("side", HOST, &side, json!({}))]);
    let logs = |flags: &[&str]| cluster.home.ok(&[&["logs", &task], flags].concat());
    wait_for("the last line", || logs(&[]).contains("three"));
    assert_eq!(logs(&[]), "app  | one\nside | two\napp  | three\\u{1b}[2J\n");
    assert_eq!(logs(&["--container", "app", "--raw", "-n", "1"]), "three\x1b[2J\n");
    assert_eq!(logs(&["--tail", "0"]) + &logs(&["--since", "2999-01-01"]), "");
    let stamped = logs(&["--container", "side", "-t", "--since", "1h"]);
    assert_eq!(logs(&["--since", stamped.strip_suffix(" two\n").unwrap()]).lines().count(), 2);
    assert_one_line(cluster.home.run(&["logs", &task, "--container", "ap"]), 1, "only app, side");
    assert_one_line(cluster.home.run(&["logs", "nothing"]), 1, "no service or task \"nothing\"");
}

#[test]
fn following_a_service_picks_up_its_new_tasks() {
    let cluster = up();
    let log = stored(json!({"awslogs-multiline-pattern": "^start"}));
    let app = shell("app", HOST, "echo start; echo detail; echo start; sleep 999", log);
    let definition = cluster.register(&[app], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1}),
    );
    let follower = cluster.home.spawn(&["logs", "web", "-f"]);
    follower.wait_to_print("detail");
    cluster.call("UpdateService", json!({"service": "web", "desiredCount": 2}));
    wait_for("both tasks' lines", || follower.out().lines().count() == 6);
    for task in cluster.call("ListTasks", json!({}))["taskArns"].as_array().unwrap() {
        assert!(follower.out().contains(&format!("{}/app | detail\n", &id(text(task))[..8])));
    }
    let request = json!({"logGroupName": "/ecs/test", "filterPattern": "detail"});
    let found = cluster.call("Logs_20140328.FilterLogEvents", request);
    assert_eq!(pluck(&found["events"], "message"), json!(["start\ndetail", "start\ndetail"]));
}

#[test]
fn a_node_writes_only_for_its_own_tasks_and_its_losses_are_shown() {
    use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message, connect};

    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (mut agent, _) = cluster.agent("own", &HOST_PROCESSES);
    let task = cluster.launch(&[shell("app", HOST, "echo real; sleep 999", stored(json!({})))]);
    wait_for("the line", || cluster.home.ok(&["logs", &task]) == "real\n");
    agent.kill();
    let _other = cluster.agent("other", &[]);
    let url = || ClientRequestBuilder::new(format!("ws://{}/agent/logs", cluster.address).parse().unwrap());
    assert!(connect(url()).is_err());
    for (node, first) in [("other", 1), ("own", 6), ("own", 6)] {
        let journal = rusqlite::Connection::open(cluster.home.path(&format!("{node}/agent.db"))).unwrap();
        let key: String = journal.query_row("SELECT key FROM node", [], |row| row.get(0)).unwrap();
        let mut socket = connect(url().with_header("authorization", format!("Bearer {key}"))).unwrap().0;
        let lines = json!([{"at": 1, "stream": "stdout", "text": node}]);
        let batch = json!({"task": id(&task), "container": "app", "runtime_id": "", "first": first, "lines": lines, "gaps": 1});
        socket.send(Message::text(json!([batch]).to_string())).unwrap();
        assert_eq!(socket.read().unwrap(), Message::text(r#"{"type":"taken"}"#));
    }
    let shown = cluster.home.run(&["logs", &task]);
    assert_eq!(shown.out, "real\nown\n");
    assert!(shown.err.contains("app: 5 lines were dropped here"), "{}", shown.err);
    cluster.restart();
    assert_eq!(metric(&cluster, "stowline_dropped_log_lines_total"), Some(5.0));
    assert_eq!(metric(&cluster, "stowline_log_gaps_total"), Some(1.0));
}

#[test]
fn a_failing_log_store_holds_up_no_task_and_loses_no_line() {
    let cluster = up();
    let database = rusqlite::Connection::open(cluster.home.path("stowline/logs.db")).unwrap();
    let full =
        "CREATE TRIGGER full_disk BEFORE INSERT ON log_chunks BEGIN SELECT raise(FAIL, 'no room'); END";
    database.execute_batch(full).unwrap();
    let task = cluster.launch(&[shell("app", HOST, "seq 100", stored(json!({})))]);
    cluster.task_is(&task, "STOPPED");
    cluster.server.wait_to_print("no room");
    assert!(cluster.home.run(&["doctor"]).out.contains("no room"));
    database.execute_batch("DROP TRIGGER full_disk").unwrap();
    assert_eq!(cluster.home.ok(&["logs", &task]), numbers(100));
}
