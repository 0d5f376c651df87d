//! A server that was not listening blames no node for the silence.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, wait_for_some};

use crate::harness::{Cluster, Home, shell, text};
use crate::services::{IDLE, arn, inspect};

const LOST_AFTER: Duration = Duration::from_secs(6);

fn pause(cluster: &Cluster, meanwhile: impl FnOnce()) {
    cluster.server.signal(Signal::SIGSTOP);
    meanwhile();
    std::thread::sleep(LOST_AFTER + Duration::from_secs(2));
    cluster.server.signal(Signal::SIGCONT);
}

#[track_caller]
fn assert_running(cluster: &Cluster, task: &Value) {
    let now = cluster.task(arn(task));
    assert!(now["lastStatus"] == "RUNNING" && now["desiredStatus"] == "RUNNING", "{now:#}");
    assert_eq!(inspect(task)["State"]["Running"], true);
}

#[test]
fn a_paused_server_keeps_every_container_and_still_gives_up_a_dead_node() {
    let Some(image) = busybox_image() else { return };
    let lost_after = format!("{}s", LOST_AFTER.as_secs());
    let cluster =
        Cluster::start(Home::new(), &["server", "--lost-after", &lost_after, "--settle-time", "0s"]);
    let [(mut doomed, gone), (_kept, survivor)] = ["doomed", "kept"].map(|name| cluster.agent(name, &[]));
    let register = |script| cluster.register(&[shell("app", image, script, json!({}))], json!({}));
    cluster.create("web", &register(IDLE), json!({"desiredCount": 2}));
    let mut tasks = cluster.deployed("web");
    tasks.sort_by_key(|task| task["containerInstanceArn"] == survivor);
    assert_eq!([0, 1].map(|index| text(&tasks[index]["containerInstanceArn"])), [&gone, &survivor]);

    pause(&cluster, || {});
    // A node that has run a new task has also had any order to stop the old ones.
    for (name, instance) in [("doomed", &gone), ("kept", &survivor)] {
        let request = json!({"taskDefinition": register("true"), "containerInstances": [instance]});
        let started =
            wait_for_some(name, || cluster.call("StartTask", request.clone())["tasks"].get(0).cloned());
        cluster.task_is(arn(&started), "STOPPED");
    }
    tasks.iter().for_each(|task| assert_running(&cluster, task));

    pause(&cluster, || doomed.kill());
    let lost = cluster.task_is(arn(&tasks[0]), "STOPPED");
    assert!(text(&lost["stoppedReason"]).contains("its agent was silent"), "{lost:#}");
    assert!(cluster.deployed("web").iter().all(|task| task["containerInstanceArn"] == survivor));
    assert_running(&cluster, &tasks[1]);
}
