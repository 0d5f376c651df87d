//! What tests need of Docker, without a public registry. Everything is synchronous, and panics on failure.
//!
//! A test that needs an engine begins with `if !docker_available() { return }`, or with
//! `let Some(image) = busybox_image() else { return }` if it needs a shell too.

pub mod engine;
mod image;
mod network;
pub mod postgres;
mod registry;
#[cfg(unix)]
mod relay;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use crate::image::{busybox, busybox_image};
pub use crate::network::{OWN_ADDRESS, in_own_network};
pub use crate::registry::Registry;
#[cfg(unix)]
pub use crate::relay::EngineRelay;

/// The deadline is long enough for a loaded machine. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Returns whether an engine answers at `DOCKER_HOST`, and calls [`skip`] if none does. The engine must have a
/// socket file, since tests share files and loopback ports with it.
pub fn docker_available() -> bool {
    static PING: LazyLock<Result<(), String>> = LazyLock::new(engine::ping);
    PING.as_ref().inspect_err(|why| skip(&format!("no Docker engine answers ({why})"))).is_ok()
}

/// Returns whether a program is on the `PATH`, and calls [`skip`] if it is not.
pub fn program_available(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_found = std::env::split_paths(&path).any(|directory| directory.join(name).is_file());
    if !is_found {
        skip(&format!("{name} is not installed"));
    }
    is_found
}

/// Says that a test, or a part of one, was left out. It panics when `CI=true`.
pub fn skip(why: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}, and CI=true allows no skipping");
    let thread = std::thread::current();
    // The test harness would hide `eprintln!` in a test that passes.
    let _ = writeln!(std::io::stderr(), "skipped {}: {why}", thread.name().unwrap_or("a test"));
}

/// Polls until the condition holds. At the deadline it panics with "gave up waiting for `description`".
#[track_caller]
pub fn wait_for(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(description, || condition().then_some(()));
}

/// Polls as [`wait_for`] does, until there is a value.
#[track_caller]
pub fn wait_for_some<T>(description: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + DEADLINE, Duration::from_millis(2));
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {description} after {DEADLINE:?}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Returns `prefix` and random hex digits, to keep parallel tests apart.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:016x}", fastrand::u64(..))
}

/// Returns a TCP port that is free now. It lies below the ranges that systems hand out by themselves, so it
/// stays free until the test uses it.
pub fn free_port() -> u16 {
    wait_for_some("a free port", || {
        let port = fastrand::u16(10_000..32_000);
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok().map(|_| port)
    })
}

/// Returns the body of `GET /` on a loopback port, if the answer is a 200.
pub fn http_get(port: u16) -> Option<String> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
    socket.set_read_timeout(Some(DEADLINE)).ok()?;
    let (status, body) = exchange(socket, "GET", "/", "text/plain", &[]).ok()?;
    (status == 200).then_some(body)
}

/// Makes one exchange in HTTP/1.0, whose answers are never chunked and end with the connection.
fn exchange(
    mut socket: impl Read + Write,
    method: &str,
    path: &str,
    content_type: &str,
    body: &[u8],
) -> std::io::Result<(u16, String)> {
    let length = body.len();
    let head = format!(
        "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: {content_type}\r\n\
         Content-Length: {length}\r\n\r\n"
    );
    socket.write_all(&[head.as_bytes(), body].concat())?;
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer)?;
    let answer = String::from_utf8_lossy(&answer);
    let parts = answer.split_once("\r\n\r\n");
    let parsed =
        parts.and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parsed.ok_or_else(|| std::io::Error::other("the answer is not HTTP"))
}
