//! Sends the output of `awsfirelens` containers from their spools to their task's log router.
//!
//! A spool's position moves only once the router has taken the lines, so the router may start late, and either
//! side may restart. A batch whose answer was lost is sent again.

mod forward;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use stowline_lifecycle::retry::Retries;
use stowline_model::link::{LogLine, OutputStream};
use stowline_model::observation::{ContainerStatus, TaskObservation};
use stowline_runtime::Context;
use stowline_runtime::output::{Consumer, Lines, Position};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::forward::{Client, RecordOrigin};
use super::Shared;
use super::calls::{Target, failed, with_timeout};
use super::task::Handle;
use crate::host;

/// Each record repeats its container's id and name, so empty lines make a message of up to 2 MB from this.
/// Fluent Bit takes 6 MB.
const BATCH_BYTES: usize = 64 << 10;
const READ_PAUSE: Duration = Duration::from_secs(5);

/// This is begun for each task, new or adopted. It may be dropped at any point.
pub(super) async fn follow(shared: Arc<Shared>, task: Handle) {
    let routed = task.targets.iter().filter(|target| target.context.spec.is_routed(target.context.index));
    let forwards = routed.map(|target| forward(&shared, target, task.observation.clone()));
    let mut observation = task.observation.clone();
    tokio::select! {
        _ = join_all(forwards) => {}
        // This returns once the task has been removed, and its spools with it.
        _ = observation.wait_for(|_| false) => {}
    }
}

/// This comes before a container's stop signal. A router first gets the last lines of the containers that have
/// stopped, for as long as its own stop may take.
pub(super) async fn flush_router(shared: &Shared, context: &Context) {
    let spec = &context.spec;
    let Some(router) = spec.containers.get(context.index).filter(|container| container.firelens.is_some())
    else {
        return;
    };
    let outlasted = spec.outlasted_by_router();
    let spools = spec.containers.iter().enumerate().filter_map(|(index, container)| {
        let spool = shared.runtimes.spools().named(context.task, &container.name);
        (outlasted.contains(&index) || (spec.is_routed(index) && spool.has_ended())).then_some(spool)
    });
    let own = router.stop_timeout_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let delivered = join_all(spools.map(|spool| async move { spool.delivered(Consumer::Router).await }));
    let _ = timeout(own.unwrap_or(shared.config.stop_timeout), delivered).await;
}

async fn forward(shared: &Shared, target: &Target, mut task: watch::Receiver<TaskObservation>) -> Option<()> {
    let context = &target.context;
    let ((router, settings), name) =
        (context.spec.router()?, &context.spec.containers.get(context.index)?.name);
    let mut client = Client::new(shared.runtimes.router_socket(context.task), settings.kind);
    let spool = shared.runtimes.spools().of(context);
    let (mut reader, mut source, mut has_warned) = (spool.consume(Consumer::Router), None, false);
    let has_ended = |task: &TaskObservation| {
        task.containers.get(router).is_some_and(|container| container.status == ContainerStatus::Stopped)
    };
    loop {
        let from = reader.position();
        let batch = match reader.next(BATCH_BYTES).await {
            Ok(batch) => batch?,
            Err(error) => {
                tracing::warn!("output of task {} waits for its log router: {error}", context.task);
                sleep(READ_PAUSE).await;
                continue;
            }
        };
        let (receipt, lines) = (batch.receipt(), with_notices(from, batch));
        if !lines.is_empty() {
            let source = match &source {
                Some(source) => source,
                None => source.insert(describe(target, &mut task).await?),
            };
            // Lines for a router that has gone are passed over, so that they hold up nothing.
            let is_sent = tokio::select! {
                biased;
                _ = task.wait_for(has_ended) => false,
                () = client.deliver(source, &lines) => true,
            };
            if !is_sent && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "the log router of task {} has stopped without the last output of container {name}, which \
                     only the server stores",
                    context.task
                );
            }
        }
        spool.acknowledge(Consumer::Router, receipt);
    }
}

/// Describes the container as Docker's `fluentd` driver names it. A host process goes by its name in the definition.
async fn describe(
    Target { runtime, context }: &Target,
    task: &mut watch::Receiver<TaskObservation>,
) -> Option<RecordOrigin> {
    let id = |task: &TaskObservation| task.containers.get(context.index)?.runtime_id.clone();
    let id = id(&*task.wait_for(|task| id(task).is_some()).await.ok()?)?;
    let own = &context.spec.containers.get(context.index)?.name;
    let (mut retries, began) = (Retries::while_unreachable(), Instant::now());
    let name = loop {
        match with_timeout(runtime.details(context)).await {
            Ok(details) => break details.name,
            Err(error) => match retries.pause_after(failed(error).kind, began.elapsed()) {
                Some(pause) => sleep(pause).await,
                None => break None,
            },
        }
    };
    let name = name.unwrap_or_else(|| own.clone());
    Some(RecordOrigin { tag: format!("{own}-firelens-{}", context.task), id, name: format!("/{name}") })
}

/// Returns the batch's lines, after a line for each kind of loss since `from`.
fn with_notices(from: Position, Lines { start, lines, .. }: Lines) -> Vec<LogLine> {
    let dropped = start.line.saturating_sub(from.line);
    let notices = [
        (dropped > 0).then(|| format!("{dropped} lines were dropped here")),
        (start.epoch != from.epoch).then(|| "lines may be missing here".to_owned()),
    ];
    let at = lines.first().map_or_else(host::now, |line| line.at);
    let notice = |text| LogLine { at, stream: OutputStream::Stderr, text: format!("[stowline] {text}") };
    notices.into_iter().flatten().map(notice).chain(lines).collect()
}
