//! Lets a few creates or starts at the engine at a time, in the order that they came.
//!
//! More at once end no sooner in all, but make each wait for the others, and come nearer their timeouts.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const TURNS_PER_PROCESSOR: usize = 4;
/// A call that takes longer goes on without its turn, so that a stuck mount holds up no other task.
const LONGEST_TURN: Duration = Duration::from_secs(10);

pub(super) struct Turns {
    free: Semaphore,
    longest: Duration,
}

impl Turns {
    pub(super) fn new(processors: usize) -> Self {
        Self { free: Semaphore::new(processors * TURNS_PER_PROCESSOR), longest: LONGEST_TURN }
    }

    pub(super) async fn take<T>(&self, call: impl Future<Output = T>) -> T {
        let (turn, mut call) = (self.free.acquire().await, pin!(call));
        if let Ok(outcome) = timeout(self.longest, &mut call).await {
            return outcome;
        }
        drop(turn);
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
    async fn a_call_waits_for_a_free_turn() {
        let turns = Turns { longest: Duration::MAX, ..Turns::new(1) };
        let mut busy: Vec<_> = (0..4).map(|_| turns.take(pending::<()>()).boxed()).collect();
        assert!(busy.iter_mut().all(|call| call.now_or_never().is_none()));
        let mut fifth = turns.take(ready(5)).boxed();
        assert_eq!((&mut fifth).now_or_never(), None);
        busy.pop();
        assert_eq!(fifth.await, 5);
    }

    #[tokio::test]
    async fn a_stuck_call_gives_up_its_turn() {
        let turns = Turns { longest: Duration::ZERO, ..Turns::new(1) };
        tokio::select! {
            biased;
            _ = join_all((0..4).map(|_| turns.take(pending::<()>()))) => unreachable!(),
            fifth = turns.take(ready(5)) => assert_eq!(fifth, 5),
        }
    }
}
