//! Reading what Docker says of a container. This module does no I/O.

use std::collections::HashSet;
use std::net::IpAddr;

use bollard::models::{ContainerInspectResponse, PortMap};
use stowline_model::observation::{Binding, TaskNetwork};
use stowline_model::resources::{PortRange, Protocol};
use stowline_model::spec::{NetworkMode, PortMapping};
use stowline_model::time::Timestamp;

use crate::ports::on_all_addresses;
use crate::{Details, Exit, Mounted, Started, State};

/// Docker's flag is also set after a child was killed, so it says nothing of a success or of our own kill.
/// `killed_run` is the start time of the run that this agent killed, if any.
pub(super) fn read(
    reply: &ContainerInspectResponse,
    mode: NetworkMode,
    mappings: &[PortMapping],
    killed_run: Option<Timestamp>,
) -> State {
    let id = reply.id.clone().unwrap_or_default();
    let started = reply.state.as_ref().and_then(|state| Some((state, time(state.started_at.as_deref())?)));
    let Some((state, started_at)) = started else { return State::Created { id } };
    if state.running == Some(true) {
        let ports = reply.network_settings.as_ref().and_then(|settings| settings.ports.as_ref());
        let bindings = match mode {
            NetworkMode::Host => mappings.iter().map(|port| on_all_addresses(port, port.container)).collect(),
            NetworkMode::Bridge => ports.map(|ports| bindings(mappings, ports)).unwrap_or_default(),
            NetworkMode::None | NetworkMode::Awsvpc => Vec::new(),
        };
        return State::Running { id, started: Started { at: started_at, bindings } };
    }
    let exit = Exit {
        code: state.exit_code.map(|code| code as i32),
        // A very short run can end before Docker has noted its start.
        at: time(state.finished_at.as_deref()).unwrap_or_default().max(started_at),
        out_of_memory: state.oom_killed == Some(true)
            && state.exit_code != Some(0)
            && killed_run != Some(started_at),
    };
    State::Exited { id, started_at, exit }
}

/// Returns the host ports that the pause container holds for one of its members.
pub(super) fn bindings_of_member(pause: &ContainerInspectResponse, mappings: &[PortMapping]) -> Vec<Binding> {
    let ports = pause.network_settings.as_ref().and_then(|settings| settings.ports.as_ref());
    ports.map(|ports| bindings(&super::mapping::pause::dynamic(mappings), ports)).unwrap_or_default()
}

/// Returns a running container's interface on the engine's default network.
pub(super) fn network(reply: &ContainerInspectResponse) -> Option<TaskNetwork> {
    reply.network_settings.as_ref()?.networks.as_ref()?.values().find_map(|endpoint| {
        Some(TaskNetwork {
            address: endpoint.ip_address.as_ref()?.parse().ok()?,
            prefix_length: endpoint.ip_prefix_len.and_then(|length| length.try_into().ok()).unwrap_or(32),
            gateway: endpoint.gateway.as_ref().and_then(|gateway| gateway.parse().ok()),
            mac_address: endpoint.mac_address.clone().unwrap_or_default(),
        })
    })
}

pub(super) fn details(reply: ContainerInspectResponse, state: State) -> Details {
    let volumes = reply.mounts.iter().flatten().map(|mount| Mounted {
        name: mount.name.clone(),
        source: mount.source.clone().unwrap_or_default(),
        destination: mount.destination.clone().unwrap_or_default(),
    });
    Details {
        state,
        volumes: volumes.collect(),
        address: network(&reply).map(|network| network.address),
        name: reply.name.map(|name| name.trim_start_matches('/').to_owned()),
        image_id: reply.image,
        created_at: time(reply.created.as_deref()),
        labels: reply.config.and_then(|config| config.labels).into_iter().flatten().collect(),
    }
}

/// Docker writes "never" as the year 1.
pub(super) fn time(text: Option<&str>) -> Option<Timestamp> {
    let milliseconds = text?.parse::<jiff::Timestamp>().ok()?.as_millisecond();
    (milliseconds > 0).then_some(Timestamp(milliseconds))
}

fn bindings(mappings: &[PortMapping], ports: &PortMap) -> Vec<Binding> {
    [IpAddr::is_ipv4, IpAddr::is_ipv6]
        .into_iter()
        .flat_map(|family| bindings_on(family, mappings, ports))
        .collect()
}

/// One container port may be in several mappings, so each host port goes to one of them: first to static
/// mappings, then to ranges, and what is left to dynamic ones.
fn bindings_on(family: fn(&IpAddr) -> bool, mappings: &[PortMapping], ports: &PortMap) -> Vec<Binding> {
    let bound = |port, protocol| bound(ports, port, protocol).filter(move |(address, _)| family(address));
    let mut order: Vec<_> = mappings.iter().enumerate().collect();
    order.sort_by_key(|(_, mapping)| (mapping.host.is_none(), mapping.container.count() == 1));
    let (mut taken, mut found) = (HashSet::new(), Vec::new());
    for (index, &PortMapping { container, host: wanted, protocol }) in order {
        let block = |(address, first): (IpAddr, u16)| {
            let host =
                PortRange { first, last: first.checked_add(container.last.checked_sub(container.first)?)? };
            let whole = (container.first..=container.last).zip(host.first..=host.last).all(|(port, host)| {
                !taken.contains(&(protocol, host)) && bound(port, protocol).any(|(_, bound)| bound == host)
            });
            (whole && wanted.is_none_or(|wanted| wanted == first)).then_some((address, host))
        };
        if let Some((address, host)) = bound(container.first, protocol).find_map(block) {
            taken.extend((host.first..=host.last).map(|port| (protocol, port)));
            found.push((index, Binding { address: address.to_string(), container, host, protocol }));
        }
    }
    found.sort_by_key(|(index, _)| *index);
    found.into_iter().map(|(_, binding)| binding).collect()
}

fn bound(ports: &PortMap, port: u16, protocol: Protocol) -> impl Iterator<Item = (IpAddr, u16)> {
    ports.get(&format!("{port}/{protocol}")).into_iter().flatten().flatten().filter_map(|binding| {
        let address = binding.host_ip.as_deref().filter(|address| !address.is_empty()).unwrap_or("0.0.0.0");
        Some((address.parse().ok()?, binding.host_port.as_ref()?.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_host_port_goes_to_its_own_mapping() {
        let at = |address: &str, port: &str| json!({"HostIp": address, "HostPort": port});
        let ports = json!({
            "80/tcp": [at("::", "999"), at("0.0.0.0", "8080"), at("0.0.0.0", "500"), at("", "32768")],
            "81/tcp": [at("0.0.0.0", "501")],
            "80/udp": null,
        });
        let mapping =
            |last, host, protocol| PortMapping { container: PortRange { first: 80, last }, host, protocol };
        let mappings = [
            mapping(80, None, Protocol::Tcp),
            mapping(81, None, Protocol::Tcp),
            mapping(80, Some(8080), Protocol::Tcp),
            mapping(80, None, Protocol::Udp),
        ];
        let found = bindings(&mappings, &serde_json::from_value(ports).unwrap());
        let found: Vec<_> = found.iter().map(|found| format!("{}:{}", found.address, found.host)).collect();
        assert_eq!(found, ["0.0.0.0:32768-32768", "0.0.0.0:500-501", "0.0.0.0:8080-8080", ":::999-999"]);
    }

    #[test]
    fn only_a_failure_that_the_agent_did_not_cause_is_out_of_memory() {
        let (earlier_run, this_run) = (Some(Timestamp(500)), Some(Timestamp(1000)));
        for (flag, code, killed_run, verdict) in [
            (true, 137, None, true),
            (true, 137, earlier_run, true),
            (true, 137, this_run, false),
            (true, 1, None, true),
            (true, 0, None, false),
            (false, 137, None, false),
        ] {
            let state =
                json!({"OOMKilled": flag, "ExitCode": code, "StartedAt": "1970-01-01T01:00:01+01:00"});
            let reply = serde_json::from_value(json!({"Id": "c", "State": state})).unwrap();
            let exit = Exit { code: Some(code), at: Timestamp(1000), out_of_memory: verdict };
            let expected = State::Exited { id: "c".to_owned(), started_at: Timestamp(1000), exit };
            assert_eq!(read(&reply, NetworkMode::Bridge, &[], killed_run), expected);
        }
    }
}
