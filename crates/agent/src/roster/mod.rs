//! Which tasks a node has, where each stands with the server, and which reports the server is owed.
//!
//! Nothing here does I/O, so real and simulated nodes follow the same rules. Call
//! [`Roster::connect`] at each `Welcome`, [`Roster::handle`] for each `Desired`, and
//! [`Roster::record`] once a report is durable; send what [`Roster::poll_reports`] gives.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowline_model::id::TaskId;
use stowline_model::link::{Desired, MAX_AGENT_MESSAGE_BYTES, StopOrder};
use stowline_model::observation::{Stop, TaskObservation, TaskReport, TaskStatus};
use stowline_model::spec::TaskSpec;
use stowline_model::time::Timestamp;

/// Leaves room for the message around the reports.
const BATCH_BYTES: usize = MAX_AGENT_MESSAGE_BYTES - 1024;

/// What the node must do. `Run` comes at most once for a task that the roster holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    Run(TaskId, Arc<TaskSpec>),
    Stop(TaskId, Stop),
    /// The server is done with it. Stop it if it still runs, clean up, then [`Roster::forget`] it.
    Release(TaskId),
    /// The server wants it under the current incarnation. Store that, and undo any release.
    Reclaim(TaskId),
    /// A restored store does not know it. It is left running for an operator to decide on.
    Strand(TaskId),
}

#[derive(Debug, Default)]
pub struct Roster {
    incarnation: Arc<str>,
    generation: Option<u64>,
    tasks: BTreeMap<TaskId, Entry>,
    unsent: BTreeSet<TaskId>,
}

#[derive(Debug)]
struct Entry {
    incarnation: Arc<str>,
    standing: Standing,
    report: Option<Box<TaskReport>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Wanted,
    /// The node never had it, so there is only a report and nothing to clean up.
    NeverRun,
    /// Until the next connection, on which it is reported again.
    Stranded,
    Released,
}

impl Roster {
    /// Takes in a task from the journal.
    pub fn adopt(&mut self, task: TaskId, incarnation: &str, released: bool) {
        let standing = if released { Standing::Released } else { Standing::Wanted };
        self.tasks.insert(task, Entry { incarnation: incarnation.into(), standing, report: None });
    }

    pub fn connect(&mut self, incarnation: &str) {
        self.incarnation = incarnation.into();
        self.generation = None;
        for (&task, entry) in self.tasks.iter_mut().filter(|(_, entry)| entry.standing != Standing::Released)
        {
            if entry.standing == Standing::Stranded {
                entry.standing = Standing::Wanted;
            }
            self.unsent.insert(task);
        }
    }

    pub fn handle(&mut self, desired: Desired, now: Timestamp) -> Vec<Order> {
        if self.generation.is_some_and(|last| desired.generation <= last) {
            return Vec::new();
        }
        self.generation = Some(desired.generation);
        let mut released = desired.release;
        if desired.complete {
            let running = desired.run.iter().flat_map(|order| &order.tasks);
            let listed: BTreeSet<_> = running.chain(desired.stop.iter().map(|order| &order.task)).collect();
            released.extend(self.tasks.keys().filter(|task| !listed.contains(task)));
        }
        let mut orders = Vec::new();
        // Stops go first, so that a task that is both placed and stopped in one message never starts.
        for StopOrder { task, stop } in desired.stop {
            if !self.tasks.contains_key(&task) {
                self.admit(task, Standing::NeverRun);
                self.record(never_run(task, stop, now));
            } else if self.reclaim(task, &mut orders) {
                orders.push(Order::Stop(task, stop));
            }
        }
        for order in desired.run {
            for task in order.tasks {
                if self.tasks.contains_key(&task) {
                    self.reclaim(task, &mut orders);
                } else {
                    self.admit(task, Standing::Wanted);
                    orders.push(Order::Run(task, Arc::clone(&order.spec)));
                }
            }
        }
        orders.extend(released.into_iter().filter_map(|task| self.release(task)));
        orders
    }

    /// Replaces the task's report. The end of a stranded task releases it.
    pub fn record(&mut self, report: TaskReport) -> Option<Order> {
        let (task, stopped) = (report.task, report.observation.status == TaskStatus::Stopped);
        let entry = self.tasks.get_mut(&task)?;
        entry.report = Some(Box::new(report));
        match entry.standing {
            Standing::Wanted | Standing::NeverRun => {
                self.unsent.insert(task);
                None
            }
            Standing::Stranded if stopped => self.release(task),
            Standing::Stranded | Standing::Released => None,
        }
    }

    /// The tasks that the server is done with and that have not stopped. It no longer counts what they hold.
    pub fn leftovers(&self) -> impl Iterator<Item = TaskId> {
        let released = self.tasks.iter().filter(|(_, entry)| entry.standing == Standing::Released);
        let runs = |entry: &Entry| {
            entry.report.as_ref().is_none_or(|it| it.observation.status != TaskStatus::Stopped)
        };
        released.filter(move |(_, entry)| runs(entry)).map(|(&task, _)| task)
    }

    pub fn report(&self, task: TaskId) -> Option<&TaskReport> {
        self.tasks.get(&task)?.report.as_deref()
    }

    /// The latest report of each task that has changed, as many as fit in one message.
    pub fn poll_reports(&mut self) -> Vec<TaskReport> {
        let (mut reports, mut bytes) = (Vec::new(), 0);
        while let Some(&task) = self.unsent.first() {
            if let Some(report) = self.report(task) {
                bytes += serde_json::to_vec(report).map_or(0, |text| text.len() + 1);
                if bytes > BATCH_BYTES && !reports.is_empty() {
                    break;
                }
                reports.push(report.clone());
            }
            self.unsent.remove(&task);
        }
        reports
    }

    /// Drops a task that has been cleaned up. If the server has reclaimed it meanwhile, its last
    /// report stays, so that it is not run again.
    pub fn forget(&mut self, task: TaskId) {
        match self.tasks.get_mut(&task) {
            Some(entry) if entry.standing != Standing::Released => entry.standing = Standing::NeverRun,
            _ => drop(self.tasks.remove(&task)),
        }
    }

    fn admit(&mut self, task: TaskId, standing: Standing) {
        self.tasks.insert(task, Entry { incarnation: Arc::clone(&self.incarnation), standing, report: None });
    }

    /// Notes that the server lists a known task, and says whether the node has anything of it.
    fn reclaim(&mut self, task: TaskId, orders: &mut Vec<Order>) -> bool {
        let Some(entry) = self.tasks.get_mut(&task).filter(|entry| entry.standing != Standing::NeverRun)
        else {
            return false;
        };
        if entry.standing != Standing::Wanted || entry.incarnation != self.incarnation {
            entry.standing = Standing::Wanted;
            entry.incarnation = Arc::clone(&self.incarnation);
            self.unsent.insert(task);
            orders.push(Order::Reclaim(task));
        }
        true
    }

    fn release(&mut self, task: TaskId) -> Option<Order> {
        let entry = self.tasks.get_mut(&task)?;
        let stopped = entry.report.as_ref().is_some_and(|it| it.observation.status == TaskStatus::Stopped);
        let before = entry.standing;
        match before {
            Standing::Released => None,
            Standing::Wanted | Standing::Stranded if entry.incarnation != self.incarnation && !stopped => {
                entry.standing = Standing::Stranded;
                (before == Standing::Wanted).then_some(Order::Strand(task))
            }
            Standing::Wanted | Standing::Stranded => {
                entry.standing = Standing::Released;
                self.unsent.remove(&task);
                Some(Order::Release(task))
            }
            Standing::NeverRun => {
                self.tasks.remove(&task);
                self.unsent.remove(&task);
                None
            }
        }
    }
}

fn never_run(task: TaskId, stop: Stop, now: Timestamp) -> TaskReport {
    let observation = TaskObservation {
        status: TaskStatus::Stopped,
        stop: Some(stop),
        stopping_at: Some(now),
        stopped_at: Some(now),
        ..TaskObservation::default()
    };
    TaskReport { task, sequence: 1, observation }
}
