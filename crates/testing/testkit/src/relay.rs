//! A socket in front of the engine, so that a test can take the engine away from one agent.
//!
//! Containers run on meanwhile, as they do under an engine with `live-restore`.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

use crate::{engine, unique};

/// A socket that relays to the engine. Give [`EngineRelay::address`] to an agent as its `DOCKER_HOST`.
pub struct EngineRelay(Arc<Relay>);

struct Relay {
    path: PathBuf,
    engine: PathBuf,
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    is_listening: bool,
    is_frozen: bool,
    stalls_removals: bool,
    stalled_removals: usize,
    before_start: Option<Box<dyn FnOnce() + Send>>,
    /// The count rises with each kill, which ends the listener and the connections from before it.
    kills: u32,
    connections: Vec<std::sync::Weak<UnixStream>>,
}

impl EngineRelay {
    pub fn start() -> Self {
        let engine = engine::socket().into();
        let path = std::env::temp_dir().join(unique("stowline-engine") + ".sock");
        let relay = Self(Arc::new(Relay { path, engine, state: Mutex::default(), resumed: Condvar::new() }));
        relay.resume();
        relay
    }

    pub fn address(&self) -> String {
        format!("unix://{}", self.0.path.display())
    }

    /// Closes every connection and removes the socket, as an engine does when it is stopped.
    pub fn kill(&self) {
        let mut state = self.0.state.lock();
        for connection in state.connections.drain(..).filter_map(|weak| weak.upgrade()) {
            let _ = connection.shutdown(Shutdown::Both);
        }
        *state = State { kills: state.kills + 1, ..State::default() };
        drop(state);
        self.0.resumed.notify_all();
        // The listener notices the kill at its next connection.
        let _ = UnixStream::connect(&self.0.path);
        let _ = std::fs::remove_file(&self.0.path);
    }

    /// Accepts connections but passes nothing on, as an engine does under SIGSTOP.
    pub fn freeze(&self) {
        self.0.state.lock().is_frozen = true;
    }

    /// Never answers a removal from now on, as with a container that is stuck in the kernel.
    pub fn stall_removals(&self) {
        self.0.state.lock().stalls_removals = true;
    }

    pub fn stalled_removals(&self) -> usize {
        self.0.state.lock().stalled_removals
    }

    /// Runs `action` once an agent has asked for the next start of a container, before the engine hears of it.
    pub fn before_start(&self, action: impl FnOnce() + Send + 'static) {
        self.0.state.lock().before_start = Some(Box::new(action));
    }

    /// Undoes a kill or a freeze.
    pub fn resume(&self) {
        let mut state = self.0.state.lock();
        state.is_frozen = false;
        self.0.resumed.notify_all();
        if !std::mem::replace(&mut state.is_listening, true) {
            let listener = UnixListener::bind(&self.0.path).expect("the relay can listen");
            let (relay, kills) = (Arc::clone(&self.0), state.kills);
            thread::spawn(move || relay.serve(&listener, kills));
        }
    }
}

impl Drop for EngineRelay {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Relay {
    fn serve(self: Arc<Self>, listener: &UnixListener, kills: u32) {
        for client in listener.incoming().flatten() {
            let mut state = self.state.lock();
            if state.kills != kills {
                return;
            }
            let Ok(engine) = UnixStream::connect(&self.engine) else { continue };
            let (client, engine) = (Arc::new(client), Arc::new(engine));
            state.connections.extend([&client, &engine].map(Arc::downgrade));
            for (from, to) in [(Arc::clone(&client), Arc::clone(&engine)), (engine, client)] {
                let relay = Arc::clone(&self);
                thread::spawn(move || relay.pass_on(&from, &to));
            }
        }
    }

    fn pass_on(&self, mut from: &UnixStream, mut to: &UnixStream) {
        let mut buffer = [0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let mut state = self.state.lock();
            self.resumed.wait_while(&mut state, |state| state.is_frozen);
            if state.stalls_removals && buffer[..length].starts_with(b"DELETE ") {
                state.stalled_removals += 1;
                continue;
            }
            let is_start = || {
                buffer[..length]
                    .split(|&byte| byte == b' ' || byte == b'?')
                    .nth(1)
                    .is_some_and(|path| path.ends_with(b"/start"))
            };
            if let Some(action) = state.before_start.take_if(|_| is_start()) {
                action();
            }
            drop(state);
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}
