//! The Docker labels that put a container in an endpoint feed.

use std::collections::BTreeMap;

/// This label puts a container in the Traefik feed when it is `true`.
pub const TRAEFIK_LABEL: &str = "traefik.enable";
/// Each of these labels holds a container port, and puts the container in the Prometheus feed.
pub const PROMETHEUS_LABELS: [&str; 2] = ["ECS_PROMETHEUS_EXPORTER_PORT", "prometheus.io/port"];

/// Returns whether a container with these labels appears in a feed.
pub fn is_advertised(labels: &BTreeMap<String, String>) -> bool {
    labels.iter().any(|(name, value)| {
        PROMETHEUS_LABELS.contains(&name.as_str())
            || (name.eq_ignore_ascii_case(TRAEFIK_LABEL)
                && ["true", "t", "1"].iter().any(|yes| value.trim().eq_ignore_ascii_case(yes)))
    })
}
