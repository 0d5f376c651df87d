//! What a node says of its engine, and that a stuck engine call holds up no task.
#![cfg(unix)]

use std::time::{Duration, Instant};

use stowline_model::attribute::capability;
use stowline_model::link::AgentMessage;
use stowline_model::node::NodeHealth;
use stowline_model::observation::TaskStatus;
use stowline_model::resources::{PortRange, Protocol};
use stowline_model::spec::{NetworkMode, PortMapping};
use stowline_runtime::PullBehavior;
use stowline_testkit::{EngineRelay, engine};

use crate::node::{FIRST, Node, SECOND, context, eventually, shell, task, toolbox};
use crate::server::{Link, Server, read};

async fn health_when(link: &mut Link, holds: impl Fn(&NodeHealth) -> bool) -> NodeHealth {
    loop {
        match read(&mut link.socket).await.expect("the link stays") {
            AgentMessage::Health(health) if holds(&health) => return health,
            _ => {}
        }
    }
}

fn behind_relay(server: &Server) -> Option<(Node, EngineRelay)> {
    let mut node = Node::with_docker(server)?;
    let relay = EngineRelay::start();
    node.config.docker_host = Some(relay.address());
    Some((node, relay))
}

#[tokio::test]
async fn a_dead_or_hung_engine_is_reported_with_the_tasks_whose_ports_close() {
    let server = Server::new().await;
    let Some((node, relay)) = behind_relay(&server) else { return };
    let agent = node.start().await;
    let mut link = server.link().await;
    assert_eq!(link.hello.health.engine, None);
    let mut spec = task([toolbox("web", "serve 8080")]);
    spec.network_mode = NetworkMode::Bridge;
    let port = PortMapping { container: PortRange::single(8080), host: None, protocol: Protocol::Tcp };
    spec.containers[0].ports.push(port);
    link.run(FIRST, &spec).await;
    link.run(SECOND, &spec).await;
    let doomed = link.reaches(FIRST, TaskStatus::Running).await.containers.remove(0);
    link.reaches(SECOND, TaskStatus::Running).await;

    relay.kill();
    let dead = health_when(&mut link, |health| health.engine.is_some()).await;
    assert!(dead.engine.unwrap().contains("start Docker"));
    relay.resume();
    health_when(&mut link, |health| health.engine.is_none()).await;

    relay.freeze();
    let hung = health_when(&mut link, |health| health.engine.is_some()).await;
    assert!(hung.engine.unwrap().contains("has not answered"));
    engine::kill(&doomed.runtime_id.unwrap());
    assert_eq!(
        health_when(&mut link, |health| !health.unreachable.is_empty()).await.unreachable,
        [FIRST].into()
    );
    relay.resume();
    assert_eq!(health_when(&mut link, |health| health.engine.is_none()).await.unreachable, [].into());
    agent.shutdown().await;
}

#[tokio::test]
async fn an_agent_that_starts_while_its_engine_is_away_says_so_and_keeps_its_tasks() {
    let server = Server::new().await;
    let Some((node, relay)) = behind_relay(&server) else { return };
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([toolbox("app", "pause")])).await;
    let running = link.reaches(FIRST, TaskStatus::Running).await;
    let location = node.config.data_dir.join("location.json");
    eventually(async || std::fs::read_to_string(&location).unwrap().contains("version")).await;
    agent.shutdown().await;

    relay.kill();
    let agent = node.start().await;
    let mut link = server.link().await;
    assert!(
        link.hello.health.engine.is_some() && link.hello.facts.attributes.contains_key(capability::DOCKER)
    );
    assert_eq!(link.reaches(FIRST, TaskStatus::Running).await, running);
    relay.resume();
    health_when(&mut link, |health| health.engine.is_none()).await;
    agent.shutdown().await;
}

#[tokio::test]
async fn an_agent_with_only_stopped_tasks_on_a_missing_engine_runs_host_processes() {
    let server = Server::new().await;
    let Some((node, relay)) = behind_relay(&server) else { return };
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([toolbox("app", "pause")])).await;
    link.reaches(FIRST, TaskStatus::Running).await;
    link.stop(FIRST).await;
    link.reaches(FIRST, TaskStatus::Stopped).await;
    agent.shutdown().await;

    relay.kill();
    let agent = node.start().await;
    let mut link = server.link().await;
    assert_eq!(link.hello.health.engine, None);
    assert!(!link.hello.facts.attributes.contains_key(capability::DOCKER));
    let mut successor = task([toolbox("app", "pause")]);
    successor.replaces.push(FIRST);
    link.run(SECOND, &successor).await;
    link.reaches(SECOND, TaskStatus::Running).await;
    agent.shutdown().await;
}

#[tokio::test]
async fn a_node_that_never_had_an_engine_is_not_impaired() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    for _ in 0..2 {
        let agent = node.start().await;
        assert_eq!(server.link().await.hello.health.engine, None);
        agent.shutdown().await;
    }
}

#[tokio::test]
async fn a_stray_that_cannot_be_removed_holds_up_no_task() {
    let server = Server::new().await;
    let Some((node, relay)) = behind_relay(&server) else { return };
    node.start().await.shutdown().await;
    let (docker, stray) = (node.docker().await, context(SECOND, &task([toolbox("stray", "pause")]), 0));
    docker.ensure_image(&stray, PullBehavior::Default).await.unwrap();
    docker.create(&stray).await.unwrap();

    relay.stall_removals();
    let began = Instant::now();
    let agent = node.start().await;
    eventually(async || relay.stalled_removals() > 0).await;
    let mut link = server.link().await;
    link.run(FIRST, &task([shell("job", "true")])).await;
    link.reaches(FIRST, TaskStatus::Stopped).await;
    assert!(began.elapsed() < Duration::from_secs(30), "the task waited for the removal to time out");
    agent.shutdown().await;
}
