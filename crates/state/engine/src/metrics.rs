//! Counts commits for Prometheus, for the whole process and across terms.

use std::sync::LazyLock;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use stowline_model::record::Changes;

/// Every histogram of durations has these buckets.
pub const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

pub static COMMITS: LazyLock<Commits> = LazyLock::new(|| Commits {
    seconds: Histogram::new(SECONDS),
    rows: Histogram::new(exponential_buckets(1.0, 4.0, 9)),
    failed: Counter::default(),
});

pub struct Commits {
    seconds: Histogram,
    rows: Histogram,
    failed: Counter,
}

impl Commits {
    /// Makes the commit, and counts it.
    pub(crate) fn record<T, E>(
        &self,
        changes: &Changes,
        commit: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let began = Instant::now();
        let done = commit().inspect_err(|_| _ = self.failed.inc())?;
        self.seconds.observe(began.elapsed().as_secs_f64());
        let Changes { records, launches, tasks, receipts, history, audit, tables } = changes;
        let rows = records.len()
            + launches.len()
            + tasks.len()
            + receipts.len()
            + history.len()
            + audit.len()
            + tables.len();
        self.rows.observe(rows as f64);
        Ok(done)
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("commit_duration_seconds", "Time to commit a batch", self.seconds.clone());
        registry.register("commit_rows", "Rows in a committed batch", self.rows.clone());
        let help = "Commits that failed, after which the state is reloaded";
        registry.register("failed_commits", help, self.failed.clone());
    }
}
