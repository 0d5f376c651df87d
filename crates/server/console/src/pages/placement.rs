//! A dry run of placement, for a task definition or a service.

use maud::{Markup, html};
use stowline_placement::Explanation;
use stowline_wire::ecs;
use stowline_wire::stowline::placement::{ExplainPlacement, MAX_EXPLAINED_COUNT, PlacementExplained};

use super::{PageResult, nodes, services};
use crate::layout::{Page, Section};
use crate::pictures::funnel;
use crate::reply::PageError;
use crate::visit::Visit;
use crate::widgets::{self, Tone, panel};
use crate::words::{counted, number, visible};

const SHARES_SHOWN: usize = 10;

async fn explain(visit: &Visit<'_>) -> Result<Option<Box<Explanation>>, PageError> {
    let mut request = ExplainPlacement {
        cluster: visit.cluster(),
        task_definition: visit.query.given("definition"),
        count: visit.query.number("count")?,
        ..Default::default()
    };
    if let Some(name) = visit.query.given("service") {
        let service = services::describe(visit, std::slice::from_ref(&name)).await?.pop();
        let service = service.ok_or_else(|| PageError::invalid(format!("There is no service {name:?}.")))?;
        request.task_definition = request.task_definition.or(service.task_definition);
        request.placement_constraints = service.placement_constraints;
        request.placement_strategy = service.placement_strategy;
        request.group = service.service_name.map(|name| format!("service:{name}"));
    }
    if request.task_definition.is_none() {
        return Ok(None);
    }
    match visit.call(request).await? {
        PlacementExplained::Explanation(explanation) => Ok(Some(explanation)),
        PlacementExplained::Verdict(_) => Ok(None),
    }
}

fn shares(visit: &Visit, explanation: &Explanation) -> Markup {
    let most = explanation.placements.first().map_or(0, |share| share.copies);
    let rows = html! {
        @for share in explanation.placements.iter().take(SHARES_SHOWN) {
            tr {
                td { a.name href=(visit.url_of("nodes", &share.instance.to_string())) { (visible(&share.host_name)) } }
                td { (number(share.copies)) }
                td.half { (widgets::bar(&[(Tone::Busy, share.copies.into())], most.into())) }
            }
        }
    };
    let aside = html! { span.muted { (counted(explanation.placements.len() as u64, "node")) " in all" } };
    panel("Where they would go", aside, widgets::table(&["Node", "Copies", "Share"], rows))
}

fn outcome(visit: &Visit, explanation: &Explanation) -> Markup {
    html! {
        section.diagnosis.(if explanation.fits() { Tone::Good } else { Tone::Warn }.class()) {
            h2 { (explanation.headline()) }
            @for note in &explanation.notes { p { (visible(note)) } }
        }
        @if explanation.instances == 0 { section.panel { (nodes::none_yet(visit)) } }
        @else { (funnel::panel(visit, explanation)) }
        @if !explanation.placements.is_empty() { (shares(visit, explanation)) }
    }
}

pub(super) async fn show(visit: &Visit<'_>) -> PageResult {
    let status = Some(ecs::TaskDefinitionFamilyStatus::Active);
    let families =
        visit.call(ecs::ListTaskDefinitionFamiliesRequest { status, ..Default::default() }).await?.families;
    let (query, explained) = (&visit.query, explain(visit).await);
    let body = html! {
        section.panel {
            form.filters action=(visit.url("/placement")) {
                label.grow { "Task definition" input name="definition" list="families" value=(query.text("definition")) placeholder="family or family:revision"; }
                datalist id="families" { @for family in families.iter().flatten() { option value=(family) {} } }
                label { "With the rules of service" input name="service" value=(query.text("service")) placeholder="none"; }
                label { "Copies" input name="count" type="number" min="1" max=(MAX_EXPLAINED_COUNT) value=(query.given("count").as_deref().unwrap_or("1")); }
                button.primary { "Explain" }
            }
            @if matches!(explained, Ok(None)) {
                (widgets::empty("Would it fit, and if not, why?", html! {
                    p { "Name a task definition or a service to see how many nodes each rule leaves. Nothing is started." }
                }))
            }
        }
        @match &explained {
            Ok(Some(explanation)) => (outcome(visit, explanation)),
            Ok(None) => {},
            Err(error) => (widgets::notice(Tone::Bad, &error.message)),
        }
    };
    let status = explained.err().map(|error| error.status).unwrap_or_default();
    // A dry run of many copies holds up other requests, so it is not repeated unasked.
    Ok(Page::of(Section::Placement).status(status).without_refresh().show(visit, body))
}
