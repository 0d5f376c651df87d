//! Says what of a template is not deployed.

use stowline_definition::file::{LeftOut, LeftOutService};

use super::ServiceOptions;
use crate::terminal;

pub(super) fn show(left_out: &LeftOut, wanted: &ServiceOptions, service_name: &str) {
    if left_out.resources.is_empty() {
        return;
    }
    let mut lines = vec!["Only the template's task definition is deployed. These are left out:".to_owned()];
    lines.extend(left_out.resources.iter().map(|(kind, ids)| format!("  {kind}: {}", ids.join(", "))));
    for service in left_out.services.iter().filter(|service| !service.properties.is_empty()) {
        lines.push(format!(
            "The settings of {} are not applied: {}.",
            service.id,
            service.properties.join(", ")
        ));
        let flags = flags(service, wanted, service_name);
        if !flags.is_empty() {
            lines.push(format!("To follow the template, give {}.", flags.join(" ")));
        }
    }
    lines.iter().for_each(|line| terminal::note(terminal::text(line)));
}

/// Returns the flags for those of the service's settings that the command line has not decided.
fn flags(service: &LeftOutService, wanted: &ServiceOptions, service_name: &str) -> Vec<String> {
    let name = service.name.as_ref().filter(|name| wanted.service.is_none() && *name != service_name);
    let size = match service.desired_count {
        _ if wanted.daemon || wanted.count.is_some() => None,
        _ if service.is_daemon => Some("--daemon".to_owned()),
        count => count.map(|count| format!("--count {count}")),
    };
    name.map(|name| format!("--service {name}")).into_iter().chain(size).collect()
}
