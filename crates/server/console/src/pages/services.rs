//! The list of services.

use maud::{Markup, html};
use stowline_gateway::ApiError;
use stowline_wire::ecs::{self, DeploymentRolloutState, Service};
use stowline_wire::stowline::diagnosis::{DescribeOverview, DescribeStatefulServices, StatefulService};

use super::{PageResult, definition};
use crate::layout::{Page, Section};
use crate::paging;
use crate::visit::Visit;
use crate::widgets::{self, Tone, badge};
use crate::words::{self, count, text, visible};

/// DescribeServices takes at most this many names.
const BATCH: usize = 10;

pub(super) async fn describe(visit: &Visit<'_>, names: &[String]) -> Result<Vec<Service>, ApiError> {
    let mut services = Vec::new();
    for batch in names.chunks(BATCH) {
        let request = ecs::DescribeServicesRequest {
            cluster: visit.cluster(),
            services: Some(batch.to_vec()),
            include: Some(vec![ecs::ServiceField::Tags]),
        };
        services.extend(visit.call(request).await?.services.unwrap_or_default());
    }
    Ok(services)
}

pub(super) fn primary(service: &Service) -> Option<&ecs::Deployment> {
    service.deployments.iter().flatten().find(|deployment| text(&deployment.status) == "PRIMARY")
}

/// Returns a service's state, judged by its status and counts alone.
pub(super) fn state(service: &Service) -> (Tone, &'static str) {
    match (text(&service.status), primary(service).and_then(|deployment| deployment.rollout_state)) {
        ("INACTIVE", _) => (Tone::Idle, "Deleted"),
        ("DRAINING", _) => (Tone::Warn, "Being deleted"),
        (_, Some(DeploymentRolloutState::Failed)) => (Tone::Bad, "Rollout failed"),
        (_, Some(DeploymentRolloutState::InProgress)) => (Tone::Busy, "Rolling out"),
        _ if service.running_count != service.desired_count => (Tone::Busy, "Adjusting"),
        _ => (Tone::Good, "Steady"),
    }
}

pub(super) async fn stateful(
    visit: &Visit<'_>,
    names: Vec<String>,
) -> Result<Vec<StatefulService>, ApiError> {
    let request =
        DescribeStatefulServices { cluster: visit.cluster(), services: Some(names), ..Default::default() };
    Ok(visit.call(request).await?.services)
}

pub(super) async fn table(visit: &Visit<'_>, services: &[Service]) -> Result<Markup, ApiError> {
    if services.is_empty() {
        return Ok(html! {});
    }
    let names = Vec::from_iter(services.iter().filter_map(|service| service.service_name.clone()));
    let overview = DescribeOverview { cluster: visit.cluster(), services: Some(names.clone()) };
    let (unsteady, stateful) = (visit.call(overview).await?.unsteady, stateful(visit, names).await?);
    let rows = html! {
        @for service in services {
            @let name = text(&service.service_name);
            tr id={ "service-" (name) } {
                td { a.name href=(visit.url_of("services", name)) { (name) } }
                td.prose {
                    @if let Some(trouble) = unsteady.iter().find(|unsteady| unsteady.name == name) {
                        (badge(widgets::condition(trouble.condition, trouble.degraded))) small.remark { (visible(&trouble.summary)) }
                    } @else { (badge(state(service))) }
                }
                td { (widgets::progress(count(service.running_count), count(service.pending_count), count(service.desired_count))) }
                td.wide { (definition::link(visit, &service.task_definition)) }
                td.wide {
                    @if let Some(stateful) = stateful.iter().find(|candidate| candidate.name == name) {
                        "Stateful" small.remark { "data " (visible(&stateful.whereabouts())) }
                    } @else { (words::sentence_case(service.scheduling_strategy.map_or("REPLICA", |strategy| strategy.as_str()))) }
                }
                td.wide { (widgets::when(primary(service).and_then(|deployment| deployment.created_at))) }
            }
        }
    };
    Ok(widgets::table(&["Service", "State", "Running", "~Task definition", "~Kind", "~Deployed"], rows))
}

pub(super) async fn show(visit: &Visit<'_>) -> PageResult {
    let request = ecs::ListServicesRequest {
        cluster: visit.cluster(),
        max_results: Some(paging::ROWS),
        next_token: paging::token(visit),
        ..Default::default()
    };
    let page = visit.call(request).await?;
    let services = describe(visit, page.service_arns.as_deref().unwrap_or_default()).await?;
    let table = table(visit, &services).await?;
    let body = html! {
        section.panel id="services" {
            @if services.is_empty() {
                (widgets::empty("No services", html! {
                    p { "A service keeps a number of tasks running, and replaces them in a rollout." }
                    pre { "stowline deploy FILE --cluster " (visit.cluster) }
                }))
            } @else { (table) }
            (paging::pager(visit, page.next_token.as_deref()))
        }
    };
    Ok(Page::of(Section::Services).show(visit, body))
}
