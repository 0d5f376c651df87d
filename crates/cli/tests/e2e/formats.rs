//! The data directory of each released format opens whole.

use serde_json::json;

use crate::harness::{Cluster, Home, pluck, text};

#[test]
fn a_server_and_its_agent_carry_on_from_format_1() {
    let home = Home::without_docker();
    std::fs::create_dir_all(home.path("stowline/local-agent")).unwrap();
    for (file, dump) in [
        ("stowline/stowline.db", include_str!("../fixtures/server-store-1.sql")),
        ("stowline/local-agent/agent.db", include_str!("../fixtures/agent-journal-1.sql")),
    ] {
        rusqlite::Connection::open(home.path(file)).unwrap().execute_batch(dump).unwrap();
    }
    let cluster = Cluster::start(home, &["up", "--host-name", "node", "--keep-stopped", "36500d"]);
    assert_eq!(
        [cluster.wait_until_connected("node", true)],
        cluster.instances("attribute:stage == prod")[..]
    );
    assert_eq!(cluster.instances("").len(), 1, "the agent is the same node");

    let lab = cluster.call("DescribeClusters", json!({"clusters": ["lab"], "include": ["TAGS", "SETTINGS"]}));
    assert_eq!(
        ["tags", "settings"].map(|member| pluck(&lab["clusters"][0][member], "value")),
        [json!(["a"]), json!(["enabled"])]
    );
    assert_eq!(cluster.call("ListAccountSettings", json!({}))["settings"][0]["name"], "awsvpcTrunking");
    let old = cluster.call("DescribeTaskDefinition", json!({"taskDefinition": "web:1", "include": ["TAGS"]}));
    assert_eq!(
        (text(&old["taskDefinition"]["status"]), text(&old["tags"][0]["key"])),
        ("INACTIVE", "release")
    );

    let stopped = |by: &str| {
        let list = || cluster.call("ListTasks", json!({"startedBy": by, "desiredStatus": "STOPPED"}));
        let arn = stowline_testkit::wait_for_some(by, || list()["taskArns"][0].as_str().map(str::to_owned));
        cluster.task_is(&arn, "STOPPED")
    };
    assert_eq!(stopped("finished")["containers"][0]["exitCode"], 3);
    // The journal knows that these ran, so neither is started again. One was a process, and went with its agent.
    let adopted = stopped("running");
    assert_eq!(
        (pluck(&adopted["containers"], "exitCode"), text(&adopted["memory"])),
        (json!([0, null]), "144")
    );
    assert!(text(&adopted["containers"][1]["reason"]).starts_with("ContainerVanishedError"), "{adopted}");

    let rollouts = cluster.call("ListServiceDeployments", json!({"service": "web"}));
    assert_eq!(pluck(&rollouts["serviceDeployments"], "status"), json!(["SUCCESSFUL", "SUCCESSFUL"]));
    let service = cluster.call("DescribeServices", json!({"services": ["web"]}))["services"][0].take();
    assert!(
        text(&service["taskDefinition"]).ends_with("web:2")
            && service["events"].as_array().unwrap().len() >= 7
    );
    assert_eq!(service["placementStrategy"][0]["type"], "binpack");
    assert_eq!(
        cluster.call("RegisterTaskDefinition", old["taskDefinition"].clone())["taskDefinition"]["revision"],
        3
    );
}
