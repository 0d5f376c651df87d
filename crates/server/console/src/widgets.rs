//! The parts that pages are made of. The content security policy allows no inline style, so whatever has a
//! computed size is SVG.

use maud::{Markup, html};
use stowline_wire::stowline::diagnosis::{Condition, Usage};
use stowline_wire::{Timestamp, ecs};

use crate::sessions::FORM_TOKEN;
use crate::visit::Visit;
use crate::words::{self, text, visible};

/// Each tone is a class in the stylesheet. A word always goes with the colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Busy,
    Warn,
    Bad,
    Idle,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Busy => "busy",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Idle => "idle",
        }
    }

    /// Returns the tone of any status that ECS has.
    pub(crate) fn of(status: &str) -> Self {
        match status {
            "RUNNING" | "ACTIVE" | "HEALTHY" | "COMPLETED" | "SUCCESSFUL" => Self::Good,
            "PROVISIONING" | "PENDING" | "IN_PROGRESS" => Self::Busy,
            "DEACTIVATING" | "STOPPING" | "DRAINING" | "ROLLBACK_IN_PROGRESS" | "ROLLBACK_SUCCESSFUL" => {
                Self::Warn
            }
            "UNHEALTHY" | "FAILED" | "ROLLBACK_FAILED" => Self::Bad,
            _ => Self::Idle,
        }
    }
}

pub(crate) fn condition(condition: Condition, degraded: bool) -> (Tone, &'static str) {
    match condition {
        _ if degraded => (Tone::Warn, "Degraded"),
        Condition::Fine => (Tone::Good, "Fine"),
        Condition::Waiting => (Tone::Busy, "In progress"),
        Condition::Blocked => (Tone::Warn, "Blocked"),
        Condition::Failed => (Tone::Bad, "Failing"),
    }
}

pub(crate) fn badge((tone, label): (Tone, &str)) -> Markup {
    html! { span.badge.(tone.class()) { (label) } }
}

pub(crate) fn status(status: &str) -> Markup {
    badge((Tone::of(status), &words::sentence_case(status)))
}

/// Renders a health badge, or nothing if the health is unknown.
pub(crate) fn health(health: Option<ecs::HealthStatus>) -> Markup {
    html! { @if let Some(known) = health.filter(|health| *health != ecs::HealthStatus::Unknown) { (status(known.as_str())) } }
}

pub(crate) fn nothing() -> Markup {
    html! { span.muted { "–" } }
}

pub(crate) fn or_nothing(text: &str) -> Markup {
    html! { @if text.is_empty() { (nothing()) } @else { (visible(text)) } }
}

/// Renders a sentence from the server, in which commands and expressions stand between backticks.
pub(crate) fn with_code(sentence: &str) -> Markup {
    let sentence = visible(sentence);
    if sentence.matches('`').count() % 2 == 1 {
        return html! { (sentence) };
    }
    html! { @for (index, part) in sentence.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(crate) fn when(at: Option<Timestamp>) -> Markup {
    let Some(at) = at else { return nothing() };
    let exact = words::moment(at, "%FT%TZ");
    html! { time datetime=(exact) title=(exact) { (words::ago(at)) } }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

pub(crate) fn share(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}

/// Draws a bar with the parts of a whole, from the left.
pub(crate) fn bar(parts: &[(Tone, u64)], whole: u64) -> Markup {
    let whole = whole.max(parts.iter().map(|(_, size)| size).sum());
    let before = |index: usize| parts[..index].iter().map(|(_, size)| size).sum();
    html! {
        svg.bar aria-hidden="true" {
            @for (index, (tone, size)) in parts.iter().enumerate() {
                rect.(tone.class()) x=(percent(share(before(index), whole))) width=(percent(share(*size, whole))) height="100%" {}
            }
        }
    }
}

/// Shows how much of a resource is reserved.
pub(crate) fn meter(Usage { reserved, offered }: Usage, amount: fn(u64) -> String) -> Markup {
    let (used, part, whole) = (share(reserved, offered), amount(reserved), amount(offered));
    let unit = whole.trim_start_matches(|character| character != ' ');
    html! {
        div.meter {
            b { (format!("{:.0}%", used * 100.0)) }
            span.muted { (part.strip_suffix(unit).unwrap_or(&part)) " of " (whole) }
            (bar(&[(if used < 0.9 { Tone::Busy } else { Tone::Warn }, reserved)], offered))
        }
    }
}

/// Shows the running and pending tasks against the desired count.
pub(crate) fn progress(running: u64, pending: u64, desired: u64) -> Markup {
    html! {
        div.meter {
            b { (words::number(running)) " of " (words::number(desired)) }
            span.muted { @if pending > 0 { (words::number(pending)) " pending" } }
            (bar(&[(Tone::Good, running), (Tone::Busy, pending)], desired))
        }
    }
}

pub(crate) fn tile(label: &str, body: Markup) -> Markup {
    html! { div.tile { h2 { (label) } (body) } }
}

/// Renders a titled box. Its id lets a live update tell it from its neighbours.
pub(crate) fn panel(title: &str, aside: Markup, body: Markup) -> Markup {
    html! {
        section.panel id=(title.to_ascii_lowercase().replace(' ', "-")) {
            header { h2 { (title) } (aside) }
            (body)
        }
    }
}

/// Renders a table. A heading that begins with `~` is left out on a narrow screen, as are cells of the class
/// `wide`.
pub(crate) fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table {
            thead { tr {
                @for heading in headings {
                    th.wide[heading.starts_with('~')] scope="col" { (heading.trim_start_matches('~')) }
                }
            } }
            tbody { (rows) }
        } }
    }
}

pub(crate) fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h3 { (title) } (advice) } }
}

pub(crate) fn notice(tone: Tone, message: &str) -> Markup {
    html! { p.notice.(tone.class()) { (visible(message)) } }
}

/// Renders one row of a `dl.facts`.
pub(crate) fn fact(name: &str, value: Markup) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub(crate) fn tags(tags: &Option<Vec<ecs::Tag>>) -> Markup {
    html! {
        @for tag in tags.iter().flatten() {
            span.tag { b { (visible(text(&tag.key))) } " " (visible(text(&tag.value))) }
        }
        @if tags.iter().flatten().next().is_none() { (nothing()) }
    }
}

pub(crate) fn form_token(visit: &Visit) -> Markup {
    html! { input type="hidden" name=(FORM_TOKEN) value=(visit.session.token); }
}

/// An action is a button that asks for confirmation before it posts.
pub(crate) struct Action<'a> {
    pub(crate) verb: &'a str,
    pub(crate) subject: &'a str,
    /// This is the URL of the action's page. The form is posted to the verb under it.
    pub(crate) page: String,
    pub(crate) is_destructive: bool,
}

impl Action<'_> {
    pub(crate) fn ask(&self, visit: &Visit, body: Markup) -> Markup {
        let id = self.verb.to_ascii_lowercase();
        html! {
            button.danger[self.is_destructive] type="button" id={ (id) "-button" } data-opens=(id) {
                (self.verb) "…"
            }
            dialog id=(id) aria-labelledby={ (id) "-title" } {
                form.stack method="post" action={ (self.page) "/" (id) } {
                    h2 id={ (id) "-title" } { (self.verb) " " (visible(self.subject)) "?" }
                    (form_token(visit))
                    (body)
                    footer {
                        button type="button" data-closes { "Cancel" }
                        button.primary.danger[self.is_destructive] { (self.verb) }
                    }
                }
            }
        }
    }
}
