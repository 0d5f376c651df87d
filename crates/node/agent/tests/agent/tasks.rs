//! Running, adopting and cleaning up.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use stowline_model::attribute::capability;
use stowline_model::link::Desired;
use stowline_model::observation::{ContainerStatus, Fault, Health, RuntimeKind, StopCode, TaskStatus};
use stowline_model::spec::{Condition, HealthCheck, HealthCommand};
use stowline_runtime::{PullBehavior, State};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::node::{FIRST, Node, SECOND, after, context, eventually, optional, shell, task, toolbox};
use crate::server::{Server, in_time};

async fn starts_in_order_and_stops_in_reverse(server: &Server, node: &Node, kind: RuntimeKind) {
    let mut side = after("init", Condition::Success, toolbox("side", "pause"));
    side.health_check = Some(HealthCheck {
        command: HealthCommand::Shell("echo well".to_owned()),
        interval_seconds: 300,
        timeout_seconds: 60,
        retries: 1,
        start_period_seconds: 0,
    });
    side.docker.labels.insert("stowline.early-probes".to_owned(), "true".to_owned());
    let app = after("side", Condition::Healthy, toolbox("app", "pause"));
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([app, side, optional(toolbox("init", "echo done"))])).await;
    assert_eq!(link.reaches(FIRST, TaskStatus::Running).await.health, Health::Healthy);
    link.stop(FIRST).await;
    let seen = link.reaches(FIRST, TaskStatus::Stopped).await;
    assert!(seen.containers.iter().all(|container| container.runtime == Some(kind)), "{seen:#?}");
    let [app, side, init] = [0, 1, 2].map(|index| seen.containers[index].timeline);
    let steps = [
        init.stopped_at,
        side.started_at,
        side.healthy_at,
        app.started_at,
        app.stopped_at,
        side.signalled_at,
    ];
    assert!(steps.map(Option::unwrap).is_sorted(), "{seen:#?}");
    agent.shutdown().await;
}

#[tokio::test]
async fn processes_start_in_order_and_stop_in_reverse() {
    let server = Server::new().await;
    starts_in_order_and_stops_in_reverse(&server, &Node::without_docker(&server), RuntimeKind::Process).await;
}

#[tokio::test]
async fn containers_start_in_order_and_stop_in_reverse() {
    let server = Server::new().await;
    let Some(node) = Node::with_docker(&server) else { return };
    starts_in_order_and_stops_in_reverse(&server, &node, RuntimeKind::Docker).await;
}

#[tokio::test]
async fn a_restarted_agent_adopts_containers_and_resumes_ordering_without_a_server() {
    let server = Server::new().await;
    let Some(node) = Node::with_docker(&server) else { return };
    let late = after("gate", Condition::Complete, toolbox("late", "pause"));
    let spec = task([toolbox("main", "pause"), optional(toolbox("gate", "pause")), late]);
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &spec).await;
    let before = link
        .until(FIRST, |task| {
            task.containers[..2].iter().all(|container| container.status == ContainerStatus::Running)
        })
        .await;
    agent.shutdown().await;

    let docker = node.docker().await;
    let [main, gate, late] = [0, 1, 2].map(|index| context(FIRST, &spec, index));
    let main_before = docker.inspect(&main).await.unwrap();
    assert!(matches!(main_before, State::Running { .. }));
    docker.kill(&gate).await.unwrap();
    in_time(docker.wait(&gate)).await.unwrap();

    let agent = node.start().await;
    eventually(async || matches!(docker.inspect(&late).await, Ok(State::Running { .. }))).await;
    let mut link = server.link().await;
    link.run(FIRST, &spec).await;
    let now = link.until(FIRST, |task| task.status == TaskStatus::Running).await;
    assert!(now.sequence > before.sequence);
    assert_eq!(now.observation.containers[0], before.observation.containers[0]);
    assert_eq!(now.observation.containers[1].exit_code, Some(137));
    assert_eq!(docker.inspect(&main).await.unwrap(), main_before);
    agent.shutdown().await;

    stowline_agent::purge(&node.config.data_dir, node.config.docker_host.clone()).await.unwrap();
    assert_eq!(docker.tasks().await.unwrap(), BTreeSet::new());
}

#[tokio::test]
async fn a_host_process_that_ends_with_its_agent_is_no_success() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let ready = node.directory.path().join("ready");
    let job = shell("job", &format!("trap 'exit 0' TERM; : > {}; sleep 999 & wait", ready.display()));
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([optional(job), after("job", Condition::Success, toolbox("app", "pause"))])).await;
    eventually(async || ready.exists()).await;
    agent.shutdown().await;

    let agent = node.start().await;
    let seen = server.link().await.reaches(FIRST, TaskStatus::Stopped).await;
    assert!(seen.stop.unwrap().reason.ends_with("The host process ended with its agent"));
    assert_eq!((seen.containers[0].exit_code, seen.containers[1].timeline.started_at), (None, None));
    agent.shutdown().await;
}

#[tokio::test]
async fn a_leftover_is_stopped_and_removed_unless_the_store_was_restored() {
    let mut server = Server::new().await;
    let Some(mut node) = Node::with_docker(&server) else { return };
    node.config.cleanup_wait = Duration::ZERO;
    let spec = task([toolbox("app", "pause")]);
    let agent = node.start().await;
    for (id, incarnation) in [(FIRST, "first"), (SECOND, "restored")] {
        incarnation.clone_into(&mut server.welcome.store.incarnation);
        let mut link = server.link().await;
        link.run(id, &spec).await;
        link.reaches(id, TaskStatus::Running).await;
    }
    let mut link = server.link().await;
    link.desire(Desired { complete: true, ..Desired::default() }).await;
    eventually(async || node.journalled_tasks() == 1).await;
    assert_eq!(node.docker().await.tasks().await.unwrap(), BTreeSet::from([FIRST]));
    drop(link);
    server.link().await.reaches(FIRST, TaskStatus::Running).await;
    agent.shutdown().await;
}

#[tokio::test]
async fn a_stopped_task_is_kept_until_it_is_released() {
    let server = Server::new().await;
    let mut node = Node::without_docker(&server);
    node.config.cleanup_wait = Duration::ZERO;
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([toolbox("job", "sleep 0 7")])).await;
    let seen = link.reaches(FIRST, TaskStatus::Stopped).await;
    assert_eq!(seen.containers[0].exit_code, Some(7));
    agent.shutdown().await;

    let agent = node.start().await;
    let mut link = server.link().await;
    assert_eq!(link.reaches(FIRST, TaskStatus::Stopped).await, seen);
    link.desire(Desired { release: vec![FIRST], ..Desired::default() }).await;
    eventually(async || node.journalled_tasks() == 0).await;
    agent.shutdown().await;
}

#[tokio::test]
async fn containers_that_the_journal_does_not_know_are_removed() {
    let server = Server::new().await;
    let Some(node) = Node::with_docker(&server) else { return };
    node.start().await.shutdown().await;
    let (docker, stray) = (node.docker().await, context(SECOND, &task([toolbox("stray", "pause")]), 0));
    docker.ensure_image(&stray, PullBehavior::Default).await.unwrap();
    docker.create(&stray).await.unwrap();
    let agent = node.start().await;
    eventually(async || docker.inspect(&stray).await == Ok(State::Missing)).await;
    agent.shutdown().await;
}

#[tokio::test]
async fn a_task_that_is_slow_to_stop_holds_up_no_other() {
    let server = Server::new().await;
    let mut node = Node::without_docker(&server);
    node.config.stop_timeout = Duration::from_secs(3600);
    let ready = node.directory.path().join("ready");
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([shell("slow", &format!("trap '' TERM; : > {}; sleep 999", ready.display()))]))
        .await;
    eventually(async || ready.exists()).await;
    link.stop(FIRST).await;
    link.until(FIRST, |task| task.containers[0].timeline.signalled_at.is_some()).await;
    link.run(SECOND, &task([toolbox("app", "pause")])).await;
    link.reaches(SECOND, TaskStatus::Running).await;
    link.reaches(FIRST, TaskStatus::Stopping).await;
    agent.shutdown().await;
}

#[tokio::test]
async fn what_the_node_forbids_is_refused_even_if_it_is_placed_there() {
    let server = Server::new().await;
    let mut node = Node::without_docker(&server);
    (node.config.allow_host_processes, node.config.disable_privileged) = (false, true);
    let mut privileged = toolbox("app", "pause");
    privileged.docker.privileged = true;
    let agent = node.start().await;
    let mut link = server.link().await;
    for (id, container, cause) in [
        (FIRST, shell("app", "true"), "--allow-host-processes"),
        (SECOND, privileged, "ECS_DISABLE_PRIVILEGED"),
    ] {
        link.run(id, &task([container])).await;
        let seen = link.reaches(id, TaskStatus::Stopped).await;
        let stop = seen.stop.unwrap();
        assert!(stop.code == StopCode::TaskFailedToStart && stop.reason.contains(cause), "{stop:?}");
        assert_eq!(seen.containers[0].runtime_id, None);
    }
    agent.shutdown().await;
}

/// Passes connections on to the engine, but for requests that have `held` in them. Dropping it cuts them all.
fn relay(from: &Path, to: &str, held: Option<&'static str>) -> JoinSet<()> {
    let _ = std::fs::remove_file(from);
    let (listener, to) = (UnixListener::bind(from).unwrap(), to.to_owned());
    JoinSet::from_iter([async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            let mut engine = UnixStream::connect(&to).await.unwrap();
            connections.spawn(async move {
                let mut head = Vec::with_capacity(4096);
                client.read_buf(&mut head).await?;
                if held.is_some_and(|words| String::from_utf8_lossy(&head).contains(words)) {
                    std::future::pending::<()>().await;
                }
                engine.write_all(&head).await?;
                tokio::io::copy_bidirectional(&mut client, &mut engine).await
            });
        }
    }])
}

#[tokio::test]
async fn an_engine_is_picked_up_when_it_appears_and_waited_for_when_it_goes() {
    let server = Server::new().await;
    let Some(mut node) = Node::with_docker(&server) else { return };
    let engine = stowline_testkit::engine::address();
    let Some(engine) = engine.strip_prefix("unix://") else {
        return eprintln!("skipped: the engine is remote");
    };
    let socket = node.directory.path().join("relay.sock");
    node.config.docker_host = Some(format!("unix://{}", socket.display()));
    let agent = node.start().await;
    let first = server.link().await;
    assert!(!first.hello.facts.attributes.contains_key(capability::DOCKER));

    let mut passage = relay(&socket, engine, None);
    let mut link = server.link().await;
    assert!(link.hello.facts.attributes.contains_key(capability::DOCKER) && agent.docker_problem().is_none());
    link.run(FIRST, &task([toolbox("app", "pause")])).await;
    link.reaches(FIRST, TaskStatus::Running).await;

    passage.shutdown().await;
    link.stop(FIRST).await;
    let waiting = link.until(FIRST, |task| task.containers[0].timeline.signalled_at.is_some()).await;
    assert_eq!(waiting.observation.containers[0].status, ContainerStatus::Running);
    let _passage = relay(&socket, engine, None);
    let seen = link.reaches(FIRST, TaskStatus::Stopped).await;
    assert_eq!((seen.stop.unwrap().code, &seen.containers[0].reason), (StopCode::UserInitiated, &None));
    agent.shutdown().await;
}

#[tokio::test]
async fn a_start_that_timed_out_cannot_take_effect_once_its_task_has_stopped() {
    let server = Server::new().await;
    let Some(mut node) = Node::with_docker(&server) else { return };
    let (engine, socket) = (&stowline_testkit::engine::socket(), node.directory.path().join("relay.sock"));
    let _passage = relay(&socket, engine, Some("/start"));
    node.config.docker_host = Some(format!("unix://{}", socket.display()));
    node.config.limits.start_timeout = Duration::from_millis(200);
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([toolbox("app", "pause")])).await;
    let seen = link.reaches(FIRST, TaskStatus::Stopped).await;
    assert_eq!(seen.fault, Some(Fault::Node));
    let late_start = format!("/containers/{}/start", seen.containers[0].runtime_id.as_ref().unwrap());
    assert_eq!(stowline_testkit::engine::request("POST", &late_start, None).0, 404);
    agent.shutdown().await;
}
