//! `serve` and `probe`.
//!
//! A host process has no network namespace, so the runtime can ask for private ports instead: `serve`
//! then listens on any free loopback port, and notes it in a file named after the port it was asked for.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// This variable names the directory of the files that record private ports.
pub(crate) const PRIVATE_PORTS_VARIABLE: &str = "STOWLINE_PRIVATE_PORTS";

const WORKERS: usize = 16;
const SOCKET_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: u64 = 1 << 20;
const HEAD: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 3\r\nConnection: close\r\n\r\n";

fn private_ports() -> Option<PathBuf> {
    std::env::var_os(PRIVATE_PORTS_VARIABLE).map(PathBuf::from)
}

/// Returns the loopback port that stands for a private one, once something listens there.
pub(crate) fn real_port(directory: &Path, port: u16) -> Option<u16> {
    std::fs::read_to_string(directory.join(port.to_string())).ok()?.strip_suffix('\n')?.parse().ok()
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let Some(directory) = private_ports() else { return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)) };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    std::fs::write(directory.join(port.to_string()), format!("{}\n", listener.local_addr()?.port()))?;
    Ok(listener)
}

pub(super) fn serve(port: u16) -> io::Result<()> {
    let listener =
        listen(port).map_err(|error| io::Error::other(format!("cannot listen on port {port}: {error}")))?;
    super::print_line(&format!("listening on port {port}"))?;
    let work = || {
        for connection in listener.incoming().flatten() {
            let _ = answer(&connection);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..WORKERS {
            // Fewer workers will do where threads are rationed.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    Ok(())
}

fn answer(mut connection: &TcpStream) -> io::Result<()> {
    connection.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    let mut request = BufReader::new(connection.take(MAX_REQUEST_BYTES));
    let mut line = Vec::new();
    request.read_until(b'\n', &mut line)?;
    let body = if line.starts_with(b"HEAD ") { "" } else { "ok\n" };
    while !line.trim_ascii().is_empty() {
        line.clear();
        request.read_until(b'\n', &mut line)?;
    }
    connection.write_all(format!("{HEAD}{body}").as_bytes())?;
    // Closing over an unread body would reset the connection, and could lose the answer.
    connection.shutdown(std::net::Shutdown::Write)?;
    io::copy(&mut request, &mut io::sink()).map(drop)
}

/// Succeeds if the port accepts a connection.
pub(super) fn probe(port: u16) -> io::Result<()> {
    let real = private_ports().map_or(Some(port), |directory| real_port(&directory, port));
    real.ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
        .and_then(|real| TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, real).into(), SOCKET_TIMEOUT))
        .map(drop)
        .map_err(|error| io::Error::other(format!("cannot connect to port {port}: {error}")))
}
