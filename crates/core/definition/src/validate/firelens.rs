//! The log router and the containers that log to it.
//!
//! ECS registers options that its agent or the router then fails on. They are refused here, where the
//! author sees it.

use stowline_model::firelens::{BUFFER_LIMIT, Router};
use stowline_wire::ecs::{ContainerDefinition, TaskDefinition};

use crate::firelens::{FILE_TYPE, FILE_VALUE, METADATA, boolean, buffer_limit, option, routed_log, router};
use crate::invalid::Report;
use crate::members::{entries, in_use, list, text};

const MAX_BUFFER_LIMIT: u32 = 536_870_911;
const NO_ROUTER: &str = "When awsfirelens log driver is specified in log configuration, a firelens \
                         configuration object must be configured in one of the containers.";
const NO_SENDER: &str = "When a firelensConfiguration object is specified, at least one container has to be \
                         configured with the awsfirelens log driver.";

fn is_router(container: &ContainerDefinition) -> bool {
    container.firelens_configuration.is_some()
}

/// Whether the container says where its output should go, which would be lost without a router.
fn has_options(container: &ContainerDefinition) -> bool {
    routed_log(container).is_some_and(|log| !in_use(log, &["options", "secretOptions"]).is_empty())
}

pub(super) fn check(report: &mut Report, definition: &TaskDefinition) {
    let (containers, router) = (list(&definition.container_definitions), router(definition));
    let first = containers.iter().position(is_router);
    for (index, container) in containers.iter().enumerate() {
        let report = &mut report.container(index, text(&container.name));
        if is_router(container) && first != Some(index) {
            report.refuse("firelensConfiguration", "can be set on only one container of a task");
        } else if let Some((_, router)) = router.as_ref().filter(|_| is_router(container)) {
            own_options(report, container, router);
        }
        if first.is_none() && has_options(container) {
            report.add_with_owner("logConfiguration.logDriver", NO_ROUTER);
        }
        if buffer_limit(container)
            .is_some_and(|limit| !limit.parse().is_ok_and(|lines: u32| lines <= MAX_BUFFER_LIMIT))
        {
            let rule = format!("must be a number of lines from 0 to {MAX_BUFFER_LIMIT}");
            report.refuse(format!("logConfiguration.options.{BUFFER_LIMIT}"), rule);
        }
        let Some((_, router)) = &router else { continue };
        let route = router.routes.iter().find(|route| route.container == text(&container.name));
        for flaw in route.into_iter().flat_map(|route| route.flaws(router.kind)) {
            let member = format!("logConfiguration.options.{}", flaw.option.escape_debug());
            report.add_with_owner(member, format!("Log driver awsfirelens {flaw}."));
        }
    }
}

fn own_options(report: &mut Report, container: &ContainerDefinition, router: &Router) {
    let mut refuse = |name: &str, rule: &str| {
        report.refuse(format!("firelensConfiguration.options.{}", name.escape_debug()), rule);
    };
    let options = container.firelens_configuration.iter().flat_map(|firelens| &firelens.options).flatten();
    for (name, value) in options {
        match name.as_str() {
            METADATA if boolean(value).is_none() => refuse(name, "must be 'true' or 'false'"),
            FILE_TYPE if !["file", "s3"].contains(&value.as_str()) => refuse(name, "must be 'file' or 's3'"),
            METADATA | FILE_TYPE | FILE_VALUE => {}
            _ => {
                refuse(name, &format!("is unknown; the options are {METADATA}, {FILE_TYPE} and {FILE_VALUE}"))
            }
        }
    }
    match (option(container, FILE_TYPE), option(container, FILE_VALUE)) {
        (Some(_), None | Some("")) => refuse(FILE_VALUE, &format!("is required with {FILE_TYPE}")),
        (None, Some(_)) => refuse(FILE_TYPE, &format!("is required with {FILE_VALUE}")),
        _ => router.config_file_flaw().into_iter().for_each(|rule| refuse(FILE_VALUE, rule)),
    }
}

/// Warns of a router with no sender, and of a sender with no router. ECS refuses both, but nothing is lost
/// here, since the server stores the output too.
pub(super) fn warn(report: &mut Report, definition: &TaskDefinition) {
    let containers = list(&definition.container_definitions);
    for (index, container) in entries(&definition.container_definitions) {
        let report = &mut report.container(index, text(&container.name));
        if is_router(container) && containers.iter().all(|other| routed_log(other).is_none()) {
            report.add("firelensConfiguration", format!("ECS would refuse this: {NO_SENDER}"));
        }
        if routed_log(container).is_some() && !has_options(container) && !containers.iter().any(is_router) {
            report.add("logConfiguration.logDriver", format!("ECS would refuse this: {NO_ROUTER}"));
        }
    }
}
