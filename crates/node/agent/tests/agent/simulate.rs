//! Simulated nodes on the real link.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;
use stowline_agent::Error;
use stowline_agent::simulate::{Simulation, parse_fleet};
use stowline_model::link::{AgentMessage, RefusalCode};
use stowline_model::observation::{Health, TaskStatus};

use crate::node::{FIRST, task, toolbox};
use crate::server::{Link, Server, in_time, read};

async fn start(server: &Server, count: usize) -> Result<Simulation, Error> {
    in_time(Simulation::start(
        &server.url(),
        "token",
        None,
        parse_fleet(&json!([{"count": count}])).unwrap(),
        None,
    ))
    .await
}

async fn links(server: &Server, count: usize) -> Vec<Link> {
    let mut links = Vec::new();
    for _ in 0..count {
        links.push(server.link().await);
    }
    links
}

async fn see_off(mut link: Link) {
    while read::<AgentMessage>(&mut link.socket).await.unwrap() != AgentMessage::Leave {}
    link.socket.close(None).await.unwrap();
}

#[tokio::test]
async fn nodes_join_report_reconnect_and_leave() {
    const COUNT: usize = 150;
    let server = Server::new().await;
    let (simulation, mut joined) = tokio::join!(start(&server, COUNT), links(&server, COUNT));
    assert_eq!(joined.iter().map(|link| &link.hello.key).collect::<BTreeSet<_>>().len(), COUNT);

    let mut link = joined.pop().unwrap();
    link.run(FIRST, &task([toolbox("app", "pause")])).await;
    assert_eq!(link.reaches(FIRST, TaskStatus::Running).await.health, Health::Healthy);
    let key = link.hello.key.clone();
    drop(link);
    let mut link = server.link().await;
    assert_eq!(link.hello.key, key);
    link.reaches(FIRST, TaskStatus::Running).await;
    link.stop(FIRST).await;
    assert_eq!(link.reaches(FIRST, TaskStatus::Stopped).await.containers[0].exit_code, Some(0));

    joined.push(link);
    let (left, _) = tokio::join!(simulation.unwrap().leave(), join_all(joined.into_iter().map(see_off)));
    assert_eq!(left, Ok(()));
}

#[tokio::test]
async fn a_failed_start_deregisters_the_nodes_that_joined() {
    let server = Server::new().await;
    let (started, ()) = tokio::join!(start(&server, 2), async {
        let joined = server.link().await;
        server.greeted().await.refuse(RefusalCode::Token).await;
        see_off(joined).await;
    });
    assert!(matches!(started, Err(Error::Refused(refusal)) if refusal.code == RefusalCode::Token));
}

#[tokio::test]
async fn a_server_that_never_welcomes_is_given_up() {
    let server = Server::new().await;
    let hang_up = async {
        loop {
            server.greeted().await;
        }
    };
    tokio::select! {
        started = start(&server, 1) => assert!(matches!(started, Err(Error::Unreachable { .. }))),
        () = hang_up => {}
    }
}
