//! Prometheus's HTTP service discovery: one target for each labelled container.

use serde_json::{Value, json};
use stowline_definition::feed_labels::PROMETHEUS_LABELS;
use stowline_model::resources::Protocol;

use crate::endpoint::{self, Endpoint};
use crate::{LabelError, Refusals};

pub(crate) fn document(endpoints: &[Endpoint], refusals: &mut Refusals) -> Value {
    let mut groups = Vec::new();
    for endpoint in endpoints {
        match group(endpoint) {
            Ok(group) => groups.extend(group),
            Err(error) => refusals.add(endpoint, error),
        }
    }
    groups.into()
}

fn group(endpoint: &Endpoint) -> Result<Option<Value>, LabelError> {
    let (launch, container) = (&endpoint.launch, endpoint.container());
    let first_of = |names: &[&str]| {
        let found = names.iter().find_map(|&name| container.docker.labels.get_key_value(name));
        found.map(|(name, value)| (name.as_str(), value.trim()))
    };
    let declined =
        first_of(&["prometheus.io/scrape"]).is_some_and(|(_, value)| value.eq_ignore_ascii_case("false"));
    let Some((label, port)) = first_of(&PROMETHEUS_LABELS).filter(|_| !declined) else { return Ok(None) };
    let target = endpoint::port(port)
        .and_then(|port| endpoint.address(Some(port), Protocol::Tcp))
        .map_err(|reason| LabelError::new(label, reason))?;
    let scheme = first_of(&["prometheus.io/scheme"]);
    if let Some((label, _)) = scheme.filter(|(_, scheme)| !["http", "https"].contains(scheme)) {
        return Err(LabelError::new(label, "expected http or https"));
    }
    let mut labels = json!({
        "container_name": container.name,
        "TaskClusterName": launch.cluster,
        "TaskDefinitionFamily": launch.spec.family,
        "TaskRevision": launch.spec.revision.to_string(),
        "TaskGroup": launch.group,
        "TaskId": endpoint.task.to_string(),
    });
    let value_of = |names: &[&str]| first_of(names).map(|(_, value)| value);
    for (name, value) in [
        ("ServiceName", launch.owner.and(launch.group.strip_prefix("service:"))),
        ("job", value_of(&["ECS_PROMETHEUS_JOB_NAME"])),
        ("__metrics_path__", value_of(&["ECS_PROMETHEUS_METRICS_PATH", "prometheus.io/path"])),
        ("__scheme__", scheme.map(|(_, scheme)| scheme)),
    ] {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            labels[name] = value.into();
        }
    }
    Ok(Some(json!({"targets": [target], "labels": labels})))
}
