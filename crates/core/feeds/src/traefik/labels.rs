//! What one container's labels define, with the defaults of Traefik's own ECS provider.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use stowline_definition::feed_labels::TRAEFIK_LABEL;
use stowline_model::resources::Protocol;
use stowline_model::spec::{ContainerSpec, TaskSpec};

use super::options;
use crate::{LabelError, endpoint};

const PROTOCOLS: [&str; 3] = ["http", "tcp", "udp"];
const SECTIONS: [&str; 3] = ["router", "service", "middleware"];
/// The labels of Traefik 1 begin with these.
const OBSOLETE: [&str; 2] = ["frontend", "backend"];

/// A key names a router, a service or a middleware.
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

    pub(super) fn error(&self, option: &str, reason: impl Into<String>) -> LabelError {
        LabelError::new(&format!("{}.{option}", self.label()), reason)
    }

    pub(super) fn transport(&self) -> Protocol {
        if self.protocol == "udp" { Protocol::Udp } else { Protocol::Tcp }
    }

    /// Resolves a name in one of this object's options. Returns `None` if the name belongs to another of
    /// Traefik's providers.
    pub(super) fn resolve(&self, section: &str, reference: &str) -> Option<Self> {
        let name = reference.strip_suffix("@http").unwrap_or(reference);
        (!name.contains('@')).then(|| Self::new(&self.protocol, section, name))
    }
}

pub(super) struct Definitions {
    /// A service's entry does not include its server.
    pub(super) objects: BTreeMap<Key, Value>,
    /// Each service has the options of the container's own server here.
    pub(super) servers: BTreeMap<Key, Value>,
}

pub(super) fn is_enabled(container: &ContainerSpec) -> bool {
    let mut switches =
        container.docker.labels.iter().filter(|(name, _)| name.eq_ignore_ascii_case(TRAEFIK_LABEL));
    switches.any(|(_, value)| options::flag(value) == Ok(true))
}

/// Tells whether what follows `traefik.` is a routing option, or a misspelt one that Traefik would silently
/// ignore.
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

/// Returns the labels to read, each with its part after `traefik.`. It skips `traefik.enable`, the tags that
/// constraints match and the settings of other providers. Labels of Traefik 1 are returned, and so refused,
/// only if there are no newer ones.
fn routing_labels(labels: &BTreeMap<String, String>) -> impl Iterator<Item = (&String, &str, &String)> {
    let own = labels.iter().filter_map(|(label, text)| {
        let (root, key) = label.split_once('.')?;
        root.eq_ignore_ascii_case("traefik").then_some((label, key, text))
    });
    let is_current = own.clone().any(|(_, key, _)| is_routing(key));
    let is_obsolete = |key: &str| key.split_once('.').is_some_and(|(first, _)| OBSOLETE.contains(&first));
    own.filter(move |(_, key, _)| if is_current { is_routing(key) } else { is_obsolete(key) })
}

/// Returns the port that a server's options name.
pub(super) fn port(server: &Value) -> Option<u16> {
    u16::try_from(server["port"].as_u64()?).ok()
}

/// Sets the option at `path`. As in Traefik, names that differ only in case are the same, and a section that
/// is off stays off.
fn insert(mut node: &mut Value, path: &[String], value: Value) -> Result<(), String> {
    let conflict = || "another label sets the same option".to_owned();
    for word in path {
        if *node == false {
            return Ok(());
        }
        if node.is_null() {
            *node = json!({});
        }
        let members = node.as_object_mut().ok_or_else(conflict)?;
        if members.keys().next().is_some_and(|first| first.starts_with('[') != word.starts_with('[')) {
            return Err(conflict());
        }
        let word = members.keys().find(|known| known.eq_ignore_ascii_case(word)).unwrap_or(word).clone();
        node = members.entry(word).or_insert(Value::Null);
    }
    if node.is_null() || (node.is_object() && value == false) {
        *node = value;
    } else if *node != value && !(node.is_object() && value.is_object()) {
        return Err(conflict());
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

/// Reads a container's labels. A router or a service that they do not name is called `default_name`.
pub(super) fn read(
    spec: &TaskSpec,
    container: &ContainerSpec,
    default_name: &str,
) -> Result<Definitions, LabelError> {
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
        set.map_err(|reason| LabelError::new(label, reason))?;
    }
    // An empty list is left out, but a feed cannot hold the empty section that this might leave.
    for (label, path) in empty_lists {
        let section = path[..path.len() - 1].iter().fold(&tree, |node, word| &node[word]);
        if section.is_null() {
            return Err(LabelError::new(label, "expected a list of at least one item"));
        }
    }
    let mut definitions = Definitions { objects: BTreeMap::new(), servers: BTreeMap::new() };
    for (protocol, sections) in members(with_lists(tree)) {
        for (section, objects) in members(sections) {
            let keyed = members(objects).map(|(name, object)| (Key::new(&protocol, &section, &name), object));
            definitions.objects.extend(keyed);
        }
    }
    let routes = |protocol| {
        ["routers", "services"].iter().any(|section| !definitions.keys(protocol, section).is_empty())
    };
    let (tcp, udp) = (routes("tcp"), routes("udp"));
    let http = !(tcp || udp) || definitions.objects.keys().any(|key| key.protocol == "http");
    for (protocol, used) in [("http", http), ("tcp", tcp), ("udp", udp)] {
        if used {
            let has_routers = !definitions.keys(protocol, "routers").is_empty();
            definitions.fill_defaults(protocol, default_name)?;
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

    /// Drops a service that exists only because Traefik requires a port of every container. A container that
    /// only defines middlewares, or routes to other services, names an arbitrary port for that reason.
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
            router.resolve("services", name).as_ref() == Some(service)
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

    fn fill_defaults(&mut self, protocol: &str, default_name: &str) -> Result<(), LabelError> {
        let (mut services, mut routers) = (self.keys(protocol, "services"), self.keys(protocol, "routers"));
        if services.is_empty() {
            services.push(Key::new(protocol, "services", default_name));
        }
        for key in &services {
            let service = self.objects.entry(key.clone()).or_insert_with(|| json!({"loadBalancer": {}}));
            let server =
                service["loadBalancer"].as_object_mut().and_then(|balancer| balancer.shift_remove("server"));
            self.servers.insert(key.clone(), server.unwrap_or_else(|| json!({})));
        }
        if routers.is_empty() && protocol == "http" && services.len() == 1 {
            routers.push(Key::new(protocol, "routers", default_name));
        }
        for key in routers {
            let missing = |option, reason| Err(key.error(option, reason));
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
