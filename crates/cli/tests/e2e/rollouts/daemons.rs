//! Daemons are replaced a few at a time, get their room, and start before other tasks.

use serde_json::{Value, json};
use stowline_testkit::wait_for_some;

use super::{HOST, scripted, simulated, sized, time};
use crate::harness::{Cluster, Home, merged, toolbox};
use crate::services::arn;

fn daemon() -> Value {
    json!({"schedulingStrategy": "DAEMON"})
}

/// Deploys again, and returns the most nodes that were without a running daemon at one time.
fn most_down_at_once(cluster: &Cluster, name: &str) -> usize {
    let old = cluster.deployed(name);
    cluster.force(name);
    let new = cluster.deployed(name);
    let gap = |old: &Value| {
        let successor = new.iter().find(|task| task["containerInstanceArn"] == old["containerInstanceArn"]);
        time(&cluster.task(arn(old)), "stoppingAt")..=time(successor.unwrap(), "createdAt")
    };
    let gaps = Vec::from_iter(old.iter().map(gap));
    gaps.iter().map(|gap| gaps.iter().filter(|other| other.contains(gap.start())).count()).max().unwrap()
}

#[test]
fn daemons_are_replaced_a_few_at_a_time_unless_a_percentage_is_given() {
    let (cluster, _nodes) = simulated("100ms", 20);
    let definition = sized(&cluster, 100, json!({}));
    let shown = cluster.create("paced", &definition, daemon())["deploymentConfiguration"].take();
    assert_eq!([&shown["minimumHealthyPercent"], &shown["maximumPercent"]], [0, 100]);
    assert_eq!(most_down_at_once(&cluster, "paced"), 2);

    let all_at_once = json!({"deploymentConfiguration": {"minimumHealthyPercent": 0}});
    cluster.create("eager", &definition, merged(daemon(), all_at_once));
    assert_eq!(most_down_at_once(&cluster, "eager"), 20);
    for name in ["paced", "eager"] {
        assert_eq!(cluster.service(name)["deploymentConfiguration"], shown);
    }
}

#[test]
fn a_daemons_bad_revision_gets_no_further_than_the_first_node() {
    let cluster = Cluster::start(Home::without_docker(), &["server", "--settle-time", "0s"]);
    let _agents = ["a", "b", "c"].map(|name| cluster.agent(name, &["--allow-host-processes"]));
    cluster.create("logs", &scripted(&cluster, "exec sleep 600", json!({})), daemon());
    let old = cluster.deployed("logs");

    let bad = toolbox("app", &["/no/such/program"], json!({"image": HOST}));
    cluster.update("logs", json!({"taskDefinition": cluster.register(&[bad], json!({}))}));
    cluster.service_when("logs", |service| service["deployments"][0]["failedTasks"].as_u64() >= Some(3));
    assert_eq!(old.iter().filter(|task| cluster.task(arn(task))["desiredStatus"] == "RUNNING").count(), 2);
}

#[test]
fn a_replica_moves_to_make_room_for_a_daemon_and_its_replacement_starts_first() {
    let (cluster, _nodes) = simulated("0s", 2);
    let packed = json!({"desiredCount": 2, "placementStrategy": [{"type": "binpack", "field": "memory"}]});
    cluster.create("web", &sized(&cluster, 500, json!({})), packed);
    let old = cluster.deployed("web");
    assert_eq!(old[0]["containerInstanceArn"], old[1]["containerInstanceArn"]);

    cluster.create("logs", &sized(&cluster, 300, json!({})), daemon());
    assert_eq!(cluster.deployed("logs").len(), 2);
    let (mut new, moved) = (cluster.deployed("web"), cluster.tasks_in("web", "STOPPED"));
    new.retain(|task| old.iter().all(|old| arn(old) != arn(task)));
    assert_eq!((new.len(), moved.len()), (1, 1));
    assert!(time(&new[0], "startedAt") <= time(&moved[0], "stoppingAt"));
}

#[test]
fn on_a_new_node_a_replica_starts_once_the_daemon_is_healthy() {
    let cluster = Cluster::start(Home::without_docker(), &["server", "--settle-time", "0s"]);
    let check =
        json!({"command": ["CMD", "test", "-e", cluster.home.path("ready")], "interval": 5, "retries": 10});
    cluster.create("web", &scripted(&cluster, "exec sleep 600", json!({})), json!({"desiredCount": 1}));
    cluster.create("logs", &scripted(&cluster, "exec sleep 600", json!({"healthCheck": check})), daemon());

    let _agent = cluster.agent("node", &["--allow-host-processes"]);
    let [replica, daemon] = ["web", "logs"].map(|name| wait_for_some(name, || cluster.tasks_of(name).pop()));
    cluster.task_is(arn(&daemon), "RUNNING");
    cluster.home.file("ready", "");
    cluster.task_when(arn(&daemon), |task| task["healthStatus"] == "HEALTHY");
    cluster.task_is(arn(&replica), "RUNNING");
    let [replica, daemon] = [replica, daemon].map(|task| cluster.timeline(arn(&task))[0].take());
    let wait = time(&replica, "startedAt") - time(&daemon, "healthyAt");
    // A replica that is let go only by the limit of a minute comes later than this.
    assert!((0.0..30.0).contains(&wait), "{wait} s");
}
