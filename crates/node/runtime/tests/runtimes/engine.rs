//! Finding the engine, and losing it. A relay of the test's own stands in front of the real one.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use stowline_model::observation::RuntimeKind;
use stowline_model::platform::OsType;
use stowline_model::spec::{ImageKind, TaskSpec};
use stowline_runtime::{Context, Error};
use stowline_testkit::{busybox, engine, free_port, wait_for};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::node::{Node, container, script, task, texts};

/// The first line of each request.
type Requests = Arc<Mutex<Vec<String>>>;

fn relay(node: &Node, port: u16, socket: &str, requests: &Requests) -> JoinHandle<()> {
    relay_but(node, port, socket, requests, |_| false)
}

/// A request whose first line `is_held` is never answered.
fn relay_but(
    node: &Node,
    port: u16,
    socket: &str,
    requests: &Requests,
    is_held: fn(&str) -> bool,
) -> JoinHandle<()> {
    let listener = node.block(TcpListener::bind(("127.0.0.1", port))).unwrap();
    let (socket, requests) = (socket.to_owned(), requests.clone());
    node.tokio.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((outer, _)) = listener.accept().await {
            connections.spawn(pass(outer, socket.clone(), requests.clone(), is_held));
        }
    })
}

async fn pass(
    mut outer: TcpStream,
    socket: String,
    requests: Requests,
    is_held: fn(&str) -> bool,
) -> std::io::Result<()> {
    let (mut inner, mut head) = (UnixStream::connect(socket).await?, Vec::with_capacity(4096));
    outer.read_buf(&mut head).await?;
    let line = String::from_utf8_lossy(&head).lines().next().map(str::to_owned);
    requests.lock().extend(line.clone());
    if line.as_deref().is_some_and(is_held) {
        return std::future::pending().await;
    }
    inner.write_all(&head).await?;
    tokio::io::copy_bidirectional(&mut outer, &mut inner).await.map(drop)
}

#[test]
fn without_an_engine_only_built_in_images_run() {
    let node = Node::without_docker();
    let why = node.runtimes.engine().unwrap_err();
    assert!(why.contains("absent.sock") && why.contains("start Docker") && !why.contains('\n'), "{why}");
    assert_eq!(node.create(&script("nginx", "true")), Err(Error::Unreachable(why)));
    for image in [ImageKind::Toolbox, ImageKind::Host] {
        assert_eq!(node.runtimes.choose(&TaskSpec::default(), image).kind(), RuntimeKind::Process);
    }
    let (processes, app) = (node.runtimes.of_kind(RuntimeKind::Process).unwrap(), script("nginx", "true"));
    assert!(matches!(node.block(processes.create(&app)), Err(Error::Unsupported(_))));
    assert_eq!(node.block(node.runtimes.purge()), Ok(()));
}

#[test]
fn an_unusable_address_is_one_line_of_advice() {
    for address in ["ssh://build", "docker.sock", "tcp://", "tcp://[", "unix://"] {
        let why =
            Node::new(|config| config.docker_host = Some(address.to_owned())).runtimes.engine().unwrap_err();
        assert!(why.contains(address) && why.contains("DOCKER_HOST") && !why.contains('\n'), "{why}");
    }
}

#[test]
fn an_engine_for_the_other_system_counts_as_absent() {
    let Some(node) = Node::docker_with(|config| config.os = OsType::Windows) else { return };
    let why = node.runtimes.engine().unwrap_err();
    assert!(why.contains("runs linux containers, and this is a windows node"), "{why}");
    assert_eq!(node.create(&script(busybox(), "true")), Err(Error::Unreachable(why)));
    assert_eq!(node.runtimes.choose(&TaskSpec::default(), ImageKind::Toolbox).kind(), RuntimeKind::Process);
}

#[test]
fn an_engine_may_come_late_and_go_away() {
    let (port, requests) = (free_port(), Requests::default());
    let host = Some(format!("tcp://127.0.0.1:{port}"));
    let Some(node) = Node::docker_with(|config| config.docker_host = host) else { return };
    let socket = &engine::socket();
    assert!(node.runtimes.engine().is_err());
    let first = relay(&node, port, socket, &requests);
    let found = node.block(node.runtimes.find_engine()).unwrap();
    assert!(found.api >= (1, 41) && found.os == OsType::Linux, "{found:?}");

    // The first container also pays for what is asked only once.
    node.run(&script(busybox(), "true"));
    wait_for("the trial container to go", || requests.lock().iter().any(|line| line.starts_with("DELETE")));
    requests.lock().clear();
    let app = script(busybox(), "echo hello; sleep 1000");
    node.launch(&app);
    let start_path = requests.lock().clone();
    assert!(start_path.len() == 5 && start_path.iter().all(|line| line.contains(" /v1.")), "{start_path:?}");

    let (id, runtime, waited) = (node.create(&app).unwrap(), node.runtime(&app), app.clone());
    let exit = node.tokio.spawn(async move { runtime.wait(&waited).await });
    wait_for("the wait to begin", || requests.lock().iter().any(|line| line.contains("/wait")));
    assert_eq!(node.first_line(&app), "hello");
    first.abort();
    assert!(node.block(first).is_err());
    assert!(matches!(node.block(node.runtime(&app).inspect(&app)), Err(Error::Unreachable(_))));
    assert!(node.block(node.runtimes.find_engine()).is_err());
    assert!(matches!(node.block(node.runtimes.remove_task(app.task)), Err(Error::Unreachable(_))));

    engine::kill(&id);
    let _second = relay(&node, port, socket, &requests);
    assert_eq!(node.block(exit).unwrap().unwrap().code, Some(137));
    assert_eq!(texts(&node.output(&app)), ["hello"]);
}

/// Returns a node behind a relay, with the requests that it makes.
fn relayed(is_held: fn(&str) -> bool) -> Option<(Node, Requests)> {
    let (port, requests) = (free_port(), Requests::default());
    let node = Node::docker_with(|config| config.docker_host = Some(format!("tcp://127.0.0.1:{port}")))?;
    relay_but(&node, port, &engine::socket(), &requests, is_held);
    node.block(node.runtimes.find_engine()).unwrap();
    Some((node, requests))
}

fn awaited(line: &str) -> Context {
    let waits = json!({"depends_on": [{"container": "setup", "condition": "success"}]});
    let setup = container("setup", busybox(), &["sh", "-c", line], json!({}));
    let [setup] = task(json!({"containers": [setup, container("app", busybox(), &["true"], waits)]}));
    setup
}

#[test]
fn an_awaited_success_is_known_while_the_engine_is_still_clearing_up() {
    let is_look =
        |line: &str| line.contains("/containers/ecs-") && (line.contains("/json") || line.contains("/wait"));
    let Some((node, _)) = relayed(is_look) else { return };
    let setup = awaited("true");
    node.launch(&setup);
    assert_eq!(node.wait(&setup).code, Some(0));
}

#[test]
fn an_awaited_failure_keeps_its_code() {
    let Some(node) = Node::docker() else { return };
    let setup = awaited("exit 3");
    node.launch(&setup);
    assert_eq!(node.wait(&setup).code, Some(3));
}

#[test]
fn the_engine_is_asked_for_its_gateway_once() {
    let Some((node, requests)) = relayed(|_| false) else { return };
    let app = awaited("true");
    let ask = || node.block(node.runtime(&app).node_address(&app)).unwrap().unwrap();
    assert_eq!(ask(), ask());
    assert_eq!(requests.lock().iter().filter(|line| line.contains("/networks/")).count(), 1);
}
