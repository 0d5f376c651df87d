//! What a join token allows, and `up` when its server no longer knows its node.

use serde_json::{Value, json};
use stowline_testkit::{wait_for, wait_for_some};

use crate::harness::{Cluster, Home, assert_one_line, pluck, text};

fn create(cluster: &Cluster, flags: &[&str]) -> Value {
    serde_json::from_str(&cluster.home.ok(&[&["token", "create", "--json"], flags].concat())).unwrap()
}

fn list(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.home.ok(&["token", "list", "--json"])).unwrap()
}

#[test]
fn a_token_that_cannot_be_used_gives_one_line_and_one_attempt() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let [expired, revoked, by_text, other, windows] =
        [&["--ttl=1s"][..], &[], &[], &["--cluster=lab"], &["--attribute=ecs.os-type=windows"]]
            .map(|flags| create(&cluster, flags));
    cluster.home.ok(&["token", "revoke", text(&revoked["id"])]);
    cluster.home.ok(&["token", "revoke", text(&by_text["token"])]);
    wait_for("the expiry", || list(&cluster)[0]["status"] == "EXPIRED");
    let cases = [
        (text(&expired["token"]), "has expired"),
        (text(&revoked["token"]), "has been revoked"),
        (text(&by_text["token"]), "has been revoked"),
        (text(&other["token"]), "belongs to cluster \"lab\""),
        (text(&windows["token"]), "ecs.os-type is windows, not linux"),
        (text(&windows["id"]), "not one of this server's"),
    ];
    for (token, words) in cases {
        let agent = cluster.home.agent(&cluster.url(), "node", &["--token", token, "--cluster=default"]);
        assert_one_line(agent.finish(), 1, words);
    }
    assert_eq!(cluster.server.err().matches("refused an agent").count(), cases.len());
    assert_eq!(pluck(&list(&cluster), "uses"), json!([0, 0, 0, 0, 0]));
    assert_one_line(cluster.home.run(&["token", "revoke", "0123456789ab"]), 1, "no such join token");
    assert_one_line(cluster.home.run(&["token", "create", "--attribute=stowline.x"]), 1, "cannot pin");
}

#[test]
fn uses_and_pins_hold_across_restarts_and_revoking_leaves_the_node() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let created = create(&cluster, &["--uses=1", "--attribute=pool=ci,ecs.os-family=linux"]);
    let token = format!("--token={}", text(&created["token"]));
    for rack in ["r1", "r2"] {
        let attributes = format!("--attribute=pool=prod,rack={rack}");
        let _agent = cluster.home.agent(&cluster.url(), "node", &[&token, &attributes]);
        let arn = wait_for_some("the node", || cluster.instances(&format!("attribute:rack == {rack}")).pop());
        assert_eq!(cluster.instances("attribute:pool == ci"), [arn]);
        cluster.restart();
    }
    assert_one_line(cluster.home.agent(&cluster.url(), "second", &[&token]).finish(), 1, "used up");
    assert!(cluster.home.ok(&["token", "list"]).contains("USED_UP  1/1"));
    cluster.home.ok(&["token", "revoke", text(&created["id"])]);
    cluster.restart();
    assert_eq!(list(&cluster)[0]["status"], "REVOKED");
    cluster.agent("node", &[]);
}

#[test]
fn tokens_are_listed_in_pages_and_never_shown_again() {
    let cluster = Cluster::server();
    let mut made: Vec<_> = (0..5).map(|_| create(&cluster, &["--cluster=lab"])).collect();
    create(&cluster, &[]);
    made.sort_by_key(|token| token["id"].to_string());
    let listed = cluster.all("Stowline_V1.ListJoinTokens", json!({"cluster": "lab"}), "tokens");
    assert_eq!(pluck(&listed, "id"), pluck(&made.into(), "id"));
    assert!(!listed.to_string().contains("stow1_"));
}

#[test]
fn up_joins_afresh_after_its_node_was_deregistered_or_its_store_replaced() {
    let mut cluster = Cluster::start(Home::without_docker(), &["up"]);
    let first = cluster.instances("").remove(0);
    cluster.call("DeregisterContainerInstance", json!({"containerInstance": first}));
    cluster.server.wait_to_print("start `stowline up` again");
    cluster.restart();
    cluster.server.wait_to_print("with this machine in cluster");
    assert_ne!(cluster.instances("agentConnected == true").remove(0), first);

    cluster.server.kill();
    for entry in std::fs::read_dir(cluster.home.path("stowline")).unwrap().flatten() {
        if entry.file_name().to_string_lossy().contains(".db") {
            std::fs::remove_file(entry.path()).unwrap();
        }
    }
    cluster.restart();
    cluster.server.wait_to_print("with this machine in cluster");
    assert!(cluster.server.err().contains("as a new node, since this node joined a server with a different"));
    assert_eq!(cluster.instances("agentConnected == true").len(), 1);
}

#[test]
fn pins_and_addresses_that_can_never_work_are_refused() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    for pins in [
        "ecs.os-type=plan9",
        "ecs.os-family=WINDOWS_95",
        "ecs.cpu-architecture=amd64",
        "ecs.os-type=linux,ecs.os-family=WINDOWS_SERVER_2022_CORE",
    ] {
        assert_one_line(cluster.home.run(&["token", "create", "--attribute", pins]), 1, "No node could join");
    }
    create(&cluster, &["--attribute=ecs.os-type=Windows,ecs.os-family=windows_server_2016_core"]);
    let url = cluster.url();
    let render =
        ["bootstrap", "render", "--os=linux", "--token=later", "--server", &url, "--advertise-address"];
    for bad in ["a b", "node.test:80", "http://node.test", "192.0.2.999"] {
        assert_one_line(cluster.home.run(&[&render[..], &[bad]].concat()), 2, "host name or an IP");
        let agent = cluster.home.agent(&url, "node", &["--token=later", "--advertise-address", bad]);
        assert_one_line(agent.finish(), 1, "host name or an IP");
    }
    for good in ["node_1.test", "192.0.2.1", "2001:db8::1", "[2001:db8::1]"] {
        cluster.home.ok(&[&render[..], &[good]].concat());
    }
}

#[test]
fn a_node_that_has_joined_refuses_the_token_of_another_cluster() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let [ours, theirs] = ["--cluster=default", "--cluster=lab"].map(|flag| create(&cluster, &[flag]));
    let agent =
        |token: &Value| cluster.home.agent(&cluster.url(), "node", &["--token", text(&token["token"])]);
    let first = agent(&ours);
    cluster.home.ok(&["bootstrap", "verify", "--data-dir", &cluster.home.path("node")]);
    drop(first);
    let err = agent(&theirs).finish().err;
    assert!(err.contains("cluster \"default\"") && err.contains("cluster \"lab\""), "{err}");
}
