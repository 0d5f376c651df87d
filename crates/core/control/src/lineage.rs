//! Notices a store that has gone back in time.
//!
//! Every order carries the store's position, and an agent returns the last one when it connects. A store that
//! lacks it has lost commits: its write-ahead log was damaged, an older file was put back, or a standby was
//! promoted before it had caught up. The server then does what a restore does.

use stowline_model::id::InstanceId;
use stowline_model::link::StorePosition;
use stowline_model::record::RecordKey;
use stowline_model::time::Timestamp;

use crate::Control;

/// The lineage record is rewritten with each commit, so it is kept small.
const TERMS_KEPT: usize = 32;
const TERMS_PER_MILLISECOND: u64 = 1_000_000;

/// A term begins with its time, so that it can be compared with the time of a restore.
pub(crate) fn new_term(now: Timestamp, random: u64) -> u64 {
    let milliseconds = u64::try_from(now.0).unwrap_or(0);
    milliseconds.saturating_mul(TERMS_PER_MILLISECOND).saturating_add(random % TERMS_PER_MILLISECOND)
}

impl Control {
    /// Returns when the server last found that its store had gone back in time, other than by a restore.
    pub fn rewound_at(&self) -> Option<Timestamp> {
        self.lineage.rewound_at
    }

    /// Returns when the store last went back in time, by a restore or otherwise.
    pub fn restored_at(&self) -> Option<Timestamp> {
        self.counters.restored_at
    }

    pub(crate) fn position(&self) -> Option<StorePosition> {
        self.lineage.terms.last().copied()
    }

    pub(crate) fn advance_position(&mut self) {
        let commit = self.position().map_or(0, |last| last.commit) + 1;
        let terms = &mut self.lineage.terms;
        terms.pop_if(|last| last.term == self.term);
        if terms.len() == TERMS_KEPT {
            terms.remove(0);
        }
        terms.push(StorePosition { term: self.term, commit });
        self.touch(RecordKey::Lineage);
    }

    /// Returns whether an agent that has seen this position knows of commits that the store has lost.
    pub(crate) fn lacks(&self, seen: StorePosition) -> bool {
        let terms = &self.lineage.terms;
        match terms.iter().find(|last| last.term == seen.term) {
            Some(last) => last.commit < seen.commit,
            // A node that was away for very many restarts has seen a term that is no longer listed.
            None => terms.len() < TERMS_KEPT || terms[0].commit <= seen.commit,
        }
    }

    /// Acts as after a restore. Many nodes show the same loss, and only the first has an effect.
    pub(crate) fn note_rewind(&mut self, seen: StorePosition, now: Timestamp) {
        // With a change to commit, a deposed leader's welcome never leaves.
        self.touch(RecordKey::Lineage);
        if self.counters.restored_at.is_some_and(|at| seen.term < new_term(at, 0)) {
            return;
        }
        self.lineage.rewound_at = Some(now);
        self.counters = self.counters.after_restore(now);
        self.term = new_term(now, self.rng.u64(..));
        self.touch(RecordKey::Counters);
        self.hold_groups();
    }

    /// The node's tasks may have ended in the lost commits, and must not be started again.
    pub(crate) fn mark_tasks_restored(&mut self, id: InstanceId) {
        for task in self.instances.get(&id).map(|node| node.tasks.clone()).unwrap_or_default() {
            self.change_task(task, |task| task.restored = true);
        }
    }
}
