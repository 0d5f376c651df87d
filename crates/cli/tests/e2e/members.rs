//! Request members that are not honoured: each is refused, or kept and reported.

use serde_json::json;
use stowline_testkit::wait_for;

use crate::harness::{Cluster, exchange_whole, merged, text, toolbox};

#[test]
fn a_member_with_no_effect_is_reported_and_so_is_one_that_the_model_lacks() {
    let cluster = Cluster::server();
    let app = [toolbox("app", &["pause"], json!({"fromTheFuture": 1}))];
    cluster.register(&app, json!({"ephemeralStorage": {"sizeInGiB": 30}}));
    for name in ["a", "b"] {
        cluster.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": name, "kmsKeyId": "key"}));
    }
    let body = br#"{"last": true}"#;
    let (status, head, _) =
        exchange_whole(&cluster.address, &cluster.head("ListClusters", body), body).unwrap();
    assert!(status == 200 && head.contains("x-stowline-no-effect: last"), "{head}");
    wait_for("the last warning", || cluster.server.err().contains("last of ListClusters has no effect"));
    for warning in [
        "containerDefinitions.fromTheFuture of RegisterTaskDefinition has no effect: this release does not know",
        "ephemeralStorage of RegisterTaskDefinition has no effect",
        "kmsKeyId of CreateLogGroup has no effect",
    ] {
        assert_eq!(cluster.server.err().matches(warning).count(), 1, "{warning}: {}", cluster.server.err());
    }
}

#[test]
fn a_definition_that_asks_for_a_sandbox_is_kept_and_its_task_does_not_run() {
    let cluster = Cluster::server();
    let (_agent, _) = cluster.agent("node", &[]);
    let run = |mode: &str| {
        let asked = json!({"trustedExecutionConfiguration": {"isolationMode": mode}});
        let definition = cluster.register(&[toolbox("app", &["echo"], json!({}))], asked.clone());
        let described = cluster.call("DescribeTaskDefinition", json!({"taskDefinition": definition}));
        assert_eq!(merged(described["taskDefinition"].clone(), asked), described["taskDefinition"]);
        cluster.task_is(&cluster.run(&definition), "STOPPED")
    };
    assert_eq!(run("SHARED")["containers"][0]["exitCode"], 0);
    let stopped = run("ISOLATED_SANDBOX");
    assert!(text(&stopped["stoppedReason"]).contains("trustedExecutionConfiguration"), "{stopped}");
}
