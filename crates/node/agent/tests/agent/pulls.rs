//! Ordering around slow and failing pulls, from a registry on loopback.

use stowline_model::attribute::capability;
use stowline_model::id::TaskId;
use stowline_model::observation::{ContainerStatus, Fault, StopCode, TaskStatus};
use stowline_model::spec::{Condition, ContainerSpec, ImagePin, TaskSpec};
use stowline_runtime::State;
use stowline_testkit::{Registry, busybox_image, free_port};

use crate::node::{FIRST, Node, SECOND, after, context, eventually, optional, task, toolbox};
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
    let pulling = link.until(FIRST, |task| task.containers[1].status == ContainerStatus::Stopped).await;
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

#[tokio::test]
async fn a_successor_pulls_and_then_waits_for_the_task_that_it_replaces_across_a_restart() {
    let server = Server::new().await;
    let Some(node) = busybox_image().and_then(|_| Node::with_docker(&server)) else { return };
    let registry = Registry::start();
    let (image, digest) = (registry.publish("db"), registry.digest("db"));
    registry.publish("db");
    let db = ContainerSpec { pin: Some(ImagePin::Digest(digest.clone())), ..app(image) };
    let containers = [optional(toolbox("prep", "echo done")), after("prep", Condition::Success, db)];
    let successor = TaskSpec { replaces: vec![FIRST], ..task(containers) };
    let agent = node.start().await;
    let mut link = server.link().await;
    assert!(link.hello.facts.attributes.contains_key(capability::HANDOVER));
    link.run(FIRST, &task([toolbox("old", "pause")])).await;
    link.reaches(FIRST, TaskStatus::Running).await;
    link.run(SECOND, &successor).await;
    link.until(SECOND, |task| task.images_ready).await;
    agent.shutdown().await;

    let agent = node.start().await;
    let mut link = server.link().await;
    let held = link.until(SECOND, |task| task.images_ready).await.observation;
    let builds = [0, 1].map(|index| (&held.containers[index].image_digest, &held.containers[index].image_id));
    assert_eq!(builds, [(&None, &None), (&Some(digest), &None)]);
    assert_eq!(node.docker().await.inspect(&context(SECOND, &successor, 0)).await, Ok(State::Missing));
    link.stop(FIRST).await;
    let old = link.reaches(FIRST, TaskStatus::Stopped).await;
    let new = link.reaches(SECOND, TaskStatus::Running).await;
    assert!(new.containers[0].timeline.unblocked_at >= old.stopped_at, "{old:#?} {new:#?}");
    agent.shutdown().await;
    drop(node);
}

#[tokio::test]
async fn a_failed_start_says_whose_fault_it_was_only_when_that_is_certain() {
    let server = Server::new().await;
    let Some(mut node) = busybox_image().and_then(|_| Node::with_docker(&server)) else { return };
    node.config.limits.pull_attempts = 1;
    let registry = Registry::start();
    let agent = node.start().await;
    let mut link = server.link().await;
    let cases = [
        (app(registry.reference("absent")), Some(Fault::Task)),
        (
            ContainerSpec { command: vec!["absent".to_owned()], ..app(registry.publish("app")) },
            Some(Fault::Task),
        ),
        (app(format!("127.0.0.1:{}/app", free_port())), None),
    ];
    for (number, (container, fault)) in (1..).zip(cases) {
        let id = TaskId::new(number, number);
        link.run(id, &task([container])).await;
        let seen = link.reaches(id, TaskStatus::Stopped).await;
        assert_eq!(seen.fault, fault, "{:?}", seen.stop);
    }
    agent.shutdown().await;
    drop(node);
}

#[tokio::test]
async fn an_engine_that_stays_away_is_the_nodes_fault() {
    let server = Server::new().await;
    let mut node = Node::without_docker(&server);
    (node.config.limits.pull_attempts, node.config.limits.create_timeout) = (1, Default::default());
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([app("app:1".to_owned())])).await;
    assert_eq!(link.reaches(FIRST, TaskStatus::Stopped).await.fault, Some(Fault::Node));
    agent.shutdown().await;
}
