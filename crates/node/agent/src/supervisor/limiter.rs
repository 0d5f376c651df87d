//! Limits how many creates or starts the engine is given at once. They go in the order in which they came.
//!
//! More at once end no sooner in all, but make each wait for the others, and come nearer their timeouts.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const SLOTS_PER_PROCESSOR: usize = 4;
/// A call that takes longer frees its slot, so that a stuck mount holds up no other task.
const SLOT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct CallLimiter {
    free: Semaphore,
    slot_timeout: Duration,
}

impl CallLimiter {
    pub(super) fn new(processors: usize) -> Self {
        Self { free: Semaphore::new(processors * SLOTS_PER_PROCESSOR), slot_timeout: SLOT_TIMEOUT }
    }

    pub(super) async fn run<T>(&self, call: impl Future<Output = T>) -> T {
        let (slot, mut call) = (self.free.acquire().await, pin!(call));
        if let Ok(outcome) = timeout(self.slot_timeout, &mut call).await {
            return outcome;
        }
        drop(slot);
        call.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_call_waits_for_a_free_slot() {
        let limiter = CallLimiter { slot_timeout: Duration::MAX, ..CallLimiter::new(1) };
        let mut busy: Vec<_> = (0..4).map(|_| limiter.run(pending::<()>()).boxed()).collect();
        assert!(busy.iter_mut().all(|call| call.now_or_never().is_none()));
        let mut fifth = limiter.run(ready(5)).boxed();
        assert_eq!((&mut fifth).now_or_never(), None);
        busy.pop();
        assert_eq!(fifth.await, 5);
    }

    #[tokio::test]
    async fn a_stuck_call_gives_up_its_slot() {
        let limiter = CallLimiter { slot_timeout: Duration::ZERO, ..CallLimiter::new(1) };
        tokio::select! {
            biased;
            _ = join_all((0..4).map(|_| limiter.run(pending::<()>()))) => unreachable!(),
            fifth = limiter.run(ready(5)) => assert_eq!(fifth, 5),
        }
    }
}
