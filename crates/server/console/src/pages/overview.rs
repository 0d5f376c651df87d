//! A cluster's overview: what needs attention, and the fleet by OS family and zone.

use maud::{Markup, html};
use stowline_model::attribute::{AVAILABILITY_ZONE, OS_FAMILY};
use stowline_model::words::command;
use stowline_wire::stowline::diagnosis::{DescribeOverview, FleetPart, ImpairedNode, Overview, Usage};

use super::{PageResult, nodes};
use crate::fields;
use crate::layout::{Page, Section};
use crate::visit::Visit;
use crate::widgets::{self, Tone, badge, meter, panel, table, tile};
use crate::words::{self, counted, number, visible};

fn sum(parts: &[FleetPart]) -> FleetPart {
    let add =
        |a: Usage, b: Usage| Usage { reserved: a.reserved + b.reserved, offered: a.offered + b.offered };
    parts.iter().fold(FleetPart::default(), |all, part| FleetPart {
        nodes: all.nodes + part.nodes,
        disconnected: all.disconnected + part.disconnected,
        impaired: all.impaired + part.impaired,
        draining: all.draining + part.draining,
        tasks: all.tasks + part.tasks,
        cpu: add(all.cpu, part.cpu),
        memory: add(all.memory, part.memory),
        ..all
    })
}

fn warning_badges(part: &FleetPart) -> Markup {
    html! {
        @if part.disconnected > 0 { " " (badge((Tone::Bad, &format!("{} disconnected", number(part.disconnected))))) }
        @if part.impaired > 0 { " " (badge((Tone::Bad, &format!("{} impaired", number(part.impaired))))) }
        @if part.draining > 0 { " " (badge((Tone::Warn, &format!("{} draining", number(part.draining))))) }
    }
}

fn tiles(visit: &Visit, overview: &Overview) -> Markup {
    let all = sum(&overview.fleet);
    let figure = |page, count: u64| html! { a.figure href=(visit.url(page)) { (number(count)) } };
    html! {
        div.tiles id="tiles" {
            (tile("Nodes", html! {
                (figure("/nodes", all.nodes))
                p { (warning_badges(&all)) @if all.nodes > 0 && all.disconnected + all.impaired + all.draining == 0 { "All connected" } }
            }))
            (tile("Services", html! {
                (figure("/services", overview.services))
                p {
                    @if overview.unsteady_count > 0 {
                        (badge((Tone::Warn, &format!("{} not steady", number(overview.unsteady_count)))))
                    } @else if overview.services > 0 { "All steady" }
                }
            }))
            (tile("Running tasks", html! {
                (figure("/tasks", overview.running_tasks))
                p {
                    (number(overview.pending_tasks)) " pending"
                    @if overview.stranded_tasks > 0 {
                        " " (badge((Tone::Warn, &format!("{} stranded", number(overview.stranded_tasks)))))
                    }
                }
            }))
            (tile("CPU reserved", meter(all.cpu, words::cpu)))
            (tile("Memory reserved", meter(all.memory, words::memory)))
        }
    }
}

fn unsteady(visit: &Visit, overview: &Overview) -> Markup {
    let rows = html! {
        @for service in &overview.unsteady {
            tr id={ "service-" (service.name) } {
                td { a.name href=(visit.url_of("services", &service.name)) { (service.name) } }
                td { (badge(widgets::condition(service.condition, service.degraded))) }
                td.prose { (visible(&service.summary)) }
                td.wide { (widgets::progress(service.running, service.pending, service.desired)) }
            }
        }
    };
    let more = overview.unsteady_count.saturating_sub(overview.unsteady.len() as u64);
    let aside = html! { @if more > 0 { a href=(visit.url("/services")) { "and " (number(more)) " more" } } };
    panel("Needs attention", aside, table(&["Service", "State", "Why", "~Running"], rows))
}

fn impaired(visit: &Visit, nodes: &[ImpairedNode]) -> Markup {
    let rows = html! {
        @for node in nodes {
            tr id={ "node-" (words::last_part(&node.container_instance_arn)) } {
                td { a.name href=(visit.url_of("nodes", &node.container_instance_arn)) { (visible(&node.host_name)) } }
                td.prose { (visible(&node.reason)) }
            }
        }
    };
    let aside = html! { a href=(fields::url(&visit.url("/nodes"), &[("state", "impaired")])) { "Show all" } };
    panel("Impaired nodes", aside, table(&["Node", "Why"], rows))
}

fn rewind_notice(overview: &Overview) -> Markup {
    let stranded = command(&overview.cluster, "tasks stranded");
    html! {
        @if overview.rewound_at.is_some() {
            p.notice.warn id="rewound" {
                "The server's store went back in time, which was noticed " (widgets::when(overview.rewound_at)) ". "
                (widgets::with_code(&format!("Its last changes are lost. {stranded} lists the tasks that it forgot.")))
            }
        }
    }
}

fn fleet(visit: &Visit, parts: &[FleetPart]) -> Markup {
    let link = |filter: &str, label: &str| {
        html! { a.name href=(fields::url(&visit.url("/nodes"), &[("filter", filter)])) { (visible(label)) } }
    };
    let figures = |part: &FleetPart| {
        html! {
            td { (number(part.nodes)) (warning_badges(part)) }
            td.wide { (number(part.tasks)) }
            td { (meter(part.cpu, words::cpu)) }
            td { (meter(part.memory, words::memory)) }
        }
    };
    let rows = html! {
        @for family in parts.chunk_by(|a, b| a.os_family == b.os_family) {
            @let of_family = format!("attribute:{OS_FAMILY} == {}", family[0].os_family);
            tr.group { td { (link(&of_family, &family[0].os_family)) } (figures(&sum(family))) }
            @for part in family.iter().filter(|part| family.len() > 1 || part.zone.is_some()) {
                @let test = part.zone.as_ref().map_or_else(|| "!exists".to_owned(), |zone| format!("== '{zone}'"));
                @let filter = format!("{of_family} and attribute:{AVAILABILITY_ZONE} {test}");
                tr.member { td { (link(&filter, part.zone.as_deref().unwrap_or("No zone"))) } (figures(part)) }
            }
        }
    };
    if parts.is_empty() {
        return panel("Fleet", html! {}, nodes::none_yet(visit));
    }
    let aside = html! { span.muted { (counted(sum(parts).nodes, "node")) } };
    panel(
        "Fleet",
        aside,
        table(&["OS family and zone", "Nodes", "~Tasks", "CPU reserved", "Memory reserved"], rows),
    )
}

pub(super) async fn show(visit: &Visit<'_>) -> PageResult {
    let overview = visit.call(DescribeOverview { cluster: visit.cluster(), services: None }).await?;
    let body = html! {
        (rewind_notice(&overview))
        (tiles(visit, &overview))
        @if !overview.impaired_nodes.is_empty() { (impaired(visit, &overview.impaired_nodes)) }
        @if !overview.unsteady.is_empty() { (unsteady(visit, &overview)) }
        (fleet(visit, &overview.fleet))
        p.muted id="version" { "Stowline " (overview.server_version) }
    };
    Ok(Page::of(Section::Overview).show(visit, body))
}
