//! `stowline doctor`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stowline_testkit::{docker_available, wait_for};

use crate::harness::{Cluster, Home, loopback_address, text, toolbox};

/// Returns the exit code, and each check by name as `status: detail`. Every check that is not ok must have a
/// fix.
fn doctor(home: &Home, flags: &[&str]) -> (i32, BTreeMap<String, String>) {
    let finished = home.run(&[&["doctor", "--json"], flags].concat());
    let report: Value = serde_json::from_str(&finished.out).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().map(|check| {
        assert_eq!(check["status"] == "ok", check["fix"].is_null(), "{check}");
        (text(&check["name"]).to_owned(), format!("{}: {}", text(&check["status"]), text(&check["detail"])))
    });
    (finished.code.unwrap(), checks.collect())
}

#[track_caller]
fn assert_finds(home: &Home, code: i32, expected: &[(&str, &str)]) {
    let found = doctor(home, &[]);
    let holds =
        |(name, start): &(&str, &str)| found.1.get(*name).is_some_and(|check| check.starts_with(start));
    assert!(found.0 == code && expected.iter().all(holds), "{found:#?}");
}

#[test]
fn with_no_server_it_checks_the_machine_and_leaves_nothing() {
    let home = Home::without_docker();
    let expected =
        [("docker", "warning: no Docker"), ("data directory", "ok"), ("server", "warning: none runs")];
    assert_finds(&home, 0, &expected);
    assert!(
        home.ok(&["doctor"]).contains("fix: start Docker")
            && !std::fs::exists(home.path("stowline")).unwrap()
    );
    let (code, checks) = doctor(&home, &["--data-dir", &home.file("plain", "")]);
    assert!(code == 1 && checks["data directory"].starts_with("failed"), "{checks:#?}");
    if docker_available() {
        assert_finds(&Home::new(), 0, &[("docker", "ok: version "), ("cgroups", "")]);
    }
}

#[test]
fn it_finds_silent_nodes_stuck_services_and_variables_that_lead_elsewhere() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (url, token, directory) = (cluster.url(), cluster.token(), cluster.home.path("stowline/agent"));
    let agent = cluster.home.spawn(&["agent", "--server", &url, "--token", &token, "--data-dir", &directory]);
    wait_for("the agent", || {
        doctor(&cluster.home, &[]).1.get("agent").is_some_and(|check| check.starts_with("ok: is connected"))
    });
    let well =
        ["server", "key", "clock", "version", "nodes", "services", "aws variables"].map(|name| (name, "ok"));
    assert_finds(&cluster.home, 0, &well);

    let definition =
        cluster.register(&[toolbox("app", &["pause"], json!({"memory": 99_999_999}))], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1}),
    );
    wait_for("a warning", || doctor(&cluster.home, &[]).1["services"].contains("web (cannot place 1 task)"));
    drop(agent);
    wait_for("a warning", || doctor(&cluster.home, &[]).1["nodes"] == "warning: 1 of 1 disconnected");
    assert_finds(&cluster.home, 0, &[("agent", "warning")]);

    let key = cluster.key.clone();
    for (variable, expected) in [
        (("AWS_ENDPOINT_URL", format!("http://{}", loopback_address())), "warning: AWS_ENDPOINT_URL is http"),
        (("AWS_ENDPOINT_URL", url), "warning: AWS_ENDPOINT_URL is set, but no key"),
        (("AWS_ACCESS_KEY_ID", key.access_key_id), "warning"),
        (("AWS_SECRET_ACCESS_KEY", "wrong".to_owned()), "warning: the server does not take"),
        (("AWS_SECRET_ACCESS_KEY", key.secret_access_key), "ok"),
    ] {
        cluster.home.set((variable.0, &variable.1));
        assert_finds(&cluster.home, 0, &[("aws variables", expected)]);
    }
    cluster.home.set(("STOWLINE_ACCESS_KEY_ID", "unknown"));
    cluster.home.set(("STOWLINE_SECRET_ACCESS_KEY", "wrong"));
    assert_finds(&cluster.home, 1, &[("server", "ok"), ("key", "failed")]);
    cluster.server.kill();
    assert_finds(&cluster.home, 1, &[("server", "failed: cannot reach")]);
}

#[test]
fn a_certificate_is_trusted_only_with_its_ca() {
    let (mut home, address) = (Home::without_docker(), loopback_address());
    let url = format!("https://{address}");
    let server = home.spawn(&["server", "--listen", &address, "--tls"]);
    server.wait_to_print("serving");
    assert_finds(&home, 0, &[("tls", "ok: the certificate is trusted, and lasts")]);
    for variable in
        [("STOWLINE_ENDPOINT", &*url), ("STOWLINE_ACCESS_KEY_ID", "a"), ("STOWLINE_SECRET_ACCESS_KEY", "b")]
    {
        home.set(variable);
    }
    assert_finds(&home, 1, &[("tls", "failed: cannot trust")]);
}
