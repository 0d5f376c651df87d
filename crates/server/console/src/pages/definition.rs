//! One revision of a task definition, as it is registered.

use maud::{Markup, html};
use stowline_gateway::ApiError;
use stowline_wire::ecs;

use super::PageResult;
use crate::fields;
use crate::layout::Page;
use crate::visit::Visit;
use crate::widgets::{self, panel};
use crate::words::{last_part, text, visible};

pub(super) fn link(visit: &Visit, arn: &Option<String>) -> Markup {
    html! { a.name href=(visit.url_of("definitions", text(arn))) { (last_part(text(arn))) } }
}

pub(super) async fn show(visit: &Visit<'_>, name: &str) -> PageResult {
    let request =
        ecs::DescribeTaskDefinitionRequest { task_definition: Some(name.to_owned()), include: None };
    let definition = visit.call(request).await?.task_definition.unwrap_or_default();
    let json = serde_json::to_string_pretty(&definition).map_err(ApiError::from)?;
    let actions = html! {
        a.button href=(fields::url(&visit.url("/tasks"), &[("family", text(&definition.family))])) { "Tasks of its family" }
        a.button href=(fields::url(&visit.url("/placement"), &[("definition", name)])) { "Explain placement" }
    };
    let copy = html! { button type="button" data-copy="json" { "Copy" } };
    let body = panel(
        "Task definition",
        copy,
        html! { pre.script.whole id="json" tabindex="0" { (visible(&json)) } },
    );
    let status = widgets::status(definition.status.map_or("", |status| status.as_str()));
    Ok(Page::titled(None, name).without_refresh().badges(status).actions(actions).show(visit, body))
}
