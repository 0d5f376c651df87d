//! The figures of each cluster, which only the leader has.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use stowline_control::{ClusterMetrics, Control};
use stowline_engine::now;
use stowline_model::observation::TaskStatus;

pub(super) struct ClusterFigures {
    cluster: String,
    counts: ClusterMetrics,
    tasks: [usize; 3],
}

/// Counts each cluster's nodes, tasks and services. This runs under the engine's lock.
pub(super) fn count(control: &Control) -> Vec<ClusterFigures> {
    let clusters = control.cluster_names(None).filter_map(|name| control.cluster(name).ok());
    let counted = clusters.map(|cluster| ClusterFigures {
        cluster: cluster.record.name.clone(),
        counts: control.cluster_metrics(cluster, now()),
        tasks: [TaskStatus::Pending, TaskStatus::Running, TaskStatus::Stopping]
            .map(|status| cluster.count(status)),
    });
    counted.collect()
}

pub(super) fn register(registry: &mut Registry, clusters: &[ClusterFigures]) {
    type Labels = [(&'static str, String); 2];
    let [nodes, tasks, services] = [(); 3].map(|()| Family::<Labels, Gauge>::default());
    let refusals = Family::<Labels, Counter>::default();
    for ClusterFigures { cluster, counts, tasks: [pending, running, stopping] } in clusters {
        let labels = |name, value: &str| [("cluster", cluster.clone()), (name, value.to_owned())];
        for (family, state, count) in [
            (&nodes, "active", counts.active),
            (&nodes, "draining", counts.draining),
            (&nodes, "impaired", counts.impaired),
            (&nodes, "disconnected", counts.disconnected),
            (&tasks, "pending", *pending),
            (&tasks, "running", *running),
            (&tasks, "stopping", *stopping),
            (&services, "steady", counts.steady),
            (&services, "degraded", counts.degraded),
            (&services, "changing", counts.changing),
            (&services, "blocked", counts.blocked),
            (&services, "failed", counts.failed),
        ] {
            family.get_or_create(&labels("state", state)).set(count as i64);
        }
        for (reason, &count) in &counts.refusals {
            refusals.get_or_create(&labels("reason", reason)).inc_by(count);
        }
    }
    registry.register("nodes", "Registered container instances", nodes);
    registry.register("tasks", "Tasks that have not stopped", tasks);
    registry.register("services", "Services that have not been deleted", services);
    registry.register("placement_failures", "Attempts that left a task unplaced", refusals);
}
