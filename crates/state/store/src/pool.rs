//! A bounded set of connections, each lent to one caller at a time.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::database::Session;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
const CLOSING_WAIT: Duration = Duration::from_secs(2);

struct Connections<S> {
    idle: Vec<S>,
    lent: usize,
}

pub(crate) struct Pool<S> {
    connections: Mutex<Connections<S>>,
    returned: Condvar,
    size: usize,
}

/// A loan frees its place in the pool even after a panic, which drops the connection itself.
struct Loan<'a, S>(&'a Pool<S>);

impl<S> Drop for Loan<'_, S> {
    fn drop(&mut self) {
        self.0.connections.lock().lent -= 1;
        self.0.returned.notify_all();
    }
}

impl<S: Session + ?Sized> Pool<Box<S>> {
    pub(crate) fn new(size: usize, idle: Vec<Box<S>>) -> Self {
        Self { connections: Mutex::new(Connections { idle, lent: 0 }), returned: Condvar::new(), size }
    }

    /// Closes every connection, after a short wait for those that are lent. A later caller opens a new one.
    pub(crate) fn close(&self) {
        let mut connections = self.connections.lock();
        self.returned.wait_while_for(&mut connections, |connections| connections.lent > 0, CLOSING_WAIT);
        connections.idle.clear();
    }

    pub(crate) fn with<T>(
        &self,
        connect: impl FnOnce() -> Result<Box<S>, Error>,
        work: impl FnOnce(&mut S) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connections = self.connections.lock();
        self.returned.wait_while_for(
            &mut connections,
            |connections| connections.lent == self.size,
            LONGEST_WAIT,
        );
        if connections.lent == self.size {
            return Err(Error::Away("every connection to it is busy".to_owned()));
        }
        connections.lent += 1;
        connections.idle.retain(|session| session.is_reusable());
        let idle = connections.idle.pop();
        drop(connections);
        let _loan = Loan(self);
        let mut session = idle.map_or_else(connect, Ok)?;
        let result = work(&mut session);
        if session.is_reusable() {
            self.connections.lock().idle.push(session);
        }
        result
    }
}
