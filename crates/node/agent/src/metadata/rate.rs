//! How often one task may ask.

use std::time::Instant;

/// The value of `ECS_TASK_METADATA_RPS_LIMIT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// The number of requests in a second.
    pub steady: u32,
    pub burst: u32,
}

pub(super) struct Bucket {
    rate: Rate,
    tokens: f64,
    filled_at: Instant,
}

impl Bucket {
    pub(super) fn full(rate: Rate, now: Instant) -> Self {
        Self { rate, tokens: rate.burst.into(), filled_at: now }
    }

    pub(super) fn take(&mut self, now: Instant) -> bool {
        let earned =
            now.saturating_duration_since(self.filled_at).as_secs_f64() * f64::from(self.rate.steady);
        (self.tokens, self.filled_at) = ((self.tokens + earned).min(self.rate.burst.into()), now);
        let has_one = self.tokens >= 1.0;
        self.tokens -= f64::from(u8::from(has_one));
        has_one
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_and_rest_earns_no_more_than_a_burst() {
        let start = Instant::now();
        let mut bucket = Bucket::full(Rate { steady: 4, burst: 6 }, start);
        let granted = [0, 500, 60_000].map(|milliseconds| {
            (0..100).filter(|_| bucket.take(start + Duration::from_millis(milliseconds))).count()
        });
        assert_eq!(granted, [6, 2, 6]);
    }
}
