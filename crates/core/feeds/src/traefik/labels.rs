//! What one container's labels define, with the defaults of Traefik's own ECS provider.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use stowline_model::resources::Protocol;
use stowline_model::spec::{ContainerSpec, TRAEFIK_LABEL, TaskSpec};

use super::options;
use crate::{Fault, endpoint};

const PROTOCOLS: [&str; 3] = ["http", "tcp", "udp"];
const SECTIONS: [&str; 3] = ["router", "service", "middleware"];
/// The labels of Traefik 1 begin with these.
const OBSOLETE: [&str; 2] = ["frontend", "backend"];

/// Names a router, a service or a middleware.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) protocol: String,
    pub(super) section: String,
    pub(super) name: String,
}

impl Key {
    pub(super) fn new(protocol: &str, section: &str, name: &str) -> Self {
        Self { protocol: protocol.to_owned(), section: section.to_owned(), name: name.to_owned() }
    }

    pub(super) fn label(&self) -> String {
        format!("traefik.{}.{}.{}", self.protocol, self.section, self.name)
    }

    pub(super) fn fault(&self, option: &str, reason: impl Into<String>) -> Fault {
        Fault::new(&format!("{}.{option}", self.label()), reason)
    }

    pub(super) fn transport(&self) -> Protocol {
        if self.protocol == "udp" { Protocol::Udp } else { Protocol::Tcp }
    }

    /// What a name in one of its options means, unless that belongs to another of Traefik's providers.
    pub(super) fn referent(&self, section: &str, reference: &str) -> Option<Self> {
        let name = reference.strip_suffix("@http").unwrap_or(reference);
        (!name.contains('@')).then(|| Self::new(&self.protocol, section, name))
    }
}

pub(super) struct Definitions {
    /// A service is here without its server.
    pub(super) objects: BTreeMap<Key, Value>,
    /// For each service, the options of the container's own server in it.
    pub(super) servers: BTreeMap<Key, Value>,
}

pub(super) fn is_enabled(container: &ContainerSpec) -> bool {
    let mut switches =
        container.docker.labels.iter().filter(|(name, _)| name.eq_ignore_ascii_case(TRAEFIK_LABEL));
    switches.any(|(_, value)| options::flag(value) == Ok(true))
}

/// Whether what follows `traefik.` is a routing option, or a slip for one that Traefik would silently ignore.
pub(super) fn is_routing(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let Some((first, rest)) = key.split_once('.') else { return false };
    PROTOCOLS.iter().any(|protocol| first.starts_with(protocol))
        || key.starts_with("tls.stores.default.")
        || SECTIONS.iter().any(|section| {
            first.strip_suffix('s') == Some(section)
                || (rest.starts_with(section) && rest.matches('.').count() > 1)
        })
}

/// The labels to read, each with its part after `traefik.`. The others are the switch, the tags that constraints
/// match and the settings of other providers. Those of Traefik 1 are a mistake unless newer ones stand beside them.
fn routing_labels(labels: &BTreeMap<String, String>) -> impl Iterator<Item = (&String, &str, &String)> {
    let own = labels.iter().filter_map(|(label, text)| {
        let (root, key) = label.split_once('.')?;
        root.eq_ignore_ascii_case("traefik").then_some((label, key, text))
    });
    let is_current = own.clone().any(|(_, key, _)| is_routing(key));
    let is_obsolete = |key: &str| key.split_once('.').is_some_and(|(first, _)| OBSOLETE.contains(&first));
    own.filter(move |(_, key, _)| if is_current { is_routing(key) } else { is_obsolete(key) })
}

/// The port that a server's options name.
pub(super) fn port(server: &Value) -> Option<u16> {
    u16::try_from(server["port"].as_u64()?).ok()
}

/// As in Traefik, names that differ only in case are one, and a section that is off stays off.
fn insert(mut node: &mut Value, path: &[String], value: Value) -> Result<(), String> {
    let clash = || "another label sets the same option".to_owned();
    for word in path {
        if *node == false {
            return Ok(());
        }
        if node.is_null() {
            *node = json!({});
        }
        let members = node.as_object_mut().ok_or_else(clash)?;
        if members.keys().next().is_some_and(|it| it.starts_with('[') != word.starts_with('[')) {
            return Err(clash());
        }
        let word = members.keys().find(|known| known.eq_ignore_ascii_case(word)).unwrap_or(word).clone();
        node = members.entry(word).or_insert(Value::Null);
    }
    if node.is_null() || (node.is_object() && value == false) {
        *node = value;
    } else if *node != value && !(node.is_object() && value.is_object()) {
        return Err(clash());
    }
    Ok(())
}

/// Turns the members `[0]`, `[1]` and so on into lists.
fn with_lists(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    let mut members: Vec<_> = members.into_iter().map(|(name, value)| (name, with_lists(value))).collect();
    if members.first().is_some_and(|(name, _)| options::index(name).is_some()) {
        members.sort_by_key(|(name, _)| options::index(name));
        return members.into_iter().map(|(_, value)| value).collect();
    }
    members.into_iter().collect::<Map<_, _>>().into()
}

fn members(value: Value) -> impl Iterator<Item = (String, Value)> {
    if let Value::Object(members) = value { members } else { Map::new() }.into_iter()
}

/// `default_name` is that of the router and the service which the labels do not name.
pub(super) fn read(
    spec: &TaskSpec,
    container: &ContainerSpec,
    default_name: &str,
) -> Result<Definitions, Fault> {
    let (mut tree, mut empty_lists) = (Value::Null, Vec::new());
    for (label, key, text) in routing_labels(&container.docker.labels) {
        let set = options::read(key, text).and_then(|(path, value)| match value.as_array() {
            Some(items) if items.is_empty() && path[1] == "routers" => {
                insert(&mut tree, &path[..3], json!({}))
            }
            Some(items) if items.is_empty() => {
                empty_lists.push((label, path));
                Ok(())
            }
            _ => insert(&mut tree, &path, value),
        });
        set.map_err(|reason| Fault::new(label, reason))?;
    }
    // An empty list is left out, but a feed cannot hold the empty section that this might leave.
    for (label, path) in empty_lists {
        let section = path[..path.len() - 1].iter().fold(&tree, |node, word| &node[word]);
        if section.is_null() {
            return Err(Fault::new(label, "expected a list of at least one item"));
        }
    }
    let mut definitions = Definitions { objects: BTreeMap::new(), servers: BTreeMap::new() };
    for (protocol, sections) in members(with_lists(tree)) {
        for (section, objects) in members(sections) {
            let keyed = members(objects).map(|(name, object)| (Key::new(&protocol, &section, &name), object));
            definitions.objects.extend(keyed);
        }
    }
    let routes =
        |protocol| ["routers", "services"].iter().any(|it| !definitions.keys(protocol, it).is_empty());
    let (tcp, udp) = (routes("tcp"), routes("udp"));
    let http = !(tcp || udp) || definitions.objects.keys().any(|key| key.protocol == "http");
    for (protocol, used) in [("http", http), ("tcp", tcp), ("udp", udp)] {
        if used {
            let has_routers = !definitions.keys(protocol, "routers").is_empty();
            definitions.complete(protocol, default_name)?;
            definitions.drop_placeholder(protocol, has_routers, |key, server| {
                server["url"].is_string()
                    || endpoint::check_port(spec, container, port(server), key.transport()).is_ok()
            });
        }
    }
    Ok(definitions)
}

impl Definitions {
    pub(super) fn keys(&self, protocol: &str, section: &str) -> Vec<Key> {
        self.objects
            .keys()
            .filter(|key| key.protocol == protocol && key.section == section)
            .cloned()
            .collect()
    }

    /// Traefik wants a port even of a container that only defines middlewares, or routes to other services. Such a
    /// container names any port, and its service is left out here.
    fn drop_placeholder(
        &mut self,
        protocol: &str,
        has_routers: bool,
        is_reachable: impl Fn(&Key, &Value) -> bool,
    ) {
        let (routers, services) = (self.keys(protocol, "routers"), self.keys(protocol, "services"));
        let [service] = &services[..] else { return };
        let names_it = |router: &Key| {
            let name = self.objects[router]["service"].as_str().unwrap_or_default();
            router.referent("services", name).as_ref() == Some(service)
        };
        let is_unused = match has_routers {
            true => !routers.iter().any(names_it),
            false => !self.keys(protocol, "middlewares").is_empty() && self.servers[service]["port"].is_u64(),
        };
        if is_unused && !is_reachable(service, &self.servers[service]) {
            self.servers.remove(service);
            self.objects.retain(|key, _| key != service && (has_routers || !routers.contains(key)));
        }
    }

    fn complete(&mut self, protocol: &str, default_name: &str) -> Result<(), Fault> {
        let (mut services, mut routers) = (self.keys(protocol, "services"), self.keys(protocol, "routers"));
        if services.is_empty() {
            services.push(Key::new(protocol, "services", default_name));
        }
        for key in &services {
            let service = self.objects.entry(key.clone()).or_insert_with(|| json!({"loadBalancer": {}}));
            let server = service["loadBalancer"].as_object_mut().and_then(|it| it.shift_remove("server"));
            self.servers.insert(key.clone(), server.unwrap_or_else(|| json!({})));
        }
        if routers.is_empty() && protocol == "http" && services.len() == 1 {
            routers.push(Key::new(protocol, "routers", default_name));
        }
        for key in routers {
            let missing = |option, reason| Err(key.fault(option, reason));
            let router = self.objects.entry(key.clone()).or_insert_with(|| json!({}));
            let lacks = |router: &Value, option| router[option].as_str().is_none_or(str::is_empty);
            match (protocol, lacks(router, "rule")) {
                ("http", true) => router["rule"] = format!("Host(`{default_name}`)").into(),
                ("tcp", true) => return missing("rule", "a TCP router needs a rule"),
                _ => {}
            }
            match (&services[..], lacks(router, "service")) {
                (_, false) => {}
                ([only], true) => router["service"] = only.name.as_str().into(),
                (_, true) => return missing("service", "the container has several services; name one"),
            }
        }
        Ok(())
    }
}
