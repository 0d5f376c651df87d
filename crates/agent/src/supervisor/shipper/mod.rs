//! Sends the output that tasks want stored to the server.
//!
//! Each container's output is read as fast as it comes, numbered and put in the spool. One connection
//! empties the spool, and is open only while there is something to send. The server stores each number
//! once, so anything may be sent again.

mod capture;
mod multiline;
mod spool;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use stowline_model::id::TaskId;
use stowline_model::stream::{Receipt, SHIPPING_PATH, stored_log};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;

use self::spool::Spool;
use super::Shared;
use super::task::Handle;
use crate::link::{Caller, Socket};
use crate::{Config, Error, blocking};

const SPOOL_FILE: &str = "log-spool.db";
const SPOOL_BYTES: u64 = 64 << 20;
/// How long a task's removal waits for the last of its output to reach the spool.
const LAST_CAPTURE: Duration = Duration::from_secs(120);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const IDLE_HANG_UP: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Shipper {
    caller: Caller,
    spool: Arc<Mutex<Spool>>,
    spooled: Notify,
    /// Each is cancelled when the task's capture has ended, or to end it.
    captures: Mutex<HashMap<TaskId, CancellationToken>>,
}

impl Shipper {
    pub(super) fn new(config: &Config, caller: Caller) -> Result<Self, Error> {
        let spool = Arc::new(Mutex::new(Spool::new(config.data_dir.join(SPOOL_FILE), SPOOL_BYTES)));
        Ok(Self { caller, spool, spooled: Notify::new(), captures: Mutex::default() })
    }

    async fn with_spool<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Spool) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let spool = Arc::clone(&self.spool);
        blocking(move || work(&mut spool.lock())).await
    }

    /// Returns once all of a stopped task's output is in the spool, however long that takes.
    pub(super) async fn captured(&self, task: TaskId) {
        let Some(capture) = self.captures.lock().get(&task).cloned() else { return };
        capture.cancelled().await;
    }

    /// The task's containers are removed when this returns. What is in the spool outlives them.
    pub(super) async fn finish(&self, task: TaskId) {
        let Some(capture) = self.captures.lock().remove(&task) else { return };
        if timeout(LAST_CAPTURE, capture.cancelled()).await.is_err() {
            tracing::warn!("the last output of task {task} cannot be read or spooled, and is given up");
            capture.cancel();
        }
        let _ = self.with_spool(move |spool| spool.forget(task)).await;
    }

    /// Sends one shipment, and tells whether there was anything to send.
    async fn ship(&self, socket: &mut Option<Socket>) -> Result<bool, String> {
        let shipment = self.with_spool(Spool::shipment).await.map_err(|error| error.to_string())?;
        let Some((rows, text)) = shipment else { return Ok(false) };
        let exchange = async {
            let mut open = match socket.take() {
                Some(open) => open,
                None => self.caller.dial(SHIPPING_PATH).await.map_err(|error| error.to_string())?,
            };
            open.send(Message::text(text)).await.map_err(|error| error.to_string())?;
            while let Some(Ok(message)) = open.next().await {
                match serde_json::from_slice(&message.into_data()) {
                    Ok(Receipt::Taken) => return Ok(open),
                    Ok(Receipt::Failed { reason }) => return Err(reason),
                    Err(_) => {}
                }
            }
            Err("the server hung up".to_owned())
        };
        *socket = Some(timeout(ANSWER_TIMEOUT, exchange).await.map_err(|_| "the server did not answer")??);
        self.with_spool(move |spool| spool.remove(&rows)).await.map_err(|error| error.to_string())?;
        Ok(true)
    }
}

/// Runs for as long as the agent does, and may be dropped at any point.
pub(super) async fn run(shared: Arc<Shared>) {
    let (shipper, mut socket, mut pause) = (&shared.shipper, None, SHORTEST_PAUSE);
    loop {
        match shipper.ship(&mut socket).await {
            Ok(true) => pause = SHORTEST_PAUSE,
            Ok(false) if socket.is_none() => shipper.spooled.notified().await,
            Ok(false) => {
                if timeout(IDLE_HANG_UP, shipper.spooled.notified()).await.is_err() {
                    socket = None;
                }
            }
            Err(problem) => {
                if pause < LONGEST_PAUSE && pause * 2 >= LONGEST_PAUSE {
                    tracing::warn!("cannot send logs: {problem} (they wait on this node)");
                }
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

/// Begun for each task, new or adopted. It may be dropped at any point.
pub(super) fn follow(shared: Arc<Shared>, task: Handle) -> impl Future<Output = ()> {
    let stored =
        task.targets.iter().filter(|it| stored_log(&it.context.spec.containers[it.context.index]).is_some());
    let targets: Vec<_> = stored.cloned().collect();
    let ended = CancellationToken::new();
    // Now, not when this is polled, or an adopted task that is due for removal could get there first.
    if let Some(target) = targets.first() {
        shared.shipper.captures.lock().insert(target.context.task, ended.clone());
    }
    async move {
        let captures =
            targets.iter().map(|target| capture::run(&shared.shipper, target, task.observation.clone()));
        ended.run_until_cancelled(join_all(captures)).await;
        ended.cancel();
    }
}
