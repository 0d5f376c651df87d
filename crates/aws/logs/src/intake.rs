//! Receives containers' output from their nodes. One writer commits many nodes' shipments together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::response::Response;
use stowline_engine::now;
use stowline_gateway::node::{self, Node};
use stowline_gateway::{ApiError, Leader};
use stowline_model::id::InstanceId;
use stowline_model::stream::{Batch, MAX_SHIPMENT_BATCHES, MAX_SHIPMENT_BYTES, Receipt};
use stowline_store::logs::sources;
use stowline_store::sql::Sql;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;

use crate::tasks::look_up_tasks;
use crate::{Logs, names, unavailable};

const SHIPMENTS_PER_COMMIT: usize = 32;
/// A commit takes no more shipments once it has this much, since all of it must fit in SQLite's write-ahead log.
const COMMIT_BYTES: usize = 2 << 20;
/// A node closes its connection sooner than this when it has nothing to send.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

struct Shipment {
    /// Each batch is paired with the names of its group and its stream.
    batches: Vec<(Batch, (String, String))>,
    bytes: usize,
    stored: oneshot::Sender<Result<(), ApiError>>,
}

pub(crate) struct Queue {
    sender: mpsc::Sender<Shipment>,
    receiver: Mutex<mpsc::Receiver<Shipment>>,
}

impl Default for Queue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(SHIPMENTS_PER_COMMIT);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

pub(crate) async fn accept(
    State(leader): State<Arc<Leader>>,
    Node(node): Node,
    upgrade: WebSocketUpgrade,
) -> Response {
    let upgrade =
        node::limited(upgrade).max_frame_size(MAX_SHIPMENT_BYTES).max_message_size(MAX_SHIPMENT_BYTES);
    upgrade.on_upgrade(move |socket| async move {
        leader.closing.run_until_cancelled(serve(&leader, node, socket)).await;
    })
}

async fn serve(leader: &Leader, node: InstanceId, mut socket: WebSocket) -> Option<()> {
    loop {
        let Message::Text(text) = timeout(IDLE_TIMEOUT, socket.recv()).await.ok()??.ok()? else { continue };
        // A node that was deregistered has lost its key, even on a connection that it had open.
        let is_active = leader
            .engine
            .view(|control, _| control.any_instance(node).map(|instance| instance.is_registered()));
        is_active.await.ok()?.filter(|&active| active)?;
        let receipt = match receive(leader, node, &text).await {
            Ok(()) => Receipt::Taken,
            Err(error) => Receipt::Failed { reason: error.body.message },
        };
        timeout(IDLE_TIMEOUT, socket.send(Message::text(serde_json::to_string(&receipt).ok()?)))
            .await
            .ok()?
            .ok()?;
    }
}

/// Stores one shipment. A batch for another node's task is discarded, since sending it again would not help.
async fn receive(leader: &Leader, node: InstanceId, text: &str) -> Result<(), ApiError> {
    let batches: Vec<Batch> = serde_json::from_str(text).map_err(ApiError::invalid)?;
    if batches.len() > MAX_SHIPMENT_BATCHES {
        return Err(ApiError::invalid(format!(
            "A shipment can have at most {MAX_SHIPMENT_BATCHES} batches."
        )));
    }
    let tasks = look_up_tasks(leader, batches.iter().map(|batch| batch.task).collect()).await?;
    let addressed = batches.into_iter().filter_map(|batch| {
        let names = match tasks.get(&batch.task) {
            Some(known) if known.task.instance != node => None,
            Some(known) => {
                names::destination(&known.launch.spec, batch.task, &batch.container, &batch.runtime_id)
            }
            None => names::stranded_destination(node, batch.task, &batch.container),
        };
        Some((batch, names?))
    });
    let (stored, outcome) = oneshot::channel();
    let shipment = Shipment { batches: addressed.collect(), bytes: text.len(), stored };
    leader.state::<Logs>().queue.sender.send(shipment).await.map_err(unavailable)?;
    outcome.await.map_err(unavailable)?
}

pub(crate) async fn write_shipments(logs: &Logs) {
    let mut queue = logs.queue.receiver.lock().await;
    while let Some(first) = queue.recv().await {
        let (mut bytes, mut shipments) = (first.bytes, vec![first]);
        while bytes < COMMIT_BYTES
            && shipments.len() < SHIPMENTS_PER_COMMIT
            && let Ok(next) = queue.try_recv()
        {
            bytes += next.bytes;
            shipments.push(next);
        }
        let batches: Vec<_> =
            shipments.iter_mut().flat_map(|shipment| std::mem::take(&mut shipment.batches)).collect();
        let tasks: BTreeSet<_> = batches.iter().map(|(batch, _)| batch.task).collect();
        let outcome = logs.add(move |sql: &mut dyn Sql| {
            for (batch, (group, stream)) in &batches {
                sources::take(sql, batch, group, stream, now().0)?;
            }
            Ok(())
        });
        let outcome = outcome.await;
        let failure = outcome.as_ref().err().map(|error| error.body.message.clone());
        let was_failing = std::mem::replace(&mut *logs.failure.lock(), failure).is_some();
        match (&outcome, was_failing) {
            (Err(error), false) => {
                tracing::warn!("{} (nodes keep their output meanwhile)", error.body.message)
            }
            (Ok(()), true) => tracing::info!("the log store works again"),
            _ => {}
        }
        for shipment in shipments {
            let _ = shipment.stored.send(outcome.clone());
        }
        for task in tasks {
            let _ = logs.arrivals.send(task);
        }
    }
}
