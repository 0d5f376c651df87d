//! A secret's value arrives as it was given, and is left nowhere else.

use std::fs;

use serde_json::{Value, json};
use stowline_apitest::secrets::{create, put, ssm};
use stowline_testkit::{Registry, busybox_image, docker_available, wait_for, wait_for_some};

use crate::harness::{Cluster, Home, after, merged, shell, text, toolbox};
use crate::secrets::{launch, with_secrets};

/// Returns a container that writes its secret to the file `got`.
fn saving(home: &Home, from: &str) -> Value {
    let script = format!("printf %s \"$V\" > {}", home.path("got"));
    shell("app", "stowline://host", &script, with_secrets(&[("V", from)]))
}

fn definition(home: &Home, containers: &[Value]) -> String {
    home.file(
        "task.json",
        json!({"family": "job", "executionRoleArn": "r", "containerDefinitions": containers}),
    )
}

fn got(home: &Home) -> String {
    fs::read_to_string(home.path("got")).unwrap()
}

#[test]
fn a_member_of_a_json_secret_keeps_its_spelling() {
    let cluster = Cluster::start(Home::without_docker(), &["up", "--allow-host-processes"]);
    let spellings = ["1.10", "123456789012345678901234567890", r#"{"b": 1e3, "a": [0.50]}"#];
    for (index, spelling) in spellings.into_iter().enumerate() {
        let json = format!(r#"{{"k": {spelling}}}"#);
        let arn = create(&cluster, &format!("s{index}"), &json);
        let container = [saving(&cluster.home, &format!("{arn}:k::"))];
        cluster.task_is(&launch(&cluster, &container), "STOPPED");
        assert_eq!(got(&cluster.home), spelling);
        fs::remove_file(cluster.home.path("got")).unwrap();
        cluster.home.ok(&[
            "run",
            &definition(&cluster.home, &container),
            "--secret",
            &format!("{arn}={json}"),
        ]);
        assert_eq!(got(&cluster.home), spelling);
    }
}

#[test]
fn a_secret_file_is_taken_byte_for_byte() {
    let home = Home::without_docker();
    let file = definition(&home, &[saving(&home, "/v")]);
    let run = |content: &[u8]| {
        fs::write(home.path("secret"), content).unwrap();
        home.run(&[
            "run",
            &file,
            "-q",
            "--allow-host-processes",
            "--secret-file",
            &format!("V={}", home.path("secret")),
        ])
    };
    for (content, warning) in
        [("one\r\ntwo\rthree\r\n", ""), ("\u{feff}pw\u{1a}", "byte-order mark"), ("pw\n", "line break")]
    {
        let ran = run(content.as_bytes());
        assert!(ran.code == Some(0) && ran.err.contains(warning), "{}", ran.err);
        assert_eq!(got(&home), content);
    }
    for content in [&b"\xff\xfep\0w\0"[..], b"pw\0"] {
        let refused = run(content);
        assert!(
            refused.code == Some(125) && refused.err.contains("UTF-8 text with no NUL"),
            "{}",
            refused.err
        );
    }
}

#[test]
fn no_reason_or_log_quotes_a_secret_that_the_engine_refuses() {
    if !docker_available() {
        return;
    }
    let mut home = Home::new();
    home.set(("ECS_AVAILABLE_LOGGING_DRIVERS", r#"["syslog"]"#));
    let cluster = Cluster::start(home, &["up", "--log-level", "debug"]);
    let viewer = cluster.with_key("viewer", "read-only", None);
    let option = |driver: &str, name: &str| json!({"logConfiguration": {"logDriver": driver, "secretOptions": [{"name": name, "valueFrom": "v"}]}});
    for (value, more) in [
        ("zebra9Q\n", option("json-file", "max-size")),
        ("10Zebra", option("json-file", "max-size")),
        ("zebra\t\"é\u{1}zebra\n", option("json-file", "max-file")),
        ("tcp://zebra zebra:1", option("syslog", "syslog-address")),
        ("zebra-and\nzebra-again", with_secrets(&[("=A", "v")])),
    ] {
        put(&cluster, "v", value);
        let arn = launch(&cluster, &[toolbox("app", &["pause"], more)]);
        let task = viewer.task_is(&arn, "STOPPED");
        let why = viewer.call("Stowline_V1.Diagnose", json!({"task": arn}));
        let shown = format!("{task} {why} {} {}", viewer.timeline(&arn), cluster.server.err()).to_lowercase();
        assert!(
            text(&task["stoppedReason"]).contains('<') && !shown.contains("zebra"),
            "{}",
            task["stoppedReason"]
        );
    }
}

#[test]
fn no_reason_or_log_quotes_a_login_that_the_registry_repeats() {
    let Some(_) = busybox_image() else { return };
    let (registry, cluster) =
        (Registry::start(), Cluster::start(Home::new(), &["up", "--log-level", "debug"]));
    registry.require("Basic other");
    registry.repeat_logins();
    let login = create(&cluster, "login", json!({"username": "me", "password": "zebra-zebra"}));
    let more = json!({"repositoryCredentials": {"credentialsParameter": login}});
    let task = cluster
        .task_is(&launch(&cluster, &[shell("app", &registry.publish("app"), "true", more)]), "STOPPED");
    let shown = format!("{task} {}", cluster.server.err());
    assert!(shown.contains("Basic <password>") && !shown.contains(&registry.logins()[0][6..]), "{task:#}");
}

/// Writes a definition whose container `app` is created once the file `go` exists.
fn waiting_definition(home: &Home) -> String {
    let script =
        format!("touch {}; until [ -e {} ]; do sleep 0.05; done", home.path("began"), home.path("go"));
    let first = shell("first", "stowline://host", &script, json!({"essential": false}));
    definition(home, &[merged(saving(home, "/v"), after("first", "COMPLETE")), first])
}

fn wait_to_begin(home: &Home) {
    wait_for("the first container", || fs::exists(home.path("began")).unwrap());
}

fn stored_parameters(directory: &str) -> i64 {
    let store = rusqlite::Connection::open(format!("{directory}/stowline.db")).unwrap();
    store
        .query_row("SELECT count(*) FROM records WHERE body LIKE '%SecureString%'", [], |row| row.get(0))
        .unwrap()
}

#[test]
fn a_run_that_is_killed_leaves_no_secret_on_a_shared_server() {
    let cluster = Cluster::start(Home::without_docker(), &["up", "--allow-host-processes"]);
    let home = &cluster.home;
    let mut run = home.spawn(&["run", &waiting_definition(home), "--secret", "V=hunter2"]);
    wait_to_begin(home);
    let arn = cluster.call("ListTasks", json!({}))["taskArns"][0].take();
    run.kill();
    assert_eq!(ssm(&cluster, "DescribeParameters", json!({}))["Parameters"], json!([]));
    assert_eq!(stored_parameters(&home.path("stowline")), 0);

    // Nor does the server's memory keep it for a node that asks.
    let journal = rusqlite::Connection::open(home.path("stowline/local-agent/agent.db")).unwrap();
    let key: String = journal.query_row("SELECT key FROM node", [], |row| row.get(0)).unwrap();
    wait_for("the value to go", || {
        !crate::secrets::ask_as_node(&cluster, text(&arn), &key).contains("hunter2")
    });
    cluster.call("StopTask", json!({"task": arn}));
    cluster.task_is(text(&arn), "STOPPED");
}

#[test]
fn a_run_that_is_killed_leaves_no_secret_in_its_own_store() {
    let home = Home::without_docker();
    let mut run =
        home.spawn(&["run", &waiting_definition(&home), "--allow-host-processes", "--secret", "V=hunter2"]);
    wait_to_begin(&home);
    run.kill();
    home.file("go", "");
    let left = wait_for_some("its directory", || {
        let paths =
            fs::read_dir(home.path("")).unwrap().map(|entry| entry.unwrap().path().display().to_string());
        paths.into_iter().find(|path| path.contains("stowline-run-"))
    });
    assert_eq!(stored_parameters(&left), 0);
}

#[test]
fn a_run_gives_its_secrets_again_to_a_server_that_has_restarted() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let _agent = cluster.agent("node", &["--allow-host-processes"]);
    let _run = cluster.home.spawn(&["run", &waiting_definition(&cluster.home), "--secret", "V=hunter2"]);
    wait_to_begin(&cluster.home);
    cluster.restart();
    cluster.home.file("go", "");
    wait_for("the value", || {
        fs::read_to_string(cluster.home.path("got")).is_ok_and(|value| value == "hunter2")
    });
}
