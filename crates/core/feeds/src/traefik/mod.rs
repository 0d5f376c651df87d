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
use crate::{Endpoint, Fault, Refusals};

/// Keeps a default name within the length that YAML allows a key.
const MAX_DEFAULT_NAME_CHARS: usize = 600;

struct Claim<'a> {
    object: &'a Value,
    by: &'a Endpoint,
    /// By address, which removes repeats and fixes their order.
    servers: BTreeMap<String, Value>,
}

/// As Traefik's ECS provider has it: `service-web-app` for the container `app` of the service `web`.
fn default_name(group: &str, container: &ContainerSpec) -> String {
    let whole = format!("{group}-{}", container.name);
    let words: Vec<_> =
        whole.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    words.join("-").chars().take(MAX_DEFAULT_NAME_CHARS).collect()
}

/// A container's entry among a service's servers, and its address.
fn server(
    key: &Key,
    options: &Value,
    locate: impl Fn(Option<u16>) -> Result<String, String>,
) -> Result<(String, Value), Fault> {
    let fault = |option, reason: &str| key.fault(&format!("loadbalancer.server.{option}"), reason);
    let mut server = options.as_object().cloned().unwrap_or_default();
    let port = server.shift_remove("port").and(labels::port(options));
    let scheme = server.shift_remove("scheme");
    if let Some(url) = options["url"].as_str() {
        if port.is_some() || scheme.is_some() {
            return Err(fault("url", "a server has a url, or else a port and a scheme"));
        }
        return Ok((url.to_owned(), server.into()));
    }
    let scheme = scheme.as_ref().and_then(Value::as_str).unwrap_or("http").trim().to_ascii_lowercase();
    if !["http", "https", "h2c"].contains(&scheme.as_str()) {
        return Err(fault("scheme", "expected http, https or h2c"));
    }
    let address = locate(port).map_err(|reason| fault("port", &reason))?;
    if key.protocol == "http" {
        server.insert("url".to_owned(), format!("{scheme}://{address}").into());
    } else {
        server.insert("address".to_owned(), address.as_str().into());
    }
    Ok((address, server.into()))
}

/// Adds all that a container defines, or none of it: a router must never outlive its middleware.
fn admit<'a>(
    claims: &mut BTreeMap<&'a Key, Claim<'a>>,
    endpoint: &'a Endpoint,
    definitions: &'a Definitions,
) -> Result<(), Fault> {
    for (key, object) in &definitions.objects {
        let Some(Claim { by, .. }) = claims.get(key).filter(|claim| claim.object != object) else { continue };
        let superseded = by.launch.group == endpoint.launch.group && by.definition() != endpoint.definition();
        if !superseded {
            let (container, group) = (&by.container().name, &by.launch.group);
            let reason = format!("the container {container} of {group} defines this name differently");
            return Err(Fault::new(&key.label(), reason));
        }
    }
    let servers = definitions.servers.iter().map(|(key, options)| {
        Ok((key, server(key, options, |port| endpoint.address(port, key.transport()))?))
    });
    let mut servers = servers.collect::<Result<BTreeMap<_, _>, Fault>>()?;
    for (key, object) in &definitions.objects {
        let claim = claims.entry(key).or_insert(Claim { object, by: endpoint, servers: BTreeMap::new() });
        claim.servers.extend(servers.remove(key));
    }
    Ok(())
}

pub(crate) fn document(endpoints: &[Endpoint], refusals: &mut Refusals) -> Value {
    let mut enabled: Vec<_> =
        endpoints.iter().enumerate().filter(|(_, it)| labels::is_enabled(it.container())).collect();
    // A service's key, unlike the age of its tasks, does not change when it is deployed again.
    enabled.sort_by_key(|&(age, it)| {
        let service = it.launch.owner.map(|owner| owner.service);
        (service.is_none(), service, &it.launch.group, Reverse(age))
    });
    let shared = |it: &Endpoint| (it.launch.group.clone(), it.definition(), it.position);
    let mut parsed = BTreeMap::new();
    for (_, it) in &enabled {
        parsed.entry(shared(it)).or_insert_with(|| {
            labels::read(&it.launch.spec, it.container(), &default_name(&it.launch.group, it.container()))
        });
    }
    let mut claims = BTreeMap::new();
    for (_, endpoint) in enabled {
        let definitions = parsed[&shared(endpoint)].as_ref().map_err(Fault::clone);
        if let Err(fault) = definitions.and_then(|definitions| admit(&mut claims, endpoint, definitions)) {
            refusals.add(endpoint, fault);
        }
    }
    // Sections appear only as they are filled, since Traefik refuses an empty one.
    let mut document = json!({});
    for (key, Claim { object, servers, .. }) in claims {
        let mut object = object.clone();
        if !servers.is_empty() {
            object["loadBalancer"]["servers"] = servers.into_values().collect();
        }
        document[&key.protocol][&key.section][&key.name] = object;
    }
    document
}
