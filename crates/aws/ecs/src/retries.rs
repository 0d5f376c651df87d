//! Keeps two requests with one client token from running at once.
//!
//! Receipts live only in the store, so that memory does not grow with the tasks of a day. A retry
//! must therefore wait until the first request's receipt has been committed.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

type Key = (String, String);

#[derive(Default)]
pub(crate) struct InFlight(Mutex<HashMap<Key, watch::Sender<()>>>);

/// The next request with the same token goes ahead when the turn is dropped.
pub(crate) struct Turn<'a> {
    of: &'a InFlight,
    key: Key,
}

impl InFlight {
    pub(crate) async fn turn(&self, cluster: &str, client_token: &str) -> Turn<'_> {
        let key = (cluster.to_owned(), client_token.to_owned());
        loop {
            let mut holder = {
                let mut held = self.0.lock();
                let Some(holder) = held.get(&key) else {
                    held.insert(key.clone(), watch::Sender::default());
                    return Turn { of: self, key };
                };
                holder.subscribe()
            };
            // Nothing is ever sent: this ends when the holder's sender is dropped.
            let _ = holder.changed().await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.of.0.lock().remove(&self.key);
    }
}
