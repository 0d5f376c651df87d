//! The chores that a task's pause container and cgroup bring, which the lifecycle knows nothing of.

use stowline_runtime::Exit;
use tokio::sync::mpsc;

use super::operations::{Target, patiently, promptly};
use super::task::Command;

/// Without it the other containers would run on with no network, so its end is the task's.
pub(super) async fn watch_pause(Target { runtime, context }: Target, task: mpsc::UnboundedSender<Command>) {
    let fate = match patiently(|| runtime.sandbox().wait_for_pause(&context)).await {
        Ok(Exit { code: Some(code), .. }) => format!("exited with code {code}"),
        Ok(Exit { code: None, .. }) => "was removed".to_owned(),
        Err(error) => format!("is lost: {error}"),
    };
    let reason = format!("The pause container, which holds the task's namespaces, {fate}");
    let _ = task.send(Command::Abandon(reason));
}

/// What this leaves goes when the task is removed.
pub(super) async fn free(Target { runtime, context }: Target) {
    if let Err(error) = patiently(|| promptly(runtime.sandbox().release(&context))).await {
        tracing::warn!("cannot stop the pause container of task {}: {error}", context.task);
    }
}
