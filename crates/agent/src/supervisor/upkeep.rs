//! Background chores: noticing an engine that appears, and removing what no task owns.

use std::sync::Arc;
use std::time::Duration;

use stowline_runtime::Error;
use tokio::time::sleep;

use super::operations::promptly;
use super::{News, Shared};

const ENGINE_PAUSE: Duration = Duration::from_secs(2);
const SWEEP_PAUSE: Duration = Duration::from_secs(600);
const SWEEP_RETRY_PAUSE: Duration = Duration::from_secs(10);

/// An engine that goes away later stays advertised, since that is taken for a passing fault.
pub(super) async fn await_engine(shared: Arc<Shared>) {
    loop {
        sleep(ENGINE_PAUSE).await;
        if let Ok(engine) = shared.runtimes.find_engine().await {
            tracing::info!("found Docker {}", engine.version);
            let _ = shared.news.send(News::Engine(engine));
            return;
        }
    }
}

/// A create that outran its commit, or that finished after its task was removed, leaves a stray.
pub(super) async fn sweep_strays(shared: Arc<Shared>) {
    loop {
        let result = sweep(&shared).await.inspect_err(|error| tracing::debug!("cannot sweep: {error}"));
        sleep(if result.is_ok() { SWEEP_PAUSE } else { SWEEP_RETRY_PAUSE }).await;
    }
}

async fn sweep(shared: &Shared) -> Result<(), Error> {
    let mut result = Ok(());
    for task in promptly(shared.runtimes.tasks()).await? {
        // Held through the removal, so that the same task cannot begin again under it.
        let owned = shared.owned.lock().await;
        if !owned.contains(&task) {
            tracing::info!("removing the containers of task {task}, which the journal does not know");
            result = result.and(promptly(shared.runtimes.remove_task(task)).await);
        }
    }
    result
}
