//! The list of nodes.

use maud::{Markup, html};
use stowline_gateway::ApiError;
use stowline_model::attribute::{AVAILABILITY_ZONE, OS_FAMILY};
use stowline_wire::ecs::{self, ContainerInstance};
use stowline_wire::stowline::diagnosis::Usage;
use stowline_wire::stowline::instances::{ListInstancesByHealth, impairment_of};
use stowline_wire::stowline::tokens::CreateJoinToken;

use super::PageResult;
use crate::layout::{Page, Section};
use crate::paging;
use crate::reply::PageError;
use crate::visit::Visit;
use crate::widgets::{self, Tone, badge, meter, or_nothing};
use crate::words::{self, count, last_part, text, visible};

/// Describes those of the nodes that are still known.
pub(super) async fn describe(
    visit: &Visit<'_>,
    nodes: Vec<String>,
) -> Result<Vec<ContainerInstance>, ApiError> {
    if nodes.is_empty() {
        return Ok(Vec::new());
    }
    let request = ecs::DescribeContainerInstancesRequest {
        cluster: visit.cluster(),
        container_instances: Some(nodes),
        include: Some(vec![
            ecs::ContainerInstanceField::Tags,
            ecs::ContainerInstanceField::ContainerInstanceHealth,
        ]),
    };
    Ok(visit.call(request).await?.container_instances.unwrap_or_default())
}

pub(super) fn attribute<'a>(node: &'a ContainerInstance, name: &str) -> &'a str {
    node.attributes
        .iter()
        .flatten()
        .find(|attribute| text(&attribute.name) == name)
        .map_or("", |attribute| text(&attribute.value))
}

pub(super) fn usage(node: &ContainerInstance, resource: &str) -> Usage {
    let amount = |list: &Option<Vec<ecs::Resource>>| {
        count(
            list.iter()
                .flatten()
                .find(|entry| text(&entry.name) == resource)
                .and_then(|entry| entry.integer_value),
        )
    };
    let offered = amount(&node.registered_resources);
    Usage { reserved: offered.saturating_sub(amount(&node.remaining_resources)), offered }
}

pub(super) fn state(node: &ContainerInstance) -> Markup {
    let (status, is_disconnected) = (text(&node.status), node.agent_connected == Some(false));
    let is_impaired = impairment_of(node).is_some();
    html! {
        @if status != "ACTIVE" || !(is_disconnected || is_impaired) { (widgets::status(status)) " " }
        @if is_impaired { (badge((Tone::Bad, "Impaired"))) }
        @if status != "INACTIVE" && is_disconnected { (badge((Tone::Bad, "Disconnected"))) }
    }
}

pub(super) fn link(visit: &Visit, node: &ContainerInstance) -> Markup {
    html! { a.name href=(visit.url_of("nodes", text(&node.container_instance_arn))) { (visible(text(&node.ec2_instance_id))) } }
}

fn add_button(visit: &Visit) -> Markup {
    html! { @if visit.may::<CreateJoinToken>() { a.button.primary href=(visit.url("/add-node")) { "Add a node" } } }
}

pub(super) fn none_yet(visit: &Visit) -> Markup {
    let advice = html! { p { "Tasks run on nodes: Linux or Windows machines that have joined the cluster." } (add_button(visit)) };
    widgets::empty("No nodes yet", advice)
}

pub(super) fn table(visit: &Visit, nodes: &[ContainerInstance]) -> Markup {
    let rows = html! {
        @for node in nodes {
            tr id={ "node-" (last_part(text(&node.container_instance_arn))) } {
                td { (link(visit, node)) }
                td.prose { (state(node)) @if let Some(reason) = impairment_of(node) { small.remark { (visible(reason)) } } }
                td.wide { (or_nothing(attribute(node, OS_FAMILY))) }
                td.wide { (or_nothing(attribute(node, AVAILABILITY_ZONE))) }
                td { (count(node.running_tasks_count) + count(node.pending_tasks_count)) }
                td.wide { (meter(usage(node, "CPU"), words::cpu)) }
                td.wide { (meter(usage(node, "MEMORY"), words::memory)) }
            }
        }
    };
    widgets::table(
        &["Node", "State", "~OS family", "~Zone", "Tasks", "~CPU reserved", "~Memory reserved"],
        rows,
    )
}

/// Turns the filter box and the chosen state into a query expression. One bare word is taken for part of a
/// host name.
fn expression(typed: &str, state: &str) -> Option<String> {
    let is_word = typed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let own = match typed {
        "" => None,
        _ if is_word => Some(format!("ec2InstanceId =~ '.*{}.*'", typed.replace('.', "[.]"))),
        _ => Some(typed.to_owned()),
    };
    match (own, state) {
        (Some(own), "disconnected") => Some(format!("({own}) and agentConnected == false")),
        (None, "disconnected") => Some("agentConnected == false".to_owned()),
        (own, _) => own,
    }
}

async fn listing(visit: &Visit<'_>, typed: &str, state: &str) -> Result<Markup, ApiError> {
    let request = ecs::ListContainerInstancesRequest {
        cluster: visit.cluster(),
        filter: expression(typed, state),
        status: ecs::ContainerInstanceStatus::parse(&state.to_ascii_uppercase()),
        max_results: Some(paging::ROWS),
        next_token: paging::token(visit),
    };
    let impaired = ["active", "impaired"].contains(&state).then_some(state == "impaired");
    let is_filtered = request.filter.is_some()
        || request.status.is_some()
        || request.next_token.is_some()
        || impaired.is_some();
    let page = visit.call(ListInstancesByHealth { listing: request, impaired }).await?;
    let nodes = describe(visit, page.container_instance_arns.unwrap_or_default()).await?;
    Ok(html! {
        @if !nodes.is_empty() { (table(visit, &nodes)) }
        @else if is_filtered { (widgets::empty("No node matches", html! { a href=(visit.url("/nodes")) { "Show all nodes" } })) }
        @else { (none_yet(visit)) }
        (paging::pager(visit, page.next_token.as_deref()))
    })
}

pub(super) async fn show(visit: &Visit<'_>) -> PageResult {
    let (typed, state) = (visit.query.text("filter"), visit.query.text("state"));
    let listing = match listing(visit, typed, state).await {
        Err(error) if error.body.kind == "InvalidParameterException" => {
            html! { pre.notice.bad role="alert" { (visible(&error.body.message)) } }
        }
        other => other.map_err(PageError::from)?,
    };
    let body = html! {
        section.panel id="nodes" {
            form.filters id="filters" action=(visit.url("/nodes")) {
                input.grow name="filter" value=(typed) aria-label="Filter" spellcheck="false"
                    placeholder="Part of a host name, or a query: attribute:ecs.os-type == linux and runningTasksCount > 0";
                select name="state" aria-label="State" {
                    option value="" { "Any state" }
                    @for name in ["active", "draining", "impaired", "disconnected"] {
                        option value=(name) selected[name == state] { (words::sentence_case(name)) }
                    }
                }
                button { "Filter" }
            }
            (listing)
        }
    };
    Ok(Page::of(Section::Nodes).actions(add_button(visit)).show(visit, body))
}
