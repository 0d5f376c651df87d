//! How far a pull is, as a pending container's `reason` tells it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// An agent samples the progress of a pull this often.
pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const LEAD: &str = "Pulling its image: ";

/// Docker gives a layer's size only once its download begins, so the total may grow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullProgress {
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// `queued_layers` holds layers that are not in the total yet.
    pub queued_layers: usize,
}

impl PullProgress {
    pub fn reason(self) -> String {
        let done = self.done_bytes.min(self.total_bytes);
        let percent = u128::from(done) * 100 / u128::from(self.total_bytes.max(1));
        let rest = match self.queued_layers {
            0 if done == self.total_bytes => ", unpacking".to_owned(),
            0 => String::new(),
            1 => ", and 1 more layer".to_owned(),
            count => format!(", and {count} more layers"),
        };
        let [done, total] = [done, self.total_bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
        format!("{LEAD}{done:.1} of {total:.1} MiB ({percent}%){rest}")
    }
}

/// Returns the figures in a reason that [`PullProgress::reason`] wrote, and their percentage.
pub fn read(reason: &str) -> Option<(&str, u8)> {
    let figures = reason.strip_prefix(LEAD)?;
    Some((figures, figures.split_once('(')?.1.split_once('%')?.0.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_gives_back_its_figures() {
        for (done_bytes, queued_layers, expected) in [
            (1 << 20, 0, ("1.0 of 4.0 MiB (25%)", 25)),
            (3 << 19, 2, ("1.5 of 4.0 MiB (37%), and 2 more layers", 37)),
            (u64::MAX, 0, ("4.0 of 4.0 MiB (100%), unpacking", 100)),
        ] {
            let reason = PullProgress { done_bytes, total_bytes: 4 << 20, queued_layers }.reason();
            assert_eq!(read(&reason), Some(expected));
        }
        assert_eq!(read("Waiting for db:HEALTHY (50%)"), None);
    }
}
