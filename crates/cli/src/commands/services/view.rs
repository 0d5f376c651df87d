//! Services, for people to read.

use stowline_wire::ecs::{self, DeploymentRolloutState};
use stowline_wire::stowline::diagnosis::{Condition, Diagnosis, StatefulService, UnsteadyService};

use super::{breaker, deployments, is_daemon, primary};
use crate::terminal;
use crate::words::{self, number, text};

const EVENTS_SHOWN: usize = 5;

pub(crate) fn trouble(condition: Condition, degraded: bool) -> Option<&'static str> {
    match condition {
        _ if degraded => Some("DEGRADED"),
        Condition::Fine | Condition::Waiting => None,
        Condition::Blocked => Some("BLOCKED"),
        Condition::Failed => Some("FAILED"),
    }
}

fn status(service: &ecs::Service, condition: Condition, degraded: bool) -> String {
    let trouble = trouble(condition, degraded);
    let is_full = service.running_count == service.desired_count && number(service.pending_count) == 0;
    let word = match (text(&service.status), primary(service).and_then(|deployment| deployment.rollout_state))
    {
        ("DRAINING", _) => "DELETING",
        ("INACTIVE", _) => "DELETED",
        (_, Some(DeploymentRolloutState::Failed)) => "FAILED",
        (_, Some(DeploymentRolloutState::InProgress)) => trouble.unwrap_or("DEPLOYING"),
        _ if is_full && condition == Condition::Fine => "STEADY",
        _ => trouble.unwrap_or("SETTLING"),
    };
    word.to_owned()
}

pub(super) fn table(
    services: &[ecs::Service],
    unsteady: &[UnsteadyService],
    stateful: &[StatefulService],
) -> String {
    let row = |service: &ecs::Service| {
        let known = unsteady.iter().find(|found| found.name == text(&service.service_name));
        let data = stateful.iter().find(|found| found.name == text(&service.service_name));
        let notes = known.map(|found| found.summary.clone()).into_iter();
        [
            text(&service.service_name).to_owned(),
            words::name(&service.task_definition).to_owned(),
            if is_daemon(service) { "DAEMON" } else { data.map_or("", |_| "STATEFUL") }.to_owned(),
            status(
                service,
                known.map_or(Condition::Fine, |found| found.condition),
                known.is_some_and(|found| found.degraded),
            ),
            format!("{}/{}", number(service.running_count), number(service.desired_count)),
            words::age(primary(service).and_then(|deployment| deployment.created_at)),
            words::joined(notes.chain(data.map(|found| format!("data {}", found.whereabouts()))), "; "),
        ]
    };
    let heading = ["SERVICE", "DEFINITION", "KIND", "STATUS", "RUNNING", "DEPLOYED", "NOTE"];
    terminal::narrow_table(heading, services.iter().map(row))
}

fn rollouts(service: &ecs::Service) -> String {
    let Some(settings) = &service.deployment_configuration else { return String::new() };
    let on_failure = match breaker(service).map(|breaker| breaker.rollback == Some(true)) {
        Some(true) => "rolls back on failure",
        Some(false) => "halts on failure",
        None => "no circuit breaker",
    };
    let (floor, ceiling) = (number(settings.minimum_healthy_percent), number(settings.maximum_percent));
    format!("{floor}% to {ceiling}% of the count; {on_failure}")
}

fn placement(service: &ecs::Service) -> String {
    let constraints = service.placement_constraints.iter().flatten().map(|constraint| {
        constraint
            .expression
            .clone()
            .unwrap_or_else(|| constraint.r#type.map_or("", |kind| kind.as_str()).to_owned())
    });
    let strategies = service.placement_strategy.iter().flatten().map(|strategy| {
        words::joined(
            [strategy.r#type.map_or("", |kind| kind.as_str()), text(&strategy.field)].map(str::to_owned),
            ":",
        )
    });
    words::joined(constraints.chain(strategies), "; ")
}

fn deployment_row(deployment: &ecs::Deployment) -> [String; 6] {
    let status = match deployment.rollout_state {
        // ECS leaves this state on a deployment that a newer one has overtaken.
        Some(DeploymentRolloutState::InProgress) if text(&deployment.status) != "PRIMARY" => "REPLACED",
        state => state.map_or("", DeploymentRolloutState::as_str),
    };
    [
        text(&deployment.id).to_owned(),
        words::name(&deployment.task_definition).to_owned(),
        status.to_owned(),
        format!("{}/{}", number(deployment.running_count), number(deployment.desired_count)),
        number(deployment.failed_tasks).to_string(),
        words::age(deployment.created_at),
    ]
}

/// Renders the whole service. `tasks` is the table of its tasks.
pub(super) fn details(
    service: &ecs::Service,
    diagnosis: &Diagnosis,
    stateful: Option<&StatefulService>,
    tasks: String,
) -> String {
    let [desired, running, pending] =
        [service.desired_count, service.running_count, service.pending_count].map(number);
    let daemon = if is_daemon(service) { " (one on each node that suits it)" } else { "" };
    let pinned = diagnosis.deployment.iter().flat_map(|deployment| &deployment.pinned_images);
    let facts = terminal::fields([
        ("Service", text(&service.service_name).to_owned()),
        ("Definition", words::name(&service.task_definition).to_owned()),
        ("Status", status(service, diagnosis.condition, diagnosis.degraded)),
        (
            "Note",
            if diagnosis.condition == Condition::Fine { String::new() } else { diagnosis.headline.clone() },
        ),
        ("Tasks", format!("{desired} desired{daemon}, {running} running, {pending} pending")),
        (
            "Stateful",
            stateful.map(|found| format!("its data is {}", found.whereabouts())).unwrap_or_default(),
        ),
        ("Pinned", words::joined(pinned.map(|image| format!("{} to {}", image.container, image.pin)), ", ")),
        ("Rollouts", rollouts(service)),
        ("Placement", placement(service)),
        ("Exec", if service.enable_execute_command == Some(true) { "allowed" } else { "" }.to_owned()),
        ("Created", words::moment(service.created_at)),
        ("Tags", words::tags(&service.tags)),
    ]);
    let heading = ["DEPLOYMENT", "DEFINITION", "STATUS", "RUNNING", "FAILED", "AGE"];
    let deployments = terminal::narrow_table(heading, deployments(service).map(deployment_row));
    let events = service.events.as_deref().unwrap_or_default().iter().take(EVENTS_SHOWN).rev();
    let events = terminal::narrow_table(
        ["AGE", "EVENT"],
        events.map(|event| [words::age(event.created_at), words::event(event)]),
    );
    words::joined([facts, deployments, tasks, events], "\n\n")
}
