//! A bounded set of connections, each lent to one caller at a time.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::database::Session;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
const CLOSING_WAIT: Duration = Duration::from_secs(2);

struct Stock<S> {
    idle: Vec<S>,
    lent: usize,
}

pub(crate) struct Pool<S> {
    stock: Mutex<Stock<S>>,
    returned: Condvar,
    size: usize,
}

/// Gives its place back even after a panic, when the connection itself is dropped.
struct Loan<'a, S>(&'a Pool<S>);

impl<S> Drop for Loan<'_, S> {
    fn drop(&mut self) {
        self.0.stock.lock().lent -= 1;
        self.0.returned.notify_all();
    }
}

impl<S: Session + ?Sized> Pool<Box<S>> {
    pub(crate) fn new(size: usize, idle: Vec<Box<S>>) -> Self {
        Self { stock: Mutex::new(Stock { idle, lent: 0 }), returned: Condvar::new(), size }
    }

    /// Closes every connection, after a short wait for those that are lent. A later caller opens a new one.
    pub(crate) fn close(&self) {
        let mut stock = self.stock.lock();
        self.returned.wait_while_for(&mut stock, |stock| stock.lent > 0, CLOSING_WAIT);
        stock.idle.clear();
    }

    pub(crate) fn with<T>(
        &self,
        connect: impl FnOnce() -> Result<Box<S>, Error>,
        work: impl FnOnce(&mut S) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut stock = self.stock.lock();
        self.returned.wait_while_for(&mut stock, |stock| stock.lent == self.size, LONGEST_WAIT);
        if stock.lent == self.size {
            return Err(Error::Away("every connection to it is busy".to_owned()));
        }
        stock.lent += 1;
        stock.idle.retain(|session| session.is_reusable());
        let idle = stock.idle.pop();
        drop(stock);
        let _loan = Loan(self);
        let mut session = idle.map_or_else(connect, Ok)?;
        let result = work(&mut session);
        if session.is_reusable() {
            self.stock.lock().idle.push(session);
        }
        result
    }
}
