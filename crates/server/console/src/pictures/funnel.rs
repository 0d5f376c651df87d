//! The placement funnel: how many nodes are left after each rule.

use maud::{Markup, html};
use stowline_placement::Explanation;

use crate::visit::Visit;
use crate::widgets::{self, Tone, share, with_code};
use crate::words::{counted, number, visible};

const NEAREST_SHOWN: usize = 3;

/// Draws a band that narrows from `before` to `after`, over the outline of what it removed.
fn band(before: u32, after: u32, all: u32) -> Markup {
    // One node in ten thousand must still show.
    let half = |count: u32| if count == 0 { 0.0 } else { (50.0 * share(count.into(), all.into())).max(0.6) };
    let (top, bottom) = (half(before), half(after));
    let corners =
        format!("{:.2},0 {:.2},0 {:.2},10 {:.2},10", 50.0 - top, 50.0 + top, 50.0 + bottom, 50.0 - bottom);
    html! {
        div.band { svg viewBox="0 0 100 10" preserveAspectRatio="none" aria-hidden="true" {
            @if after < before { rect x=(format!("{:.2}", 50.0 - top)) width=(format!("{:.2}", 2.0 * top)) height="10" {} }
            polygon points=(corners) {}
        } }
    }
}

fn draw(explanation: &Explanation) -> Markup {
    let all = explanation.instances;
    html! {
        ol.funnel {
            li { span.rule { b { "All nodes" } } (band(all, all, all)) span.left { b { (number(all)) } } }
            @for step in &explanation.funnel {
                li.spent[step.remaining + step.removed == 0].last[step.remaining == 0 && step.removed > 0] {
                    span.rule { (with_code(&step.rule)) }
                    (band(step.remaining + step.removed, step.remaining, all))
                    span.left {
                        b { (number(step.remaining)) }
                        @if step.removed > 0 { span.removed { "−" (number(step.removed)) } }
                        @else if step.failing > 0 { span.muted.wide { (number(step.failing)) " would fail it" } }
                    }
                }
            }
        }
    }
}

fn remedies(visit: &Visit, explanation: &Explanation) -> Markup {
    html! {
        div.remedies {
            @if !explanation.nearest.is_empty() { div {
                h3 { "Nearest nodes" }
                ul { @for miss in explanation.nearest.iter().take(NEAREST_SHOWN) { li {
                    a.name href=(visit.url_of("nodes", &miss.instance.to_string())) { (visible(&miss.host_name)) }
                    @if miss.alike > 0 { span.muted { " and " (number(miss.alike)) " like it" } }
                    small.remark { (visible(&Vec::from_iter(miss.lacks.iter().map(|lack| lack.detail.as_str())).join("; "))) }
                } } }
            } }
            @if !explanation.relaxations.is_empty() { div {
                h3 { "Any one of these would do" }
                ul { @for relaxation in &explanation.relaxations { li {
                    (with_code(&relaxation.change))
                    small.remark { (counted(relaxation.instances, "node")) " could then take it" }
                } } }
            } }
        }
    }
}

pub(crate) fn panel(visit: &Visit, explanation: &Explanation) -> Markup {
    let body = html! {
        @if let Some(clash) = &explanation.contradiction { (widgets::notice(Tone::Bad, &format!("No node can ever match: {clash}."))) }
        (draw(explanation))
        @if !explanation.fits() { (remedies(visit, explanation)) }
    };
    let copy = if explanation.fits() { 1 } else { explanation.placed + 1 };
    let aside =
        html! { span.muted { "Nodes left after each rule" @if copy > 1 { ", for copy " (number(copy)) } } };
    widgets::panel("Placement funnel", aside, body)
}
