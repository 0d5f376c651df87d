//! Stands between a client and the test's own PostgreSQL server, and holds back what the client sends.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};
use stowline_testkit::wait_for;

#[derive(Default)]
struct State {
    /// The connection that next sends these bytes is held just before them.
    trap: Option<&'static str>,
    holding: bool,
}

#[derive(Clone)]
pub(crate) struct Relay {
    pub(crate) port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Relay {
    pub(crate) fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let own = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else { continue };
                let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Both)
                });
                let own = own.clone();
                thread::spawn(move || own.forward(client, server));
            }
        });
        relay
    }

    fn forward(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let mut bytes = &buffer[..length];
            let mut state = self.shared.0.lock();
            if let Some(trap) = state.trap
                && let Some(at) = bytes.windows(trap.len()).position(|window| window == trap.as_bytes())
            {
                server.write_all(&bytes[..at])?;
                bytes = &bytes[at..];
                *state = State { trap: None, holding: true };
                if trap == "COMMIT" {
                    // The client sees a broken connection, and the server a slow one.
                    client.shutdown(Shutdown::Both)?;
                }
                self.shared.1.wait_while(&mut state, |state| state.holding);
            }
            drop(state);
            server.write_all(bytes)?;
        }
        server.shutdown(Shutdown::Both)
    }

    pub(crate) fn hold_at(&self, words: &'static str) {
        self.shared.0.lock().trap = Some(words);
    }

    pub(crate) fn wait_until_holding(&self) {
        wait_for("the relay to hold a connection", || self.shared.0.lock().holding);
    }

    pub(crate) fn let_go(&self) {
        self.shared.0.lock().holding = false;
        self.shared.1.notify_all();
    }
}
