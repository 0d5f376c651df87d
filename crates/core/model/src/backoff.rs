//! The pauses between the attempts at something that keeps failing.

use std::time::Duration;

/// A pause that doubles with each failure, from `first` up to `longest`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    pub const fn constant(pause: Duration) -> Self {
        Self::new(pause, pause)
    }

    /// Returns the pause after a failure that `earlier_failures` others came before.
    pub fn pause(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest)
    }
}

/// Takes up to half off a pause, so that many clients do not retry together. `random` is from 0 to 1.
pub fn with_jitter(pause: Duration, random: f64) -> Duration {
    pause.mul_f64(0.5 + random / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap() {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
        let pauses = [0, 1, 2, 6, 7, u32::MAX].map(|failures| backoff.pause(failures).as_millis());
        assert_eq!(pauses, [50, 100, 200, 3200, 5000, 5000]);
    }
}
