//! The document of Traefik's HTTP provider: every container's definitions, merged.
//!
//! Traefik's own providers drop a name that two containers define differently, which would end a
//! route in the middle of a deployment. Here a group's newest task decides, and its older tasks
//! stay on as servers. Between groups the older service keeps the name, and the other is refused.

mod labels;
mod mistakes;
mod names;
mod options;
mod rule;
mod values;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use stowline_model::spec::ContainerSpec;

use self::labels::{Definitions, Key};
pub(crate) use self::mistakes::first_mistake;
pub(crate) use self::names::first_undefined;
use crate::{Endpoint, LabelError, Refusals};

/// This limit keeps a default name within the length that YAML allows a key.
const MAX_DEFAULT_NAME_CHARS: usize = 600;

struct Merged<'a> {
    object: &'a Value,
    owner: &'a Endpoint,
    /// The servers are keyed by address, which removes repeats and fixes their order.
    servers: BTreeMap<String, Value>,
}

/// Returns the name that Traefik's ECS provider would give: `service-web-app` for the container `app` of the
/// service `web`.
fn default_name(group: &str, container: &ContainerSpec) -> String {
    let whole = format!("{group}-{}", container.name);
    let words: Vec<_> =
        whole.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("-").chars().take(MAX_DEFAULT_NAME_CHARS).collect()
}

/// Returns a container's address and its entry among a service's servers.
fn server(
    key: &Key,
    options: &Value,
    locate: impl Fn(Option<u16>) -> Result<String, String>,
) -> Result<(String, Value), LabelError> {
    let error = |option, reason: &str| key.error(&format!("loadbalancer.server.{option}"), reason);
    let mut server = options.as_object().cloned().unwrap_or_default();
    let port = server.shift_remove("port").and(labels::port(options));
    let scheme = server.shift_remove("scheme");
    if let Some(url) = options["url"].as_str() {
        if port.is_some() || scheme.is_some() {
            return Err(error("url", "a server has a url, or else a port and a scheme"));
        }
        return Ok((url.to_owned(), server.into()));
    }
    let scheme = scheme.as_ref().and_then(Value::as_str).unwrap_or("http").trim().to_ascii_lowercase();
    if !["http", "https", "h2c"].contains(&scheme.as_str()) {
        return Err(error("scheme", "expected http, https or h2c"));
    }
    let address = locate(port).map_err(|reason| error("port", &reason))?;
    if key.protocol == "http" {
        server.insert("url".to_owned(), format!("{scheme}://{address}").into());
    } else {
        server.insert("address".to_owned(), address.as_str().into());
    }
    Ok((address, server.into()))
}

/// Adds all that a container defines, or none of it: a router must never outlive its middleware.
fn merge<'a>(
    merged: &mut BTreeMap<&'a Key, Merged<'a>>,
    endpoint: &'a Endpoint,
    definitions: &'a Definitions,
) -> Result<(), LabelError> {
    for (key, object) in &definitions.objects {
        let Some(Merged { owner, .. }) = merged.get(key).filter(|entry| entry.object != object) else {
            continue;
        };
        let superseded =
            owner.launch.group == endpoint.launch.group && owner.definition() != endpoint.definition();
        if !superseded {
            let (container, group) = (&owner.container().name, &owner.launch.group);
            let reason = format!("the container {container} of {group} defines this name differently");
            return Err(LabelError::new(&key.label(), reason));
        }
    }
    let servers = definitions.servers.iter().map(|(key, options)| {
        Ok((key, server(key, options, |port| endpoint.address(port, key.transport()))?))
    });
    let mut servers = servers.collect::<Result<BTreeMap<_, _>, LabelError>>()?;
    for (key, object) in &definitions.objects {
        let entry = merged.entry(key).or_insert(Merged { object, owner: endpoint, servers: BTreeMap::new() });
        entry.servers.extend(servers.remove(key));
    }
    Ok(())
}

pub(crate) fn document(endpoints: &[Endpoint], refusals: &mut Refusals) -> Value {
    let mut enabled: Vec<_> = endpoints
        .iter()
        .enumerate()
        .filter(|(_, endpoint)| labels::is_enabled(endpoint.container()))
        .collect();
    // A service's key, unlike the age of its tasks, does not change when it is deployed again.
    enabled.sort_by_key(|&(age, endpoint)| {
        let service = endpoint.launch.owner.map(|owner| owner.service);
        (service.is_none(), service, &endpoint.launch.group, Reverse(age))
    });
    let label_set =
        |endpoint: &Endpoint| (endpoint.launch.group.clone(), endpoint.definition(), endpoint.position);
    let mut parsed = BTreeMap::new();
    for (_, endpoint) in &enabled {
        parsed.entry(label_set(endpoint)).or_insert_with(|| {
            labels::read(
                &endpoint.launch.spec,
                endpoint.container(),
                &default_name(&endpoint.launch.group, endpoint.container()),
            )
        });
    }
    let mut merged = BTreeMap::new();
    for (_, endpoint) in enabled {
        let definitions = parsed[&label_set(endpoint)].as_ref().map_err(LabelError::clone);
        if let Err(error) = definitions.and_then(|definitions| merge(&mut merged, endpoint, definitions)) {
            refusals.add(endpoint, error);
        }
    }
    // Sections appear only as they are filled, since Traefik refuses an empty one.
    let mut document = json!({});
    for (key, Merged { object, servers, .. }) in merged {
        let mut object = object.clone();
        if !servers.is_empty() {
            object["loadBalancer"]["servers"] = servers.into_values().collect();
        }
        document[&key.protocol][&key.section][&key.name] = object;
    }
    document
}
