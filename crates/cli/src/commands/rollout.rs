//! Follows a service until it runs what it was asked to, or until it is clear that it will not.

use std::process::ExitCode;

use anyhow::{Result, bail};
use serde::Serialize;
use stowline_wire::ecs::{self, DeploymentRolloutState, HealthStatus};
use stowline_wire::stowline::diagnosis::{Condition, DeploymentFacts, Diagnosis, PinnedImage};
use stowline_wire::stowline::tasks::{ContainerTimeline, DescribeTaskTimeline};

use super::events::EventCursors;
use super::services::{breaker, deployments, primary};
use super::{tasks, why};
use crate::cluster::Cluster;
use crate::terminal;
use crate::terminal::progress::Progress;
use crate::wait::{self, BlockedSince, Ended, ServiceTimeouts};
use crate::words::{self, number, text};

/// How many tasks are inspected to show what they wait for.
const MAX_TASKS_INSPECTED: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Outcome {
    Completed,
    RolledBack,
    Failed,
    /// The deployment's tasks keep failing, and no circuit breaker will end that.
    Failing,
    Blocked,
    Replaced,
    Deleted,
    TimedOut,
    Interrupted,
}

#[derive(Serialize)]
pub(super) struct RolloutResult {
    pub(super) outcome: Outcome,
    diagnosis: Option<Diagnosis>,
    #[serde(rename = "pinnedImages", skip_serializing_if = "Vec::is_empty")]
    pinned_images: Vec<PinnedImage>,
    #[serde(skip)]
    message: String,
}

impl RolloutResult {
    /// Says how the rollout ended, and why. `is_quiet` leaves standard output alone.
    pub(super) fn conclude(self, is_quiet: bool) -> Result<ExitCode> {
        match self.outcome {
            Outcome::Completed if is_quiet => {}
            Outcome::Completed => {
                for PinnedImage { container, image, pin } in &self.pinned_images {
                    terminal::print(terminal::text(&format!(
                        "container {container} runs {image}, pinned to {pin}"
                    )))?;
                }
                terminal::print(terminal::text(&self.message))?;
            }
            Outcome::Interrupted => {
                terminal::note(terminal::text(&self.message));
                return Ok(wait::INTERRUPTED.into());
            }
            _ => {
                self.diagnosis
                    .iter()
                    .for_each(|diagnosis| terminal::note(format_args!("\n{}", why::render(diagnosis))));
                bail!(self.message)
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

struct Rollout<'a> {
    cluster: &'a Cluster,
    timeouts: &'a ServiceTimeouts,
    /// The deployment as it was when the following began.
    followed: ecs::Deployment,
    /// The service as it was last seen.
    service: ecs::Service,
    diagnosis: Option<Diagnosis>,
    cursors: EventCursors,
    blocked_since: BlockedSince,
}

/// The counts say that tasks run, and only the steady state says that the new ones are healthy.
fn has_settled(service: &ecs::Service, facts: &DeploymentFacts) -> bool {
    service.running_count == service.desired_count
        && number(service.pending_count) == 0
        && !facts.has_new_tasks
}

fn has_failed(deployment: &ecs::Deployment) -> bool {
    deployment.rollout_state == Some(DeploymentRolloutState::Failed)
}

/// Returns the deployment that a change began. One that failed at once may already have been rolled back.
fn started_deployment<'a>(
    before: Option<&ecs::Service>,
    after: &'a ecs::Service,
) -> Option<&'a ecs::Deployment> {
    let is_new = |new: &ecs::Deployment| before.into_iter().flat_map(deployments).all(|old| old.id != new.id);
    let undone = deployments(after).find(|deployment| is_new(deployment) && has_failed(deployment));
    primary(after).filter(|deployment| is_new(deployment)).or(undone).or(primary(after))
}

/// Whether the reply to a change already shows that its deployment has failed.
pub(super) fn failed_at_once(before: Option<&ecs::Service>, after: &ecs::Service) -> bool {
    started_deployment(before, after).is_some_and(has_failed)
}

/// Returns how the `followed` deployment ended, or `None` while it is under way.
fn outcome_of(followed: &ecs::Deployment, service: &ecs::Service, diagnosis: &Diagnosis) -> Option<Outcome> {
    let Some(now) = primary(service).filter(|_| text(&service.status) == "ACTIVE") else {
        return Some(Outcome::Deleted);
    };
    let facts = diagnosis.deployment.as_ref()?;
    if now.id != followed.id {
        // An update may return to an earlier deployment too.
        let is_rollback = facts.rolled_back_from == followed.id;
        return Some(if is_rollback { Outcome::RolledBack } else { Outcome::Replaced });
    }
    match now.rollout_state? {
        DeploymentRolloutState::Failed => Some(Outcome::Failed),
        DeploymentRolloutState::InProgress => {
            let is_failing =
                breaker(service).is_none() && number(now.failed_tasks) >= facts.failure_threshold;
            facts.defect.as_ref().map(|_| Outcome::Failed).or(is_failing.then_some(Outcome::Failing))
        }
        DeploymentRolloutState::Completed => (followed.rollout_state != now.rollout_state
            || has_settled(service, facts))
        .then_some(Outcome::Completed),
    }
}

fn task_line(task: &ecs::Task) -> Option<String> {
    let state = match tasks::view::note(task) {
        note if !note.is_empty() => note,
        _ if task.health_status == Some(HealthStatus::Unhealthy) => "is unhealthy".to_owned(),
        _ => return None,
    };
    Some(format!("task {}  {state}", words::short(&task.task_arn)))
}

impl Rollout<'_> {
    fn name(&self) -> &str {
        text(&self.service.service_name)
    }

    /// Returns the health checks' output for the first task that runs and has not passed them.
    async fn failed_checks(&self, tasks: &[ecs::Task]) -> Result<Vec<String>> {
        let is_unproven = |task: &&ecs::Task| {
            text(&task.last_status) == "RUNNING" && task.health_status != Some(HealthStatus::Healthy)
        };
        let Some(arn) = tasks.iter().find(is_unproven).map(|task| &task.task_arn) else {
            return Ok(Vec::new());
        };
        let (cluster, task) = (self.cluster.member(), text(arn).to_owned());
        let timeline =
            self.cluster.client.call(&DescribeTaskTimeline { cluster, task, after_version: None }).await?;
        let line = |container: &ContainerTimeline| {
            let output = container.health_output.as_ref().filter(|_| container.healthy_at.is_none())?;
            let output = output.trim().lines().next();
            let words = [
                format!("{}: its health check has not passed yet", container.name),
                output.unwrap_or_default().to_owned(),
            ];
            Some(format!("task {}  {}", words::short(arn), words::joined(words, ": ")))
        };
        Ok(timeline.containers.iter().filter_map(line).collect())
    }

    fn show(&self, progress: &mut Progress, tasks: &[ecs::Task], failed_checks: Vec<String>) {
        let Some(now) = primary(&self.service) else { return };
        let [desired, running, pending, failed] =
            [now.desired_count, now.running_count, now.pending_count, now.failed_tasks].map(number);
        let old = deployments(&self.service)
            .filter(|deployment| deployment.id != now.id)
            .map(|deployment| number(deployment.running_count))
            .sum();
        let healthy =
            tasks.iter().filter(|task| task.health_status == Some(HealthStatus::Healthy)).count() as u64;
        let healthy = if tasks.len() < MAX_TASKS_INSPECTED { healthy } else { 0 };
        let others = [(healthy, "healthy"), (pending, "starting"), (failed, "failed"), (old, "old")];
        let others =
            others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        let definition = words::name(&now.task_definition);
        let summary = format!("{definition}: {running}/{desired} running{}", others.collect::<String>());
        let trouble = self.diagnosis.iter().filter(|diagnosis| diagnosis.condition >= Condition::Blocked);
        let details = trouble
            .map(|diagnosis| diagnosis.headline.clone())
            .chain(failed_checks)
            .chain(tasks.iter().filter_map(task_line));
        progress.show((running.min(desired), desired), &summary, &details.collect::<Vec<_>>());
    }

    async fn poll(&mut self, progress: &mut Progress) -> Result<Option<Outcome>> {
        let Some(service) = self.cluster.find_service(self.name()).await? else {
            return Ok(Some(Outcome::Deleted));
        };
        let events = self.cursors.unread(&service);
        events
            .iter()
            .for_each(|event| progress.print_line(&format!("{} {}", self.name(), words::event(event))));
        let has_moved = !events.is_empty();
        self.service = service;
        let diagnosis = self.cluster.diagnose_service(self.name()).await?;
        let outcome = outcome_of(&self.followed, &self.service, &diagnosis);
        let is_blocked = match self.followed.rollout_state {
            // The node will return, or its tasks will be replaced, or the service will then really be
            // blocked.
            _ if diagnosis.degraded => false,
            // Nothing counts failures once a deployment has completed, so they would go on for ever.
            Some(DeploymentRolloutState::Completed) => diagnosis.condition >= Condition::Blocked,
            _ => diagnosis.condition == Condition::Blocked && !has_moved,
        };
        self.diagnosis = Some(diagnosis);
        if outcome.is_some() {
            return Ok(outcome);
        }
        let filter = ecs::ListTasksRequest { started_by: self.followed.id.clone(), ..Default::default() };
        let tasks = self.cluster.tasks(filter, MAX_TASKS_INSPECTED).await?.items;
        self.show(progress, &tasks, self.failed_checks(&tasks).await?);
        Ok(self.blocked_since.is_too_long(is_blocked, self.timeouts).then_some(Outcome::Blocked))
    }

    fn message(&self, outcome: Outcome) -> String {
        let (name, followed) = (self.name(), words::name(&self.followed.task_definition));
        let (now, tasks) = (words::name(&self.service.task_definition), number(self.service.desired_count));
        let goes_on =
            format!("goes on trying; {} has the latest", self.cluster.command(&format!("why {name}")));
        match outcome {
            Outcome::Completed => {
                format!("service {name} runs {} of {followed}", words::count(tasks, "task"))
            }
            Outcome::RolledBack => {
                format!("the deployment of {followed} failed, and service {name} goes back to {now}")
            }
            Outcome::Failed => format!("the deployment of {followed} to service {name} failed"),
            Outcome::Failing => {
                format!("tasks of {followed} keep failing. With no circuit breaker, service {name} {goes_on}")
            }
            Outcome::Blocked => format!("service {name} is blocked on {followed}. It {goes_on}"),
            Outcome::Replaced => format!("a newer deployment, of {now}, has taken the place of this one"),
            Outcome::Deleted => format!("service {name} was deleted"),
            Outcome::TimedOut => {
                format!("service {name} was not ready within {}. It {goes_on}", self.timeouts.overall)
            }
            Outcome::Interrupted => format!(
                "Stopped watching. The rollout of {followed} goes on; {} shows how far it is.",
                self.cluster.command(&format!("services show {name}"))
            ),
        }
    }
}

/// Follows the service's rollout. `before` is the service ahead of the change, whose events are not shown
/// again.
pub(super) async fn follow(
    cluster: &Cluster,
    timeouts: &ServiceTimeouts,
    before: Option<&ecs::Service>,
    service: ecs::Service,
) -> Result<RolloutResult> {
    let mut cursors = EventCursors::default();
    before.inspect(|service| drop(cursors.unread(service)));
    let followed = started_deployment(before, &service).cloned().unwrap_or_default();
    let mut rollout = Rollout {
        cluster,
        timeouts,
        followed,
        service,
        diagnosis: None,
        cursors,
        blocked_since: BlockedSince::default(),
    };
    let outcome = match wait::until(&timeouts.overall, async |progress| rollout.poll(progress).await).await? {
        Ended::Done(outcome) => outcome,
        Ended::TimedOut => Outcome::TimedOut,
        Ended::Interrupted => Outcome::Interrupted,
    };
    let message = rollout.message(outcome);
    let (diagnosis, pinned_images) = match outcome {
        Outcome::Completed => (
            None,
            rollout.diagnosis.and_then(|diagnosis| diagnosis.deployment).unwrap_or_default().pinned_images,
        ),
        Outcome::Replaced | Outcome::Deleted => (None, Vec::new()),
        _ => (rollout.diagnosis, Vec::new()),
    };
    Ok(RolloutResult { outcome, diagnosis, pinned_images, message })
}
