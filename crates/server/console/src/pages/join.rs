//! Adding a node: a form, and then a join token inside a script for each system.

use http::StatusCode;
use maud::{Markup, html};
use stowline_bootstrap::{
    Join, LinuxFormat, Plan, Recipe, Settings, Target, UserData, WindowsFormat, render,
};
use stowline_gateway::ApiError;
use stowline_trust::ServerUrl;
use stowline_wire::stowline::tokens::CreateJoinToken;

use super::PageResult;
use crate::fields::Fields;
use crate::layout::{Page, Section};
use crate::reply::PageError;
use crate::visit::Visit;
use crate::widgets::{self, Tone, notice, panel};
use crate::{ProgramListing, words};

const TOKEN_LIFETIMES: [(u64, &str); 4] =
    [(3600, "1 hour"), (86_400, "1 day"), (604_800, "7 days"), (2_592_000, "30 days")];

fn loopback_warning(visit: &Visit) -> Markup {
    let url = &visit.leader.endpoint.url;
    let advice = format!(
        "Only the server's own machine can reach {url}. For others, start the server with --listen 0.0.0.0:8470."
    );
    html! { @if url.parse::<ServerUrl>().is_ok_and(|url| url.is_loopback()) { (notice(Tone::Warn, &advice)) } }
}

fn check_permission(visit: &Visit) -> Result<(), PageError> {
    if visit.may::<CreateJoinToken>() {
        return Ok(());
    }
    Err(PageError::new(
        StatusCode::FORBIDDEN,
        "Adding a node takes a join token, which your key may not make.",
    ))
}

pub(super) fn show(visit: &Visit) -> PageResult {
    check_permission(visit)?;
    let form = html! {
        form.stack.padded method="post" action=(visit.url("/add-node")) {
            (widgets::form_token(visit))
            p {
                "You get a script for Linux and one for Windows. Each installs the agent as a service and joins cluster "
                b { (visit.cluster) } ". Run it on the machine, or give it to a new one as user data."
            }
            div.pair {
                label { "Format for Linux" select name="linux" { @for format in LinuxFormat::ALL { option { (format) } } } }
                label { "Format for Windows" select name="windows" { @for format in WindowsFormat::ALL { option { (format) } } } }
                label { "The token lasts" select name="life" { @for (seconds, name) in TOKEN_LIFETIMES { option value=(seconds) { (name) } } } }
                label { "Nodes that may join with it" input name="limit" type="number" min="1" placeholder="any number"; }
            }
            label {
                "Attributes, for placement constraints"
                input name="attributes" spellcheck="false" placeholder="ecs.availability-zone=lab-a, disk=ssd";
            }
            p { button.primary { "Make a token and show the scripts" } }
        }
    };
    let body =
        html! { (loopback_warning(visit)) div.narrow { (panel("Join token and scripts", html! {}, form)) } };
    Ok(Page::of(Section::AddNode).without_refresh().show(visit, body))
}

fn plans(visit: &Visit, form: &Fields) -> Result<[Plan; 2], stowline_bootstrap::Error> {
    let attribute = |pair: &str| match pair.split_once('=') {
        Some((name, value)) => (name.trim().to_owned(), Some(value.trim().to_owned())),
        None => (pair.trim().to_owned(), None),
    };
    let pairs = form.text("attributes").split(',').filter(|pair| !pair.trim().is_empty());
    let settings = Settings { attributes: pairs.map(attribute).collect(), ..Settings::default() };
    let targets = [
        Target::Linux(Recipe { format: form.text("linux").parse()?, ..Recipe::default() }),
        Target::Windows(Recipe { format: form.text("windows").parse()?, ..Recipe::default() }),
    ];
    Ok(targets.map(|target| Plan {
        cluster: visit.cluster.clone(),
        target,
        program: None,
        settings: settings.clone(),
        verify_timeout_seconds: None,
        platform: None,
    }))
}

fn script(system: &str, format: &str, user_data: &UserData) -> Markup {
    let id = format!("script-{}", system.to_ascii_lowercase());
    let file = match format {
        "shell" => "join.sh",
        "powershell" => "join.ps1",
        _ => "user-data.txt",
    };
    let aside = html! { span.muted { (format) } button type="button" data-copy=(id) { "Copy" } button type="button" data-save=(id) data-name=(file) { "Save" } };
    let body = html! {
        pre.script id=(id) tabindex="0" { (user_data.text) }
        @for warning in &user_data.warnings { (notice(Tone::Warn, &format!("Note: {warning}."))) }
    };
    panel(system, aside, body)
}

pub(crate) async fn scripts(visit: &Visit<'_>, form: &Fields) -> PageResult {
    // The work before the call, such as hashing the programs, is not for everybody to start.
    check_permission(visit)?;
    let plans = plans(visit, form).map_err(PageError::invalid)?;
    let render_both = |join: &Join| -> Result<_, PageError> {
        let [linux, windows] = plans.each_ref().map(|plan| render(plan, join).map_err(PageError::invalid));
        Ok((linux?, windows?))
    };
    let mut join = stowline_groups::new_join(&visit.leader.endpoint.url, visit.leader.endpoint.ca.as_ref())
        .map_err(PageError::invalid)?;
    for (platform, program) in (visit.leader.state::<ProgramListing>().0)().await.map_err(ApiError::server)? {
        join.programs.insert(platform.to_owned(), program.sha256.parse().map_err(ApiError::server)?);
    }
    // The scripts are rendered with a placeholder token first, so that a mistake in the form leaves no real
    // one behind.
    render_both(&join)?;
    let request = CreateJoinToken {
        cluster: visit.cluster(),
        ttl_seconds: form.number("life")?,
        max_uses: form.number("limit")?,
        ..Default::default()
    };
    let made = visit.call(request).await?;
    let (linux, windows) = render_both(&Join { token: made.token, ..join })?;
    let body = html! {
        (loopback_warning(visit))
        section.diagnosis.good {
            h2 { "Save one on the machine and run it as root or Administrator, or give it as user data" }
            p {
                "They hold a join token, which is shown only this once. It lasts until "
                (words::moment(made.state.expires_at, "%F %R UTC")) ", or until "
                code { "stowline token revoke " (made.state.id) } "."
            }
        }
        div.columns { (script("Linux", form.text("linux"), &linux)) (script("Windows", form.text("windows"), &windows)) }
    };
    let watch = html! { a.button href=(visit.url("/nodes")) { "Watch the nodes" } };
    Ok(Page::of(Section::AddNode).without_refresh().actions(watch).show(visit, body))
}
