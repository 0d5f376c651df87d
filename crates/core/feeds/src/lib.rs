//! The endpoint feeds: where a cluster's healthy containers are reached, for Traefik and Prometheus.
//!
//! A feed is a pure function of the endpoints, so the same state gives the same bytes. A container
//! whose labels cannot be honoured in full is left out of that feed, and the reason is kept.

mod endpoint;
mod prometheus;
#[cfg(test)]
mod tests;
mod traefik;

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;
use stowline_control::Control;
use stowline_model::service::Service;
use stowline_model::spec::{ContainerSpec, TaskSpec};
use stowline_model::time::Timestamp;
use stowline_wire::stowline::feeds::{Feed, FeedRefusal};

pub use self::endpoint::{Endpoint, endpoints};

/// A label error says why a container is left out of a feed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct LabelError {
    label: String,
    reason: String,
}

impl LabelError {
    fn new(label: &str, reason: impl Into<String>) -> Self {
        Self { label: label.to_owned(), reason: reason.into() }
    }
}

/// This counts the tasks that each label error keeps out, by definition and container.
#[derive(Default)]
struct Refusals(BTreeMap<(String, String, LabelError), usize>);

impl Refusals {
    fn add(&mut self, endpoint: &Endpoint, error: LabelError) {
        *self.0.entry((endpoint.definition(), endpoint.container().name.clone(), error)).or_default() += 1;
    }
}

/// Returns a message for each container whose labels alone would leave it without its routes in Traefik.
pub fn refused_labels(spec: &TaskSpec) -> impl Iterator<Item = String> {
    spec.containers
        .iter()
        .filter_map(|container| Some(refusal(container, traefik::first_mistake(spec, container)?)))
}

/// Says why an update must fail, if its routers name a service or a middleware that nothing in the cluster
/// defines.
pub fn undefined_name(
    control: &Control,
    service: &Service,
    spec: &TaskSpec,
    now: Timestamp,
) -> Option<String> {
    let (container, error) = traefik::first_undefined(control, service, spec, now)?;
    Some(format!("Traefik cannot be offered {}", refusal(container, error)))
}

fn refusal(container: &ContainerSpec, LabelError { label, reason }: LabelError) -> String {
    format!("container {} for its label {label}: {reason}", container.name)
}

pub fn render(feed: Feed, endpoints: &[Endpoint]) -> (Value, Vec<FeedRefusal>) {
    let mut refusals = Refusals::default();
    let document = match feed {
        Feed::Traefik => traefik::document(endpoints, &mut refusals),
        Feed::Prometheus => prometheus::document(endpoints, &mut refusals),
    };
    let refusals = refusals.0.into_iter().map(|((task_definition, container, error), tasks)| FeedRefusal {
        feed,
        task_definition,
        container,
        label: error.label,
        reason: error.reason,
        tasks,
    });
    (document, refusals.collect())
}

/// Encodes a feed as JSON. Traefik reads it as YAML, so the characters that YAML refuses or alters are
/// escaped.
pub fn encode(document: &Value) -> String {
    let mut text = String::new();
    for c in document.to_string().chars() {
        if matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}
