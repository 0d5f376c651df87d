//! The wording of reasons. Scripts match on ECS's beginnings and endings, so those are kept.

use std::time::Duration;

use stowline_model::id::TaskId;

const MAX_CHARACTERS: usize = 1024;

pub(crate) const ESSENTIAL_EXITED: &str = "Essential container in task exited";
pub(crate) const OUT_OF_MEMORY: &str = "OutOfMemoryError: Container killed due to memory usage";
pub(crate) const PROCESS_OUT_OF_MEMORY: &str =
    "OutOfMemoryError: A process was killed due to memory usage, and the container then exited";
pub(crate) const VANISHED: &str = "ContainerVanishedError: No container matching saved ID found";

pub(crate) fn clip(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.truncate(end);
    }
    text
}

pub(crate) fn failed_to_start(detail: &str) -> String {
    clip(format!("Task failed to start: {detail}"))
}

pub(crate) fn awaiting_handover(replaced: &[TaskId]) -> String {
    let tasks = Vec::from_iter(replaced.iter().map(|task| format!("task {task}"))).join(" and ");
    clip(format!("Waiting for {tasks} to stop, so that the data has one writer"))
}

/// Writes a duration in the largest unit that divides it, as settings are written.
pub(crate) fn duration(duration: Duration) -> String {
    let milliseconds = duration.as_millis();
    [(3_600_000, "h"), (60_000, "m"), (1000, "s")]
        .into_iter()
        .find(|(size, _)| milliseconds >= *size && milliseconds.is_multiple_of(*size))
        .map_or_else(|| format!("{milliseconds}ms"), |(size, unit)| format!("{}{unit}", milliseconds / size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_cut_between_characters() {
        assert_eq!(clip("é".repeat(2000)), "é".repeat(1024));
        assert_eq!(clip("short".to_owned()), "short");
    }

    #[test]
    fn durations_use_their_largest_whole_unit() {
        for (milliseconds, text) in [(10_800_000, "3h"), (120_000, "2m"), (90_000, "90s"), (1500, "1500ms")] {
            assert_eq!(duration(Duration::from_millis(milliseconds)), text);
        }
    }
}
