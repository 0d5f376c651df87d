//! The figures of the log store. They are kept in it, so no restart or change of leader loses a count.

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use stowline_store::logs::Totals;

pub(super) fn register(registry: &mut Registry, totals: Totals) {
    for (name, help, count) in [
        (
            "dropped_log_lines",
            "Lines of containers' output that never reached the store",
            totals.dropped_lines,
        ),
        ("log_gaps", "Places where a node lost output that it could not count", totals.gaps),
        ("removed_log_events", "Stored events that were removed to make room", totals.removed_events),
    ] {
        registry.register(name, help, ConstCounter::new(count.cast_unsigned()));
    }
    let reset_at = totals.reset_at.unwrap_or(0) / 1000;
    for (name, help, value) in [
        ("stored_log_bytes", "What stored logs take, as --max-log-size counts it", totals.stored_bytes),
        ("log_store_reset_time_seconds", "When a damaged log store was set aside, or 0", reset_at),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}
