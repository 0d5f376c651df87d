//! Port mappings: each must suit the network mode, and no two may claim the same thing.

use std::collections::BTreeSet;

use stowline_model::resources::PortRange;
use stowline_wire::ecs::{NetworkMode, PortMapping, TaskDefinition, TransportProtocol};

use crate::invalid::Report;
use crate::members::{entries, given, list, port, port_range, text};

const MAX_RANGES_PER_CONTAINER: usize = 100;

struct Claim {
    container: usize,
    protocol: TransportProtocol,
    ports: PortRange,
    host_port: Option<u16>,
}

pub(super) fn check(report: &mut Report, definition: &TaskDefinition) {
    let mode = definition.network_mode.unwrap_or(NetworkMode::Bridge);
    let mut claims: Vec<Claim> = Vec::new();
    let mut names = BTreeSet::new();
    for (index, container) in entries(&definition.container_definitions) {
        let report = &mut report.container(index, text(&container.name));
        let mappings = list(&container.port_mappings);
        if mode == NetworkMode::None && !mappings.is_empty() {
            report.refuse("portMappings", "must be empty when networkMode=none");
            continue;
        }
        let ranges = mappings.iter().filter_map(|mapping| given(&mapping.container_port_range));
        if ranges.count() > MAX_RANGES_PER_CONTAINER {
            report.refuse("portMappings", format!("can hold at most {MAX_RANGES_PER_CONTAINER} port ranges"));
        }
        for (entry, mapping) in mappings.iter().enumerate() {
            let member = format!("portMappings[{entry}]");
            if let Some(name) = given(&mapping.name).filter(|&name| !names.insert(name)) {
                report.add_with_owner(
                    format!("{member}.name"),
                    format!("port mapping name is already used: '{name}'"),
                );
            }
            let ports = match given(&mapping.container_port_range) {
                Some(range) => check_range(report, &member, mapping, range, mode),
                None => check_single(report, &member, mapping, mode),
            };
            let Some(ports) = ports else { continue };
            let claim = Claim {
                container: index,
                protocol: mapping.protocol.unwrap_or(TransportProtocol::Tcp),
                ports,
                host_port: if mode == NetworkMode::Host {
                    Some(ports.first)
                } else {
                    port(mapping.host_port)
                },
            };
            if let Some(message) = claims.iter().find_map(|earlier| clash(earlier, &claim, mode)) {
                report.add_with_owner(member, message);
            }
            claims.push(claim);
        }
    }
}

fn check_single(
    report: &mut Report,
    member: &str,
    mapping: &PortMapping,
    mode: NetworkMode,
) -> Option<PortRange> {
    let number = report.require(format!("{member}.containerPort"), mapping.container_port)?;
    report.within(format!("{member}.containerPort"), Some(number), 1..=65_535);
    let number = port(Some(number))?;
    report.within(format!("{member}.hostPort"), mapping.host_port, 0..=65_535);
    if mode != NetworkMode::Bridge && port(mapping.host_port).is_some_and(|host| host != number) {
        let rule = "the host ports and container ports in port mappings must match.";
        report.add_with_owner(
            format!("{member}.hostPort"),
            format!("When networkMode={}, {rule}", mode.as_str()),
        );
        return None;
    }
    Some(PortRange::single(number))
}

fn check_range(
    report: &mut Report,
    member: &str,
    mapping: &PortMapping,
    written: &str,
    mode: NetworkMode,
) -> Option<PortRange> {
    let member = format!("{member}.containerPortRange");
    if mapping.container_port.unwrap_or(0) != 0 || mapping.host_port.unwrap_or(0) != 0 {
        report.add_with_owner(member, "cannot specify both single port and port range");
        return None;
    }
    if mode == NetworkMode::Host {
        report.refuse(member, "needs networkMode bridge or awsvpc");
        return None;
    }
    let range = port_range(written);
    if range.is_none() {
        let rule = "must be two ascending ports from 1 to 65535, such as '8000-8010'";
        report.refuse(member, format!("{rule}, but is '{written}'"));
    }
    range
}

fn clash(earlier: &Claim, later: &Claim, mode: NetworkMode) -> Option<String> {
    if earlier.protocol != later.protocol {
        return None;
    }
    let protocol = later.protocol.as_str();
    if let Some(number) = later.host_port.filter(|_| earlier.host_port == later.host_port) {
        return Some(format!(
            "{} host port '{number}' is mapped multiple times in task.",
            protocol.to_uppercase()
        ));
    }
    // A single port may be published twice, and each bridged container has ports of its own.
    let ranged = earlier.ports.count() > 1 || later.ports.count() > 1;
    let same_network = mode == NetworkMode::Awsvpc || earlier.container == later.container;
    let first = earlier.ports.first.max(later.ports.first);
    (ranged && same_network && first <= earlier.ports.last.min(later.ports.last))
        .then(|| format!("container port is used multiple times in task: {first}/{protocol}"))
}
