//! An engine that comes back with a higher minimum API level, played by a relay in front of the real one.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};
use stowline_testkit::{docker_available, engine};

use crate::harness::{Cluster, text, toolbox};

const NEW_LEVEL: &str = "1.99";

/// Serves one request. An upgraded engine takes only the new level, which it passes on as its own.
fn relay(mut client: UnixStream, socket: &str, is_upgraded: bool) -> io::Result<()> {
    let (mut request, mut line) = (BufReader::new(client.try_clone()?), String::new());
    request.read_line(&mut line)?;
    let mut answer = |status: u16, body: Value| {
        let body = body.to_string();
        write!(
            client,
            "HTTP/1.1 {status} Status\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let prefix = format!(" /v{NEW_LEVEL}/");
    if is_upgraded && line.contains("/version ") {
        let mut version = engine::request("GET", "/version", None).1;
        (version["ApiVersion"], version["MinAPIVersion"]) = (NEW_LEVEL.into(), NEW_LEVEL.into());
        answer(200, version)?;
    } else if is_upgraded && line.contains(" /v1.") && !line.contains(&prefix) {
        answer(
            400,
            json!({"message": format!("client version 1.41 is too old. Minimum supported API version is {NEW_LEVEL}")}),
        )?;
    } else {
        let mut engine = UnixStream::connect(socket)?;
        engine.write_all(line.replace(&prefix, " /").as_bytes())?;
        let mut replies = engine.try_clone()?;
        thread::spawn(move || {
            io::copy(&mut replies, &mut client).and_then(|_| client.shutdown(Shutdown::Write))
        });
        return io::copy(&mut request, &mut engine).and_then(|_| engine.shutdown(Shutdown::Both));
    }
    io::copy(&mut request, &mut io::sink()).map(drop)
}

#[test]
fn the_api_level_is_negotiated_again_when_the_engine_refuses_it() {
    if !docker_available() {
        return;
    }
    let mut cluster = Cluster::server();
    let (path, is_upgraded) = (cluster.home.path("engine.sock"), Arc::new(AtomicBool::new(false)));
    let (listener, socket, switch) =
        (UnixListener::bind(&path).unwrap(), engine::socket(), is_upgraded.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (socket, is_upgraded) = (socket.clone(), switch.load(Ordering::SeqCst));
            thread::spawn(move || relay(client, &socket, is_upgraded));
        }
    });
    let _agent = cluster.agent_on(&format!("unix://{path}"), "node", &[]);
    let launch = || cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
    let old = launch();
    let running = cluster.task_is(&old, "RUNNING");

    is_upgraded.store(true, Ordering::SeqCst);
    engine::kill(text(&running["containers"][0]["runtimeId"]));
    cluster.task_is(&launch(), "RUNNING");
    assert_eq!(cluster.task_is(&old, "STOPPED")["containers"][0]["exitCode"], 137);
}
