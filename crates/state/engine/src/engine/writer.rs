//! The thread that takes the commit loop's turns: it commits batches, reloads the store and deletes old rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use stowline_control::commit_loop::{Commit, RELOAD_PAUSE, Turn, Unavailable};
use stowline_control::{Control, Limits, TableType};
use stowline_model::time::Timestamp;
use stowline_store::Store;

use super::{BatchOutcome, Engine, Retention, State, deposed, load, shutting_down};
use crate::metrics::COMMITS;
use crate::now;

/// A failed commit is not logged if it comes this soon after another.
const FAILURE_LOG_GAP: Duration = Duration::from_secs(10);
const MAX_PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const MIN_PRUNE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Store,
    pub(super) tables: Vec<TableType>,
    pub(super) limits: Limits,
    pub(super) retention: Retention,
    pub(super) tick: fn(&mut Control, Timestamp),
    pub(super) next_prune: Instant,
}

impl Writer {
    pub(super) fn run(mut self) {
        let engine = Arc::clone(&self.engine);
        let mut state = engine.state.lock();
        loop {
            if !engine.lease.holds() {
                state.step(|commit_loop, _| commit_loop.fail(deposed()));
                break;
            }
            if Instant::now() >= self.next_prune {
                MutexGuard::unlocked(&mut state, || self.prune());
            }
            match state.step(|commit_loop, now| commit_loop.next_turn(now, self.tick)) {
                Turn::Commit(commit) => self.commit(&mut state, commit),
                Turn::Sleep(pause) => {
                    let until_prune = self.next_prune.saturating_duration_since(Instant::now());
                    engine.work.wait_for(&mut state, pause.min(until_prune));
                }
                Turn::Reload(pause) => self.reload(&mut state, pause),
                Turn::Stop => break,
            }
        }
        state.step(|commit_loop, _| commit_loop.fail(shutting_down()));
        engine.links.close_all();
    }

    /// Replies and effects go out before the lock is taken again, so they do not wait for a long decision.
    fn commit(&mut self, state: &mut MutexGuard<'_, State>, commit: Commit<BatchOutcome>) {
        let failure = MutexGuard::unlocked(state, || {
            let changes = commit.changes();
            if !changes.is_empty()
                && let Err(error) = COMMITS.record(changes, || self.store.commit(changes))
            {
                return Some((commit, error));
            }
            let effects = commit.succeeded();
            if self.engine.lease.holds() {
                self.engine.links.dispatch(effects);
            }
            self.engine.commits.send_replace(());
            None
        });
        let Some((commit, error)) = failure else { return };
        let cause = Unavailable(error.to_string());
        let gap = state.step(|commit_loop, now| commit_loop.commit_failed(commit, cause, now.uptime));
        if gap.is_none_or(|gap| gap > FAILURE_LOG_GAP) {
            tracing::error!("a commit failed, so the state is reloaded: {error}");
        }
    }

    fn reload(&mut self, state: &mut MutexGuard<'_, State>, pause: Duration) {
        self.engine.links.close_all();
        self.wait_unless_stopping(state, pause);
        match MutexGuard::unlocked(state, || load(&self.store, &self.tables, &self.limits)) {
            Ok(control) => state.step(|commit_loop, _| commit_loop.loaded(control)),
            Err(error) => {
                tracing::error!("cannot reload the state, and will try again: {error}");
                self.wait_unless_stopping(state, RELOAD_PAUSE);
            }
        }
    }

    fn wait_unless_stopping(&self, state: &mut MutexGuard<'_, State>, pause: Duration) {
        self.engine.work.wait_while_for(state, |state| !state.commit_loop.is_stopping(), pause);
    }

    fn prune(&mut self) {
        let Retention { stopped, audit } = self.retention;
        let tasks = self.store.prune(now().before(stopped), now());
        let more = tasks.and_then(|more| Ok(more | self.store.prune_audit(now().before(audit))?));
        let more = more.unwrap_or_else(|error| {
            tracing::warn!("cannot delete old tasks: {error}");
            false
        });
        let interval = (stopped.min(audit) / 4).clamp(MIN_PRUNE_INTERVAL, MAX_PRUNE_INTERVAL);
        self.next_prune = Instant::now() + if more { Duration::ZERO } else { interval };
    }
}
