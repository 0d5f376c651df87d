//! Deadlines. Each thing has its own, so nothing is scanned when time passes.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::RecordKey;
use stowline_model::service::ServiceKey;
use stowline_model::time::Timestamp;

use crate::Control;

/// One tick fires at most this many timers, so that a fleet lost at once does not hold up reads.
const MAX_FIRED_PER_TICK: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    NodeLost(InstanceId),
    EngineLost(InstanceId),
    RetryNode(InstanceId),
    DaemonsReady(InstanceId),
    Signal(TaskId),
    GiveUpWaiting(TaskId),
    ReconcileService(ServiceKey),
    ReconcileGroup(String),
    ListMachines(String),
    ForgetService(ServiceKey),
    ForgetInstance(InstanceId),
    ForgetCluster(String),
    ForgetRevision(String, u32),
    ForgetToken(String),
    /// The earliest deadline of a row in the table of this name.
    ExpireRow(&'static str),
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

    /// Sets the timer, unless it is due sooner.
    pub(crate) fn advance(&mut self, timer: Timer, at: Timestamp) {
        if self.due.get(&timer).is_none_or(|&due| at < due) {
            self.set(timer, at);
        }
    }

    /// Makes the timer due at once, if it is set.
    pub(crate) fn make_due(&mut self, timer: Timer) {
        if self.is_set(&timer) {
            self.set(timer, Timestamp(0));
        }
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
    /// Returns when [`Control::tick`] next has work. It may already have passed.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        if self.dirty_services.is_empty() && !self.capacity.is_dirty() {
            self.timers.queue.first().map(|(at, _)| *at)
        } else {
            Some(Timestamp(0))
        }
    }

    /// Fires deadlines, then looks at the services and node groups that something has happened to.
    pub fn tick(&mut self, now: Timestamp) {
        for _ in 0..MAX_FIRED_PER_TICK {
            let Some(timer) = self.timers.pop(now) else { break };
            match timer {
                Timer::NodeLost(id) => self.give_up_on(id, now),
                Timer::EngineLost(id) => self.give_up_on_engine(id, now),
                Timer::RetryNode(id) => self.end_set_aside(id),
                Timer::DaemonsReady(id) => self.review_daemons(id, now),
                Timer::Signal(id) => self.signal(id),
                Timer::GiveUpWaiting(id) => self.give_up_waiting(id, now),
                Timer::ReconcileGroup(group) => self.mark_group_dirty(&group),
                Timer::ListMachines(group) => self.time_to_list(&group, now),
                Timer::ReconcileService(key) => self.mark_dirty(key),
                Timer::ExpireRow(table) => self.expire_row(table),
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
        // Room goes first to daemons, and then to the tasks that were already waiting for it.
        self.reconcile_daemons(now);
        self.provision(now);
        self.reconcile_replicas(now);
    }
}
