//! A node that runs nothing and reports that all is well.

use std::sync::Arc;

use stowline_model::id::TaskId;
use stowline_model::link::{Hello, PROTOCOL_VERSION, RefusalCode, Welcome};
use stowline_model::node::NodeFacts;
use stowline_model::observation::{
    ContainerObservation, ContainerStatus, Health, RuntimeKind, Stop, TaskObservation, TaskReport,
    TaskStatus, Timeline,
};
use stowline_model::spec::{ContainerSpec, TaskSpec};
use stowline_model::time::Timestamp;
use tokio::time::timeout;

use super::Fleet;
use crate::link::{self, Node, Wish};
use crate::roster::{Order, Roster};
use crate::{Error, host};

/// How often a node tries to join, or to leave, before it gives up. In between it never does.
const ATTEMPTS: u32 = 5;

pub(super) struct Simulated {
    fleet: Arc<Fleet>,
    facts: NodeFacts,
    key: String,
    /// It may be registered even if no `Welcome` came.
    has_dialled: bool,
    store: Option<String>,
    /// Set once it has seen that the fleet is leaving.
    leaving: bool,
    roster: Roster,
}

impl Simulated {
    pub(super) fn new(fleet: Arc<Fleet>, facts: NodeFacts) -> Result<Self, Error> {
        let (key, roster) = (host::random_hex::<32>()?, Roster::default());
        Ok(Self { fleet, facts, key, has_dialled: false, store: None, leaving: false, roster })
    }

    /// Says whether the node is known to be out of the cluster at the end.
    pub(super) async fn run(mut self) -> bool {
        let fleet = Arc::clone(&self.fleet);
        let Err(error) = link::maintain(&mut self, &fleet.endpoint, &fleet.dials).await else { return true };
        let deregistered = matches!(&error, Error::Refused(it) if it.code == RefusalCode::Deregistered);
        fleet.census.send_if_modified(|census| {
            // Deregistering some of the nodes is a fair thing to try out on a simulation.
            census.deregistered += usize::from(deregistered);
            let fatal = !deregistered || census.deregistered == fleet.size;
            if fatal {
                census.failure.get_or_insert(error);
            }
            fatal
        });
        deregistered || self.store.is_none()
    }
}

impl Node for Simulated {
    fn hello(&mut self) -> Option<Hello> {
        if !self.has_dialled && self.fleet.leaving.is_cancelled() {
            return None;
        }
        self.has_dialled = true;
        Some(Hello {
            protocol: PROTOCOL_VERSION,
            key: self.key.clone(),
            token: Some(self.fleet.token.clone()),
            cluster: None,
            store: self.store.clone(),
            facts: self.facts.clone(),
        })
    }

    async fn welcomed(&mut self, welcome: Welcome) -> Result<(), Error> {
        if self.store.replace(welcome.store.id).is_none() {
            self.fleet.census.send_if_modified(|census| {
                census.joined += 1;
                census.joined == self.fleet.size
            });
        }
        Ok(())
    }

    fn disconnected(&mut self, cause: Error, failures: u32) -> Result<(), Error> {
        let spent = failures >= ATTEMPTS && (self.leaving || self.store.is_none());
        if cause.needs_operator() || spent { Err(cause) } else { Ok(()) }
    }

    fn roster(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn carry_out(&mut self, order: Order) {
        let report = match order {
            Order::Run(task, spec) => {
                Some(TaskReport { task, sequence: 1, observation: running(&spec, host::now()) })
            }
            Order::Stop(task, stop) => self.roster.report(task).and_then(|it| stopped(it, stop, host::now())),
            Order::Release(task) => return self.roster.forget(task),
            Order::Reclaim(_) | Order::Strand(_) => None,
        };
        if let Some(order) = report.and_then(|report| self.roster.record(report)) {
            self.carry_out(order);
        }
    }

    /// There is no output, so the stream closes at once.
    fn open_logs(&mut self, ticket: String, _task: TaskId) {
        let fleet = Arc::clone(&self.fleet);
        tokio::spawn(timeout(super::LEAVE_TIMEOUT, async move {
            let _permit = fleet.dials.acquire().await;
            let mut socket = fleet.endpoint.dial_stream(&ticket).await.ok()?;
            socket.close(None).await.ok()
        }));
    }

    async fn changed(&mut self) -> Result<(), Error> {
        if self.leaving {
            std::future::pending::<()>().await;
        }
        self.fleet.leaving.cancelled().await;
        self.leaving = true;
        Ok(())
    }

    fn wish(&self) -> Wish {
        if self.leaving { Wish::Leave } else { Wish::Stay }
    }
}

fn running(spec: &TaskSpec, now: Timestamp) -> TaskObservation {
    let container = |container: &ContainerSpec| {
        let healthy_at = container.health_check.as_ref().map(|_| now);
        ContainerObservation {
            status: ContainerStatus::Running,
            runtime: Some(RuntimeKind::Simulated),
            health: healthy_at.map_or(Health::Unknown, |_| Health::Healthy),
            timeline: Timeline { started_at: Some(now), healthy_at, ..Timeline::default() },
            ..ContainerObservation::default()
        }
    };
    TaskObservation {
        status: TaskStatus::Running,
        health: Health::Healthy,
        started_at: Some(now),
        containers: spec.containers.iter().map(container).collect(),
        ..TaskObservation::default()
    }
}

fn stopped(last: &TaskReport, stop: Stop, now: Timestamp) -> Option<TaskReport> {
    let mut report = (last.observation.status != TaskStatus::Stopped).then(|| last.clone())?;
    report.sequence += 1;
    let task = &mut report.observation;
    (task.status, task.stop) = (TaskStatus::Stopped, Some(stop));
    (task.stopping_at, task.stopped_at) = (Some(now), Some(now));
    for container in &mut task.containers {
        (container.status, container.exit_code) = (ContainerStatus::Stopped, Some(0));
        container.timeline.stopped_at = Some(now);
    }
    Some(report)
}
