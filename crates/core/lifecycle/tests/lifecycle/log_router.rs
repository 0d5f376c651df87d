//! A FireLens router outlasts the containers that log to it, wherever that closes no cycle.

use serde_json::json;
use stowline_model::observation::TaskStatus;

use crate::rules::{on, world};

#[test]
fn a_router_that_waits_for_another_container_still_stops_after_its_senders() {
    let log = json!({"logDriver": "awsfirelens"});
    let containers = json!([
        {"name": "base", "logConfiguration": log},
        {"name": "middle", "dependsOn": on("base", "START")},
        {"name": "router", "dependsOn": on("middle", "START"), "firelensConfiguration": {"type": "fluentbit"}},
        {"name": "app", "logConfiguration": log, "stopDelay": 7},
    ]);
    let mut world = world(json!({"stopTaskAt": 100, "containers": containers}));
    assert_eq!(world.run_until(120_000).status, TaskStatus::Stopped);
    let signalled = ["app", "router", "middle", "base"].map(|name| world.truth_of(name).stops[0]);
    assert_eq!(signalled, [100_000, 107_000, 108_000, 109_000]);
}
