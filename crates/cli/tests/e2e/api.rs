//! Clusters, task definitions, instances, attributes, tags and settings.

use serde_json::{Value, json};

use crate::harness::{Cluster, after, merged, pluck, text, toolbox};

const INVALID: &str = "InvalidParameterException";

fn app() -> [Value; 1] {
    [toolbox("app", &["pause"], json!({}))]
}

fn tags(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

#[test]
fn a_cluster_is_created_changed_and_deleted() {
    let cluster = Cluster::server();
    let insights = |value| json!([{"name": "containerInsights", "value": value}]);
    let configuration = json!({"executeCommandConfiguration": {"logging": "NONE"}});
    let created = cluster.call("CreateCluster", json!({"clusterName": "lab", "tags": tags(&[("a", "1")])}));
    let arn = "arn:aws:ecs:us-east-1:000000000000:cluster/lab";
    assert_eq!(
        (&created["cluster"]["clusterArn"], &created["cluster"]["settings"]),
        (&json!(arn), &insights("disabled"))
    );
    cluster.call("CreateCluster", json!({"clusterName": "lab", "tags": tags(&[("b", "2")])}));
    cluster.call("UpdateCluster", json!({"cluster": arn, "configuration": configuration}));
    cluster.call("UpdateClusterSettings", json!({"cluster": "lab", "settings": insights("enabled")}));

    let include = ["TAGS", "SETTINGS", "CONFIGURATIONS"];
    let described =
        cluster.call("DescribeClusters", json!({"clusters": ["lab", "gone"], "include": include}));
    let expected = [tags(&[("a", "1"), ("b", "2")]), insights("enabled"), configuration];
    assert_eq!(
        ["tags", "settings", "configuration"].map(|member| described["clusters"][0][member].clone()),
        expected
    );
    assert_eq!(described["failures"], json!([{"arn": arn.replace("lab", "gone"), "reason": "MISSING"}]));
    assert_eq!(
        cluster.call("DescribeClusters", json!({"clusters": ["lab"]}))["clusters"][0]["tags"],
        json!([])
    );

    cluster.refuses("CreateCluster", json!({"clusterName": "a b"}), INVALID, "\"a b\"");
    cluster.refuses(
        "CreateCluster",
        json!({"clusterName": "half", "settings": insights("maybe")}),
        INVALID,
        "maybe",
    );
    assert_eq!(cluster.call("DeleteCluster", json!({"cluster": "lab"}))["cluster"]["status"], "INACTIVE");
    assert_eq!(cluster.all("ListClusters", json!({}), "clusterArns"), json!([arn.replace("lab", "default")]));
    cluster.refuses(
        "DeleteCluster",
        json!({"cluster": "lab"}),
        "ClusterNotFoundException",
        "Cluster not found.",
    );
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
fn a_bad_definition_is_a_client_exception_and_uses_up_no_revision() {
    let cluster = Cluster::server();
    let cycle = [toolbox("a", &[], after("b", "START")), toolbox("b", &[], after("a", "START"))];
    let good = json!({"family": "app", "containerDefinitions": app()});
    for (change, words) in [
        (json!({"containerDefinitions": []}), "Container list cannot be empty."),
        (json!({"containerDefinitions": cycle}), "cycle"),
        (json!({"containerDefinitions": [cycle[0]]}), "Cannot depend on container + 'b'"),
        (json!({"containerDefinitions": [toolbox("a", &[], after("b", "SOON"))]}), "dependsOn[0].condition"),
        (
            json!({"placementConstraints": [{"type": "distinctInstance"}]}),
            "'distinctInstance' is not supported.",
        ),
        (
            json!({"placementConstraints": [{"type": "memberOf", "expression": "attribute:a =="}]}),
            "attribute:a ==",
        ),
    ] {
        cluster.refuses("RegisterTaskDefinition", merged(good.clone(), change), "ClientException", words);
    }
    assert_eq!(cluster.call("RegisterTaskDefinition", good)["taskDefinition"]["revision"], 1);
}

#[test]
fn revisions_are_listed_deregistered_and_deleted() {
    let cluster = Cluster::server();
    for family in ["web", "web", "web", "web-2", "api"] {
        cluster.register(&app(), json!({"family": family}));
    }
    let named = |reference| json!({"taskDefinition": reference});
    cluster.refuses("DeregisterTaskDefinition", named("web"), "ClientException", "Revision is missing.");
    for reference in ["web:3", "api:1"] {
        assert_eq!(
            cluster.call("DeregisterTaskDefinition", named(reference))["taskDefinition"]["status"],
            "INACTIVE"
        );
    }
    assert_eq!(cluster.call("DescribeTaskDefinition", named("web"))["taskDefinition"]["revision"], 2);
    cluster.refuses(
        "DescribeTaskDefinition",
        named("api"),
        "ClientException",
        "Unable to describe task definition.",
    );

    let list = |request| {
        let arns = cluster.all("ListTaskDefinitions", request, "taskDefinitionArns");
        arns.as_array()
            .unwrap()
            .iter()
            .map(|arn| text(arn).rsplit('/').next().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(list(json!({})), "web:1 web:2 web-2:1");
    assert_eq!(list(json!({"sort": "DESC"})), "web-2:1 web:2 web:1");
    assert_eq!(list(json!({"familyPrefix": "web"})), "web:1 web:2");
    assert_eq!(list(json!({"status": "INACTIVE"})), "api:1 web:3");
    let families = |request| cluster.all("ListTaskDefinitionFamilies", request, "families");
    assert_eq!(families(json!({})), json!(["api", "web", "web-2"]));
    assert_eq!(families(json!({"familyPrefix": "we"})), json!(["web", "web-2"]));
    assert_eq!(families(json!({"status": "INACTIVE"})), json!(["api"]));

    let deleted =
        cluster.call("DeleteTaskDefinitions", json!({"taskDefinitions": ["web:3", "web:1", "web:9"]}));
    assert_eq!(deleted["failures"].as_array().unwrap().len(), 2);
    assert_eq!(list(json!({"status": "DELETE_IN_PROGRESS"})), "web:3");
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

#[test]
fn a_principals_setting_wins_over_the_default_until_it_is_deleted() {
    let cluster = Cluster::server();
    let (name, user) = ("containerInsights", "arn:aws:iam::000000000000:user/deploy");
    let values = |effective: bool| {
        let request = json!({"name": name, "principalArn": user, "effectiveSettings": effective});
        pluck(&cluster.all("ListAccountSettings", request, "settings"), "value")
    };
    assert_eq!((values(true), values(false)), (json!(["disabled"]), json!([])));
    cluster.call("PutAccountSettingDefault", json!({"name": name, "value": "enabled"}));
    cluster.call("PutAccountSetting", json!({"name": name, "value": "enhanced", "principalArn": user}));
    assert_eq!((values(true), values(false)), (json!(["enhanced"]), json!(["enhanced"])));
    cluster.call("DeleteAccountSetting", json!({"name": name, "principalArn": user}));
    assert_eq!((values(true), values(false)), (json!(["enabled"]), json!([])));
    assert_eq!(
        cluster
            .all("ListAccountSettings", json!({"effectiveSettings": true}), "settings")
            .as_array()
            .unwrap()
            .len(),
        11
    );
    cluster.refuses("PutAccountSetting", json!({"name": name, "value": "sometimes"}), INVALID, "sometimes");
}
