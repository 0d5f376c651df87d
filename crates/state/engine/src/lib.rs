//! Joins the control core to the store: the commit loop, the queues to agents, and the key that seals secrets.

mod engine;
mod lease;
pub mod links;
pub mod metrics;
pub mod vault;

use std::time::SystemTime;

use stowline_model::time::Timestamp;

pub use self::engine::{Engine, Retention, StartError, Unavailable};
pub use self::lease::LocalLease;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Runs work that blocks on a thread of its own, and passes on its panic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The process is ending.
        Err(Err(_)) => std::future::pending().await,
    }
}
