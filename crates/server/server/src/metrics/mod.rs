//! What a server tells Prometheus about itself.
//!
//! Events are counted as they happen, for the whole process and across terms. Everything else is read at
//! the scrape. A label's values are fixed words, operations that are served, or clusters' names.

mod fleet;
mod logs;
mod process;
mod scrape;
pub mod shapes;
mod tokens;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use stowline_model::record::Changes;

pub(crate) use self::scrape::serve;
pub(crate) use self::tokens::{CONSTANT as TOKENS_CONSTANT, Tokens};
use crate::api::table::{Route, routes};

pub(crate) const ROUTES: &[Route] = &routes! {
    Admin Global shapes::CreateMetricsToken => tokens::create,
    Admin Global shapes::RevokeMetricsTokens => tokens::revoke,
};

const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) static EVENTS: LazyLock<Events> = LazyLock::new(|| Events {
    requests: Family::default(),
    request_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
    commit_seconds: Histogram::new(SECONDS),
    commit_rows: Histogram::new(exponential_buckets(1.0, 4.0, 9)),
    failed_commits: Counter::default(),
    forwarded_requests: Counter::default(),
    refused_connections: Counter::default(),
    terms: Counter::default(),
});

pub(crate) struct Events {
    requests: Family<Labels<3>, Counter>,
    request_seconds: Family<Labels<2>, Histogram>,
    commit_seconds: Histogram,
    commit_rows: Histogram,
    failed_commits: Counter,
    pub(crate) forwarded_requests: Counter,
    pub(crate) refused_connections: Counter,
    pub(crate) terms: Counter,
}

impl Events {
    pub(crate) fn request(
        &self,
        (api, operation): (&'static str, &'static str),
        outcome: &'static str,
        took: Duration,
    ) {
        let labels = [("api", api), ("operation", operation)];
        self.requests.get_or_create(&[labels[0], labels[1], ("outcome", outcome)]).inc();
        self.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    /// Makes the commit, and counts it.
    pub(crate) fn commit<T, E>(
        &self,
        changes: &Changes,
        commit: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let began = Instant::now();
        let done = commit().inspect_err(|_| _ = self.failed_commits.inc())?;
        self.commit_seconds.observe(began.elapsed().as_secs_f64());
        let Changes { records, launches, tasks, receipts, history, audit } = changes;
        let rows =
            records.len() + launches.len() + tasks.len() + receipts.len() + history.len() + audit.len();
        self.commit_rows.observe(rows as f64);
        Ok(done)
    }

    fn register(&self, registry: &mut Registry) {
        registry.register("requests", "Operations that this server answered", self.requests.clone());
        registry.register("request_duration_seconds", "Time to an answer", self.request_seconds.clone());
        registry.register("commit_duration_seconds", "Time to commit a batch", self.commit_seconds.clone());
        registry.register("commit_rows", "Rows in a committed batch", self.commit_rows.clone());
        for (name, help, counter) in [
            (
                "failed_commits",
                "Commits that failed, after which the state is reloaded",
                &self.failed_commits,
            ),
            ("forwarded_requests", "Operations that were passed to the leader", &self.forwarded_requests),
            ("refused_connections", "Connections beyond the limit", &self.refused_connections),
            ("terms", "Times that this server has begun to lead", &self.terms),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}
