//! Request members that are not honoured: each is refused, or kept and reported.

use serde_json::{Value, json};
use stowline_testkit::wait_for;
use stowline_wire::Shape;
use stowline_wire::support::{SERVICES, Service, Status};

use crate::harness::{Cluster, exchange_whole, merged, pluck, text, toolbox};

/// A value of the shape that asks for something.
fn sample(shape: &Shape, other_than: Option<&str>) -> Value {
    match shape {
        Shape::Scalar => json!("sample"),
        Shape::Enumeration(_, values) => json!(values.iter().find(|value| Some(**value) != other_than)),
        Shape::List(item) => json!([sample(item, None)]),
        Shape::Map(_) | Shape::Structure(..) => json!({}),
    }
}

/// For each use of a refusal under the shape, a value that has only that, and the name that is refused.
fn refused(service: &Service, shape: &Shape) -> Vec<(Value, &'static str)> {
    let refusal = |shape, name| service.ruling(shape, name).filter(|it| it.status == Status::Refused);
    match *shape {
        Shape::Scalar | Shape::Map(_) => Vec::new(),
        Shape::List(item) => {
            refused(service, item).into_iter().map(|(it, name)| (json!([it]), name)).collect()
        }
        Shape::Enumeration(name, values) => {
            values.iter().filter(|value| refusal(name, value).is_some()).map(|&it| (json!(it), it)).collect()
        }
        Shape::Structure(name, members) => {
            let of_member = |&(member, shape): &(&'static str, &Shape)| {
                let inner = match refusal(name, member) {
                    Some(ruling) => vec![(sample(shape, ruling.unless), member)],
                    None => refused(service, shape),
                };
                inner.into_iter().map(move |(value, name)| (json!({member: value}), name))
            };
            members.iter().flat_map(of_member).collect()
        }
    }
}

#[test]
fn every_refused_member_is_refused_by_name_in_every_operation_that_has_it() {
    let (cluster, mut tried) = (Cluster::server(), Vec::new());
    for service in SERVICES {
        for (operation, shape) in service.requests {
            let target = format!("{}.{operation}", service.prefix);
            for (request, name) in refused(service, shape) {
                cluster.refuses(&target, request, "UnsupportedFeatureException", name);
                tried.push(name);
            }
        }
    }
    assert!(["CrossAccountPrimaryARN", "CANARY", "lifecycleHooks"].iter().all(|name| tried.contains(name)));
}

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

#[test]
fn members_that_narrow_a_read_do_so() {
    let cluster = Cluster::server();
    cluster.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": "ours"}));
    for (account, expected) in [("000000000000", json!(["ours"])), ("111111111111", json!([]))] {
        let request = json!({"includeLinkedAccounts": true, "accountIdentifiers": [account]});
        let groups = cluster.call("Logs_20140328.DescribeLogGroups", request);
        assert_eq!(pluck(&groups["logGroups"], "logGroupName"), expected);
    }
    cluster.call("secretsmanager.CreateSecret", json!({"Name": "db"}));
    let policy = |name| json!({"SecretId": "db", "PolicyName": name});
    cluster.call("secretsmanager.GetResourcePolicy", policy("default"));
    cluster.refuses(
        "secretsmanager.GetResourcePolicy",
        policy("other"),
        "ResourceNotFoundException",
        "other",
    );
}

#[test]
fn a_capacity_providers_cluster_is_described() {
    let cluster = Cluster::server();
    let group = json!({"autoScalingGroupArn": "web"});
    cluster.call(
        "CreateCapacityProvider",
        json!({"name": "own", "cluster": "lab", "autoScalingGroupProvider": group}),
    );
    cluster.call("UpdateCapacityProvider", json!({"name": "own", "autoScalingGroupProvider": {}}));
    let described = cluster.call("DescribeCapacityProviders", json!({"capacityProviders": ["own"]}));
    assert_eq!(described["capacityProviders"][0]["cluster"], "lab");
}

#[test]
fn a_services_members_that_have_no_effect_are_described() {
    let cluster = Cluster::server();
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    let members = |number: u32| {
        let early =
            json!({"enable": true, "healthyPercent": number, "sourceServiceRevisionCleanup": "DEFERRED"});
        json!({
            "taskDefinition": definition, "desiredCount": 0,
            "deploymentConfiguration": {"earlySuccessCriteria": early},
            "gatewayConnectors": [{"portName": format!("web{number}")}],
            "monitoring": {"metricConfigurations": [{"metricNames": ["CPUUtilization"], "resolutionSeconds": number}]},
        })
    };
    for (operation, name, number) in [("CreateService", "serviceName", 20), ("UpdateService", "service", 60)]
    {
        let sent = members(number);
        let service = cluster.call(operation, merged(sent.clone(), json!({name: "web"})))["service"].take();
        let events = service["events"].to_string();
        assert!(events.contains("was given gatewayConnectors, which has no effect"), "{events}");
        let early = "/deploymentConfiguration/earlySuccessCriteria";
        assert_eq!(service.pointer(early), sent.pointer(early));
        let arns = json!({"serviceRevisionArns": [service["currentServiceRevisions"][0]["arn"]]});
        let revision = cluster.call("DescribeServiceRevisions", arns)["serviceRevisions"][0].take();
        for member in ["gatewayConnectors", "monitoring"] {
            assert_eq!(revision[member], sent[member], "{operation}");
        }
    }
}
