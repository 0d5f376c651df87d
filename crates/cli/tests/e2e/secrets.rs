//! Parameter Store and Secrets Manager, and the way of a value into a container and nowhere else.

use std::path::Path;

use serde_json::{Value, json};
use stowline_apitest::secrets::{ELSEWHERE, FIRST, create, manager, paged, put, ssm};
use stowline_testkit::{Registry, busybox_image, engine, unique};
use tokio_tungstenite::tungstenite;

use crate::harness::{Api, Cluster, Home, after, merged, pluck, shell, text, toolbox};

#[test]
fn parameters_keep_a_hundred_versions_across_a_restart() {
    let mut cluster = Cluster::server();
    let first = json!({"Name": "db", "Value": "1", "Type": "SecureString", "Description": "kept"});
    ssm(&cluster, "PutParameter", first);
    for number in 2..=101 {
        ssm(&cluster, "PutParameter", json!({"Name": "/db", "Value": number.to_string(), "Overwrite": true}));
    }
    cluster.restart();
    let get = |name: &str, decrypt: bool| {
        ssm(&cluster, "GetParameter", json!({"Name": name, "WithDecryption": decrypt}))["Parameter"].take()
    };
    assert_eq!((&get("db", true)["Value"], &get("db", true)["Version"]), (&json!("101"), &json!(101)));
    assert_ne!(get("db", false)["Value"], "101");
    assert_eq!(get("arn:aws:ssm:eu-west-1:123456789012:parameter/db:2", true)["Value"], "2");
    cluster.refuses(
        "AmazonSSM.GetParameter",
        json!({"Name": "db:1"}),
        "ParameterVersionNotFound",
        "2 to 101",
    );
    let history =
        paged(&cluster, "AmazonSSM.GetParameterHistory", json!({"Name": "db"}), "Parameters", "Version");
    assert_eq!(history, json!((2..=101).collect::<Vec<_>>()));
    assert_eq!(ssm(&cluster, "DescribeParameters", json!({}))["Parameters"][0]["Description"], "kept");

    let deleted = ssm(&cluster, "DeleteParameters", json!({"Names": ["db", "absent"]}));
    assert_eq!(deleted, json!({"DeletedParameters": ["db"], "InvalidParameters": ["absent"]}));
    assert_eq!(put(&cluster, "db", "anew")["Version"], 1);
    assert_eq!(
        ssm(&cluster, "GetParameters", json!({"Names": ["db:2"]}))["InvalidParameters"],
        json!(["db:2"])
    );
}

pub(crate) fn with_secrets(pairs: &[(&str, &str)]) -> Value {
    json!({"secrets": pairs.iter().map(|(name, from)| json!({"name": name, "valueFrom": from})).collect::<Value>()})
}

pub(crate) fn launch(api: &Api, containers: &[Value]) -> String {
    api.run(&api.register(containers, json!({"executionRoleArn": "arn:aws:iam::123456789012:role/run"})))
}

/// Returns the files under `path` that hold these bytes.
fn holding(path: &Path, wanted: &str) -> Vec<String> {
    if let Ok(entries) = std::fs::read_dir(path) {
        return entries.flatten().flat_map(|entry| holding(&entry.path(), wanted)).collect();
    }
    let bytes = path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    let found = String::from_utf8_lossy(&bytes).contains(wanted);
    found.then(|| path.display().to_string()).into_iter().collect()
}

#[test]
fn every_form_of_value_from_reaches_the_container_and_no_file_or_reply() {
    let Some(_) = busybox_image() else { return };
    let (registry, mark) = (Registry::start(), unique("value"));
    let cluster = Cluster::start(Home::new(), &["server", "--log-level", "debug"]);
    let _agent = cluster.agent("node", &["--log-level", "debug", "--allow-host-processes"]);
    let value = |ending: &str| format!("{mark} $HOME 'é' \"{ending}\"\nline");
    put(&cluster, "/shop/db", &value("old"));
    put(&cluster, "/shop/db", &value("new"));
    let own = create(&cluster, "shop/api", json!({"token": value("one"), "port": 5432}));
    manager(&cluster, "UpdateSecret", json!({"SecretId": own, "SecretString": value("two")}));
    let login = create(&cluster, "registry", json!({"username": "me", "password": "pass-4-registry"}));
    registry.require("Basic bWU6cGFzcy00LXJlZ2lzdHJ5");
    put(&cluster, "tag", &mark);
    cluster.home.ok(&["secret", "former-arn", "shop/api", &format!("{ELSEWHERE}:shop/api-Xy12Zq")]);
    let forms = [
        ("NAME", "/shop/db".to_owned(), value("new")),
        (
            "VERSION",
            "arn:aws-us-gov:ssm:us-gov-west-1:123456789012:parameter/shop/db:1".to_owned(),
            value("old"),
        ),
        ("OWN", own, value("two")),
        ("PARTIAL", format!("{ELSEWHERE}:shop/api"), value("two")),
        ("STAGE", format!("{ELSEWHERE}:shop/api-Xy12Zq:token:AWSPREVIOUS:"), value("one")),
        ("ID", format!("{ELSEWHERE}:shop/api-Xy12Zq:port::{FIRST}"), "5432".to_owned()),
    ];
    let secrets = with_secrets(&forms.each_ref().map(|(name, from, _)| (*name, &**from)));
    let more = json!({
        "repositoryCredentials": {"credentialsParameter": login},
        "logConfiguration": {"logDriver": "json-file", "secretOptions": [{"name": "tag", "valueFrom": "tag"}]},
    });
    let app = shell("app", &registry.publish("app"), "sleep 600", merged(secrets, more));
    let script = format!("test ${{#TAG}} = {} && sleep 600", mark.len());
    let host = shell("host", "stowline://host", &script, with_secrets(&[("TAG", "tag")]));
    let arn = launch(&cluster, &[app, host]);
    let task = cluster.task_is(&arn, "RUNNING");
    let made = engine::inspect(text(&task["containers"][0]["runtimeId"])).unwrap();
    for (name, _, expected) in &forms {
        let variable = json!(format!("{name}={expected}"));
        assert!(made["Config"]["Env"].as_array().unwrap().contains(&variable), "{variable}");
    }
    assert_eq!(made["HostConfig"]["LogConfig"]["Config"]["tag"], mark);

    // The engine quotes an option that it cannot use.
    let options = json!([{"name": "max-size", "valueFrom": "tag"}]);
    let broken = json!({"logConfiguration": {"logDriver": "json-file", "secretOptions": options}});
    let refused = cluster.task_is(&launch(&cluster, &[toolbox("app", &["pause"], broken)]), "STOPPED");
    assert!(text(&refused["stoppedReason"]).contains("<max-size>"), "{refused:#}");

    let shown = json!([cluster.task_is(&arn, "RUNNING"), cluster.timeline(&arn), refused]).to_string();
    let home = cluster.home.path("");
    for secret in [&*mark, "pass-4-registry"] {
        assert!(!shown.contains(secret), "{shown}");
        assert_eq!(holding(home.as_ref(), secret), [""; 0]);
    }
    // The search does reach both databases.
    let naming = holding(home.as_ref(), "/shop/db").join(" ");
    assert!(naming.contains("agent.db") && naming.contains("stowline.db"), "{naming}");
}

#[test]
fn a_missing_secret_stops_the_task_before_any_container_starts_and_says_what_to_do() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    put(&cluster, "/there", "x");
    put(&cluster, "/nul", "a\0b");
    create(&cluster, "json", json!({"user": "me"}));
    create(&cluster, "plain", "hunter2");
    for (from, words) in [
        ("/shop/db".to_owned(), "`aws ssm put-parameter --name /shop/db --type"),
        ("/there:2".to_owned(), "/there has no version \"2\""),
        ("/nul".to_owned(), "NUL"),
        ("json".to_owned(), "give its ARN"),
        ("/aws/x".to_owned(), "reserved"),
        (format!("{ELSEWHERE}:shop/api"), "`aws secretsmanager create-secret --name shop/api --secret"),
        (
            format!("{ELSEWHERE}:shop/api-AbC123"),
            "create shop/api instead, and run `stowline secret former-arn",
        ),
        (format!("{ELSEWHERE}:plain-master"), "The secret plain-master does not exist"),
        (format!("{ELSEWHERE}:json:password::"), "has no JSON key \"password\""),
        (format!("{ELSEWHERE}:plain:password::"), "is not a JSON object"),
        (format!("{ELSEWHERE}:json::AWSPREVIOUS:"), "no version with the stage AWSPREVIOUS"),
    ] {
        let app =
            toolbox("app", &["pause"], merged(with_secrets(&[("DB", &from)]), after("first", "SUCCESS")));
        let first = toolbox("first", &["echo", "ran"], json!({"essential": false}));
        let task = cluster.task_is(&launch(&cluster, &[app, first]), "STOPPED");
        let reason = text(&task["stoppedReason"]);
        let expected = ["ResourceInitializationError: ", "secret DB of container app", words];
        assert!(
            expected.iter().all(|words| reason.contains(words)) && !reason.contains("hunter2"),
            "{reason}"
        );
        assert_eq!(
            (&task["stopCode"], pluck(&task["containers"], "runtimeId")),
            (&json!("TaskFailedToStart"), json!([null, null]))
        );
    }
}

/// Returns what a node with this key is told when it asks for the secrets of a task's first container.
pub(crate) fn ask_as_node(api: &Api, task: &str, key: &str) -> String {
    let url = format!("ws://{}/agent/secrets/{}/0/create", api.address, task.rsplit('/').next().unwrap());
    let request = tungstenite::ClientRequestBuilder::new(url.parse().unwrap());
    let request = request.with_header("authorization", format!("Bearer {key}"));
    let stream = std::net::TcpStream::connect(&api.address).unwrap();
    tungstenite::client(request, stream)
        .map_or_else(|error| error.to_string(), |(mut socket, _)| socket.read().unwrap().to_string())
}

#[test]
fn a_node_gets_only_the_secrets_of_its_own_live_tasks() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    put(&cluster, "db", "hunter2");
    let _first = cluster.agent("first", &[]);
    let arn = launch(&cluster, &[toolbox("app", &["pause"], with_secrets(&[("DB", "db")]))]);
    cluster.task_is(&arn, "RUNNING");
    let _second = cluster.agent("second", &[]);
    let key_of = |node: &str| {
        let journal = rusqlite::Connection::open(cluster.home.path(&format!("{node}/agent.db"))).unwrap();
        journal.query_row("SELECT key FROM node", [], |row| row.get::<_, String>(0)).unwrap()
    };
    let ask = |key: &str| ask_as_node(&cluster, &arn, key);
    assert!(ask(&key_of("first")).contains("hunter2"));
    assert!(ask(&key_of("second")).contains("does not want this container on this node"));
    assert!(ask("no-such-key").contains("401"));
    cluster.call("StopTask", json!({"task": arn}));
    assert!(ask(&key_of("first")).contains("does not want"));
}

#[test]
fn a_credential_helper_logs_in_and_a_missing_one_holds_up_no_public_image() {
    let Some(_) = busybox_image() else { return };
    let (private, public, other) = (Registry::start(), Registry::start(), Registry::start());
    for registry in [&private, &other] {
        registry.require("Basic bWU6cGFzcy00LXJlZ2lzdHJ5");
    }
    let mut home = Home::new();
    let script = r#"echo '{"Username": "me", "Secret": "pass-4-registry"}'"#;
    let install = [
        "-c",
        r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#,
        &home.path("docker-credential-cloud"),
        script,
    ];
    assert!(std::process::Command::new("sh").args(install).status().unwrap().success());
    home.file(
        "config.json",
        json!({"credsStore": "absent", "credHelpers": {private.reference(""): "cloud"}}),
    );
    home.set(("DOCKER_CONFIG", &home.path("")));
    home.set(("PATH", &format!("{}:{}", home.path(""), std::env::var("PATH").unwrap())));
    let cluster = Cluster::start(home, &["up"]);
    let tasks = [&private, &public, &other]
        .map(|registry| cluster.launch(&[shell("app", &registry.publish("app"), "exit 7", json!({}))]));
    let [first, second, third] = tasks.map(|arn| cluster.task_is(&arn, "STOPPED")["containers"][0].take());
    assert_eq!([&first["exitCode"], &second["exitCode"]], [7, 7], "{first} {second}");
    let reason = text(&third["reason"]);
    assert!(
        reason.contains("docker-credential-absent") && reason.contains("not on the agent's PATH"),
        "{reason}"
    );
    assert_eq!([public.logins(), other.logins()].concat(), [""; 0]);
}

#[test]
fn the_agent_removes_an_image_once_its_task_has_been_cleaned_up() {
    let Some(_) = busybox_image() else { return };
    let (registry, mut home) = (Registry::start(), Home::new());
    for name in ["ENGINE_TASK_CLEANUP_WAIT_DURATION", "IMAGE_CLEANUP_INTERVAL", "IMAGE_MINIMUM_CLEANUP_AGE"] {
        home.set((&format!("ECS_{name}"), "1s"));
    }
    let (cluster, image) = (Cluster::start(home, &["up"]), registry.publish("app"));
    let task = cluster.task_is(&cluster.launch(&[shell("app", &image, "exit 7", json!({}))]), "STOPPED");
    assert_eq!(task["containers"][0]["exitCode"], 7);
    cluster.server.wait_to_print(&format!("removed the unused image {image}"));
    assert_eq!(engine::inspect_image(&image), None);
}
