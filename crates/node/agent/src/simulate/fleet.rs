//! Reads a fleet file into the facts of its nodes.

use serde_json::{Map, Value};
use stowline_model::attribute::{self, Attributes, capability};
use stowline_model::node::NodeFacts;
use stowline_model::platform::{LINUX_FAMILY, OsType};
use stowline_model::resources::{Capacity, CpuUnits, Mebibytes, Protocol};
use stowline_runtime::Limits;

use crate::{Error, facts};

/// The most nodes in one fleet. Each takes one of the machine's ephemeral ports.
pub const MAX_NODES: usize = 20_000;
const MAX_GPUS: u32 = 64;
const KEYS: [&str; 5] = ["count", "cpu", "memory", "gpus", "attributes"];
const DEFAULT_WINDOWS_FAMILY: &str = "WINDOWS_SERVER_2022_FULL";
const ENGINE_LOGGING_DRIVERS: [&str; 5] = ["fluentd", "gelf", "journald", "splunk", "syslog"];

/// Takes a list of `{"count", "cpu", "memory", "gpus", "attributes"}`, and names the nodes `sim-1`,
/// `sim-2` and so on.
pub fn parse_fleet(fleet: &Value) -> Result<Vec<NodeFacts>, Error> {
    let entries = fleet.as_array().ok_or_else(|| {
        Error::Fleet(r#"a fleet is a list such as [{"count": 3, "cpu": 4096, "memory": 8192}]"#.to_owned())
    })?;
    let mut nodes = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let in_entry = |problem| Error::Fleet(format!("fleet entry {}: {problem}", index + 1));
        let (count, facts) = parse_entry(entry).map_err(in_entry)?;
        if count > MAX_NODES - nodes.len() {
            return Err(in_entry(format!("\"count\" takes the fleet past its limit of {MAX_NODES} nodes")));
        }
        for number in nodes.len() + 1..=nodes.len() + count {
            nodes.push(NodeFacts { host_name: format!("sim-{number}"), ..facts.clone() });
        }
    }
    if nodes.is_empty() {
        return Err(Error::Fleet(
            "the fleet has no nodes; give it an entry whose \"count\" is 1 or more".into(),
        ));
    }
    Ok(nodes)
}

fn parse_entry(entry: &Value) -> Result<(usize, NodeFacts), String> {
    let entry = entry.as_object().ok_or(r#"it must be an object such as {"count": 3, "memory": 8192}"#)?;
    if let Some(key) = entry.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("{key:?} is not a key; the keys are {}", KEYS.join(", ")));
    }
    let given = given_attributes(entry.get("attributes"))?;
    let (os, family) = system(&given)?;
    let mut node = NodeFacts {
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        capacity: Capacity {
            cpu: CpuUnits(number(entry, "cpu", 4096, 1, i32::MAX as u32)?),
            memory: Mebibytes(number(entry, "memory", 8192, 1, i32::MAX as u32)?),
            gpus: (0..number(entry, "gpus", 0, 0, MAX_GPUS)?).map(|index| format!("GPU-{index}")).collect(),
            reserved_ports: facts::ports(Protocol::Tcp, os.reserved_tcp_ports()).collect(),
            dynamic_ports: Limits::for_os(os).dynamic_ports.count(),
            dynamic_range: None,
        },
        attributes: facts::platform(os, family, None, "x86_64"),
        ..NodeFacts::default()
    };
    facts::add_engine(&mut node, "simulated", true);
    node.attributes.extend(facts::common_capabilities());
    node.attributes.extend(facts::flags(ENGINE_LOGGING_DRIVERS.map(capability::logging_driver)));
    node.attributes.extend(facts::flags([
        capability::TASK_NETWORK,
        capability::NAMESPACE_SHARING,
        attribute::SIMULATED,
    ]));
    node.attributes.extend(given);
    Ok((number(entry, "count", 1, 0, u32::MAX)? as usize, node))
}

fn number(entry: &Map<String, Value>, key: &str, default: u32, least: u32, most: u32) -> Result<u32, String> {
    let Some(value) = entry.get(key) else { return Ok(default) };
    // Exports write 4096.0 or "4096".
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number
        .filter(|number| number.fract() == 0.0 && (f64::from(least)..=f64::from(most)).contains(number))
        .map(|number| number as u32)
        .ok_or_else(|| format!("{key:?} must be a whole number from {least} to {most}, not {value}"))
}

fn given_attributes(value: Option<&Value>) -> Result<Attributes, String> {
    let Some(value) = value else { return Ok(Attributes::new()) };
    let given = value.as_object().ok_or(r#""attributes" must be an object such as {"rack": "r4"}"#)?;
    let read = |(name, value): (&String, &Value)| match value {
        Value::Null => Ok((name.clone(), None)),
        Value::String(text) => Ok((name.clone(), Some(text.clone()))),
        // A fraction is left out, since 1.10 would be read as 1.1.
        Value::Number(number) if !number.is_f64() => Ok((name.clone(), Some(number.to_string()))),
        Value::Bool(flag) => Ok((name.clone(), Some(flag.to_string()))),
        _ => Err(format!("attribute {name:?} must be a string or null, not {value}")),
    };
    let attributes = given.iter().map(read).collect::<Result<_, _>>()?;
    facts::check_form(&attributes)?;
    Ok(attributes)
}

/// Either of os-type and os-family implies the other.
fn system(given: &Attributes) -> Result<(OsType, &str), String> {
    let value = |name: &str| given.get(name).map(|value| value.as_deref().unwrap_or_default());
    let stated = match value(attribute::OS_TYPE) {
        None => None,
        Some("linux") => Some(OsType::Linux),
        Some("windows") => Some(OsType::Windows),
        Some(other) => return Err(format!("{} must be linux or windows, not {other:?}", attribute::OS_TYPE)),
    };
    let family = value(attribute::OS_FAMILY).unwrap_or(match stated {
        Some(OsType::Windows) => DEFAULT_WINDOWS_FAMILY,
        Some(OsType::Linux) | None => LINUX_FAMILY,
    });
    let os = OsType::of_family(family).ok_or_else(|| {
        format!("{} must be LINUX or like {DEFAULT_WINDOWS_FAMILY}, not {family:?}", attribute::OS_FAMILY)
    })?;
    match stated.filter(|&stated| stated != os) {
        Some(stated) => Err(format!(
            "{} {} does not go with {} {family}; give only one of them",
            attribute::OS_TYPE,
            stated.as_str(),
            attribute::OS_FAMILY
        )),
        None => Ok((os, family)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_as_text_and_text_as_numbers_give_the_same_fleet() {
        let clean = json!([{"count": 2, "cpu": 512, "attributes": {"rack": "9", "ssd": "true"}}]);
        let saved = json!([{"count": "2", "cpu": 512.0, "attributes": {"rack": 9, "ssd": true}}]);
        assert_eq!(parse_fleet(&saved).unwrap(), parse_fleet(&clean).unwrap());
    }

    #[test]
    fn a_windows_family_and_the_windows_type_imply_each_other() {
        let nodes = parse_fleet(&json!([
            {"count": 2, "cpu": 1024, "memory": 512, "gpus": 2, "attributes": {"ssd": null}},
            {"attributes": {"ecs.os-family": "WINDOWS_SERVER_2019_FULL"}},
            {"attributes": {"ecs.os-type": "windows"}},
        ]))
        .unwrap();
        let column =
            |name: &str| nodes.iter().map(|node| node.attributes[name].clone().unwrap()).collect::<Vec<_>>();
        assert_eq!(column(attribute::OS_TYPE), ["linux", "linux", "windows", "windows"]);
        assert_eq!(
            column(attribute::OS_FAMILY)[1..],
            ["LINUX", "WINDOWS_SERVER_2019_FULL", DEFAULT_WINDOWS_FAMILY]
        );
        assert_eq!(nodes[3].host_name, "sim-4");
        assert_eq!((nodes[1].capacity.cpu, nodes[1].capacity.gpus.len()), (CpuUnits(1024), 2));
        assert_eq!(nodes[0].attributes["ssd"], None);
        assert!(nodes[2].capacity.reserved_ports.iter().any(|port| port.number == 3389));
        assert!(nodes[0].attributes.contains_key(attribute::SIMULATED));
        assert!(!nodes[0].attributes.contains_key(capability::HOST_PROCESSES));
    }

    #[test]
    fn errors_name_the_entry_and_the_key() {
        for (entry, key) in [
            (json!({"count": -1}), "count"),
            (json!({"count": MAX_NODES}), "20000"),
            (json!({"cpu": "4 vCPU"}), "cpu"),
            (json!({"cpu": 1.5}), "cpu"),
            (json!({"memory": 0}), "memory"),
            (json!({"gpus": 4_000_000_000u32}), "gpus"),
            (json!({"cpus": 4}), "cpus"),
            (json!({"attributes": []}), "attributes"),
            (json!({"attributes": {"rack": 1.5}}), "rack"),
            (json!({"attributes": {"a b": "c"}}), "a b"),
            (json!({"attributes": {"ecs.os-type": null}}), "ecs.os-type"),
            (json!({"attributes": {"ecs.os-family": "BSD"}}), "ecs.os-family"),
            (json!({"attributes": {"ecs.os-type": "linux", "ecs.os-family": "windows"}}), "does not go with"),
            (json!(7), "object"),
        ] {
            let error = parse_fleet(&json!([{}, entry])).unwrap_err().to_string();
            assert!(error.starts_with("fleet entry 2: ") && error.contains(key), "{error}");
        }
        assert!(parse_fleet(&json!({})).is_err() && parse_fleet(&json!([])).is_err());
    }
}
