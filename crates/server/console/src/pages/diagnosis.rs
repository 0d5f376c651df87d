//! What `stowline why` says, at the head of the page of a task, a service or a node.

use maud::{Markup, html};
use stowline_gateway::ApiError;
use stowline_wire::stowline::diagnosis::{Condition, Diagnosis, Finding};

use crate::pictures::funnel;
use crate::visit::Visit;
use crate::widgets::{self, Tone};
use crate::words::{short_id, visible};

fn finding(visit: &Visit, finding: &Finding, own_task: Option<&str>) -> Markup {
    html! {
        li {
            (visible(&finding.text))
            @if let Some(task) = finding.task.as_deref().filter(|task| Some(*task) != own_task) {
                " " a href=(visit.url_of("tasks", task)) { "Open task " (short_id(task)) }
            }
            @if let Some(output) = &finding.health_output {
                figure { figcaption { "Its health check printed" } pre { (visible(output)) } }
            }
            @if !finding.log_lines.is_empty() {
                figure { figcaption { "Its last lines" } pre { (visible(&finding.log_lines.join("\n"))) } }
            }
        }
    }
}

/// Renders a diagnosis, or nothing when all is well. A failure to diagnose is only a notice, since the rest
/// of the page is still of use.
pub(super) fn show(visit: &Visit, diagnosis: &Result<Diagnosis, ApiError>, own_task: Option<&str>) -> Markup {
    let diagnosis = match diagnosis {
        Ok(diagnosis) if diagnosis.condition == Condition::Fine => return html! {},
        Ok(diagnosis) => diagnosis,
        Err(error) => {
            return widgets::notice(Tone::Idle, &format!("There is no diagnosis: {}", error.body.message));
        }
    };
    html! {
        section.diagnosis.(widgets::condition(diagnosis.condition, diagnosis.degraded).0.class()) id="diagnosis" {
            h2 { (visible(&diagnosis.headline)) }
            @if !diagnosis.findings.is_empty() {
                ul { @for entry in &diagnosis.findings { (finding(visit, entry, own_task)) } }
            }
            @for advice in &diagnosis.advice { p.advice { (widgets::with_code(advice)) } }
        }
        @if let Some(explanation) = diagnosis.placement.as_deref().filter(|explanation| explanation.instances > 0) {
            (funnel::panel(visit, explanation))
        }
    }
}
