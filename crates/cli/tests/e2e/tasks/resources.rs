//! What a task gets of its node without naming an amount.

use serde_json::{Value, json};
use stowline_testkit::{busybox_image, engine};

use crate::harness::{Cluster, after, merged, shell, text, toolbox};

#[test]
fn a_fargate_task_may_open_65535_files_where_the_engine_allows_it_and_runs_anyway() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    let _agent = cluster.agent("node", &[]);
    // Returns the limits that the engine was asked for, or nothing if the container did not run.
    let limits = |nofile: Option<u32>, launch_type: &str| -> Option<Value> {
        let own = nofile.map(|limit| json!([{"name": "nofile", "softLimit": limit, "hardLimit": limit}]));
        let task = json!({"networkMode": "awsvpc", "requiresCompatibilities": [launch_type]});
        let definition = cluster.register(&[shell("app", image, "true", json!({"ulimits": own}))], task);
        let network = json!({"awsvpcConfiguration": {"subnets": ["subnet-1"]}});
        let run =
            cluster.call("RunTask", json!({"taskDefinition": definition, "networkConfiguration": network}));
        let container = cluster.task_is(text(&run["tasks"][0]["taskArn"]), "STOPPED")["containers"][0].take();
        (container["exitCode"] == 0)
            .then(|| engine::inspect(text(&container["runtimeId"])).unwrap()["HostConfig"]["Ulimits"].take())
    };
    let engines_default = limits(None, "EC2").unwrap();
    let expected = limits(Some(65_535), "EC2").unwrap_or(engines_default);
    assert_eq!(limits(None, "FARGATE"), Some(expected));
    assert_eq!(limits(Some(500), "FARGATE").unwrap()[0]["Soft"], 500);
}

/// The GPUs are made up, so the container that has them waits for a gate and never starts.
#[test]
fn a_container_that_asks_for_all_gpus_gets_every_one_of_its_node() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    let _agent = cluster.agent("node", &["--gpu", "0,1,2"]);
    let register = |value: &str| {
        let wants = json!({"resourceRequirements": [{"type": "GPU", "value": value}]});
        let app = shell("app", image, "true", merged(wants, after("gate", "COMPLETE")));
        let gate = toolbox("gate", &["pause"], json!({"essential": false}));
        cluster.register(&[app, gate], json!({"networkMode": "none"}))
    };
    let arn = cluster.run(&register("ALL"));
    let task = cluster.task_when(&arn, |task| task["containers"][1]["lastStatus"] == "RUNNING");
    assert_eq!(task["containers"][0]["gpuIds"], json!(["0", "1", "2"]));
    let refused = cluster.call("RunTask", json!({"taskDefinition": register("1")}));
    assert_eq!(refused["failures"][0]["reason"], "RESOURCE:GPU");
}
