//! One service: its rollout, its tasks and its events.

use std::sync::LazyLock;

use maud::{Markup, html};
use regex::Regex;
use stowline_gateway::ApiError;
use stowline_wire::ecs::{self, SchedulingStrategy, Service};
use stowline_wire::stowline::diagnosis::{
    Condition, DeploymentFacts, Diagnose, ReleaseService, StatefulService,
};

use super::{PageResult, definition, diagnosis, services, tasks};
use crate::fields;
use crate::layout::{Page, Section};
use crate::reply::PageError;
use crate::visit::Visit;
use crate::widgets::{self, Action, Tone, badge, fact, panel, table, when};
use crate::words::{self, count, last_part, text, visible};

const PAST_ROLLOUTS: i32 = 5;

fn actions(visit: &Visit, service: &Service, stateful: Option<&StatefulService>) -> Markup {
    let name = text(&service.service_name);
    let scales =
        text(&service.status) == "ACTIVE" && service.scheduling_strategy != Some(SchedulingStrategy::Daemon);
    let scale =
        Action { verb: "Scale", subject: name, page: visit.url_of("services", name), is_destructive: false };
    let release = Action { verb: "Release", subject: name, page: scale.page.clone(), is_destructive: true };
    html! {
        a.button href=(fields::url(&visit.url("/placement"), &[("service", name)])) { "Explain placement" }
        @if scales && visit.may::<ecs::UpdateServiceRequest>() {
            (scale.ask(visit, html! {
                label { "Desired count" input name="count" type="number" min="0" required value=(count(service.desired_count)); }
            }))
        }
        @if let Some(stateful) = stateful.filter(|_| visit.may::<ReleaseService>()) {
            (release.ask(visit, html! {
                p { "It may then move to another node. Its data stays " (visible(&stateful.whereabouts())) "." }
                p { "A task on a node that is away is given up, so make sure first that it no longer runs." }
            }))
        }
    }
}

fn rollout(visit: &Visit, service: &Service) -> Markup {
    let rows = html! {
        @for deployment in service.deployments.iter().flatten() {
            tr id={ "deployment-" (last_part(text(&deployment.id))) } {
                td { (definition::link(visit, &deployment.task_definition)) }
                td {
                    @if text(&deployment.status) == "PRIMARY" { (widgets::status(deployment.rollout_state.map_or("", |state| state.as_str()))) }
                    @else { (badge((Tone::Idle, "Being replaced"))) }
                }
                td.half { (widgets::progress(count(deployment.running_count), count(deployment.pending_count), count(deployment.desired_count))) }
                td.wide { @match count(deployment.failed_tasks) { 0 => (widgets::nothing()), failed => (badge((Tone::Bad, &words::counted(failed, "task")))) } }
                td.wide { (when(deployment.created_at)) }
            }
        }
    };
    let reason = services::primary(service).map_or("", |primary| text(&primary.rollout_state_reason));
    let aside = html! { span.muted { (visible(reason)) } };
    panel("Rollout", aside, table(&["Task definition", "State", "Running", "~Failed", "~Began"], rows))
}

async fn history(visit: &Visit<'_>, name: &str) -> Result<Markup, ApiError> {
    let request = ecs::ListServiceDeploymentsRequest {
        cluster: visit.cluster(),
        service: Some(name.to_owned()),
        max_results: Some(PAST_ROLLOUTS),
        ..Default::default()
    };
    let rollouts = visit.call(request).await?.service_deployments.unwrap_or_default();
    if rollouts.is_empty() {
        return Ok(html! {});
    }
    let service_revision_arns =
        Some(rollouts.iter().filter_map(|rollout| rollout.target_service_revision_arn.clone()).collect());
    let revisions =
        visit.call(ecs::DescribeServiceRevisionsRequest { service_revision_arns }).await?.service_revisions;
    let rows = html! {
        @for rollout in &rollouts {
            @let target = revisions.iter().flatten().find(|revision| revision.service_revision_arn == rollout.target_service_revision_arn);
            tr {
                td { (widgets::or_nothing(target.map_or("", |target| last_part(text(&target.task_definition))))) }
                td title=[rollout.status_reason.as_deref()] { (widgets::status(rollout.status.map_or("", |status| status.as_str()))) }
                td { (when(rollout.created_at)) }
                td.wide { @match rollout.created_at.zip(rollout.finished_at) {
                    Some((began, ended)) => (words::span(ended.0 - began.0)),
                    None => (widgets::nothing()),
                } }
            }
        }
    };
    Ok(panel("Recent rollouts", html! {}, table(&["Task definition", "Outcome", "Began", "~Took"], rows)))
}

/// Renders an event's message, with a short link for each task and node that it names.
fn message(visit: &Visit, message: &str) -> Markup {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\((task|container-instance) ([0-9a-f]{32})\)").expect("the pattern is sound")
    });
    let mut named = NAMED.captures_iter(message).map(|found| found.extract().1);
    html! {
        @for between in NAMED.split(message) {
            (visible(between))
            @if let Some([kind, id]) = named.next() {
                a.id href=(visit.url_of(if kind == "task" { "tasks" } else { "nodes" }, id)) { (words::short_id(id)) }
            }
        }
    }
}

fn events(visit: &Visit, service: &Service) -> Markup {
    let own_name = format!("(service {}) ", text(&service.service_name));
    let events = service.events.as_deref().unwrap_or_default();
    let list = html! {
        @if events.is_empty() { (widgets::empty("No events yet", html! {})) } @else {
            ol.events tabindex="0" aria-label="Events, newest first" {
                @for event in events {
                    li id={ "event-" (text(&event.id)) } {
                        (when(event.created_at))
                        span { (message(visit, text(&event.message).trim_start_matches(&own_name))) }
                    }
                }
            }
        }
    };
    panel("Events", html! {}, list)
}

fn details(
    service: &Service,
    stateful: Option<&StatefulService>,
    deployment: Option<&DeploymentFacts>,
) -> Markup {
    let limits = service.deployment_configuration.clone().unwrap_or_default();
    let breaker = match limits.deployment_circuit_breaker.map(|breaker| (breaker.enable, breaker.rollback)) {
        Some((Some(true), Some(true))) => "Rolls back",
        Some((Some(true), _)) => "Stops the rollout",
        _ => "Off",
    };
    let rule = |kind: Option<&str>, detail: &Option<String>| {
        format!("{} {}", kind.unwrap_or_default(), text(detail))
    };
    let constraints = service
        .placement_constraints
        .iter()
        .flatten()
        .map(|constraint| rule(constraint.r#type.map(|kind| kind.as_str()), &constraint.expression));
    let strategy = service
        .placement_strategy
        .iter()
        .flatten()
        .map(|step| rule(step.r#type.map(|kind| kind.as_str()), &step.field));
    let lines = |rules: Vec<String>| html! { span.lines { (widgets::or_nothing(&rules.join("\n"))) } };
    let pins = deployment
        .iter()
        .flat_map(|facts| &facts.pinned_images)
        .map(|pinned| format!("{} {}", pinned.container, pinned.pin));
    let facts = html! {
        dl.facts {
            (fact("Kind", html! { (words::sentence_case(service.scheduling_strategy.map_or("REPLICA", |strategy| strategy.as_str()))) }))
            @if let Some(stateful) = stateful { (fact("Stateful", html! { "Its data is " (visible(&stateful.whereabouts())) })) }
            (fact("Pinned images", lines(pins.collect())))
            (fact("During a rollout", html! { (count(limits.minimum_healthy_percent)) "% to " (count(limits.maximum_percent)) "% of the desired count" }))
            (fact("Circuit breaker", html! { (breaker) }))
            (fact("Constraints", lines(constraints.collect())))
            (fact("Strategy", lines(strategy.collect())))
            (fact("Created", when(service.created_at)))
            (fact("Tags", widgets::tags(&service.tags)))
        }
    };
    panel("Details", html! {}, facts)
}

pub(super) async fn show(visit: &Visit<'_>, name: &str) -> PageResult {
    let service = services::describe(visit, &[name.to_owned()]).await?.pop();
    let service = service
        .ok_or_else(|| PageError::missing(format!("Cluster {} has no service {name}.", visit.cluster)))?;
    let diagnosis = visit
        .call(Diagnose { cluster: visit.cluster(), service: Some(name.to_owned()), ..Default::default() })
        .await;
    let stateful = services::stateful(visit, vec![name.to_owned()]).await?.pop();
    let deployment = diagnosis.as_ref().ok().and_then(|diagnosis| diagnosis.deployment.as_ref());
    let (tasks, history) = (tasks::panel_of(visit, "service", name).await?, history(visit, name).await?);
    let state = match &diagnosis {
        Ok(found) if found.condition > Condition::Waiting => {
            widgets::condition(found.condition, found.degraded)
        }
        _ => services::state(&service),
    };
    let body = html! {
        (diagnosis::show(visit, &diagnosis, None))
        @if services::primary(&service).is_some() { (rollout(visit, &service)) }
        (tasks)
        div.columns id="columns" { (events(visit, &service)) div.stack { (details(&service, stateful.as_ref(), deployment)) (history) } }
    };
    let page = Page::titled(Some(Section::Services), name);
    Ok(page.badges(badge(state)).actions(actions(visit, &service, stateful.as_ref())).show(visit, body))
}
