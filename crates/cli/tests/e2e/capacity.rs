//! Capacity providers and strategies, over nodes that joined by themselves.

use serde_json::{Value, json};
use stowline_testkit::wait_for;

use crate::harness::{Api, Cluster, Home, merged, pluck, text, toolbox};

const INVALID: &str = "InvalidParameterException";
const GROUPS: &str = "arn:aws:autoscaling:us-east-1:000000000000:autoScalingGroup:0:autoScalingGroupName";

fn provider(name: &str, more: Value) -> Value {
    let group = merged(json!({"autoScalingGroupArn": format!("{GROUPS}/{name}")}), more);
    json!({"name": name, "autoScalingGroupProvider": group})
}

fn share(name: &str, base: u32, weight: u32) -> Value {
    json!({"capacityProvider": name, "base": base, "weight": weight})
}

fn association(providers: Value, strategy: Value) -> Value {
    json!({"cluster": "default", "capacityProviders": providers, "defaultCapacityProviderStrategy": strategy})
}

fn pause(api: &Api) -> String {
    api.register(&[toolbox("main", &["pause"], json!({}))], json!({}))
}

#[test]
fn a_provider_is_created_changed_tagged_and_deleted() {
    let mut cluster = Cluster::server();
    let scaling = json!({"managedScaling": {"status": "ENABLED", "targetCapacity": 90}});
    let request = merged(provider("rack", scaling), json!({"tags": [{"key": "team", "value": "a"}]}));
    let created = cluster.call("CreateCapacityProvider", request)["capacityProvider"].take();
    let arn = text(&created["capacityProviderArn"]);
    let mut expected = json!({
        "autoScalingGroupArn": format!("{GROUPS}/rack"),
        "managedScaling": {
            "status": "ENABLED", "targetCapacity": 90, "instanceWarmupPeriod": 300,
            "minimumScalingStepSize": 1, "maximumScalingStepSize": 10000,
        },
        "managedTerminationProtection": "DISABLED",
        "managedDraining": "ENABLED",
    });
    assert_eq!(created["autoScalingGroupProvider"], expected);
    let change = json!({"managedScaling": {"instanceWarmupPeriod": 0}});
    cluster.call("UpdateCapacityProvider", json!({"name": arn, "autoScalingGroupProvider": change}));
    cluster.call("TagResource", json!({"resourceArn": arn, "tags": [{"key": "more", "value": "b"}]}));
    cluster.call("CreateCluster", json!({"clusterName": "shop", "capacityProviders": [arn, "FARGATE"]}));

    cluster.restart();
    let named = json!({"capacityProviders": [arn, "none"], "include": ["TAGS"]});
    let reply = cluster.call("DescribeCapacityProviders", named.clone());
    let shown = &reply["capacityProviders"][0];
    expected["managedScaling"]["instanceWarmupPeriod"] = json!(0);
    assert_eq!(shown["autoScalingGroupProvider"], expected);
    assert_eq!(
        (text(&shown["updateStatus"]), pluck(&shown["tags"], "key")),
        ("UPDATE_COMPLETE", json!(["team", "more"]))
    );
    assert_eq!(pluck(&reply["failures"], "reason"), json!(["MISSING"]));
    let names =
        |request| pluck(&cluster.all("DescribeCapacityProviders", request, "capacityProviders"), "name");
    assert_eq!(names(json!({})), json!(["FARGATE", "FARGATE_SPOT", "rack"]));
    assert_eq!(names(json!({"cluster": "shop"})), json!(["FARGATE", "rack"]));

    let delete = json!({"capacityProvider": arn});
    cluster.refuses("DeleteCapacityProvider", &delete, INVALID, "associated with cluster shop");
    cluster.call("DeleteCluster", json!({"cluster": "shop"}));
    cluster.with_key("ci", "deployer", None).refuses(
        "DeleteCapacityProvider",
        &delete,
        "AccessDeniedException",
        "admin",
    );
    assert_eq!(
        cluster.call("DeleteCapacityProvider", delete.clone())["capacityProvider"]["status"],
        "INACTIVE"
    );
    assert_eq!(cluster.call("DescribeCapacityProviders", named)["capacityProviders"], json!([]));
    cluster.refuses("DeleteCapacityProvider", &delete, "ClientException", "capacity provider does not exist");
}

#[test]
fn bad_providers_and_strategies_are_refused() {
    let cluster = Cluster::server();
    ["a", "b", "apart"]
        .iter()
        .for_each(|name| _ = cluster.call("CreateCapacityProvider", provider(name, json!({}))));
    let scaled = |scaling| provider("new", json!({"managedScaling": scaling}));
    for (request, kind, words) in [
        (provider("a", json!({})), "ClientException", "already exists"),
        (provider("ECS-own", json!({})), INVALID, "cannot begin with"),
        (provider("new", json!({"autoScalingGroupArn": "a"})), INVALID, "already being used"),
        (provider("new", json!({"autoScalingGroupArn": "arn:aws:x"})), INVALID, "autoScalingGroupName/NAME"),
        (
            provider("new", json!({"managedTerminationProtection": "ENABLED"})),
            INVALID,
            "only with managed scaling",
        ),
        (scaled(json!({"targetCapacity": 0})), INVALID, "targetCapacity must be between 1 and 100"),
        (scaled(json!({"instanceWarmupPeriod": -1})), INVALID, "instanceWarmupPeriod"),
        (scaled(json!({"minimumScalingStepSize": 3, "maximumScalingStepSize": 2})), INVALID, "between 3 and"),
        (json!({"name": "new"}), INVALID, "autoScalingGroupProvider is required"),
        (json!({"name": "new", "managedInstancesProvider": {}}), "UnsupportedFeatureException", "node group"),
    ] {
        cluster.refuses("CreateCapacityProvider", request, kind, words);
    }
    cluster.refuses("DeleteCapacityProvider", json!({"capacityProvider": "FARGATE"}), INVALID, "built in");
    cluster.refuses(
        "CreateCluster",
        json!({"clusterName": "x", "capacityProviders": ["new"]}),
        INVALID,
        "\"new\"",
    );
    assert_eq!(cluster.call("DescribeClusters", json!({"clusters": ["x"]}))["clusters"], json!([]));

    cluster.call("PutClusterCapacityProviders", association(json!(["a", "b"]), json!([])));
    let service = json!({"serviceName": "web", "taskDefinition": pause(&cluster), "desiredCount": 0});
    for (strategy, words) in [
        (json!([share("apart", 0, 1)]), "not associated"),
        (json!([share("a", 0, 1), share("FARGATE", 0, 1)]), "cannot mix"),
        (json!([share("a", 0, 1), share("a", 0, 1)]), "twice"),
        (json!([share("a", 1, 1), share("b", 1, 1)]), "only one"),
        (json!([share("a", 1, 0), share("b", 0, 0)]), "above zero"),
        (json!([share("a", 0, 1001)]), "weight must be between 0 and 1000"),
    ] {
        let request = merged(service.clone(), json!({"capacityProviderStrategy": strategy}));
        cluster.refuses("RunTask", &request, INVALID, words);
        cluster.refuses("CreateService", &request, INVALID, words);
        cluster.refuses(
            "PutClusterCapacityProviders",
            association(json!(["a", "b"]), strategy),
            INVALID,
            words,
        );
    }
    let daemon = json!({"schedulingStrategy": "DAEMON", "capacityProviderStrategy": [share("a", 0, 1)]});
    cluster.refuses("CreateService", merged(service, daemon), INVALID, "DAEMON");
}

#[test]
fn a_default_strategy_splits_tasks_over_the_nodes_that_name_its_providers() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (_plain, plain) = cluster.agent("plain", &[]);
    let nodes = ["a", "b"].map(|name| {
        cluster.call("CreateCapacityProvider", provider(name, json!({})));
        cluster.agent(name, &["--capacity-provider", name])
    });
    let strategy = json!([share("a", 1, 0), share("b", 0, 1)]);
    let shown = cluster.call("PutClusterCapacityProviders", association(json!(["a", "b"]), strategy.clone()));
    assert_eq!(shown["cluster"]["defaultCapacityProviderStrategy"], strategy);
    assert_eq!(cluster.instance(&nodes[1].1)["capacityProviderName"], "b");
    assert_eq!(cluster.instance(&plain).get("capacityProviderName"), None);

    let definition = pause(&cluster);
    let service = json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 3});
    assert_eq!(cluster.call("CreateService", service)["service"]["capacityProviderStrategy"], strategy);
    let daemon =
        json!({"serviceName": "agent", "taskDefinition": definition, "schedulingStrategy": "DAEMON"});
    assert_eq!(cluster.call("CreateService", daemon)["service"]["launchType"], "EC2");
    let running = |service: &str| {
        cluster.call("DescribeServices", json!({"services": [service]}))["services"][0]["runningCount"] == 3
    };
    wait_for("both services", || running("web") && running("agent"));

    cluster.restart();
    let arns = cluster.call("ListTasks", json!({"serviceName": "web"}))["taskArns"].take();
    let tasks = cluster.call("DescribeTasks", json!({"tasks": arns}))["tasks"].take();
    assert_eq!(pluck(&tasks, "capacityProviderName"), json!(["a", "b", "b"]));
    assert_eq!(pluck(&tasks, "containerInstanceArn"), json!([nodes[0].1, nodes[1].1, nodes[1].1]));
    assert_eq!(pluck(&tasks, "launchType"), json!(["EC2", "EC2", "EC2"]));
    let detach = association(json!(["a"]), json!([]));
    cluster.refuses("PutClusterCapacityProviders", detach, "ResourceInUseException", "service web uses b");

    let verdict = cluster.home.run(&["explain", &definition, "--node", "plain"]);
    assert!(verdict.out.contains("is not in capacity provider a or b"), "{}{}", verdict.out, verdict.err);
}
