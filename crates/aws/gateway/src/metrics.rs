//! Counts requests for Prometheus, for the whole process and across terms.
//!
//! A label's values are fixed words or the names of operations that are served.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use stowline_engine::metrics::SECONDS;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub static EVENTS: LazyLock<Events> = LazyLock::new(|| Events {
    requests: Family::default(),
    request_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
    forwarded_requests: Counter::default(),
    refused_connections: Counter::default(),
    terms: Counter::default(),
});

pub struct Events {
    requests: Family<Labels<3>, Counter>,
    request_seconds: Family<Labels<2>, Histogram>,
    pub(crate) forwarded_requests: Counter,
    pub refused_connections: Counter,
    pub terms: Counter,
}

impl Events {
    pub fn request(
        &self,
        (api, operation): (&'static str, &'static str),
        outcome: &'static str,
        took: Duration,
    ) {
        let labels = [("api", api), ("operation", operation)];
        self.requests.get_or_create(&[labels[0], labels[1], ("outcome", outcome)]).inc();
        self.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("requests", "Operations that this server answered", self.requests.clone());
        registry.register("request_duration_seconds", "Time to an answer", self.request_seconds.clone());
        for (name, help, counter) in [
            ("forwarded_requests", "Operations that were passed to the leader", &self.forwarded_requests),
            ("refused_connections", "Connections beyond the limit", &self.refused_connections),
            ("terms", "Times that this server has begun to lead", &self.terms),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}
