//! Deadlines. Each thing has its own, so nothing is scanned when time passes.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::RecordKey;
use stowline_model::service::ServiceKey;
use stowline_model::time::Timestamp;

use crate::Control;

/// Bounds one step, so that a fleet lost at once does not hold up reads.
const MAX_FIRED_PER_TICK: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Lost(InstanceId),
    Signal(TaskId),
    Reconcile(ServiceKey),
    ForgetService(ServiceKey),
    ForgetInstance(InstanceId),
    ForgetCluster(String),
    ForgetRevision(String, u32),
    ForgetToken(String),
}

#[derive(Default)]
pub(crate) struct Timers {
    queue: BTreeSet<(Timestamp, Timer)>,
    due: BTreeMap<Timer, Timestamp>,
}

impl Timers {
    pub(crate) fn set(&mut self, timer: Timer, at: Timestamp) {
        self.cancel(&timer);
        self.queue.insert((at, timer.clone()));
        self.due.insert(timer, at);
    }

    pub(crate) fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.due.remove_entry(timer) {
            self.queue.remove(&(at, timer));
        }
    }

    pub(crate) fn is_set(&self, timer: &Timer) -> bool {
        self.due.contains_key(timer)
    }

    fn pop(&mut self, now: Timestamp) -> Option<Timer> {
        let (_, timer) = self.queue.first().filter(|(at, _)| *at <= now)?.clone();
        self.cancel(&timer);
        Some(timer)
    }
}

impl Control {
    /// When [`Control::tick`] next has work. It may already have passed.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        if self.stirred.is_empty() {
            self.timers.queue.first().map(|(at, _)| *at)
        } else {
            Some(Timestamp(0))
        }
    }

    /// Fires deadlines, then reconciles the services that something has happened to.
    pub fn tick(&mut self, now: Timestamp) {
        for _ in 0..MAX_FIRED_PER_TICK {
            let Some(timer) = self.timers.pop(now) else { break };
            match timer {
                Timer::Lost(id) => self.give_up_on(id, now),
                Timer::Signal(id) => self.signal(id),
                Timer::Reconcile(key) => self.stir(key),
                Timer::ForgetService(key) => self.forget_service(key),
                Timer::ForgetInstance(id) => self.forget_instance(id),
                Timer::ForgetRevision(family, number) => self.forget_revision(family, number, now),
                Timer::ForgetCluster(name) => {
                    self.clusters.remove(&name);
                    self.touch(RecordKey::Cluster(name));
                }
                Timer::ForgetToken(digest) => {
                    self.tokens.remove(&digest);
                    self.touch(RecordKey::JoinToken(digest));
                }
            }
        }
        self.reconcile(now);
    }
}
