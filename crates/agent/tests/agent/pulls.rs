//! Ordering around slow and failing pulls, from a registry on loopback.

use stowline_model::observation::{ContainerStatus, StopCode, TaskStatus};
use stowline_model::spec::{Condition, ContainerSpec};
use stowline_testkit::{Registry, busybox_image};

use crate::node::{FIRST, Node, SECOND, after, eventually, optional, task, toolbox};
use crate::server::Server;

fn app(image: String) -> ContainerSpec {
    ContainerSpec { image, ..toolbox("app", "sleep 999") }
}

#[tokio::test]
async fn a_start_dependency_that_exits_during_the_pull_still_counts_after_an_agent_restart() {
    let server = Server::new().await;
    let Some(node) = busybox_image().and_then(|_| Node::with_docker(&server)) else { return };
    let registry = Registry::start();
    let waiter = after("brief", Condition::Start, app(registry.publish("large")));
    registry.hold();
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([waiter, optional(toolbox("brief", "echo done"))])).await;
    let pulling = link.until(FIRST, |it| it.containers[1].status == ContainerStatus::Stopped).await;
    assert_eq!(pulling.observation.containers[0].timeline.pull_stopped_at, None);
    agent.shutdown().await;

    registry.release();
    let agent = node.start().await;
    let seen = server.link().await.reaches(FIRST, TaskStatus::Running).await;
    assert_eq!(seen.containers[0].image_digest, Some(registry.digest("large")));
    agent.shutdown().await;
    // The registry can remove its images only once their containers are gone.
    drop(node);
}

#[tokio::test]
async fn a_stop_ends_a_pull_and_a_missing_image_ends_its_task() {
    let server = Server::new().await;
    let Some(mut node) = busybox_image().and_then(|_| Node::with_docker(&server)) else { return };
    node.config.pull_upfront = true;
    node.config.limits.pull_attempts = 1;
    let registry = Registry::start();
    registry.hold();
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([app(registry.publish("large"))])).await;
    eventually(async || registry.downloads() > 0).await;
    link.stop(FIRST).await;
    assert_eq!(link.reaches(FIRST, TaskStatus::Stopped).await.containers[0].exit_code, None);
    eventually(async || registry.abandoned() > 0).await;

    let waiter = after("prep", Condition::Success, app(registry.reference("absent")));
    link.run(SECOND, &task([waiter, optional(toolbox("prep", "pause"))])).await;
    let stop = link.reaches(SECOND, TaskStatus::Stopped).await.stop.unwrap();
    assert_eq!(stop.code, StopCode::TaskFailedToStart);
    assert!(stop.reason.contains("container app: CannotPullContainerError: "), "{stop:?}");
    agent.shutdown().await;
}
