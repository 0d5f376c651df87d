//! What belongs to a deployment, and what failing tasks do to it.

mod daemons;

use serde_json::{Value, json};
use stowline_testkit::{busybox_image, engine, http_get, wait_for, wait_for_some};

use crate::awsvpc::detail;
use crate::harness::{Cluster, Home, Process, merged, pluck, shell, text, toolbox};
use crate::services::{INVALID, arn, inspect};

const HOST: &str = "stowline://host";

fn simulated(settle_time: &str, nodes: u32) -> (Cluster, Process) {
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", settle_time]);
    let nodes = cluster.simulate(json!([{"count": nodes, "cpu": 4096, "memory": 1000}]));
    (cluster, nodes)
}

fn sized(cluster: &Cluster, memory: u32, more: Value) -> String {
    cluster.register(&[toolbox("app", &["pause"], json!({"memory": memory}))], more)
}

/// Registers a definition of one host process.
fn scripted(cluster: &Cluster, script: &str, more: Value) -> String {
    cluster.register(&[shell("app", HOST, script, more)], json!({}))
}

fn time(task: &Value, member: &str) -> f64 {
    task[member].as_f64().unwrap_or_else(|| panic!("no {member} in {task:#}"))
}

fn network(subnet: &str, public: &str) -> Value {
    json!({"networkConfiguration": {"awsvpcConfiguration": {"subnets": [subnet], "assignPublicIp": public}}})
}

fn breaker(more: Value) -> Value {
    json!({"deploymentCircuitBreaker": merged(json!({"enable": true, "rollback": true}), more)})
}

#[test]
fn going_back_from_a_revision_that_fits_nowhere_keeps_the_tasks() {
    let (cluster, _nodes) = simulated("0s", 2);
    let good = sized(&cluster, 100, json!({}));
    cluster.create("web", &good, json!({"desiredCount": 2}));
    let tasks = || pluck(&cluster.deployed("web").into(), "taskArn");
    let before = tasks();
    cluster.update("web", json!({"taskDefinition": sized(&cluster, 5000, json!({}))}));
    cluster.wait_to_say("web", "has insufficient memory available");

    cluster.update("web", json!({"taskDefinition": good}));
    assert_eq!(tasks(), before);
    assert_eq!(pluck(&cluster.rollouts("web"), "status"), json!(["SUCCESSFUL", "STOPPED", "SUCCESSFUL"]));
}

#[test]
fn after_a_rollback_a_replacement_is_launched_as_the_old_tasks_were() {
    let (cluster, _nodes) = simulated("0s", 2);
    let definition = sized(&cluster, 100, json!({"networkMode": "awsvpc"}));
    let on = |node: &str| json!([{"type": "memberOf", "expression": format!("ec2InstanceId == {node}")}]);
    let good = json!({"desiredCount": 1, "placementConstraints": on("sim-2"), "platformVersion": "1.3.0"});
    cluster.create("web", &definition, merged(good, network("subnet-good", "DISABLED")));
    let (old, before) = (cluster.deployed("web").remove(0), cluster.service("web"));

    let bad =
        json!({"placementConstraints": on("none"), "platformVersion": "1.4.0", "enableExecuteCommand": true});
    cluster.update("web", merged(bad, network("subnet-bad", "ENABLED")));
    cluster.wait_to_say("web", "was unable to place a task");
    let rollout = &cluster.rollouts("web")[0]["serviceDeploymentArn"];
    cluster.call("StopServiceDeployment", json!({"serviceDeploymentArn": rollout, "stopType": "ROLLBACK"}));
    cluster.deployed("web");
    cluster.call("StopTask", json!({"task": arn(&old)}));
    cluster.task_is(arn(&old), "STOPPED");

    let (new, after) = (cluster.deployed("web").remove(0), cluster.service("web"));
    assert_eq!(detail(&new, "subnetId"), "subnet-good");
    for member in ["containerInstanceArn", "platformVersion", "enableExecuteCommand", "startedBy"] {
        assert_eq!(new[member], old[member], "{member}");
    }
    for member in ["networkConfiguration", "placementConstraints", "platformVersion", "enableExecuteCommand"]
    {
        assert_eq!(after[member], before[member], "{member}");
    }
}

#[test]
fn the_breakers_settings_are_described_back_and_bad_ones_are_refused() {
    let (cluster, _nodes) = simulated("0s", 1);
    let definition = sized(&cluster, 10, json!({}));
    cluster.create("web", &definition, json!({"desiredCount": 10}));
    let configured = |threshold: Value| {
        let members = json!({"resetOnHealthyTask": false, "thresholdConfiguration": threshold});
        json!({"deploymentConfiguration": breaker(members)})
    };
    for (kind, value, tasks) in [("COUNT", 7, 7), ("BOUNDED_PERCENT", 10, 3), ("UNBOUNDED_PERCENT", 10, 1)] {
        let change = configured(json!({"type": kind, "value": value}));
        let given = &change["deploymentConfiguration"]["deploymentCircuitBreaker"];
        cluster.update("web", merged(change.clone(), json!({"forceNewDeployment": true})));
        assert_eq!(&cluster.service("web")["deploymentConfiguration"]["deploymentCircuitBreaker"], given);
        let arns = [cluster.rollouts("web")[0]["serviceDeploymentArn"].take()];
        let described = cluster.call("DescribeServiceDeployments", json!({"serviceDeploymentArns": arns}));
        let rollout = &described["serviceDeployments"][0];
        assert_eq!(&rollout["deploymentConfiguration"]["deploymentCircuitBreaker"], given);
        assert_eq!(rollout["deploymentCircuitBreaker"]["threshold"], tasks);
    }

    for bad in [
        json!({"type": "COUNT", "value": 0}),
        json!({"type": "COUNT", "value": -1}),
        json!({"type": "BOUNDED_PERCENT", "value": 101}),
        json!({"type": "UNBOUNDED_PERCENT", "value": 0}),
        json!({"type": "COUNT"}),
        json!({"value": 5}),
    ] {
        let names =
            json!({"service": "web", "serviceName": "new", "taskDefinition": definition, "desiredCount": 1});
        for operation in ["CreateService", "UpdateService"] {
            let request = merged(configured(bad.clone()), names.clone());
            cluster.refuses(operation, request, INVALID, "thresholdConfiguration");
        }
    }
}

#[test]
fn a_healthy_task_resets_the_breaker_unless_it_is_told_not_to_or_dies_soon() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let _agent = cluster.agent("node", &["--allow-host-processes"]);
    let alternating = |name: &str| {
        let mark = cluster.home.path(name);
        format!("mkdir {mark} && exit 1; rmdir {mark}; exec sleep 600")
    };
    let at_first_failure = json!({"thresholdConfiguration": {"type": "COUNT", "value": 1}});
    let cases = [
        ("resets", json!({}), alternating("resets"), "SUCCESSFUL", 3),
        ("keeps", json!({"resetOnHealthyTask": false}), alternating("keeps"), "ROLLBACK_SUCCESSFUL", 3),
        ("strict", at_first_failure, alternating("strict"), "ROLLBACK_SUCCESSFUL", 1),
        // This service's tasks outlive the settle time of five seconds.
        ("crashes", json!({}), "sleep 6; exit 1".to_owned(), "ROLLBACK_SUCCESSFUL", 3),
    ];
    let good = scripted(&cluster, "exec sleep 600", json!({}));
    for (name, members, ..) in &cases {
        // There is room for one new task at a time.
        let deployment = merged(breaker(members.clone()), json!({"maximumPercent": 134}));
        cluster.create(name, &good, json!({"desiredCount": 3, "deploymentConfiguration": deployment}));
    }
    for (name, _, script, ..) in &cases {
        cluster.deployed(name);
        cluster.update(name, json!({"taskDefinition": scripted(&cluster, script, json!({}))}));
    }
    for (name, _, _, status, least_failures) in cases {
        cluster.deployed(name);
        let mut failed = cluster.tasks_in(name, "STOPPED");
        failed.retain(|task| task["containers"][0]["exitCode"] == 1);
        assert_eq!(cluster.rollouts(name)[0]["status"], status, "{name}");
        assert!(failed.len() >= least_failures, "{name}: {}", failed.len());
    }
}

#[test]
fn a_task_that_keeps_dying_after_its_start_is_slowed_and_leaves_few_containers() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "0s"]);
    let _agent = cluster.agent("node", &[]);
    let definition = cluster.register(&[shell("app", image, "sleep 600", json!({}))], json!({}));
    cluster.create("web", &definition, json!({"desiredCount": 1}));
    let dead = [(); 5].map(|()| {
        let task = wait_for_some("a task", || cluster.tasks_of("web").pop());
        let task = cluster.task_is(arn(&task), "RUNNING");
        engine::kill(text(&task["containers"][0]["runtimeId"]));
        cluster.task_is(arn(&task), "STOPPED")
    });

    // The first death may be an accident, and the pause doubles with each one after it.
    for (pair, least) in dead[1..].windows(2).zip([1.0, 2.0, 4.0]) {
        let pause = time(&pair[1], "createdAt") - time(&pair[0], "executionStoppedAt");
        assert!(pause > least - 0.01, "{pause} s is less than {least} s");
    }
    let messages = pluck(&cluster.service("web")["events"], "message").to_string();
    assert!(messages.matches("steady state").count() <= 2, "{messages}");
    let is_kept = |task: &Value| engine::inspect(text(&task["containers"][0]["runtimeId"])).is_some();
    wait_for("the oldest to go", || dead.each_ref().map(is_kept) == [false, false, true, true, true]);
}

#[test]
fn a_services_ports_are_published_only_while_its_deployment_has_a_public_address() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "0s"]);
    let _agent = cluster.agent("node", &[]);
    let script = "echo here > /tmp/index.html; trap exit TERM; httpd -fp 5432 -h /tmp & wait";
    let app = shell("app", image, script, json!({"portMappings": [{"containerPort": 5432}]}));
    let definition = cluster.register(&[app], json!({"networkMode": "awsvpc"}));
    let published_port = || {
        let task = cluster.deployed("web").remove(0);
        let owner = text(&inspect(&task)["HostConfig"]["NetworkMode"]).replace("container:", "");
        let bindings = &engine::inspect(&owner).unwrap()["NetworkSettings"]["Ports"]["5432/tcp"];
        let port: Option<u16> = bindings[0]["HostPort"].as_str().map(|port| port.parse().unwrap());
        assert_eq!(task["containers"][0]["networkBindings"][0]["hostPort"], json!(port));
        port
    };

    cluster.create("web", &definition, merged(json!({"desiredCount": 1}), network("subnet-a", "DISABLED")));
    assert_eq!(published_port(), None);
    cluster.update("web", network("subnet-a", "ENABLED"));
    let port = published_port().unwrap();
    wait_for("the page", || http_get(port).as_deref() == Some("here\n"));
    cluster.update("web", network("subnet-a", "DISABLED"));
    assert_eq!(published_port(), None);
}
