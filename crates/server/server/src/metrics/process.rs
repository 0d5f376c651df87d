//! The usual `process_*` figures. They come from `/proc`, so other systems than Linux have none.

use std::fs;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// This is `USER_HZ`, which is the same on every architecture that Rust builds for.
const TICKS_PER_SECOND: f64 = 100.0;

/// Returns the first number on the line that begins with `label`.
fn labelled(path: &str, label: &str) -> Option<f64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

pub(super) fn register(registry: &mut Registry) {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // Fields are numbered as in proc(5). The second is the program's name, which may hold spaces.
    let seconds = |field: usize| {
        let ticks: f64 = stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()?;
        Some(ticks / TICKS_PER_SECOND)
    };
    if let Some((user, system)) = seconds(14).zip(seconds(15)) {
        registry.register("process_cpu_seconds", "User and system time", ConstCounter::new(user + system));
    }
    let resident = labelled("/proc/self/status", "VmRSS:").map(|kibibytes| kibibytes * 1024.0);
    let started = labelled("/proc/stat", "btime").zip(seconds(22)).map(|(boot, since)| boot + since);
    let open = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory", resident),
        ("process_start_time_seconds", "When the process started, since 1970", started),
        ("process_open_fds", "Open files and sockets", open),
        ("process_max_fds", "The limit on those", labelled("/proc/self/limits", "Max open files")),
    ] {
        value.into_iter().for_each(|value| registry.register(name, help, ConstGauge::new(value)));
    }
}
