//! The ECS operations whose tests need nodes or a killed server: instances, attributes, tags and definitions.

use serde_json::{Value, json};

use crate::harness::{Cluster, merged, pluck, text, toolbox};

const INVALID: &str = "InvalidParameterException";

fn app() -> [Value; 1] {
    [toolbox("app", &["pause"], json!({}))]
}

fn tags(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

#[test]
fn a_definition_comes_back_with_its_defaults_and_all_that_was_sent() {
    let mut cluster = Cluster::server();
    let container = json!({
        "name": "web", "image": "nginx", "memory": 64, "portMappings": [{"containerPort": 9300}],
        "healthCheck": {"command": ["CMD", "true"]}, "versionConsistency": "disabled", "dockerLabels": {"a": "<b>"},
    });
    let more = json!({"networkMode": "awsvpc", "cpu": "1 vCPU", "memory": "2 GB", "taskRoleArn": "arn:aws:iam::1:role/x"});
    let arn = cluster.register(std::slice::from_ref(&container), more);
    cluster.restart();
    let definition =
        cluster.call("DescribeTaskDefinition", json!({"taskDefinition": arn}))["taskDefinition"].take();
    let filled = json!({
        "cpu": 0, "essential": true, "environment": [], "mountPoints": [], "volumesFrom": [], "systemControls": [],
        "portMappings": [{"containerPort": 9300, "hostPort": 9300, "protocol": "tcp"}],
        "healthCheck": {"command": ["CMD", "true"], "interval": 30, "timeout": 5, "retries": 3},
    });
    assert_eq!(definition["containerDefinitions"], json!([merged(container, filled)]));
    let members = ["cpu", "memory", "status", "taskRoleArn"];
    assert_eq!(
        members.map(|member| text(&definition[member])),
        ["1024", "2048", "ACTIVE", "arn:aws:iam::1:role/x"]
    );
}

#[test]
fn instances_show_their_tasks_and_guard_their_cluster() {
    let cluster = Cluster::server();
    let nodes = cluster.simulate(json!([{"count": 3, "cpu": 1024, "memory": 1024}]));
    let arns = cluster.instances("");
    assert_eq!(cluster.all("ListContainerInstances", json!({}), "containerInstanceArns"), json!(arns));
    let definition = cluster.register(&app(), json!({}));
    let start = |on: &[&str]| {
        cluster.call("StartTask", json!({"taskDefinition": definition, "containerInstances": on}))
    };
    let task = text(&start(&[&arns[0]])["tasks"][0]["taskArn"]).to_owned();
    cluster.task_is(&task, "RUNNING");
    let busy = cluster.instance(&arns[0]);
    assert_eq!(
        (&busy["runningTasksCount"], &busy["remainingResources"][1]["integerValue"]),
        (&json!(1), &json!(960))
    );
    let counts = cluster.call("DescribeClusters", json!({}))["clusters"][0].take();
    assert_eq!(
        (&counts["runningTasksCount"], &counts["registeredContainerInstancesCount"]),
        (&json!(1), &json!(3))
    );

    let default = json!({"cluster": "default"});
    cluster.refuses("DeleteCluster", &default, "ClusterContainsTasksException", "Tasks are active");
    cluster.refuses(
        "DeregisterContainerInstance",
        json!({"containerInstance": arns[0]}),
        INVALID,
        "Found running tasks",
    );
    cluster.call("StopTask", json!({"task": task}));
    cluster.task_is(&task, "STOPPED");
    cluster.refuses(
        "DeleteCluster",
        &default,
        "ClusterContainsContainerInstancesException",
        "active or draining",
    );
    cluster.call(
        "UpdateContainerInstancesState",
        json!({"containerInstances": [arns[1]], "status": "DRAINING"}),
    );
    assert_eq!(
        cluster.all("ListContainerInstances", json!({"status": "DRAINING"}), "containerInstanceArns"),
        json!([arns[1]])
    );

    nodes.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(nodes.finish().code, Some(0));
    assert_eq!(cluster.instance(&arns[0])["status"], "INACTIVE");
    assert_eq!(pluck(&start(&["nonsense", &arns[0]])["failures"], "reason"), json!(["MISSING", "INACTIVE"]));
    cluster.call("DeleteCluster", default);
}

#[test]
fn attributes_are_put_listed_and_deleted_whole_or_not_at_all() {
    let cluster = Cluster::server();
    let _nodes =
        cluster.simulate(json!([{"count": 3, "cpu": 1024, "memory": 1024, "attributes": {"rack": "r1"}}]));
    let arns = cluster.instances("");
    let on = |target: &str, names: &[&str]| json!({"attributes": names.iter().map(|name| json!({"name": name, "value": "v", "targetId": target})).collect::<Value>()});
    let holders = |name: &str, value: Option<&str>| {
        let request =
            json!({"targetType": "container-instance", "attributeName": name, "attributeValue": value});
        pluck(&cluster.all("ListAttributes", request, "attributes"), "targetId")
    };
    cluster.call("PutAttributes", on(&arns[1], &["rack"]));
    assert_eq!((holders("rack", None), holders("rack", Some("v"))), (json!(arns), json!([arns[1]])));
    cluster.call("DeleteAttributes", on(&arns[1], &["rack"]));
    assert_eq!(holders("rack", None), json!([arns[0], arns[2]]));

    let ten = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    cluster.refuses("PutAttributes", on(&arns[0], &ten), "AttributeLimitExceededException", "10 custom");
    cluster.refuses("PutAttributes", on(&arns[0], &["a", "b c"]), INVALID, "\"b c\"");
    cluster.refuses("PutAttributes", on(&arns[0], &["a", "ecs.os-type"]), INVALID, "ecs.os-type");
    cluster.refuses("PutAttributes", on(&"0".repeat(32), &["a"]), "TargetNotFoundException", "not found");
    assert_eq!(holders("a", None), json!([]));
}

#[test]
fn every_kind_of_resource_can_be_tagged() {
    let mut cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 1, "cpu": 1024, "memory": 1024}]));
    let definition = cluster.register(&app(), json!({}));
    let default = "arn:aws:ecs:us-east-1:000000000000:cluster/default".to_owned();
    let arns = [cluster.run(&definition), definition, cluster.instances("").remove(0), default];
    let many: Value = (0..50).map(|n| json!({"key": n.to_string(), "value": ""})).collect();
    for arn in &arns {
        cluster.call(
            "TagResource",
            json!({"resourceArn": arn, "tags": tags(&[("a", "1"), ("b", "2"), ("c", "3")])}),
        );
        cluster.call("TagResource", json!({"resourceArn": arn, "tags": tags(&[("a", "é ✓")])}));
        cluster.call("UntagResource", json!({"resourceArn": arn, "tagKeys": ["b"]}));
        cluster.refuses("TagResource", json!({"resourceArn": arn, "tags": many}), INVALID, "at most 50");
    }
    cluster.restart();
    for arn in &arns {
        assert_eq!(
            cluster.call("ListTagsForResource", json!({"resourceArn": arn}))["tags"],
            tags(&[("a", "é ✓"), ("c", "3")])
        );
    }
    cluster.call("StopTask", json!({"task": arns[0]}));
    cluster.task_is(&arns[0], "STOPPED");
    cluster.refuses("TagResource", json!({"resourceArn": arns[0], "tags": []}), INVALID, "is stopped");
    cluster.refuses("ListTagsForResource", json!({"resourceArn": "default"}), INVALID, "not the ARN");
    cluster.refuses(
        "ListTagsForResource",
        json!({"resourceArn": arns[1].clone() + "0"}),
        "ResourceNotFoundException",
        ":10",
    );
}
