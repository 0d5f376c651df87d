//! Keeps the log store in bounds, in steps between which other work gets its turn.

use std::time::Duration;

use stowline_engine::now;
use stowline_gateway::{ApiError, Leader};
use stowline_store::logs::{LogDatabase, groups, prune, sources};
use stowline_store::sql::Sql;
use tokio::time::{sleep, timeout};

use crate::Logs;
use crate::tasks::look_up_tasks;

const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const FORGET_INTERVAL: Duration = Duration::from_secs(3600);
/// A task that the store does not know may be stranded and still writing, so its source is kept this long.
const STRANDED_RETENTION_MILLISECONDS: i64 = 90 * stowline_store::logs::DAY_MILLISECONDS;
const STEP_PAUSE: Duration = Duration::from_millis(10);
const ROWS_PER_STEP: usize = 200;

pub(crate) async fn prune(logs: &Logs) {
    let mut was_failing = false;
    loop {
        let outcome = prune_once(logs).await;
        if let (Err(error), false) = (&outcome, was_failing) {
            tracing::warn!("cannot prune stored logs: {}", error.body.message);
        }
        was_failing = outcome.is_err();
        // The pause makes a burst of changes, as from Terraform, cause only a few passes.
        sleep(Duration::from_secs(1)).await;
        tokio::select! {
            _ = timeout(PRUNE_INTERVAL, logs.needs_pruning.notified()) => {}
            () = wait_for_low_disk(logs) => {}
        }
    }
}

/// Returns when the disk has less free space than logs should leave.
async fn wait_for_low_disk(logs: &Logs) {
    while logs.call(|database| Ok(database.is_short_of_room())).await != Ok(true) {
        sleep(DISK_CHECK_INTERVAL).await;
    }
}

async fn repeat(
    logs: &Logs,
    step: impl Fn(&LogDatabase) -> Result<bool, stowline_store::Error> + Clone + Send + 'static,
) -> Result<(), ApiError> {
    while logs.call(step.clone()).await? {
        sleep(STEP_PAUSE).await;
    }
    Ok(())
}

async fn prune_once(logs: &Logs) -> Result<(), ApiError> {
    repeat(logs, |database| database.free(prune::deleted)).await?;
    let mut after = String::new();
    loop {
        let found = logs
            .read(move |sql: &mut dyn Sql| Ok(groups::list(sql, "", &[], &after, ROWS_PER_STEP)?))
            .await?;
        let Some(last) = found.last() else { break };
        after = last.name.clone();
        for group in found.into_iter().filter(|group| group.retention_days.is_some() && group.bytes > 0) {
            // The group is looked up at each step, as its retention may have been raised meanwhile.
            let expire = move |sql: &mut dyn Sql| {
                groups::find(sql, &group.name)?
                    .map_or(Ok(false), |group| prune::expired(sql, &group, now().0))
            };
            repeat(logs, move |database| database.free(&expire)).await?;
        }
    }
    let max_bytes = logs.max_bytes;
    repeat(logs, move |database| database.trim(max_bytes, now().0)).await?;
    repeat(logs, LogDatabase::shrink).await
}

/// Drops the sources of tasks that can no longer be described, and then their empty streams.
pub(crate) async fn forget_tasks(leader: &Leader) {
    loop {
        if let Err(error) = forget_once(leader).await {
            tracing::debug!("cannot forget old tasks' log streams: {}", error.body.message);
        }
        sleep(FORGET_INTERVAL).await;
    }
}

async fn forget_once(leader: &Leader) -> Result<(), ApiError> {
    let mut after = 0;
    loop {
        let since = now().0 - STRANDED_RETENTION_MILLISECONDS;
        let finished = move |sql: &mut dyn Sql| Ok(sources::finished(sql, after, since, ROWS_PER_STEP)?);
        let mut found = leader.state::<Logs>().read(finished).await?;
        let Some(last) = found.last() else { break };
        after = last.0;
        let known = look_up_tasks(leader, found.iter().filter_map(|(_, task)| *task).collect()).await?;
        found.retain(|(_, task)| !task.is_some_and(|task| known.contains_key(&task)));
        let forget =
            move |sql: &mut dyn Sql| Ok(found.iter().try_for_each(|(id, _)| sources::forget(sql, *id))?);
        leader.state::<Logs>().write(forget).await?;
        sleep(STEP_PAUSE).await;
    }
    let mut next = Some(0);
    while let Some(after) = next {
        next =
            leader.state::<Logs>().write(move |sql: &mut dyn Sql| Ok(prune::abandoned(sql, after)?)).await?;
        sleep(STEP_PAUSE).await;
    }
    Ok(())
}
