//! The disk under an agent's journal. It writes one transaction at a time, with all that was submitted meanwhile.

use std::mem;
use std::sync::Arc;

use stowline_lifecycle::journal::Change;

use super::Host;
use super::agent::{Event, Writer};
use crate::scene::{SECOND, Scene};
use crate::tally::Fault;

#[derive(Default)]
pub(super) struct JournalWriter {
    submitted: Vec<(Change, Writer)>,
    writing: Vec<(Change, Writer)>,
}

impl JournalWriter {
    pub(super) fn submit(&mut self, scene: &mut Scene, host: &Host, change: Change, writer: Writer) {
        self.submitted.push((change, writer));
        self.begin(scene, host);
    }

    fn begin(&mut self, scene: &mut Scene, host: &Host) {
        if self.writing.is_empty() && self.submitted.iter().any(|(change, _)| !change.may_wait()) {
            self.writing = mem::take(&mut self.submitted);
            let is_slow = scene.strikes(Fault::SlowJournal, host.name());
            let delay = if is_slow { scene.span(50, 5 * SECOND) } else { scene.rng.u64(1..=10) };
            host.after(scene, delay, Event::JournalWritten);
        }
    }

    /// Ends the transaction, and returns those who waited for it. `None` means that the agent has crashed.
    pub(super) fn finish(&mut self, scene: &mut Scene, host: &mut Host) -> Option<Vec<Writer>> {
        let (changes, writers): (Vec<_>, Vec<_>) = mem::take(&mut self.writing).into_iter().unzip();
        if scene.strikes(Fault::CrashBeforeJournal, host.name()) {
            return None;
        }
        changes.into_iter().for_each(|change| store(host, change));
        if scene.strikes(Fault::CrashAfterJournal, host.name()) {
            return None;
        }
        self.begin(scene, host);
        Some(writers)
    }

    /// A transaction that is under way when the agent ends may or may not reach the disk.
    pub(super) fn interrupt(self, scene: &mut Scene, host: &mut Host) {
        if scene.rng.bool() {
            self.writing.into_iter().for_each(|(change, _)| store(host, change));
        }
    }
}

fn store(host: &mut Host, change: Change) {
    match change {
        Change::Joined(membership) | Change::Seen(membership) => host.membership = Some(membership),
        Change::SetOrigin(task, origin) => {
            host.journal
                .entry(task)
                .and_modify(|record| Arc::make_mut(&mut record.assignment).origin = origin);
        }
        Change::Add(record) => drop(host.journal.insert(record.assignment.task, record)),
        Change::Advance(task, progress) => {
            host.journal.entry(task).and_modify(|record| record.progress = progress);
        }
        Change::Remove(task) => drop(host.journal.remove(&task)),
    }
}
