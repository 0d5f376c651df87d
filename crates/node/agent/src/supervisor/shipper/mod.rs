//! Sends the output that tasks want stored to the server, and ends each container's spool.
//!
//! One connection empties every spool, and is open only while there is something to send. The server stores
//! each numbered line once, so anything may be sent again.

mod old_spool;
mod open_spools;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use stowline_model::backoff::{Backoff, with_jitter};
use stowline_model::id::TaskId;
use stowline_model::observation::{ContainerObservation, ContainerStatus, TaskObservation};
use stowline_model::stream::{Receipt, SHIPPING_PATH, stored_log};
use stowline_runtime::output::{Consumer, Origin, Spool, Spools};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;

use self::open_spools::{OpenSpools, Shipment};
use super::Shared;
use super::calls::Target;
use super::task::Handle;
use crate::link::{NodeDialer, Socket};
use crate::{Config, blocking};

/// A line waits this long for others to share its shipment.
const BATCH_DELAY: Duration = Duration::from_millis(200);
/// The report of a task's end waits this long for the server to have its output.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(5);
/// A task's removal waits this long for the last of its output to reach the spool.
const LAST_CAPTURE_TIMEOUT: Duration = Duration::from_secs(120);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
/// A shipment is worth a warning once it has failed this many times.
const WARN_AFTER_FAILURES: u32 = 5;

pub(super) struct Shipper {
    dialer: NodeDialer,
    spools: Spools,
    /// The shipper has yet to take up these spools.
    arrivals: Mutex<Vec<(Spool, Origin)>>,
    /// A spool has arrived or ended.
    spools_changed: Notify,
    /// Each token is cancelled when the task's spools have ended, or to give up on that.
    captures: Mutex<HashMap<TaskId, CancellationToken>>,
}

impl Shipper {
    /// Call this before any task is taken up.
    pub(super) fn new(config: &Config, spools: &Spools, dialer: NodeDialer) -> Self {
        old_spool::migrate(&config.data_dir, spools);
        let arrivals = Mutex::new(spools.undelivered());
        Self {
            dialer,
            spools: spools.clone(),
            arrivals,
            spools_changed: Notify::new(),
            captures: Mutex::default(),
        }
    }

    /// Returns once all of a stopped task's output is in the spool, however long that takes.
    pub(super) async fn captured(&self, task: TaskId) {
        let Some(capture) = self.captures.lock().get(&task).cloned() else { return };
        capture.cancelled().await;
    }

    /// The task's containers are removed when this returns. What is in the spool outlives them.
    pub(super) async fn finish(&self, task: TaskId) {
        let Some(capture) = self.captures.lock().remove(&task) else { return };
        if timeout(LAST_CAPTURE_TIMEOUT, capture.cancelled()).await.is_err() {
            tracing::warn!("the last output of task {task} cannot be read or spooled, and is given up");
            capture.cancel();
        }
    }

    async fn send(&self, socket: &mut Option<Socket>, shipment: &Shipment) -> Result<(), String> {
        let exchange = async {
            let mut open = match socket.take() {
                Some(open) => open,
                None => self.dialer.dial(SHIPPING_PATH).await.map_err(|error| error.to_string())?,
            };
            open.send(Message::Text(shipment.text.clone())).await.map_err(|error| error.to_string())?;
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
        Ok(())
    }

    async fn deliver(&self, socket: &mut Option<Socket>, shipment: &Shipment) {
        let mut failures = 0_u32;
        while let Err(problem) = self.send(socket, shipment).await {
            let pause = with_jitter(BACKOFF.pause(failures), fastrand::f64());
            failures = failures.saturating_add(1);
            if failures == WARN_AFTER_FAILURES {
                tracing::warn!("cannot send logs: {problem} (they wait on this node)");
            }
            sleep(pause).await;
        }
        shipment.acknowledge();
    }

    /// Follows one container's spool from its start to its end.
    async fn follow_spool(
        &self,
        Target { runtime, context }: &Target,
        mut task: watch::Receiver<TaskObservation>,
    ) -> Option<()> {
        let (spool, container) = (self.spools.of(context), context.spec.containers.get(context.index)?);
        let mut reaches = async |status: ContainerStatus| -> Option<ContainerObservation> {
            let has = |container: &ContainerObservation| {
                container.status == status || container.status == ContainerStatus::Stopped
            };
            let seen = task.wait_for(|task| task.containers.get(context.index).is_some_and(has)).await;
            seen.ok()?.containers.get(context.index).cloned()
        };
        let runtime_id = reaches(ContainerStatus::Running).await?.runtime_id.unwrap_or_default();
        let origin = Origin { task: context.task, container: container.name.clone(), runtime_id };
        let is_due = stored_log(container).is_some() && !spool.is_delivered(Consumer::Server);
        if is_due {
            let _ = spool.address(&origin);
            self.arrivals.lock().push((spool.clone(), origin.clone()));
            self.spools_changed.notify_one();
        }
        let has_started = reaches(ContainerStatus::Stopped).await?.timeline.started_at.is_some();
        let mut has_warned = false;
        while !spool.has_ended()
            && let Err(error) = runtime.end_output(context, has_started).await
        {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("cannot take the last output of task {} yet: {error}", context.task);
            }
            sleep(BACKOFF.longest).await;
        }
        self.spools_changed.notify_one();
        // The first try may have met a full disk, or the spool may have been made again since.
        is_due.then(|| spool.address(&origin))?.ok()
    }
}

/// Runs for as long as the agent does, and may be dropped at any point.
pub(super) async fn run(shared: Arc<Shared>) {
    let (shipper, mut open_spools, mut socket) = (&shared.shipper, OpenSpools::default(), None);
    let mut used = tokio::time::Instant::now();
    loop {
        open_spools.extend(std::mem::take(&mut *shipper.arrivals.lock()));
        let Ok((shipment, rest)) = blocking(move || Ok((open_spools.shipment(), open_spools))).await else {
            return;
        };
        open_spools = rest;
        if let Some(shipment) = &shipment {
            shipper.deliver(&mut socket, shipment).await;
            used = tokio::time::Instant::now();
        } else if used.elapsed() > IDLE_TIMEOUT {
            socket = None;
        }
        match shipment {
            Some(shipment) if shipment.may_have_more => {}
            _ if open_spools.is_empty() && socket.is_none() => shipper.spools_changed.notified().await,
            _ => _ = timeout(BATCH_DELAY, shipper.spools_changed.notified()).await,
        }
    }
}

/// This is begun for each task, new or adopted. It may be dropped at any point.
pub(super) fn follow(shared: Arc<Shared>, task: Handle) -> impl Future<Output = ()> {
    let ended = CancellationToken::new();
    // Now, not when this is polled, or an adopted task that is due for removal could get there first.
    shared.shipper.captures.lock().insert(task.assignment.task, ended.clone());
    async move {
        let spools =
            task.targets.iter().map(|target| shared.shipper.follow_spool(target, task.observation.clone()));
        ended.run_until_cancelled(join_all(spools)).await;
        ended.cancel();
    }
}

/// Whoever sees that a task has stopped may read its output at once, so the report of that waits for this.
pub(super) fn last_lines_stored(task: &Handle) -> impl Future<Output = ()> + use<> {
    let contexts = task.targets.iter().map(|target| &target.context);
    let stored =
        contexts.filter(|context| context.spec.containers.get(context.index).and_then(stored_log).is_some());
    let spools: Vec<_> = stored.map(|context| task.runtimes.spools().of(context)).collect();
    async move {
        let _ = timeout(
            LAST_LINES_TIMEOUT,
            join_all(spools.iter().map(|spool| spool.delivered(Consumer::Server))),
        )
        .await;
    }
}
