//! Joining, refusals and reconnecting.

use futures_util::StreamExt;
use serde_json::json;
use stowline_agent::{Agent, Error, has_joined, purge};
use stowline_model::attribute::capability;
use stowline_model::link::RefusalCode;
use stowline_model::observation::{StopCode, TaskStatus};

use crate::node::{FIRST, Node, SECOND, task, toolbox};
use crate::server::{Server, in_time};

#[tokio::test]
async fn a_node_keeps_its_key_and_names_the_store_that_it_joined() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    let unanswered = server.greeted().await.hello;
    assert_eq!((unanswered.token.as_deref(), &unanswered.store), (Some("token"), &None));
    assert!(
        agent.docker_problem().is_some() && !unanswered.facts.attributes.contains_key(capability::DOCKER)
    );
    assert!(!has_joined(&node.config.data_dir));

    let link = server.link().await;
    assert_eq!(link.hello, unanswered);
    assert_eq!(in_time(agent.joined()).await.as_ref(), Ok(&server.welcome));
    assert!(has_joined(&node.config.data_dir));
    assert!(matches!(Agent::start(node.config.clone()).await, Err(Error::InUse(_))));
    assert!(matches!(
        purge(&node.config.data_dir, node.config.docker_host.clone()).await,
        Err(Error::InUse(_))
    ));
    agent.shutdown().await;

    let agent = node.start().await;
    let hello = server.greeted().await.hello;
    assert_eq!((hello.key, hello.store.as_deref()), (unanswered.key, Some("store")));
    agent.shutdown().await;
}

#[tokio::test]
async fn a_refused_token_ends_the_agent_but_a_busy_server_does_not() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    server.greeted().await.refuse(RefusalCode::Unavailable).await;
    server.greeted().await.refuse(RefusalCode::Token).await;
    assert_eq!(
        in_time(agent.joined()).await.unwrap_err().to_string(),
        "the server refused this node: Scripted; pass --token with a token from `stowline token create`"
    );
    agent.shutdown().await;
}

#[tokio::test]
async fn deregistration_and_a_second_displacement_end_a_joined_agent() {
    for code in [RefusalCode::Deregistered, RefusalCode::Displaced] {
        let server = Server::new().await;
        let node = Node::without_docker(&server);
        let agent = node.start().await;
        let mut link = server.link().await;
        link.refuse(code).await;
        if code == RefusalCode::Displaced {
            link = server.link().await;
            link.refuse(code).await;
        }
        assert!(matches!(in_time(agent.failed()).await, Error::Refused(refusal) if refusal.code == code));
        agent.shutdown().await;
    }
}

#[tokio::test]
async fn a_silent_or_garbled_link_is_replaced_and_the_tasks_are_reported_again() {
    let mut server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    let mut garbled = server.link().await;
    garbled.send(&json!({"type": "from_a_later_release"})).await;
    garbled.run(FIRST, &task([toolbox("app", "pause")])).await;
    let running = garbled.reaches(FIRST, TaskStatus::Running).await;
    garbled.send(&json!({"type": "desired", "generation": "many"})).await;

    // Pings are answered only while a link is read.
    let patient = std::mem::replace(&mut server.welcome.heartbeat_milliseconds, 10);
    let _silent = server.link().await;
    server.welcome.heartbeat_milliseconds = patient;
    assert_eq!(server.link().await.reaches(FIRST, TaskStatus::Running).await, running);
    agent.shutdown().await;
}

#[tokio::test]
async fn a_task_that_the_node_never_had_is_reported_stopped() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    let mut link = server.link().await;
    link.stop(SECOND).await;
    let seen = link.reaches(SECOND, TaskStatus::Stopped).await;
    assert_eq!((seen.stop.unwrap().code, seen.containers), (StopCode::UserInitiated, vec![]));
    agent.shutdown().await;
}

#[tokio::test]
async fn a_node_leaves_a_leader_of_an_earlier_epoch_unless_the_store_was_restored() {
    let mut server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    for (incarnation, epoch, is_obeyed) in
        [("first", 5, true), ("first", 4, false), ("first", 5, true), ("second", 1, true)]
    {
        (server.welcome.store.incarnation, server.welcome.epoch) = (incarnation.to_owned(), epoch);
        server.welcome.heartbeat_milliseconds = 50;
        let mut link = server.link().await;
        // A node that stays pings, and one that leaves says nothing.
        let first = in_time(link.socket.next()).await;
        assert_eq!(
            first.is_some_and(|frame| frame.is_ok_and(|message| message.is_ping())),
            is_obeyed,
            "{incarnation} {epoch}"
        );
    }
    agent.shutdown().await;
}

#[tokio::test]
async fn a_node_passes_over_servers_that_refuse_or_never_answer() {
    let (server, frozen) = (Server::new().await, Server::new().await);
    let mut node = Node::without_docker(&server);
    node.config.server =
        format!("http://127.0.0.1:{}, {},{}", stowline_testkit::free_port(), frozen.url(), server.url());
    let agent = node.start().await;
    let _link = server.link().await;
    assert_eq!(in_time(agent.joined()).await.as_ref(), Ok(&server.welcome));
    agent.shutdown().await;
}
