//! Carries messages to the tasks that serve agent links.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use stowline_control::{Effect, LinkId};
use stowline_model::link::ServerMessage;
use tokio::sync::mpsc;

/// A link this far behind is dropped. Its agent dials again and gets the whole set.
const QUEUE_LENGTH: usize = 256;

/// Messages are boxed because a queue allocates 32 slots at once, on each of many links.
pub type Inbox = mpsc::Receiver<Box<ServerMessage>>;

#[derive(Default)]
pub struct AgentLinks {
    last_link: AtomicU64,
    links: Mutex<HashMap<LinkId, mpsc::Sender<Box<ServerMessage>>>>,
}

impl AgentLinks {
    /// Registers a link. Its inbox ends when the link should close.
    pub fn open(&self) -> (LinkId, Inbox) {
        let id = LinkId(self.last_link.fetch_add(1, Ordering::Relaxed));
        let (sender, inbox) = mpsc::channel(QUEUE_LENGTH);
        self.links.lock().insert(id, sender);
        (id, inbox)
    }

    pub fn send(&self, id: LinkId, message: ServerMessage) {
        let mut links = self.links.lock();
        if links.get(&id).is_some_and(|sender| sender.try_send(Box::new(message)).is_err()) {
            links.remove(&id);
        }
    }

    pub fn count(&self) -> usize {
        self.links.lock().len()
    }

    pub fn close(&self, id: LinkId) {
        self.links.lock().remove(&id);
    }

    pub(crate) fn close_all(&self) {
        self.links.lock().clear();
    }

    pub fn dispatch(&self, effects: Vec<Effect>) {
        for effect in effects {
            let (id, message, closes) = effect.into_message();
            message.into_iter().for_each(|message| self.send(id, message));
            if closes {
                self.close(id);
            }
        }
    }
}
