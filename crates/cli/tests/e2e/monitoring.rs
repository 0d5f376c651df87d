//! Metrics, and the log.

use serde_json::{Value, json};
use stowline_testkit::postgres::Postgres;
use stowline_testkit::{wait_for, wait_for_some};

use crate::harness::{Cluster, Home, assert_one_line, exchange, text, toolbox};
use crate::replicas::replica;

fn token(cluster: &Cluster) -> String {
    cluster.home.ok(&["metrics", "token"]).trim().to_owned()
}

fn scrape(cluster: &Cluster, token: &str) -> Option<String> {
    let request = http::Request::get("/metrics").header("authorization", format!("Bearer {token}"));
    let (status, body) = exchange(&cluster.address, &request.body(()).unwrap().into_parts().0, b"").unwrap();
    assert!([200, 401].contains(&status), "{status} {body}");
    (status == 200).then_some(body)
}

fn value(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub(crate) fn metric(cluster: &Cluster, series: &str) -> Option<f64> {
    value(&scrape(cluster, &token(cluster))?, series)
}

fn lines(log: &str) -> Vec<Value> {
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

fn line_of(cluster: &Cluster, operation: &str) -> Value {
    lines(&cluster.server.err()).into_iter().find(|line| line["operation"] == operation).unwrap()
}

#[test]
fn metrics_follow_requests_nodes_tasks_and_services() {
    let cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 3, "cpu": 1024, "memory": 1024}]));
    let small = cluster.register(&[toolbox("a", &["pause"], json!({}))], json!({}));
    let large = cluster.register(&[toolbox("a", &["pause"], json!({"memory": 4096}))], json!({}));
    cluster.task_is(&cluster.run(&small), "RUNNING");
    cluster.call("RunTask", json!({"taskDefinition": large}));
    let token = token(&cluster);
    let failures = r#"stowline_placement_failures_total{cluster="default",reason="RESOURCE:MEMORY"}"#;
    assert_eq!(value(&scrape(&cluster, &token).unwrap(), failures), Some(1.0));

    let drained = json!({"containerInstances": [cluster.instances("")[0]], "status": "DRAINING"});
    cluster.call("UpdateContainerInstancesState", drained);
    cluster.call("CreateService", json!({"serviceName": "big", "taskDefinition": large, "desiredCount": 1}));
    cluster.refuses("RunTask", "{}", "InvalidParameterException", "");
    cluster.with_key("viewer", "read-only", None).refuses("RunTask", "{}", "AccessDeniedException", "");
    for made_up in ["Made.Up", "Stowline_V1.MadeUp"] {
        cluster.refuses(made_up, "{}", "UnknownOperationException", "");
    }
    let blocked = r#"stowline_services{cluster="default",state="blocked"}"#;
    let metrics = wait_for_some("the service to be blocked", || {
        scrape(&cluster, &token).filter(|metrics| value(metrics, blocked) == Some(1.0))
    });
    for (series, expected) in [
        (r#"stowline_requests_total{api="ecs",operation="RunTask",outcome="ok"}"#, 2.0),
        (r#"stowline_requests_total{api="ecs",operation="RunTask",outcome="refused"}"#, 1.0),
        (r#"stowline_requests_total{api="ecs",operation="RunTask",outcome="denied"}"#, 1.0),
        (r#"stowline_requests_total{api="unknown",operation="Unknown",outcome="refused"}"#, 2.0),
        (r#"stowline_request_duration_seconds_count{api="ecs",operation="RunTask"}"#, 4.0),
        (r#"stowline_nodes{cluster="default",state="active"}"#, 2.0),
        (r#"stowline_nodes{cluster="default",state="draining"}"#, 1.0),
        (r#"stowline_tasks{cluster="default",state="running"}"#, 1.0),
        ("stowline_agent_links", 3.0),
        ("stowline_leader", 1.0),
        ("stowline_failed_commits_total", 0.0),
    ] {
        assert_eq!(value(&metrics, series), Some(expected), "{series} in {metrics}");
    }
    for (series, floor) in
        [(failures, 1.0), ("stowline_commit_rows_sum", 10.0), ("process_resident_memory_bytes", 1e6)]
    {
        assert!(value(&metrics, series) > Some(floor), "{series} in {metrics}");
    }
    assert!(!metrics.contains("Made"));
}

#[test]
fn a_metrics_token_outlasts_a_restart_but_not_its_revocation() {
    let mut cluster = Cluster::server();
    let [first, second] = [(); 2].map(|()| token(&cluster));
    cluster.restart();
    assert_eq!(cluster.home.ok(&["metrics", "revoke", &first]), "revoked 1 metrics token\n");
    assert!(scrape(&cluster, &first).is_none() && scrape(&cluster, &second).is_some());
    assert_one_line(cluster.home.run(&["metrics", "revoke", &first]), 1, "no such metrics token");
    cluster.home.ok(&["metrics", "revoke", "--all"]);
    assert!(scrape(&cluster, &second).is_none() && scrape(&cluster, "").is_none());
}

#[test]
fn a_follower_shares_request_ids_with_its_leader_and_has_metrics_of_its_own_even_with_no_database() {
    let Some(mut database) = Postgres::start() else { return };
    let [leader, follower] = [(); 2].map(|()| replica(&database.url(), &["--log-format", "json"]));
    follower.call("CreateCluster", json!({"clusterName": "lab"}));
    let audited = leader.call("Stowline_V1.ListAuditEntries", json!({}))["entries"][0].take();
    for (server, forwarded) in [(&leader, Value::Null), (&follower, json!(true))] {
        let line = line_of(server, "ecs:CreateCluster");
        assert_eq!([&line["request_id"], &line["key"]], [&audited["requestId"], &audited["actor"]]);
        assert_eq!([&line["status"], &line["forwarded"]], [&json!(200), &forwarded]);
    }

    let [token, revoked] = [(); 2].map(|()| token(&leader));
    let metrics = wait_for_some("the follower to know the tokens", || scrape(&follower, &revoked));
    let own = ["stowline_leader", "stowline_follower", "stowline_forwarded_requests_total"];
    assert_eq!(own.map(|series| value(&metrics, series)), [0.0, 1.0, 1.0].map(Some));
    assert!(!metrics.contains("stowline_nodes{") && !metrics.contains("CreateCluster"), "{metrics}");
    leader.home.ok(&["metrics", "revoke", &revoked]);
    wait_for("the follower to refuse the token", || scrape(&follower, &revoked).is_none());
    database.stop();
    wait_for("the follower to have no leader", || {
        value(&scrape(&follower, &token).unwrap(), "stowline_follower") == Some(0.0)
    });
}

#[test]
fn a_json_log_holds_only_objects_and_no_secret() {
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--log-format", "json", "--log-level", "debug"]);
    let ci = cluster.with_key("ci", "deployer", None);
    ci.call("AmazonSSM.PutParameter", json!({"Name": "db", "Type": "SecureString", "Value": "hunter2"}));
    ci.refuses("DeleteCluster", "{}", "AccessDeniedException", "");
    let put = line_of(&cluster, "ssm:PutParameter");
    assert_eq!([&put["level"], &put["key_name"], &put["source"]], ["INFO", "ci", "127.0.0.1"]);
    assert!(put["duration_ms"].is_number());
    let denied = line_of(&cluster, "ecs:DeleteCluster");
    assert!(denied["status"] == 400 && text(&denied["reason"]).contains("takes the role admin"), "{denied}");

    cluster.server.wait_to_print("serving the ECS API");
    let (token, log) = (token(&cluster), cluster.server.err());
    assert!(
        lines(&log).iter().any(|line| line["level"] == "WARN" && text(&line["message"]).contains("Docker"))
    );
    assert!(["hunter2", &ci.key.secret_access_key, &token].iter().all(|secret| !log.contains(secret)));
    let second = cluster.home.run(&["server", "--log-format", "json", "--listen", "127.0.0.1:0"]);
    assert!(second.code == Some(1) && lines(&second.err)[0]["level"] == "ERROR", "{}", second.err);
}

#[test]
fn quoted_text_stays_on_its_line_of_a_text_log() {
    let home = Home::without_docker();
    let directory = home.path("a\nforged \u{1b}[2J");
    let server = home.spawn(&["server", "--data-dir", &directory, "--listen", "127.0.0.1:0"]);
    server.wait_to_print("forged");
    let log = server.err();
    assert!(log.contains(r"a\nforged \u{1b}[2J"), "{log}");
    assert!(!log.contains("\nforged") && !log.contains('\u{1b}'), "{log}");
}
