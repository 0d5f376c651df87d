//! The service operations, and services on real agents.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, docker_available, engine, wait_for};

use crate::harness::{Cluster, Home, Process, merged, pluck, shell, text, toolbox};
use crate::ordering::probed_early;
pub(crate) use stowline_apitest::said;

pub(crate) const INVALID: &str = "InvalidParameterException";

/// This script runs until it is asked to stop.
pub(crate) const IDLE: &str = "trap exit TERM; sleep 600 & wait";

pub(crate) fn arn(task: &Value) -> &str {
    text(&task["taskArn"])
}

/// Returns what the engine knows of a task's first container.
pub(crate) fn inspect(task: &Value) -> Value {
    engine::inspect(text(&task["containers"][0]["runtimeId"])).unwrap()
}

fn simulated() -> (Cluster, Process, String) {
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "0s"]);
    let nodes = cluster.simulate(json!([{"count": 2, "cpu": 4096, "memory": 4096}]));
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    (cluster, nodes, definition)
}

#[test]
fn a_service_echoes_what_it_was_given_merges_updates_and_survives_a_restart() {
    let (mut cluster, _nodes, definition) = simulated();
    let given = json!({
        "desiredCount": 2, "launchType": "FARGATE", "platformVersion": "LATEST", "propagateTags": "SERVICE",
        "enableECSManagedTags": true, "healthCheckGracePeriodSeconds": 30, "tags": [{"key": "team", "value": "a"}],
        "placementStrategy": [{"type": "binpack", "field": "memory"}],
        "placementConstraints": [{"type": "distinctInstance"}],
        "loadBalancers": [{"targetGroupArn": "arn:x", "containerName": "app", "containerPort": 80}],
    });
    let created = cluster.create("web", &definition, given.clone());
    cluster.steady("web");
    let task = cluster.call(
        "DescribeTasks",
        json!({"tasks": [cluster.tasks_of("web")[0]["taskArn"]], "include": ["TAGS"]}),
    );
    let task = &task["tasks"][0];
    assert_eq!((&task["startedBy"], text(&task["group"])), (&created["deployments"][0]["id"], "service:web"));
    assert_eq!(pluck(&task["tags"], "value"), json!(["a", "default", "web"]));

    cluster.restart();
    let service = cluster.service(text(&created["serviceArn"]));
    given
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(member, value)| assert_eq!(&service[member], value, "{member}"));
    assert!(said(&service, "has started 2 tasks") && service.get("networkConfiguration").is_none());

    let change = json!({"desiredCount": 3, "placementConstraints": [], "deploymentConfiguration": {"minimumHealthyPercent": 50}});
    let updated = cluster.update(
        "web",
        merged(change, json!({"taskDefinition": definition, "loadBalancers": given["loadBalancers"]})),
    );
    let percentages =
        ["minimumHealthyPercent", "maximumPercent"].map(|member| &updated["deploymentConfiguration"][member]);
    assert_eq!(
        (percentages, pluck(&updated["deployments"], "id")),
        ([&json!(50), &json!(200)], pluck(&created["deployments"], "id"))
    );
    assert_eq!(cluster.steady("web")["runningCount"], 3);
}

#[test]
fn a_bad_service_request_gets_its_error_and_changes_nothing() {
    let (cluster, _nodes, definition) = simulated();
    let retired = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    cluster.call("DeregisterTaskDefinition", json!({"taskDefinition": retired}));
    let good =
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1, "clientToken": "once"});
    cluster.call("CreateService", good.clone());
    let before = cluster.steady("web");
    let deployment = |member: &str, value: Value| json!({"deploymentConfiguration": {member: value}});
    for (change, kind, words) in [
        (
            deployment("minimumHealthyPercent", json!(101)),
            INVALID,
            "minimumHealthyPercent must be at most 100",
        ),
        (deployment("maximumPercent", json!(99)), INVALID, "maximumPercent must be at least 100"),
        (deployment("strategy", json!("CANARY")), "UnsupportedFeatureException", "CANARY"),
        (
            json!({"deploymentController": {"type": "CODE_DEPLOY"}}),
            "UnsupportedFeatureException",
            "CODE_DEPLOY",
        ),
        (
            merged(
                deployment("maximumPercent", json!(100)),
                json!({"availabilityZoneRebalancing": "ENABLED"}),
            ),
            INVALID,
            "above 100",
        ),
        (json!({"desiredCount": -1}), INVALID, "desiredCount"),
        (json!({"desiredCount": 2_000_000}), "LimitExceededException", "--max-tasks"),
        (json!({"taskDefinition": retired}), "ClientException", "TaskDefinition is inactive"),
        (
            json!({"placementStrategy": [{"type": "binpack", "field": "disk"}]}),
            INVALID,
            "binpack field 'disk' is invalid",
        ),
        (json!({"loadBalancers": [{"containerName": "ghost"}]}), INVALID, "ghost"),
    ] {
        cluster.refuses("UpdateService", merged(json!({"service": "web"}), change.clone()), kind, words);
        cluster.refuses(
            "CreateService",
            merged(merged(good.clone(), json!({"serviceName": "other"})), change),
            kind,
            words,
        );
    }
    for (change, words) in [
        (json!({"serviceName": "other", "schedulingStrategy": "DAEMON"}), "does not support a desired count"),
        (json!({"serviceName": "a b"}), "\"a b\""),
        (json!({"clientToken": "twice"}), "Creation of service was not idempotent."),
    ] {
        cluster.refuses("CreateService", merged(good.clone(), change), INVALID, words);
    }
    cluster.refuses("DeleteService", json!({"service": "web"}), INVALID, "scaled above 0");
    cluster.refuses(
        "UpdateService",
        json!({"service": "other"}),
        "ServiceNotFoundException",
        "Service not found.",
    );
    assert_eq!(cluster.call("CreateService", good)["service"], before);
    assert_eq!(
        cluster.call("DescribeServices", json!({"services": ["other"]}))["failures"][0]["reason"],
        "MISSING"
    );
}

#[test]
fn services_are_listed_tagged_protected_and_deleted() {
    let (cluster, _nodes, definition) = simulated();
    let arns = [
        ("a", json!({"desiredCount": 1})),
        ("b", json!({"desiredCount": 0})),
        ("c", json!({"schedulingStrategy": "DAEMON"})),
    ]
    .map(|(name, more)| cluster.create(name, &definition, more)["serviceArn"].take());
    let list = |request| cluster.all("ListServices", request, "serviceArns");
    assert_eq!(
        (list(json!({})), list(json!({"schedulingStrategy": "DAEMON"}))),
        (json!(arns), json!([arns[2]]))
    );
    assert_eq!(cluster.steady("c")["desiredCount"], 2);
    cluster.call("TagResource", json!({"resourceArn": arns[0], "tags": [{"key": "k", "value": "v"}]}));
    assert_eq!(cluster.steady("a")["tags"], json!([{"key": "k", "value": "v"}]));

    let tasks = json!([cluster.tasks_of("a")[0]["taskArn"], cluster.run(&definition), "nonsense"]);
    let protected = cluster.call("UpdateTaskProtection", json!({"tasks": tasks, "protectionEnabled": true}));
    assert_eq!(pluck(&protected["failures"], "reason"), json!(["TASK_NOT_VALID", "MISSING"]));
    assert_eq!(cluster.call("GetTaskProtection", json!({"tasks": tasks})), protected);
    cluster.update("a", json!({"desiredCount": 0}));
    assert_eq!(cluster.wait_to_say("a", "under protection")["runningCount"], 1);

    cluster.refuses(
        "DeleteCluster",
        json!({"cluster": "default"}),
        "ClusterContainsServicesException",
        "Services are active",
    );
    for name in ["a", "c"] {
        assert_eq!(cluster.call("DeleteService", json!({"service": name}))["service"]["status"], "DRAINING");
        cluster.service_when(name, |service| service["status"] == "INACTIVE" && service["runningCount"] == 0);
    }
    assert_eq!(list(json!({})), json!([arns[1]]));
    cluster.refuses("UpdateService", json!({"service": "a"}), "ServiceNotActiveException", "not ACTIVE");
    assert_eq!(cluster.create("a", &definition, json!({"desiredCount": 0}))["status"], "ACTIVE");
}

#[test]
fn a_stuck_rollout_explains_itself_and_can_be_rolled_back_by_hand() {
    let (cluster, _nodes, definition) = simulated();
    cluster.create("web", &definition, json!({"desiredCount": 1}));
    cluster.steady("web");
    let huge = cluster.register(&[toolbox("app", &["pause"], json!({"memory": 5000}))], json!({}));
    let primary = cluster.update("web", json!({"taskDefinition": huge}))["deployments"][0].take();
    let stuck = cluster.wait_to_say("web", "has insufficient memory available");
    assert!(said(&stuck, "needs 5000 MiB") && stuck["runningCount"] == 1, "{stuck}");

    let rollouts = cluster.rollouts("web");
    assert_eq!(pluck(&rollouts, "status"), json!(["IN_PROGRESS", "SUCCESSFUL"]));
    let (arn, target) = (&rollouts[0]["serviceDeploymentArn"], &rollouts[0]["targetServiceRevisionArn"]);
    assert!(text(target).ends_with(text(&primary["id"]).strip_prefix("ecs-svc").unwrap()));
    cluster.call("StopServiceDeployment", json!({"serviceDeploymentArn": arn, "stopType": "ROLLBACK"}));
    assert_eq!(cluster.steady("web")["taskDefinition"], definition);

    let ended = cluster.call("DescribeServiceDeployments", json!({"serviceDeploymentArns": [arn]}))["serviceDeployments"][0].take();
    assert_eq!(
        (text(&ended["status"]), &ended["rollback"]["serviceRevisionArn"]),
        ("ROLLBACK_SUCCESSFUL", &rollouts[1]["targetServiceRevisionArn"])
    );
    let revisions = cluster.call(
        "DescribeServiceRevisions",
        json!({"serviceRevisionArns": [target, text(target).to_owned() + "0"]}),
    );
    assert_eq!(
        (pluck(&revisions["serviceRevisions"], "taskDefinition"), &revisions["failures"][0]["reason"]),
        (json!([huge]), &json!("MISSING"))
    );
    cluster.refuses(
        "StopServiceDeployment",
        json!({"serviceDeploymentArn": arn}),
        "ConflictException",
        "not in progress",
    );
}

#[test]
fn a_revision_that_starts_and_then_crashes_rolls_back_by_itself() {
    let Some(image) = busybox_image() else { return };
    // Only a health check can prove a task here, so a slow machine cannot make a crash look late.
    let cluster = Cluster::start(Home::new(), &["up", "--settle-time", "1h"]);
    let checked = probed_early(json!({"healthCheck": {"command": ["CMD", "true"]}}));
    let good = cluster.register(&[shell("app", image, "sleep 600", checked)], json!({}));
    let breaker = json!({"deploymentCircuitBreaker": {"enable": true, "rollback": true}});
    cluster.create("web", &good, json!({"desiredCount": 1, "deploymentConfiguration": breaker}));
    let (first, tasks) = (cluster.steady("web"), cluster.tasks_of("web"));

    let bad = cluster.register(&[shell("app", image, "sleep 0.5; exit 7", json!({}))], json!({}));
    cluster.update("web", json!({"taskDefinition": bad}));
    let back = cluster.steady("web");
    assert_eq!(
        (&back["taskDefinition"], pluck(&back["deployments"], "id")),
        (&json!(good), pluck(&first["deployments"], "id"))
    );
    assert!(
        said(&back, "deployment failed: tasks failed to start.") && said(&back, "rolling back to deployment"),
        "{back}"
    );
    assert_eq!(cluster.tasks_of("web"), tasks);
    assert_eq!(cluster.rollouts("web")[0]["status"], "ROLLBACK_SUCCESSFUL");
}

#[test]
fn the_tasks_of_a_killed_agent_move_and_its_leftovers_stop_when_it_returns() {
    if !docker_available() {
        return;
    }
    let cluster = Cluster::start(Home::new(), &["server", "--lost-after", "6s", "--settle-time", "0s"]);
    let [(mut doomed, gone), (_kept, survivor)] = ["doomed", "kept"].map(|name| cluster.agent(name, &[]));
    cluster.create(
        "web",
        &cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({})),
        json!({"desiredCount": 2}),
    );
    cluster.steady("web");
    let leftover =
        cluster.tasks_of("web").into_iter().find(|task| task["containerInstanceArn"] == gone).unwrap();
    let running = || inspect(&leftover)["State"]["Running"] == true;

    doomed.kill();
    cluster.task_is(text(&leftover["taskArn"]), "STOPPED");
    wait_for("the replacement", || {
        pluck(&json!(cluster.tasks_of("web")), "lastStatus") == json!(["RUNNING", "RUNNING"])
    });
    assert_eq!(
        (pluck(&json!(cluster.tasks_of("web")), "containerInstanceArn"), running()),
        (json!([survivor, survivor]), true)
    );
    let _returned = cluster.agent("doomed", &[]);
    wait_for("the leftover to stop", || !running());
}

#[test]
fn a_drain_ends_with_the_daemon_and_counts_leave_out_the_task_that_is_still_stopping() {
    let cluster = Cluster::start(Home::without_docker(), &["server", "--settle-time", "0s"]);
    let (agent, instance) = cluster.agent("node", &["--allow-host-processes"]);
    let (trapped, gate) = (cluster.home.path("trapped"), cluster.home.path("gate"));
    let script = format!("trap '' TERM; touch {trapped}; until [ -e {gate} ]; do sleep 0.05; done");
    let slow = cluster
        .register(&[shell("slow", "stowline://host", &script, json!({"stopTimeout": 120}))], json!({}));
    cluster.create(
        "web",
        &slow,
        json!({"desiredCount": 1, "deploymentConfiguration": {"minimumHealthyPercent": 0}}),
    );
    cluster.create(
        "logs",
        &cluster.register(&[toolbox("logs", &["pause"], json!({}))], json!({})),
        json!({"schedulingStrategy": "DAEMON"}),
    );
    let [replica, daemon] = ["web", "logs"].map(|name| {
        cluster.steady(name);
        text(&cluster.tasks_of(name)[0]["taskArn"]).to_owned()
    });
    wait_for("the trap", || std::fs::exists(&trapped).unwrap());

    cluster.set_state(&instance, "DRAINING");
    cluster.task_is(&replica, "STOPPING");
    let counts = cluster.instance(&instance);
    assert_eq!((&counts["runningTasksCount"], &counts["pendingTasksCount"]), (&json!(1), &json!(0)));
    assert_eq!(cluster.task(&daemon)["desiredStatus"], "RUNNING");
    cluster.home.file("gate", "");
    cluster.task_is(&daemon, "STOPPED");
    assert!(
        cluster.timeline(&replica)[0]["stoppedAt"].as_f64()
            <= cluster.timeline(&daemon)[0]["signalledAt"].as_f64()
    );
    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.finish().code, Some(0));
}
