//! `bootstrap verify`, which must speak of the agent that runs now.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::harness::{Cluster, Home, Process, assert_one_line};

/// This is far past the tests' deadline, so a verdict that comes at all did not come by waiting.
const LONG_TIMEOUT: &str = "1h";

fn verify(home: &Home, timeout: &str) -> Process {
    home.spawn(&["bootstrap", "verify", "--data-dir", &home.path("node"), "--timeout", timeout])
}

#[test]
fn it_passes_only_while_the_agent_lives_and_is_connected() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    assert_one_line(verify(&cluster.home, "0s").finish(), 1, "no agent has started");
    let waiting = verify(&cluster.home, LONG_TIMEOUT);
    let (mut agent, arn) = cluster.agent("node", &[]);
    assert!(waiting.finish().out.contains(arn.rsplit('/').next().unwrap()));
    let told = cluster.home.ok(&["bootstrap", "verify", "--json", "--data-dir", &cluster.home.path("node")]);
    let node = json!({"cluster": "default", "containerInstance": arn.rsplit('/').next()});
    assert_eq!(serde_json::from_str::<Value>(&told).unwrap(), node);

    assert_one_line(cluster.home.agent(&cluster.url(), "node", &[]).finish(), 1, "another agent");
    assert_eq!(verify(&cluster.home, "0s").finish().code, Some(0), "a second agent leaves the first's word");
    agent.kill();
    assert_one_line(verify(&cluster.home, "0s").finish(), 1, "no agent is running");

    let (agent, _) = cluster.agent("node", &[]);
    cluster.server.kill();
    agent.wait_to_print("keeps trying");
    assert_one_line(verify(&cluster.home, "0s").finish(), 1, "cannot reach");
}

#[test]
fn a_refusal_or_a_bad_setting_ends_the_wait_with_its_reason() {
    for (flag, content, words) in [
        ("--ecs-config", "", "needs a join token"),
        ("--ecs-config", "ECS_RESERVED_MEMORY=lots", "line 1"),
        ("--config", "reserved-memory = 'lots'", "`reserved-memory` cannot be"),
        ("--config", "reserved-memory = 999999999", "MiB are reserved"),
    ] {
        let cluster = Cluster::start(Home::without_docker(), &["server"]);
        let waiting = verify(&cluster.home, LONG_TIMEOUT);
        cluster.home.agent(&cluster.url(), "node", &[flag, &cluster.home.file("settings", content)]).finish();
        assert_one_line(waiting.finish(), 1, words);
    }
}

#[test]
fn an_earlier_runs_failure_does_not_fail_the_next() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let home = &cluster.home;
    home.agent(&cluster.url(), "node", &["--token=wrong"]).finish();
    let status = std::fs::File::open(home.path("node/status.json")).unwrap();
    status.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    let waiting = verify(home, LONG_TIMEOUT);
    assert_one_line(verify(home, "1s").finish(), 1, "the last one failed");
    let _agent = home.agent(&cluster.url(), "node", &["--token", &cluster.token()]);
    assert_eq!(waiting.finish().code, Some(0));
}
