//! How long this server may act as the leader.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

/// The local view of the lease runs on this machine's monotonic clock, from before the lease was asked for,
/// so it ends before the database lets another server in. Once it has ended it stays ended.
#[derive(Clone)]
pub struct LocalLease {
    pub epoch: u64,
    /// This is `None` for a server that has its store to itself.
    until: Option<Arc<watch::Sender<Instant>>>,
}

impl LocalLease {
    pub fn permanent() -> Self {
        Self { epoch: 0, until: None }
    }

    pub fn leased(epoch: u64, until: Instant) -> Self {
        Self { epoch, until: Some(Arc::new(watch::Sender::new(until))) }
    }

    pub fn is_leased(&self) -> bool {
        self.until.is_some()
    }

    pub fn holds(&self) -> bool {
        self.until.as_ref().is_none_or(|until| {
            let until = until.borrow();
            Instant::now() < *until
        })
    }

    /// Moves the end either way, unless it has passed.
    pub fn set_end(&self, end: Instant) {
        self.until.iter().for_each(|until| {
            until.send_modify(|until| {
                if Instant::now() < *until {
                    *until = end;
                }
            });
        });
    }

    pub async fn ended(&self) {
        let Some(until) = &self.until else { return std::future::pending().await };
        let mut until = until.subscribe();
        while self.holds() {
            let end = *until.borrow_and_update();
            let _ = tokio::time::timeout_at(end.into(), until.changed()).await;
        }
    }
}
